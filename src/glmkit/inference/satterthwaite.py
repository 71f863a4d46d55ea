"""F tests of a mixed model, with Satterthwaite's denominator (Fai and Cornelius, 1996)."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.model.estimate import Estimate

COLUMNS = ["statistic", "df", "df_denominator", "p_value"]


def test(estimate: Estimate, chi_square: float, restrictions: Floats) -> list[float]:
    """Return the `COLUMNS` for independent restrictions on the working coefficients."""
    if not (df := len(restrictions)) or math.isnan(chi_square):
        return [math.nan, df, math.nan, math.nan]
    # F is the mean of the squared t statistics of these independent contrasts.
    axes = np.linalg.svd(estimate.covariance.factor_of(restrictions), full_matrices=False)[0]
    each = estimate.df_of(axes.T @ restrictions)
    if df == 1 or np.isinf(each).all():
        denominator = each[0]
    elif each.min() <= 2:  # where F has no mean to match
        denominator = each.min()
    else:
        denominator = 2 + 1 / np.mean(1 / (each - 2))
    f = max(chi_square, 0) / df
    p = special.fdtrc(df, denominator, f) if denominator < 1e9 else special.chdtrc(df, f * df)
    return [f, df, denominator, p]
