"""The test that a smooth is zero, or flat where it is centred (after Wood, 2013).

In coordinates that diagonalise both its covariance and its penalty, each direction of a smooth is
shrunk by a factor f between 0 and 1. Wald's statistic is summed over the least shrunk directions,
of which it takes sum(2 f - f^2), the last one in part. The others have next to no power.
"""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers
from glmkit.inference import wald
from glmkit.linalg.covariance import unit_rows
from glmkit.model.edf import as_written
from glmkit.model.estimate import Estimate
from glmkit.model.statistics import parameter_count


def table(estimate: Estimate) -> pd.DataFrame:
    """Return the effective degrees of freedom and the test of each curve or surface."""
    smooths = estimate.predictors.smooths
    rows = [(estimate.edf_of(s.columns), *test(estimate, s.columns)) for s in smooths]
    names = [as_written(estimate, smooth.name) for smooth in smooths]
    return pd.DataFrame(rows, names, ["edf", *wald.TEST_COLUMNS])


def with_smooths(estimate: Estimate, tests: pd.DataFrame) -> pd.DataFrame:
    """Return the other terms' tests, and one for each smooth over all its levels and classes."""
    terms = [term for term in estimate.predictors.terms if term.smooth]
    if not terms:
        return tests
    rows = [_over_curves(estimate, term.columns) for term in terms]
    ours = pd.DataFrame(rows, [as_written(estimate, t.name) for t in terms], wald.TEST_COLUMNS)
    if "df_denominator" in tests:
        ours["df_denominator"] = estimate.df_tests
    both = (pd.concat([tests, ours]) if len(tests) else ours)[tests.columns]
    both.attrs = tests.attrs
    return both


def _over_curves(estimate: Estimate, columns: Integers) -> tuple[float, float, float]:
    """Test a term, with up to one more degree of freedom for each of several curves that bend.

    A curve's smoothness is chosen to suit its rows, which raises the statistic by about that much.
    One curve's test hardly feels it, but over many the excess adds up faster than the noise.
    """
    curves = [s.columns for s in estimate.predictors.smooths if np.isin(s.columns, columns).all()]
    statistic, df, p_value = test(estimate, columns)
    if len(curves) < 2 or math.isnan(statistic):
        return statistic, df, p_value
    roughness = estimate.predictors.roughness
    unpenalized = [np.sum(~roughness[:, each].any(axis=0)) for each in curves]
    bends = [test(estimate, each)[1] for each in curves] - np.maximum(unpenalized, 1)
    chi_square = statistic if estimate.df_tests == math.inf else statistic * df
    return wald.referred(estimate, chi_square, df + np.nansum(np.clip(bends, 0, 1)))


def reference_df(estimate: Estimate) -> float:
    """Return the number of parameters, with tr(2 F - F^2) in place of the edf, tr(F)."""
    count = parameter_count(estimate)
    if (strengths := estimate.solution.penalty.smoothing) is None:
        return count
    root = estimate.solution.covariance.factor_of(_picking(estimate, np.flatnonzero(strengths)))
    taken = root.T * strengths[strengths > 0] @ root
    return count + float(np.nan_to_num(np.trace(taken) - (taken**2).sum()))


def test(estimate: Estimate, columns: Integers) -> tuple[float, float, float]:
    """Return the statistic, the degrees of freedom that it is referred to, and the p-value."""
    return test_of(
        estimate, _picking(estimate, np.intersect1d(columns, estimate.solution.estimable))
    )


def _picking(estimate: Estimate, columns: Integers) -> Floats:
    return unit_rows(columns, len(estimate.solution.coefficients)).toarray()


def test_of(
    estimate: Estimate, picked: Floats, origin: Floats | None = None
) -> tuple[float, float, float]:
    """Test that some linear functions of the coefficients are zero, or as they are at `origin`."""
    covariance, columns = estimate.solution.covariance, np.flatnonzero(picked.any(axis=0))
    root = covariance.factor_of(picked)
    if not (len(columns) and np.isfinite(root).all()) or wald.is_infinite(estimate, picked):
        return math.nan, math.nan, math.nan
    # Each column is first brought to a variance of 1, since a penalty can make that very small.
    errors = np.linalg.norm(root, axis=1) + 1e-300
    axes, spreads, sources = np.linalg.svd(root / errors[:, None], full_matrices=False)
    axes, spreads, sources = (
        axes[:, spreads > 1e-7],
        spreads[spreads > 1e-7],
        sources[spreads > 1e-7],
    )
    strengths = np.zeros(len(picked.T)) if estimate.ridge is None else estimate.ridge
    root = covariance.factor_of(_picking(estimate, columns)) @ sources.T
    taken, turn = np.linalg.eigh(root.T * strengths[columns] @ root)
    df = float((1 - np.clip(taken, 0, 1) ** 2).sum())
    directions = ((axes / spreads @ turn).T / errors) @ picked
    if not len(directions):
        return math.nan, 0.0, math.nan
    df = max(df, 1.0)  # a cyclic smooth can vanish altogether
    whole = min(int(df + 1e-9), len(directions))
    values = np.zeros(len(directions)) if origin is None else directions @ origin
    below, above = (
        wald.chi_square(estimate, directions[:k], values[:k]) for k in (whole, whole + 1)
    )
    part = df - whole
    return wald.referred(estimate, below + part * (above - below) if part > 1e-6 else below, df)
