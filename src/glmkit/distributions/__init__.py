"""Distributions with a parameter for each row: density, both tails, quantiles and samples."""
