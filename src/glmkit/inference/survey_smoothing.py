"""The smoothness of a survey's curves, whose rows hold less information than independent ones."""

from __future__ import annotations

from dataclasses import replace

from glmkit.model.estimate import Estimate
from glmkit.model.estimation import transform_of
from glmkit.model.fitting import maximise
from glmkit.model.frame import ModelFrame
from glmkit.model.statistics import with_ml_dispersion
from glmkit.smoothing.penalty import Smoothed


def resmoothed(estimate: Estimate, model_frame: ModelFrame) -> Estimate | None:
    """Return the fit as smooth as REML makes it from the effective number of rows, if that differs.

    Taking the rows for independent would have a curve follow the noise that a cluster shares.
    """
    effect, penalty = estimate.design_effect, estimate.solution.penalty
    if effect == 1 or estimate.shrinkage or not isinstance(penalty, Smoothed):
        return None
    predictors, family = estimate.predictors, estimate.family
    fewer = model_frame.changed(
        lambda raw, rows: (raw, replace(rows, frequency=rows.frequencies / effect))
    )
    count = len(predictors.roles)
    _, chosen = maximise(
        family.with_fixed_constant(), predictors, fewer.source(count), None, penalty.other
    )
    assert chosen.penalty.smoothing is not None
    penalty = replace(penalty, strengths=effect * chosen.penalty.smoothing)
    _, solution = maximise(
        family.with_fixed_constant(), predictors, model_frame.source(count), None, penalty
    )
    found = with_ml_dispersion(replace(estimate, solution=solution, robust=None), model_frame)
    if not (transform := estimate.transform):
        return found
    given = model_frame.changed(lambda raw, rows: (raw, replace(rows, y=estimate.responses(rows))))
    return replace(
        found, transform=transform_of(replace(found, transform=None), transform.curve, given)
    )
