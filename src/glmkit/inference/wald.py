"""Wald tests and intervals: t and F where a dispersion is estimated or clusters are counted."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse, special

from glmkit.arrays import Floats, unit_scale
from glmkit.errors import InputError, shown
from glmkit.linalg.covariance import row_norms
from glmkit.model.estimate import Estimate, Robust
from glmkit.solver.rank import NullSpace

TEST_COLUMNS = ["statistic", "df", "p_value"]
SUBMODEL_RATIOS = {"zeros": "odds ratio", "dispersion": "ratio"}


def critical_value(estimate: Estimate, level: float, student: bool = False) -> float:
    return quantile(level, estimate.df_resid if student else estimate.df_tests)


def quantile(level: float, df: Any) -> Any:
    """Return the quantile of |t|, or of |z| where df is infinite."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {shown(level)}.")
    tail = (1 - level) / 2
    return -np.where(df == math.inf, special.ndtri(tail), special.stdtrit(df, tail))[()]


def two_sided(statistic: Floats, df: Floats | float) -> Floats:
    below = -np.abs(statistic)
    return 2 * (special.ndtr(below) if np.all(df == math.inf) else special.stdtr(df, below))


def referred(estimate: Estimate, chi_square: float, df: float) -> tuple[float, float, float]:
    """Return the `TEST_COLUMNS`, with F wherever the table of coefficients has t."""
    if estimate.exact or not df:
        return math.nan, df, math.nan
    chi_square = float(np.maximum(chi_square, 0))
    if estimate.df_tests == math.inf:
        return chi_square, df, special.chdtrc(df, chi_square)
    return chi_square / df, df, special.fdtrc(df, estimate.df_tests, chi_square / df)


def null_distribution_name(estimate: Estimate) -> str:
    """Name the null distribution of the statistics that `referred` gives."""
    df = estimate.df_tests
    return "chi-square" if df == math.inf else f"F over {round(df, 1):,} degrees of freedom"


@np.errstate(all="ignore")
def coefficient_table(estimate: Estimate, level: float, exponentiate: bool) -> pd.DataFrame:
    df = None
    if estimate.has_satterthwaite:
        df = estimate.df_of(estimate.coefficient_functionals()[estimate.predictors.shown].toarray())
        df[~np.isfinite(estimate.coef) | np.isin(estimate.names, [*estimate.at_bound])] = np.nan
    elif estimate.shows_df:
        df = np.where(np.isfinite(estimate.se), estimate.df_tests, np.nan)
    table = z_table(estimate, estimate.coef, estimate.se, level, df).set_axis(estimate.names)
    if estimate.predictors.constraints:
        low, high = estimate.restrictions.ranges[:, estimate.predictors.shown]
        ends = {key: table[key].clip(low, high) for key in ("lower", "upper")}
        table = table.assign(**ends, at_bound=table.index.isin(estimate.at_bound))
    return exponentiated(table, ratio_name(estimate)) if exponentiate else table


@np.errstate(all="ignore")
def z_table(
    estimate: Estimate, value: Floats, se: Floats, level: float, df: Floats | None = None
) -> pd.DataFrame:
    """Return Wald's tests and intervals, with a column for any `df` that differ between rows."""
    statistic = np.nan * value if estimate.exact else value / se
    used = estimate.df_tests if df is None else df
    lower, upper = symmetric(value, se, quantile(level, used))
    tests = {"statistic": statistic, **({} if df is None else {"df": df})}
    tests["p_value"] = two_sided(statistic, used)
    return pd.DataFrame({"estimate": value, "se": se, **tests, "lower": lower, "upper": upper})


