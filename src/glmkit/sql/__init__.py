"""A model's mean as one SQL expression."""

from glmkit.sql import functions as functions  # which gives NumPy's functions their SQL
