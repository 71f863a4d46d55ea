"""Intervals for a row's mean, its median and its next response.

Each returns the standard error and the two limits, along a first axis of length 3.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Mask
from glmkit.distributions.base import Distribution
from glmkit.distributions.transformed import Transformed
from glmkit.families.base import Family
from glmkit.inference.wald import critical_value, quantile, symmetric
from glmkit.model.averaging import AveragedMean
from glmkit.model.estimate import Estimate
from glmkit.model.prediction import LinearPrediction, distribution


def of_predictors(estimate: Estimate, linear: LinearPrediction, level: float) -> Floats:
    linear = unaveraged(linear)
    assert linear.cov is not None
    se = np.where(
        np.isfinite(linear.eta), np.sqrt(np.einsum("kkn->kn", linear.cov)), abs(linear.eta)
    )
    return np.array([se, *symmetric(linear.eta, se, _critical(estimate, linear, level))])


def of_mean(
    estimate: Estimate, linear: LinearPrediction, level: float, smeared: bool = True
) -> Floats:
    """Return the mean's interval, found on a link's scale so that it holds only possible means."""
    if linear.is_averaged or estimate.transform:
        return _of_corrected(estimate, linear, level, smeared)
    family, mean = estimate.family, estimate.family.mean(linear.eta)
    if link := family.mean_link:
        se = np.sqrt(delta(lambda eta: link(family.mean(eta)), linear)[0])
        ends = link.inverse(np.array(symmetric(link(mean), se, _critical(estimate, linear, level))))
        return np.array([se * link.slope(link(mean), mean), *ends])
    eta, (se, lower, upper) = linear.eta[0], of_predictors(estimate, linear, level)[:, 0]
    se = np.where(np.isfinite(eta), se * np.abs(family.link.slope(eta, mean)), np.nan)
    return np.where(np.isnan(mean), np.nan, [se, *_to_means(family, eta, lower, upper)])


def _of_corrected(
    estimate: Estimate, linear: LinearPrediction, level: float, smeared: bool
) -> Floats:
    """Return the interval of a mean that is retransformed, or averaged over random effects.

    That of a new level holds the level's own mean, and a marginal one the population's.
    """
    family, eta = estimate.family, linear.eta
    averaged = AveragedMean(estimate, linear.effects_cov, linear.prior_weight, smeared)
    mean, of_one_level = averaged(eta), linear.is_averaged and not linear.marginal
    variance = delta(averaged, linear)[0] + retransformation_variance(averaged, eta)
    if of_one_level:
        variance += averaged.variance(eta)
    elif linear.is_averaged and linear.errors:
        moves = averaged.change(eta, linear.errors.effects_cov)
        along = np.einsum("k...n,rkn->r...n", _gradient(averaged, linear), linear.errors.eta)
        variance = with_variance_errors(variance, moves.reshape(along.shape), along)
    se = np.where(_uncertainty_unknown(linear) | np.isnan(mean), np.nan, np.sqrt(variance))
    if of_one_level:
        given, *ends = of_mean(estimate, unaveraged(linear), level, smeared)
        return np.array([np.where(linear.effects_cov.any(axis=(0, 1)), se, given), *ends])  # type: ignore[union-attr]
    c = _critical(estimate, linear, level)
    if estimate.transform:
        curve = estimate.transform.curve
        limits = symmetric(curve(mean), se * np.exp(curve.log_slope(mean)), c)
        return np.array([se, *curve.inverse(np.array(limits))])
    link = family.mean_link or family.link
    centre = link(mean)
    limits = symmetric(centre, se / np.abs(link.slope(centre, mean)), c)
    both = (
        link.inverse(np.array(limits)) if family.mean_link else _to_means(family, centre, *limits)
    )
    return np.array([np.where(np.isfinite(centre), se, np.nan), *both])


def with_variance_errors(variance: Floats, direct: Floats, indirect: Floats) -> Floats:
    """Return a delta-method variance in the coefficients, widened to the variance parameters.

    Along each direction of their errors (the first axis) the quantity moves `direct`ly, and
    `indirect`ly through the coefficients that are correlated with them.
    """
    return np.maximum(variance + (direct * (direct + 2 * indirect)).sum(axis=0), 0)


def retransformation_variance(averaged: AveragedMean, eta: Floats) -> Floats | float:
    """Return the variance that a retransformed mean has because its correction is estimated."""
    estimate = averaged.estimate
    if not (transform := estimate.transform):
        return 0.0
    errors = estimate.errors(eta, averaged.prior_weight)
    mean, variance = transform.mean(errors, averaged.smeared), np.zeros(1)
    if averaged.smeared and not estimate.spec.censoring:
        variance = transform.smearing_variance(errors, estimate.nobs / estimate.design_effect)
    elif estimate.family.free_dispersion:  # log s has variance 1 / (2 df)
        wider = transform.mean(errors.stretched(1 + 1e-6), averaged.smeared)
        variance = ((wider - mean) / 1e-6) ** 2 * estimate.design_effect / (2 * estimate.df_resid)
    if averaged.cov is None:
        return variance
    low = transform.curve.low  # averaging is taken to keep its relative size
    return variance * np.nan_to_num((averaged(eta) - low) / (mean - low), nan=1) ** 2


def of_median(estimate: Estimate, linear: LinearPrediction, level: float) -> Floats:
    if estimate.transform or not linear.marginal:
        linear = unaveraged(linear)
    if transform := estimate.transform:
        se, *ends = of_mean(replace(estimate, transform=None), linear, level)
        median = transform.curve.inverse(estimate.family.mean(linear.eta))
        return np.array(
            [
                se / np.exp(transform.curve.log_slope(median)),
                *transform.curve.inverse(np.array(ends)),
            ]
        )
    c, middle = _critical(estimate, linear, level), np.zeros(1)
    variance, cross = _score_uncertainty(
        estimate, linear, distribution(estimate, linear).at_score(middle)
    )
    step = c * np.nan_to_num(cross / np.sqrt(variance))
    lower, upper = (_quantile(estimate, linear, sign * step, middle) for sign in (1, -1))
    return np.where(_uncertainty_unknown(linear), np.nan, [(upper - lower) / (2 * c), lower, upper])


def of_response(estimate: Estimate, linear: LinearPrediction, level: float) -> Floats:
    """Return quantiles at the estimates that most widen them, within a shared allowance.

    If the estimates put a variance s^2 on a limit's normal score, the response and the estimates
    take the shares 1 and s^2 of the allowance c^2. For a normal linear model that is the exact t
    interval, and for any other it holds whether the noise or the uncertainty is the larger.
    """
    if transform := estimate.transform:
        se, *ends = of_response(replace(estimate, transform=None), linear, level)
        errors = estimate.errors(linear.eta, linear.prior_weight)
        widened = errors.stretched(np.nan_to_num(se / np.sqrt(errors.var()), nan=1.0))
        spread = np.sqrt(Transformed(widened, transform.curve).var())
        return np.array(
            [np.where(np.isnan(ends[0]), np.nan, spread), *transform.curve.inverse(np.array(ends))]
        )
    family, plain = estimate.family, distribution(estimate, linear)
    spread_estimated = family.estimated or "dispersion" in estimate.predictors.designs
    c: Any = critical_value(replace(estimate, robust=None), level, spread_estimated)
    assert linear.cov is not None
    # Few clusters make the estimates less sure, but not the response.
    wider = replace(linear, cov=linear.cov * max(1, critical_value(estimate, level) / c) ** 2)
    if estimate.random:
        c, wider = _critical_for_response(estimate, linear, level), linear
    limits = []
    for z in (-c, c):
        y = plain.at_score(np.atleast_1d(np.clip(z, -4, 4)))
        variance, cross = _score_uncertainty(estimate, wider, y)
        share = 1 / np.sqrt(1 + variance)
        limits.append(_quantile(estimate, linear, -z * share * cross, z * share))
    se = np.sqrt(
        plain.var() + delta(lambda eta: distribution(estimate, linear, eta).mean(), linear)[0]
    )
    return np.where(_uncertainty_unknown(linear), np.nan, [se, *limits])


def unaveraged(linear: LinearPrediction) -> LinearPrediction:
    """Return the prediction with nothing averaged. One level's unknown effects become its error."""
    cov, errors = linear.cov, linear.errors
    if cov is not None and linear.effects_cov is not None and not linear.marginal:
        cov = cov + linear.effects_cov
        errors = errors and replace(
            errors,
            variance=errors.variance + errors.effects_cov[:, 0, 0],
            effects_cov=0 * errors.effects_cov,
        )
    return replace(linear, cov=cov, effects_cov=None, errors=errors)


