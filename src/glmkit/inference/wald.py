"""Wald tests and intervals: t where the dispersion is estimated, otherwise z."""

from __future__ import annotations

from numbers import Real

import numpy as np
import pandas as pd
from scipy import special

from glmkit.arrays import Floats
from glmkit.errors import InputError, shown
from glmkit.families.base import Family
from glmkit.model import prediction
from glmkit.model.estimate import Estimate


def critical_value(estimate: Estimate, level: float) -> float:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {shown(level)}.")
    tail = (1 - level) / 2
    if estimate.spec.family.free_dispersion:
        return float(-special.stdtrit(estimate.df_resid, tail))
    return float(-special.ndtri(tail))


@np.errstate(all="ignore")
def coefficient_table(estimate: Estimate, level: float, exponentiate: bool) -> pd.DataFrame:
    b, se = estimate.coef, estimate.se
    statistic = b / se
    if estimate.spec.family.free_dispersion:
        p_value = 2 * special.stdtr(estimate.df_resid, -np.abs(statistic))
    else:
        p_value = 2 * special.ndtr(-np.abs(statistic))
    lower, upper = _interval(b, se, critical_value(estimate, level))
    if exponentiate:
        b, lower, upper = np.exp([b, lower, upper])
        se = np.where(np.isinf(se), se, se * b)
    columns = {"statistic": statistic, "p_value": p_value, "lower": lower, "upper": upper}
    return pd.DataFrame({"estimate": b, "se": se, **columns}, index=list(estimate.design.names))


@np.errstate(all="ignore")
def confidence_table(
    estimate: Estimate, predictor: prediction.Predictor, level: float, on_link_scale: bool
) -> pd.DataFrame:
    """The interval is found for eta and carried to the mean, so it holds only possible means."""
    family, value, se = estimate.spec.family, predictor.eta, predictor.se
    assert se is not None
    lower, upper = _interval(value, se, critical_value(estimate, level))
    if not on_link_scale:
        eta, value = value, prediction.mean(family, value)
        se = np.where(np.isfinite(eta), se * np.abs(family.link.slope(eta, value)), np.nan)
        lower, upper = _to_means(family, eta, lower, upper)
        se, lower, upper = np.where(np.isnan(value), np.nan, [se, lower, upper])
    columns = {"estimate": value, "se": se, "lower": lower, "upper": upper}
    return pd.DataFrame(columns, index=predictor.index)


def _interval(value: Floats, se: Floats, critical: float) -> tuple[Floats, Floats]:
    margin = np.where(np.isfinite(value), critical * se, np.nan)
    return value - margin, value + margin


def _to_means(family: Family, eta: Floats, lower: Floats, upper: Floats) -> Floats:
    low, high = np.full_like(eta, family.predictors[0]), np.full_like(eta, family.predictors[1])
    if np.isinf(family.link.inverse(np.array(0.0))):  # keep to eta's side of the pole
        low, high = np.where(eta > 0, 0.0, low), np.where(eta < 0, -0.0, high)
    ends = [np.where(lower < low, low, lower), np.where(upper > high, high, upper)]
    return np.sort(family.link.inverse(np.array(ends)), axis=0)
