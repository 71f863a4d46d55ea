"""Tests for retransformation bias in the means predicted after a transform."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from glmkit.diagnostics.added_variables import AddedVariable, against_constant, as_tests
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.heteroscedasticity import contrasts, groups, terms_for
from glmkit.diagnostics.moment_functions import MomentFunction, MomentFunctions
from glmkit.diagnostics.runner import CheckContext, CheckCoroutine
from glmkit.diagnostics.score_statistic import Finding, ScoreStatistic, Test
from glmkit.diagnostics.wording import size
from glmkit.distributions.base import LocationScale
from glmkit.model.weights import averaging_weights

_SMALL = 0.05  # of a mean


def retransformation(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    if not (cases := context.cases).estimate.has_mean:
        return "this model gives the response no mean"
    if not _nonlinear_part(context.moments).varies(cases):
        return "the transform is a straight line"
    candidates = contrasts(cases, 0)
    found = yield from against_constant(context, _nonlinear_part, candidates)
    return as_tests(candidates, found, partial(_explain, cases)) or "the model has no predictors"


def _nonlinear_part(moments: MomentFunctions) -> MomentFunction:
    """Return the part of y that is not linear in the residual, which the fit cannot take up."""
    samples, transform = moments.samples, moments.cases.estimate.transform
    assert transform is not None
    errors, curve = samples.distribution, transform.curve
    assert isinstance(errors, LocationScale)
    mean = transform.mean(errors, smeared=True)
    middle = curve(mean)
    linearized = (curve.inverse(samples.y) - mean) * np.exp(curve.log_slope(mean))
    remainder = linearized - (samples.y - errors.location)
    # Under the model its size is the same in every row, once the curvature there is divided out.
    size = np.abs(middle - errors.location) + 1e-9 * errors.scale
    return MomentFunction(moments.by_sample(remainder / size), None)


def _explain(
    cases: FittedRows, candidate: AddedVariable, _: ScoreStatistic, fired: bool
) -> Finding:
    (x,), estimate, errors = candidate.xs, cases.estimate, cases.fitted.distribution
    assert estimate.transform and estimate.spec.left and isinstance(errors, LocationScale)
    errors = errors.stretched(np.sqrt(estimate.distribution_dispersion / cases.fitted.phi))
    mean = estimate.transform.mean(errors, smeared=True)
    y = estimate.transform.curve.inverse(cases.fitted.y)
    per_copy = averaging_weights(replace(cases.part.rows, frequency=None))
    weights = cases.count * cases.on_rows(per_copy)
    bias = {
        name: (mean * weights)[at].sum() / (y * weights)[at].sum() - 1
        for name, at in groups(x).items()
    }
    worst = max(bias, key=lambda name: abs(bias[name]))
    error = f"{size(abs(bias[worst]), '.0%')} too {'high' if bias[worst] > 0 else 'low'}"
    family = "gamma" if y.min() > 0 else "tweedie"
    advice = f'Fit {estimate.spec.left.response.code} itself with family="{family}"'
    advice += f', or add dispersion="{terms}".' if (terms := terms_for(cases, x)) else "."
    effect = f"along {x.name}, predicted means are {error} {worst}"
    return Finding(effect, abs(bias[worst]) > _SMALL, advice, x.columns)
