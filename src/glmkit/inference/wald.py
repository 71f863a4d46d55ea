"""Wald tests and intervals: t where the dispersion is estimated, otherwise z."""

from __future__ import annotations

from numbers import Real

import numpy as np
import pandas as pd
from scipy import special

from glmkit.arrays import Floats
from glmkit.errors import InputError, shown
from glmkit.model.estimate import Estimate


def critical_value(estimate: Estimate, level: float, student: bool = False) -> float:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {shown(level)}.")
    tail = (1 - level) / 2
    if student or estimate.family.free_dispersion:
        return float(-special.stdtrit(estimate.df_resid, tail))
    return float(-special.ndtri(tail))


@np.errstate(all="ignore")
def coefficient_table(estimate: Estimate, level: float, exponentiate: bool) -> pd.DataFrame:
    b, se = estimate.coef, estimate.se
    statistic = np.nan * b if estimate.exact else b / se
    if estimate.family.free_dispersion:
        p_value = 2 * special.stdtr(estimate.df_resid, -np.abs(statistic))
    else:
        p_value = 2 * special.ndtr(-np.abs(statistic))
    lower, upper = symmetric(b, se, critical_value(estimate, level))
    if exponentiate:
        b, lower, upper = np.exp([b, lower, upper])
        se = np.where(np.isinf(se), se, se * b)
    columns = {"statistic": statistic, "p_value": p_value, "lower": lower, "upper": upper}
    return pd.DataFrame({"estimate": b, "se": se, **columns}, index=estimate.names)


def symmetric(value: Floats, se: Floats, critical: float) -> tuple[Floats, Floats]:
    margin = np.where(np.isfinite(value), critical * se, np.nan)
    return value - margin, value + margin
