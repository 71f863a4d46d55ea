"""Confidence intervals from the profile likelihood."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.errors import InputError
from glmkit.families.variance import VarianceFamily
from glmkit.inference.wald import critical_value
from glmkit.model.estimate import Estimate, Training
from glmkit.solver import boundary, firth
from glmkit.solver.limits import Profile
from glmkit.solver.objective import Objective
from glmkit.solver.problem import at_solution, from_scratch
from glmkit.threads import single_blas_thread


@np.errstate(all="ignore")
@single_blas_thread()
def limits(estimate: Estimate, training: Training, level: float, which: Integers) -> Floats:
    """The lower and the upper limit of each of these coefficients, one to a row."""
    family, solution, predictors = estimate.family, estimate.solution, estimate.predictors
    if solution.rows_at_edge:
        raise InputError(
            "The maximum is on the boundary, where the likelihood ratio is not chi-square and so "
            f"gives no intervals. Use the {family.default_link} link."
        )
    rise, source = (
        estimate.scale * critical_value(estimate, level) ** 2 / 2,
        training.source(estimate),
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
        if estimate.penalty:
            surface = firth.Penalized(objective)
            return Profile(
                surface, starts, surface.at(theta).loss, rise, memory=firth.MEMORY
            ), functionals
        barriers = _barriers(objective, rise)
        return Profile(objective, starts, solution.loss, rise, barriers, finite=finite), functionals

    for row, j in zip(found, which, strict=True):
        if not estimate.aliased[j]:
            known = estimate.limits[j]
            own, a = profile(not solution.separation or (stays_infinite and known == 0))
            row[0] = -own.limit(-a[j]) if known >= 0 else -np.inf
            row[1] = own.limit(a[j]) if known <= 0 else np.inf
    return found


def _barriers(objective: Objective, rise: float) -> list[Objective]:
    family = objective.likelihood
    if not (isinstance(family, VarianceFamily) and family.has_edge):
        return []
    return [
        replace(objective, likelihood=boundary.Barrier(family, objective.unit, strength))
        for strength in rise * boundary.STRENGTHS[1::2] / len(objective.source) ** 0.5
    ]
