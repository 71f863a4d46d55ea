"""The standard errors and the limits of totals.

The estimates, any new levels and the responses each give a margin on either side, which respects
the values that are possible. These are added in squares (Zou and Donner, 2008), and for a normal
linear model that is the exact t interval.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from glmkit.arrays import Floats, runs
from glmkit.inference import wald
from glmkit.inference.intervals import with_variance_errors
from glmkit.inference.totals import Errors
from glmkit.model.estimate import Estimate
from glmkit.model.mixed_prediction import coefficient_errors

_SIDES = np.array([[-1.0], [1.0]])
_CHUNK_VALUES = 1 << 20
_RUN = 64  # totals at a time, for each of which a survey holds a value in every row

Sampling = Callable[[slice, Floats], Floats]  # the variance of some totals, given their gradients


@np.errstate(all="ignore")
def of_totals(
    estimate: Estimate,
    total: Floats,
    size: Floats,
    errors: Errors,
    sampling: Sampling | None,
    of_responses: bool,
    level: float,
) -> Floats:
    """Return the standard error and the two limits, along a first axis of length 3."""
    variance, df = _of_estimates(estimate, errors, sampling)
    variance[(errors.at_limit > 0) & ~(variance > 0)] = np.nan
    family, transform = estimate.family, estimate.transform
    means, support = family.means, (family.support.low, family.support.high)
    if transform or family.classes:
        means = support = (transform.curve.low, np.inf) if transform else (0, 1)
    margins = _mean_limits(total, size, means, wald.quantile(level, df) * np.sqrt(variance)) - total
    between = errors.lone_levels + _of_new_levels(errors.new_levels, len(total))
    estimated = bool(family.free_dispersion or family.estimated)
    estimated |= "dispersion" in estimate.predictors.designs
    for spread, c, positive in (
        (between, wald.quantile(level, _least_df(estimate)), _lognormal),
        (
            errors.noise,
            wald.critical_value(replace(estimate, robust=None), level, estimated),
            _gamma,
        ),
    ):
        outer = _quantiles(total, size, support, spread, c * _SIDES, positive) - total
        outer = np.where(spread > 0, np.maximum(_SIDES * outer, 0), 0)
        margins = np.hypot(margins, np.where(np.isinf(spread), np.inf, outer))
    least, most = (x if np.isinf(x) else x * size for x in support)
    limits = np.clip(total + _SIDES * margins, least, most)
    if of_responses and (family.support.discrete or family.response in ("classes", "ordered")):
        limits = np.array([np.floor(limits[0] + 1e-9), np.ceil(limits[1] - 1e-9)]) + 0.0
    se = np.sqrt(variance + between + errors.noise)
    return np.where(np.isnan(total + se), np.nan, [se, *limits])


def _of_estimates(estimate: Estimate, errors: Errors, sampling: Sampling | None) -> Floats:
    """Return the variance that the estimates give each total, and its degrees of freedom."""
    fitted, found = estimate.random, []
    width = errors.gradient.shape[1] + errors.of_modes.shape[1]
    for run in runs(len(errors.noise), _RUN if sampling else _CHUNK_VALUES // (width + 1) + 1):
        gradient, of_modes = errors.gradient[run].toarray(), errors.of_modes[run].toarray()
        if fitted:  # the modes move with the coefficients
            gradient = gradient + of_modes @ fitted.sensitivity.T
        variance = np.where(gradient.any(axis=1), wald.standard_errors(estimate, gradient) ** 2, 0)
        df = np.full(len(gradient), estimate.df_tests, float)
        if fitted:
            indirect = coefficient_errors(estimate) @ gradient.T
            variance = with_variance_errors(variance, errors.of_variances[:, run], indirect)
            variance += fitted.conditional_variance_of(of_modes) if of_modes.any() else 0
            df = np.fmin(df, np.maximum(estimate.df_of(gradient), _least_df(estimate)))
        if sampling:
            variance = np.maximum(variance + sampling(run, gradient), 0)
        found.append([variance + errors.retransformation[run] ** 2, df])
    return np.hstack(found)


def _of_new_levels(tables: list[pd.DataFrame], count: int) -> Floats:
    """Return the variance that each total has from the effects of the new levels in it."""
    if not tables:
        return np.zeros(count)
    loadings = pd.concat(tables).groupby(level=[0, 1, 2]).sum()
    totals = loadings.index.get_level_values(2)
    return np.bincount(totals, (loadings**2).sum(axis=1), count).astype(float)


def _least_df(estimate: Estimate) -> float:
    """Return the degrees of freedom of the variance between the levels of the smallest group."""
    groups = estimate.random.layout.groups if estimate.random else ()
    return min((max(group.levels - 1, 1) for group in groups), default=np.inf)


def _mean_limits(total: Floats, size: Floats, means: tuple[float, float], margin: Floats) -> Floats:
    """Return Wald's limits, found on the log or the logit scale where the means are bounded."""
    (low, high), steps = means, np.array([-margin, margin])
    above, below = total - low * size, high * size - total
    if np.isinf(low):
        return total + steps
    if np.isinf(high):
        found = low * size + above * np.exp(steps / above)
    else:
        logits = np.log(above / below) + steps * (1 / above + 1 / below)
        found = low * size + (above + below) * special.expit(logits)
    return np.where(margin == 0, total, found)


def _quantiles(
    mean: Floats,
    size: Floats,
    support: tuple[float, float],
    variance: Floats,
    scores: Floats,
    positive: Callable[[Floats, Floats], Floats],
) -> Floats:
    """Return those of a normal, a `positive` or a beta distribution, at some normal scores."""
    low, high = support
    above, below = mean - low * size, high * size - mean
    if np.isinf(low):
        return mean + scores * np.sqrt(variance)
    if np.isinf(high):
        return low * size + above * positive(variance / above**2, scores)
    width, p = above + below, special.ndtr(scores)
    precision = np.maximum(above * below / variance - 1, 1e-3) / width
    return low * size + width * special.betaincinv(above * precision, below * precision, p)


def _gamma(variance: Floats, scores: Floats) -> Floats:
    """Return the quantiles of the gamma distribution that has a mean of 1."""
    return variance * special.gammaincinv(1 / variance, special.ndtr(scores))


def _lognormal(variance: Floats, scores: Floats) -> Floats:
    """Return the quantiles of the lognormal distribution that has a mean of 1."""
    sigma = np.sqrt(np.log1p(variance))
    return np.exp(sigma * (scores - sigma / 2))