def degrees_of_freedom(estimate: Estimate, linear: LinearPrediction) -> Floats | float:
    """Return those of a confidence interval's t, which for a mixed fit differ between rows."""
    if not (linear.errors and estimate.random and linear.cov is not None):
        return estimate.df_tests
    df = estimate.random.degrees_of_freedom(linear.errors.variance / linear.cov[0, 0])
    return np.fmin(np.maximum(df, linear.errors.least_df), estimate.df_tests)


def _critical(estimate: Estimate, linear: LinearPrediction, level: float) -> Any:
    return quantile(level, degrees_of_freedom(estimate, linear))


def _critical_for_response(estimate: Estimate, linear: LinearPrediction, level: float) -> Floats:
    """Return Satterthwaite's t for the whole variance of a new response, on the link's scale."""
    family, linear = estimate.family, unaveraged(replace(linear, marginal=False))
    if not (linear.errors and estimate.random and linear.cov is not None):
        return np.full(linear.eta.shape[1], critical_value(estimate, level))
    given, eta = distribution(estimate, linear), linear.eta[0]
    slope = family.link.slope(eta, family.link.inverse(eta))
    noise = given.var() / (slope * (1 if linear.trials is None else linear.trials)) ** 2
    moves = linear.errors.variance + np.outer(estimate.random.log_dispersion_errors, noise)
    df = estimate.random.degrees_of_freedom(moves / (linear.cov[0, 0] + noise))
    df = np.maximum(df, linear.errors.least_df)
    if family.estimated or "dispersion" in estimate.predictors.designs:
        df = np.fmin(df, estimate.df_resid)
    return np.asarray(quantile(level, np.fmin(df, np.inf)))


