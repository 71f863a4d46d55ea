"""Confidence intervals from the profile likelihood."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.errors import InputError
from glmkit.families.joint import JointFamily
from glmkit.families.variance import VarianceFamily
from glmkit.inference.wald import critical_value
from glmkit.model.estimate import Estimate
from glmkit.model.training import Training
from glmkit.solver import boundary, firth
from glmkit.solver.limits import Profile
from glmkit.solver.objective import Objective, Surface
from glmkit.solver.problem import at_solution, from_scratch
from glmkit.sources.base import Source
from glmkit.threads import single_blas_thread

_FEW_ROWS = 500


@np.errstate(all="ignore")
@single_blas_thread()
def limits(estimate: Estimate, training: Training, level: float, which: Integers) -> Floats:
    """The lower and the upper limit of each of these coefficients, one to a row."""
    family, solution, predictors = estimate.family, estimate.solution, estimate.predictors
    predictors.refuse_if_vast("A profile interval", 'Use method="wald".')
    if solution.rows_at_edge:
        raise InputError(
            "The maximum is on the boundary, where the likelihood ratio is not chi-square and so "
            f"gives no intervals. Use the {family.default_link} link."
        )
    rise, source = (
        estimate.scale * critical_value(estimate, level) ** 2 / 2,
        training.source(len(predictors.roles)),
    )
    found = np.full((len(which), 2), np.nan)
    if not rise > 0 or estimate.exact:
        return found if np.isnan(rise) else np.tile(estimate.coef[which, None], 2)
    # With a sub-model, what is infinite at the maximum may come back as another coefficient moves.
    stays_infinite = len(predictors.roles) == 1 or bool(family.classes)

    @cache
    def profile(finite: bool) -> tuple[Profile, Floats]:
        if finite:
            objective, theta = at_solution(source, family, solution)
            starts = [theta]
        else:
            objective, starts, _ = from_scratch(source, family, predictors.regressors())
        identity = np.eye(len(starts[0]))
        functionals = predictors.to_original(objective.coefficients(identity))[predictors.shown]
        own = Profile(
            objective, starts, solution.loss, rise, _barriers(objective, rise), finite=finite
        )
        if estimate.penalty:
            surface = firth.Penalized(objective)
            own = replace(own, surface=surface, least=surface.at(theta).loss, memory=firth.MEMORY)
        return replace(own, rivals=_rivals(estimate, source, objective)), functionals

    for row, j in zip(found, which, strict=True):
        if not estimate.aliased[j]:
            known = estimate.limits[j]
            own, a = profile(not solution.separation or (stays_infinite and known == 0))
            row[0] = -own.limit(-a[j]) if known >= 0 else -np.inf
            row[1] = own.limit(a[j]) if known <= 0 else np.inf
    return found


def _rivals(
    estimate: Estimate, source: Source, objective: Objective
) -> list[tuple[Floats, Surface]]:
    """With one coefficient held away from its estimate, a few rows can give a second peak."""
    family, b = estimate.family, estimate.solution.coefficients
    if len(source) > _FEW_ROWS:
        return []
    if estimate.penalty:  # a weaker penalty lets the other coefficients run towards separation
        theta = objective.coordinates(b)
        return [
            (times * theta, firth.Penalized(objective, strength))
            for times, strength in [(0, 1), (3, 1), (1, 0.2)]
        ]
    if not (isinstance(family, JointFamily) and family.multimodal):
        return []
    cold, starts, _ = from_scratch(source, family, estimate.predictors.regressors())
    return [(objective.coordinates(cold.coefficients(start)), objective) for start in starts]


def _barriers(objective: Objective, rise: float) -> list[Objective]:
    family = objective.likelihood
    if not (isinstance(family, VarianceFamily) and family.has_edge):
        return []
    return [
        replace(objective, likelihood=boundary.Barrier(family, objective.unit, strength))
        for strength in rise * boundary.STRENGTHS[1::2] / len(objective.source) ** 0.5
    ]
