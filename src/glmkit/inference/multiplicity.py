"""P-values and intervals that hold for all the pairs among some means at once."""

from __future__ import annotations

import math
import warnings

import numpy as np

from glmkit.arrays import Floats
from glmkit.inference.wald import quantile, two_sided

METHODS = ("tukey", "holm", "bonferroni", "none")
_NODES = 300  # each value of the studentized range costs a double integral
_DF_NODES = 6


def adjusted(
    method: str, statistic: Floats, means: int, df: float, level: float
) -> tuple[Floats, float]:
    """Return the p-values and the critical value. Holm's intervals are Bonferroni's."""
    p, tests, critical = (
        two_sided(statistic, df),
        np.count_nonzero(~np.isnan(statistic)),
        quantile(level, df),
    )
    if method == "none" or tests <= 1:
        return p, critical
    if method == "tukey":
        tail, critical = _studentized_range(math.sqrt(2) * np.abs(statistic), means, df, level)
        # The integral is good to about 1e-11; beyond that, Bonferroni's bound is the better guide.
        return np.where(tail > 1e-9, np.clip(tail, p, tests * p), tests * p), critical / math.sqrt(
            2
        )
    multiplied = tests * p
    if method == "holm":
        order = np.argsort(p)
        multiplied[order] = np.maximum.accumulate((tests - np.arange(len(p))) * p[order])
    return np.minimum(multiplied, 1), quantile(1 - (1 - level) / tests, df)


def adjusted_by_pair(
    method: str, statistic: Floats, means: int, df: Floats, level: float
) -> tuple[Floats, Floats | float]:
    """Return what `adjusted` does, when each pair has its own degrees of freedom.

    Tukey's values, as multiples of the unadjusted ones, are interpolated in 1 / df.
    """
    from scipy.interpolate import BarycentricInterpolator  # slow to import

    nodes = np.unique((1 / df[df > 0]).round(7))
    if method != "tukey" or not len(nodes):
        return adjusted(method, statistic, means, df, level)  # type: ignore[arg-type]
    if len(nodes) > _DF_NODES:
        nodes = nodes[0] + np.ptp(nodes) * (1 + np.polynomial.chebyshev.chebpts2(_DF_NODES)) / 2
    weights = np.ones((1, len(df)))
    if len(nodes) > 1:
        weights = BarycentricInterpolator(nodes, np.eye(len(nodes)), rng=0)(1 / df).T
    factors = np.zeros((2, len(df)))
    for each, weight in zip(1 / nodes, weights, strict=True):
        p, critical = adjusted(method, statistic, means, each, level)
        factors[0] += weight * p / np.maximum(two_sided(statistic, each), 1e-300)
        factors[1] += weight * critical / quantile(level, each)
    return np.clip(factors[0] * two_sided(statistic, df), 0, 1), factors[1] * quantile(level, df)


def _studentized_range(q: Floats, means: int, df: float, level: float) -> tuple[Floats, float]:
    from scipy import integrate, interpolate, stats  # slow to import

    distribution, known, tail = stats.studentized_range(means, df), np.isfinite(q), np.zeros(len(q))
    # SciPy doubts its integral where that is next to nothing, and the tail is 1 all the same.
    with warnings.catch_warnings(action="ignore", category=integrate.IntegrationWarning):
        if known.sum() <= _NODES:
            tail[known] = distribution.sf(q[known])
        else:
            nodes = np.sinh(np.linspace(0, np.arcsinh(q[known].max() + 1), _NODES))
            tail[known] = interpolate.CubicSpline(nodes, distribution.sf(nodes))(q[known])
        return np.minimum(tail, 1), float(distribution.ppf(level))
