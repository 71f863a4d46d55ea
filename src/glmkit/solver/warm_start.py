"""A cheap approach to the maximum on large data. It only ever supplies Newton's starting point."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.crossed import CrossedCholesky
from glmkit.solver.model_matrix import Products, RowTerms
from glmkit.solver.newton import ACCURACY, SecantSteps, newton, secant_step
from glmkit.solver.objective import Evaluation, Loss, Step, StepRule
from glmkit.sources.base import Block, Source

_STALE = 0.12  # an old Hessian is kept while steps are this short and shrink by this much
_NEAR = 1e-3  # and with crossed factors, once a step is this short


def from_sample(loss: Loss, sample: Source, starts: list[Floats]) -> Evaluation | None:
    """Fit the sample, then follow the score of all the rows with the sample's Hessian."""
    small, ends = replace(loss, source=sample), []
    for coords in starts:
        if (point := small.at(coords, Curvature.OBSERVED)).valid:
            ends.append(newton(small, point, _to_the_noise(small), 10))
    if not ends:
        return None
    best = min(ends, key=lambda end: end.point.loss)
    coords = best.coords if small.size(best.step.direction, best.coords) < 1 else best.point.coords
    guide = best.step.factor if best.converged else None
    return resume(loss, coords, guide and guide.times(len(loss.source) / len(sample)))


def first_step(loss: Loss, coords: Floats) -> Floats:
    """Return the coordinates after one step from a constant mean, or these if there is none."""
    _, score, information = _about_responses(loss, coords)
    factor = information.cholesky() if information else None
    step = factor.solve(score) if factor else np.full(len(coords), np.nan)
    return coords + step if loss.size(step, coords) <= loss.longest_step else coords


def _about_responses(loss: Loss, coords: Floats) -> Products:
    """Return the score and the information of a quadratic that is nearer to the loss.

    From a constant mean, Newton's method overshoots in the levels with large counts, and then
    crawls back. So the first step is IRLS's, from means halfway between that and the responses.
    """
    family = loss.family

    def terms(block: Block, eta: Floats) -> RowTerms:
        y = block.rows.y
        halfway = family.link((y + family.link.inverse(eta)) / 2)
        u, w = family.derivatives(y, halfway, Curvature.EXPECTED)
        return RowTerms(0.0, block.weighted(u + w[0] * (halfway - eta)), block.weighted(w))

    return loss.sums(coords, terms)


def from_responses(loss: Loss, coords: Floats) -> Evaluation | None:
    """Approach the maximum of a model with crossed factors, by rough steps that sum no loss."""
    family = loss.family
    _, score, information = _about_responses(loss, coords)
    safe, previous, decrement, factor = None, np.inf, np.inf, None
    for count in range(16):
        factor = information.cholesky() if information else factor
        if not isinstance(factor, CrossedCholesky):
            break
        step = factor.solve(score) if family.least_squares else factor.roughly(score)
        size, before, decrement = loss.size(step, coords), decrement, float(step @ score)
        if not (count < 2 or (decrement < before and size < previous)) or not np.isfinite(size):
            break
        safe, coords = coords if count else None, coords + step
        if count and size * max(size / previous, 1e-3) <= ACCURACY:
            return loss.at(coords, Curvature.EXPECTED)
        fresh, previous = size > _NEAR and not family.least_squares, size
        point = loss.score(coords, fresh)
        score, information = point.score, point.information
    return None if safe is None else loss.at(safe, Curvature.OBSERVED)


def _to_the_noise(sample: Loss) -> StepRule:
    """Stop at the sample's own noise, so that a level that is separated there cannot run far."""

    def rule(point: Evaluation) -> Step | None:
        noise = len(point.coords) * point.magnitude / len(sample.source)
        return SecantSteps(sample, noise)(point)

    return rule


def resume(loss: Loss, coords: Floats, guide: Cholesky | None) -> Evaluation:
    """Approach the maximum from near it, given the factor of a Hessian near the true one."""
    coords, arrived = quasi_newton_passes(loss, coords, guide)
    return loss.at(coords, Curvature.EXPECTED if arrived else Curvature.OBSERVED)


def quasi_newton_passes(loss: Loss, coords: Floats, factor: Cholesky | None) -> tuple[Floats, bool]:
    """Take passes with no loss, and mostly no Hessian, for as long as each shrinks the score."""
    safe, previous, refresh = coords, 0.0, factor is None
    trail: list[Evaluation] = []  # since the last Hessian
    for _ in range(12):
        point = loss.score(coords, refresh)
        if factor and trail and not _norm(factor, point) < _norm(factor, trail[-1]) / 2:
            break
        safe, trail = coords, [point] if refresh else [*trail, point]
        if not (factor := point.information.cholesky() if refresh else factor):
            break
        step = secant_step(factor, trail)
        if not (size := loss.size(step, coords)) < 2:
            break
        rate = size / previous if previous else _STALE
        if size * rate <= ACCURACY:
            return coords + step, True
        if refresh and rate > 0.6:  # Newton's method is no faster than this under separation
            break
        refresh = not refresh and max(size, rate) > _STALE
        coords, previous = coords + step, size
    return safe, False


def _norm(factor: Cholesky, point: Evaluation) -> float:
    return float(point.score @ factor.solve(point.score))
