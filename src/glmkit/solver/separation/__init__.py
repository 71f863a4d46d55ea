"""Separation: coefficients with no finite estimate, found by proof and given their signs."""