@np.errstate(all="ignore")
def exponentiated(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the table as ratios headed by `name`, with errors by the delta method."""
    ratios = {key: np.exp(table[key]) for key in ("estimate", "lower", "upper")}
    se = table["se"].where(np.isinf(table["se"]), table["se"] * ratios["estimate"])
    return table.assign(**ratios, se=se).rename_axis(columns=name)


def ratio_name(estimate: Estimate) -> str:
    """Name what exp makes of the slopes, as in "rate ratio; zeros: odds ratio"."""
    others = [
        f"{k}: {name}" for k, name in SUBMODEL_RATIOS.items() if k in estimate.predictors.designs
    ]
    return "; ".join([main_ratio_name(estimate), *others])


def main_ratio_name(estimate: Estimate) -> str:
    """Name what exp makes of a slope in the main predictor."""
    family, binary = estimate.family, estimate.family.response == "binary"
    if estimate.transform:
        curve = estimate.transform.curve
        natural_log = (curve.power, curve.unit, curve.shift) == (0, 1, 0)
        of_medians = natural_log and family.link.name == "identity"
        return "median ratio" if of_medians else "exp(coefficient)"
    match family.link.name:
        case "logit":
            return "cumulative odds ratio" if family.response == "ordered" else "odds ratio"
        case "log" if not family.classes:
            return "risk ratio" if binary else "rate ratio" if family.of_counts else "mean ratio"
        case "cloglog" if binary:
            return "hazard ratio"
    return "exp(coefficient)"


def symmetric(value: Floats, se: Floats, critical: float) -> tuple[Floats, Floats]:
    margin = np.where(np.isfinite(value), critical * se, np.nan)
    return value - margin, value + margin


def standard_errors(estimate: Estimate, gradients: Floats) -> Floats:
    """Return the errors of functions with these gradients in the working coefficients."""
    return _errors(estimate, gradients, row_norms)


def errors_of_differences(estimate: Estimate, gradients: Floats) -> Floats:
    """Return the standard error of each function less each later one, given their gradients."""
    from scipy.spatial.distance import pdist  # slow to import

    return _errors(estimate, gradients, pdist)


def _errors(estimate: Estimate, gradients: Floats, norms: Callable[[Floats], Floats]) -> Floats:
    se = norms(estimate.reported_covariance.factor_of(gradients))
    if estimate.solution.held:  # what the constraints fix has only rounding error
        terms = np.abs(gradients) @ row_norms(estimate.reported_covariance.shared)
        se = np.where(se <= 1e-10 * norms(np.diag(terms)), np.nan, se)
    if not estimate.robust:
        return se
    lost = Robust.is_rounding(se, norms(estimate.covariance.factor_of(gradients)))
    # The error of a constant such as sigma must not pass for that of the coefficients beside it.
    each = zip(estimate.predictors.roles, estimate.predictors.parts, strict=True)
    constants = [x.start for role, x in each if role.formula != "mean" and x.stop - x.start == 1]
    if gradients[:, constants].any():
        rest, both = gradients.copy(), (estimate.reported_covariance, estimate.covariance)
        rest[:, constants] = 0
        lost |= Robust.is_rounding(*(norms(cov.factor_of(rest)) for cov in both))
    return np.where(lost, np.nan, se)


def is_infinite(estimate: Estimate, functionals: Floats) -> bool:
    """Tell whether separation leaves any of these functions of the coefficients unbounded."""
    separation = estimate.solution.separation
    return bool(separation and _moves(separation.free, functionals))


def is_aliased(estimate: Estimate, functionals: Floats) -> bool:
    """Tell whether any of these functions of the working coefficients is not estimable."""
    aliased = estimate.solution.aliased
    return bool(aliased and _moves(aliased, functionals))


def is_held(estimate: Estimate, restrictions: Floats) -> bool:
    """Tell whether the active constraints fix some combination of these independent functions."""
    active = estimate.solution.active
    return bool(active and active.rank_with(restrictions) < active.rank + len(restrictions))


def _moves(space: NullSpace, functionals: Floats) -> bool:
    unit = functionals * unit_scale(np.abs(functionals).max(axis=1, initial=0))[:, None]
    return bool(space.moves(sparse.csr_array(unit)).any())


def chi_square(estimate: Estimate, restrictions: Floats, values: Floats | float = 0.0) -> float:
    """Return Wald's statistic for independent restrictions L b = values, or NaN if it has none."""
    if not len(restrictions):
        return 0.0
    modelled, spread = (
        each.factor_of(restrictions) for each in (estimate.covariance, estimate.reported_covariance)
    )
    if is_infinite(estimate, restrictions) or not np.isfinite(spread).all():
        return math.nan
    if estimate.exact or len(restrictions) > spread.shape[1] or is_held(estimate, restrictions):
        return math.nan
    # In units of the model's own covariance, a small singular value means too few clusters.
    (whitening,) = linalg.qr(modelled.T, mode="r")
    gap = restrictions @ estimate.solution.coefficients - values
    both = np.column_stack([gap, spread])
    both = linalg.solve_triangular(whitening[: len(gap)], both, trans="T")
    axes, spreads, _ = np.linalg.svd(both[:, 1:], full_matrices=False)
    if Robust.is_rounding(spreads, np.ones(1)).any():
        return math.nan
    return float(np.sum((both[:, 0] @ axes / spreads) ** 2))
