"""Comparing fits, and choosing among families."""
