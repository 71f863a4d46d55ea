"""Intervals for a response as it would be recorded, within its limits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.inference import intervals
from glmkit.inference.wald import quantile
from glmkit.model.censoring import through
from glmkit.model.estimate import Estimate
from glmkit.model.prediction import LinearPrediction, distribution


def of_mean(estimate: Estimate, linear: LinearPrediction, level: float) -> Floats:
    """Return the mean's delta-method error, and an interval that stays among the possible means."""
    assert linear.limits is not None
    floor, ceiling, left, right = linear.limits
    mean = distribution(estimate, linear).mean()
    linear = linear if linear.marginal else intervals.unaveraged(linear)
    se = np.sqrt(_variance_of_mean(estimate, linear))
    support, units = estimate.family.support, 1 if linear.trials is None else linear.trials
    least = estimate.transform.curve.low if estimate.transform else support.low
    low = np.maximum(np.maximum(floor, left), least)
    high = np.minimum(np.minimum(ceiling, right), support.high * units)
    # It is symmetric in the logs of the distances from whichever of those ends are finite.
    below, above = mean - low, high - mean
    c = quantile(level, intervals.degrees_of_freedom(estimate, linear))
    shift = np.array([[-1], [1]]) * c * se
    rate = 1 / below + 1 / above
    growth = np.expm1(np.clip(shift * rate, -700, 700))
    moves = np.where(rate == 0, shift, growth / (rate + growth / above))
    return np.array([se, *(mean + np.where(se == 0, 0, moves))])


def of_median(estimate: Estimate, linear: LinearPrediction, level: float) -> Floats:
    lower, upper = _quantiles(intervals.of_median, estimate, linear, level)
    c = quantile(level, intervals.degrees_of_freedom(estimate, linear))
    return np.array([(upper - lower) / (2 * c), lower, upper])


def of_response(estimate: Estimate, linear: LinearPrediction, level: float) -> Floats:
    variance = distribution(estimate, linear).var() + _variance_of_mean(estimate, linear)
    ends = _quantiles(intervals.of_response, estimate, linear, level)
    return np.array([np.sqrt(variance), *ends])


def _variance_of_mean(estimate: Estimate, linear: LinearPrediction) -> Floats:
    assert linear.cov is not None
    variance, _ = intervals.delta(lambda eta: distribution(estimate, linear, eta).mean(), linear)
    return np.where(np.isnan(linear.cov).any(axis=(0, 1)), np.nan, variance)


def _quantiles(
    interval: Callable[[Estimate, LinearPrediction, float], Floats],
    estimate: Estimate,
    linear: LinearPrediction,
    level: float,
) -> Floats:
    """Return an interval's ends before censoring, carried through any transform and the limits."""
    assert linear.limits is not None
    limits, curve = linear.limits.copy(), estimate.transform and estimate.transform.curve
    limits[2], limits[3] = -np.inf, np.inf
    if curve:
        limits = through(curve, np.where(limits < curve.low, -np.inf, limits))
    ends = interval(replace(estimate, transform=None), replace(linear, limits=limits), level)[1:]
    return np.clip(curve.inverse(ends) if curve else ends, *linear.limits[2:])
