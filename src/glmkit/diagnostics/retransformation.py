"""After a transform, are the predicted means right in every group and along the fitted values?"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from glmkit.diagnostics.added_variables import against_constant
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.heteroscedasticity import contrasts, groups, terms_for
from glmkit.diagnostics.moment_functions import MomentFunction, MomentFunctions
from glmkit.diagnostics.runner import CheckContext, CheckCoroutine
from glmkit.diagnostics.score_statistic import Finding, Test
from glmkit.diagnostics.variables import Variable
from glmkit.diagnostics.wording import size
from glmkit.distributions.base import LocationScale
from glmkit.model.weights import averaging_weights

_SMALL = 0.05  # of a mean


def retransformation(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    if not (study := context.study).estimate.has_mean:
        return "this model gives the response no mean"
    if not _bend(context.signals).varies(study):
        return "the transform is a straight line"
    probes = contrasts(study, 0)
    found = yield from against_constant(context, _bend, [probe for _, _, probe in probes])
    return [
        Test(share, evidence, partial(_explain, study, x))
        for (x, share, _), evidence in zip(probes, found, strict=True)
        if evidence
    ] or "the model has no predictors"


def _bend(signals: MomentFunctions) -> MomentFunction:
    """The fit takes up the part of y that is linear in the residual, so this is the rest."""
    samples, transform = signals.samples, signals.study.estimate.transform
    assert transform is not None
    errors, curve = samples.law, transform.curve
    assert isinstance(errors, LocationScale)
    mean = transform.mean(errors, smeared=True)
    middle = curve(mean)
    bent = (curve.inverse(samples.y) - mean) * np.exp(curve.log_slope(mean)) - (
        samples.y - errors.location
    )
    # Under the model its size is the same in every row, once the curve's bend there is divided out.
    size = np.abs(middle - errors.location) + 1e-9 * errors.scale
    return MomentFunction(signals.by_sample(bent / size), None)


def _explain(study: FittedRows, x: Variable, fired: bool) -> Finding:
    estimate, errors = study.estimate, study.fitted.law
    assert estimate.transform and estimate.spec.left and isinstance(errors, LocationScale)
    errors = errors.stretched(np.sqrt(estimate.distribution_dispersion / study.fitted.phi))
    mean = estimate.transform.mean(errors, smeared=True)
    y = estimate.transform.curve.inverse(study.fitted.y)
    weights = study.count * study.on_rows(
        averaging_weights(replace(study.part.rows, frequency=None))
    )
    bias = {
        name: (mean * weights)[at].sum() / (y * weights)[at].sum() - 1
        for name, at in groups(x).items()
    }
    worst = max(bias, key=lambda name: abs(bias[name]))
    error = f"{size(abs(bias[worst]), '.0%')} too {'high' if bias[worst] > 0 else 'low'}"
    family = "gamma" if y.min() > 0 else "tweedie"
    advice = (
        f'Fit {estimate.spec.left.response.code} itself with family="{family}", '
        f'or add dispersion="{terms_for(study, x)}".'
    )
    return Finding(
        f"along {x.name}, predicted means are {error} {worst}", abs(bias[worst]) > _SMALL, advice
    )
