"""Residuals, influence, and the checks of whether a fitted distribution is right."""
