"""Confidence intervals from the profile likelihood."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.errors import InputError
from glmkit.inference.profile_interval import ProfileInterval
from glmkit.inference.wald import critical_value
from glmkit.model.estimate import Estimate
from glmkit.model.fitting import problem_of
from glmkit.model.frame import ModelFrame
from glmkit.penalties.jeffreys import Jeffreys
from glmkit.solver import boundary
from glmkit.solver.mode import starting_points
from glmkit.solver.objective import Loss, Objective
from glmkit.solver.problem import Problem
from glmkit.solver.restarts import FEW_ROWS
from glmkit.threads import single_blas_thread


@np.errstate(all="ignore")
@single_blas_thread()
def limits(estimate: Estimate, model_frame: ModelFrame, level: float, which: Integers) -> Floats:
    """Return the lower and the upper limit of each of these coefficients, one to a row."""
    family, solution, predictors = estimate.family, estimate.solution, estimate.predictors
    if solution.rows_at_edge:
        raise InputError(
            "The maximum is on the boundary, where the likelihood ratio is not chi-square and so "
            f"gives no intervals. Use the {family.default_link} link."
        )
    rise, problem = (
        estimate.scale * critical_value(estimate, level) ** 2 / 2,
        problem_of(estimate, model_frame),
    )
    found, penalty = np.full((len(which), 2), np.nan), problem.penalty
    if not rise > 0 or estimate.exact:
        return found if np.isnan(rise) else np.tile(estimate.coef[which, None], 2)
    # With a sub-model, what is infinite at the maximum may come back as another coefficient moves.
    stays_infinite = len(predictors.roles) == 1 or bool(family.classes)

    @cache
    def profile(finite: bool) -> tuple[ProfileInterval, Loss]:
        if finite:
            loss, coords = problem.at(solution)
            starts = [coords]
        else:
            loss, starts = starting_points(problem.loss(problem.identified()[0]))
        barriers = [penalty.added_to(barred) for barred in _behind_barriers(loss, rise)]
        how = barriers, penalty.secant_memory, finite, _other_starts(estimate, problem, loss)
        given = penalty.added_to(loss), starts, solution.value, rise
        return ProfileInterval(*given, *how, loss.basis.constraints), loss

    functionals = predictors.original()[predictors.shown[which]]
    for k, j in enumerate(which):
        if not estimate.aliased[j]:
            known = estimate.limits[j]
            interval, loss = profile(not solution.separation or (stays_infinite and known == 0))
            (a,) = loss.basis.functionals(functionals[[k]].toarray())
            found[k, 0] = -interval.limit(-a) if known >= 0 else -np.inf
            found[k, 1] = interval.limit(a) if known <= 0 else np.inf
    return found


def _other_starts(
    estimate: Estimate, problem: Problem, loss: Loss
) -> list[tuple[Floats, Objective]]:
    """Return ways to a second peak, which a few rows can give once a coefficient is held."""
    if len(problem.source) > FEW_ROWS:
        return []
    if estimate.penalty == "firth":  # a weaker one lets the others run towards separation
        coords = loss.basis.coordinates(estimate.solution.coefficients)
        detours = [(0, 1.0), (3, 1.0), (1, 0.2)]
        return [(times * coords, Jeffreys(strength).added_to(loss)) for times, strength in detours]
    if not problem.family.heavy_tailed:
        return []
    cold, starts = starting_points(problem.loss(problem.identified()[0]))
    moved = (loss.basis.coordinates(cold.basis.coefficients(start)) for start in starts)
    return [(start, problem.penalty.added_to(loss)) for start in moved]


def _behind_barriers(loss: Loss, rise: float) -> list[Loss]:
    strengths = (
        rise * boundary.STRENGTHS[1::2] / len(loss.source) ** 0.5 if loss.family.has_edge else ()
    )
    return [replace(loss, stand_in=boundary.Barrier(loss.family, loss.unit, s)) for s in strengths]