def _uncertainty_unknown(linear: LinearPrediction) -> Mask:
    assert linear.cov is not None
    return np.asarray(np.isnan(linear.cov).any(axis=(0, 1)))


def _quantile(estimate: Estimate, linear: LinearPrediction, step: Floats, z: Floats) -> Floats:
    """Return the quantile at normal score z, once eta has moved by `step`."""
    eta = linear.eta + np.nan_to_num(step)
    if estimate.family.has_edge:  # stop just inside it
        low, high = estimate.family.eta_range
        room = 1e-12 * estimate.family.clearance(linear.eta[0])
        eta[0] = np.where(np.isfinite(room), np.clip(eta[0], low + room, high - room), eta[0])
    return distribution(estimate, linear, eta).at_score(z)


def _score_uncertainty(
    estimate: Estimate, linear: LinearPrediction, y: Floats
) -> tuple[Floats, Floats]:
    def score(eta: Floats) -> Floats:
        return _normal_score(
            distribution(estimate, linear, eta), y, estimate.family.support.discrete
        )

    return delta(score, linear)


def _normal_score(distribution: Distribution, y: Floats, discrete: bool) -> Floats:
    lower, upper = distribution.log_tails(y)
    if discrete:  # half the mass at y goes to each side, so that neither tail is ever empty
        half = distribution.logpdf(y) - np.log(2)
        lower, upper = lower + np.log1p(-np.exp(half - lower)), np.logaddexp(upper, half)
    return np.where(lower < upper, special.ndtri_exp(lower), -special.ndtri_exp(upper))


def slopes_in_eta(function: Callable[[Floats], Floats], eta: Floats, steps: Floats) -> Floats:
    """Return a function's slope in each predictor, by central differences, as (K, ..., rows)."""
    widths = np.where(np.isfinite(eta), (eta + steps) - (eta - steps), 2 * steps)
    moves = np.eye(len(eta))[..., None] * steps
    changes = (function(eta + move) - function(eta - move) for move in moves)
    return np.array([change / width for change, width in zip(changes, widths, strict=True)])


def _gradient(function: Callable[[Floats], Floats], linear: LinearPrediction) -> Floats:
    eta, cov = linear.eta, linear.cov
    assert cov is not None
    size = np.where(np.abs(eta) < 1e19, np.abs(eta), 0)
    steps = np.minimum(1e-3 * np.sqrt(np.einsum("kkn->kn", cov)), 1e-4 * (1 + size)) + 1e-12 * size
    gradient = slopes_in_eta(function, eta, steps)
    gradient[~np.isfinite(gradient)] = 0  # at a limit, nothing moves
    return gradient


def delta(function: Callable[[Floats], Floats], linear: LinearPrediction) -> tuple[Floats, Floats]:
    """Return the delta-method variance of a function of eta, and its covariance with eta."""
    assert linear.cov is not None
    gradient = _gradient(function, linear)
    cross = np.einsum("jkn,k...n->j...n", linear.cov, gradient)
    return np.maximum((cross * gradient).sum(axis=0), 0), cross


def _to_means(family: Family, eta: Floats, lower: Floats, upper: Floats) -> Floats:
    low, high = np.full_like(eta, family.eta_range[0]), np.full_like(eta, family.eta_range[1])
    if np.isinf(family.link.inverse(np.array(0.0))):  # keep to eta's side of the pole
        low, high = np.where(eta > 0, 0.0, low), np.where(eta < 0, -0.0, high)
    ends = [np.where(lower < low, low, lower), np.where(upper > high, high, upper)]
    return np.sort(family.link.inverse(np.array(ends)), axis=0)
