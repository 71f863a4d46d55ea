"""A cheap approach to the maximum on large data. It only ever supplies Newton's starting point."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.compiled import Compiled
from glmkit.families.likelihood import Curvature
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.crossed import CrossedCholesky
from glmkit.linalg.information import Information
from glmkit.solver.model_matrix import Products, RowTerms
from glmkit.solver.newton import ACCURACY, NewtonResult, SecantSteps, newton, secant_step
from glmkit.solver.objective import Evaluation, Loss, Step
from glmkit.solver.problem import Problem
from glmkit.sources.base import Block, Source
from glmkit.sources.memory import ROWS_FOR_A_COLUMN, SAMPLE_SHARE

_STALE = 0.12  # an old Hessian is kept while steps are this short and shrink by this much
_NEAR = 1e-3  # and with crossed factors, once a step is this short
MANY_ROWS = 1 << 13  # from here the time of a pass is its arithmetic, and cheaper passes pay
_RIVAL = 10  # in log-likelihood, within which a sample cannot tell which peak is the higher
_WIDE = 100  # entries in a row, from which the information costs several passes for the score
_FEW_ROWS = 4096  # in a sample, at the least, or an eighth of that with several predictors


def sample_of(problem: Problem) -> Source | None:
    """Return some rows to find a starting point on, or None if that would not pay."""
    source, x = problem.source, problem.x
    least = _FEW_ROWS if len(x.parts) == 1 else _FEW_ROWS // 8
    count = max(least, ROWS_FOR_A_COLUMN * len(x), len(source) // SAMPLE_SHARE)
    if problem.family.least_squares and 8 * count > len(source):  # it spares only one cheap pass
        return None
    return source.sample() or (source.subsample(count) if 4 * count <= len(source) else None)


def from_sample(
    loss: Loss, sample: Source, starts: list[Floats], gram: Information | None
) -> Evaluation | None:
    """Fit the sample, then follow the score of all the rows with the sample's Hessian.

    `gram` is the sample's plain X'X, if that is known.
    """
    small, ends = replace(loss, source=sample), []
    if loss.family.least_squares:
        return by_least_squares(loss, by_least_squares(small, starts[0], gram).coords, None)
    for coords in starts:
        if (point := small.at(coords, Curvature.OBSERVED)).valid:
            ends.append(to_the_noise(small, point))
    if not ends:
        return None
    best = min(ends, key=lambda end: end.point.loss)
    rivals = (end for end in ends if end.converged and end.point.loss < best.point.loss + _RIVAL)
    if not all(end is best or leads_to(small, best, end.coords) for end in rivals):
        return None  # all the rows must choose between the peaks
    coords = best.coords if small.size(best.step.direction, best.coords) < 1 else best.point.coords
    guide = best.step.factor if best.converged else None
    return resume(loss, coords, guide and guide.times(len(loss.source) / len(sample)))


def by_least_squares(loss: Loss, coords: Floats, gram: Information | None) -> Evaluation:
    """Go to the minimum of a quadratic loss, whose information is summed once at the most.

    It is `gram`, the plain X'X, if that is given and the rows have no weights.
    """
    unknown = gram is None or loss.source.sum(lambda block: (block.weight is not None,))[0]
    point = _squares(loss, coords, informed=unknown)
    gram = point.information if gram is None or unknown else gram
    factor = gram.cholesky()
    for _ in range(3):
        if not (factor and point.valid):
            break
        step = factor.solve(point.score)
        if not ACCURACY < (size := loss.size(step, point.coords)) < np.inf:
            break
        # A short step by an exact factor loses no digit, so no pass need confirm it.
        least = point.loss - float(step @ point.score) / 2
        exact = not isinstance(factor, CrossedCholesky)
        if exact and size < factor.least_pivot / 4 and least > point.loss / 2:
            point = Evaluation(point.coords + step, Curvature.NONE, least, least, 0 * step)
        else:
            point = _squares(loss, point.coords + step)
    return replace(point, curvature=Curvature.EXPECTED, information=gram, pearson=2 * point.loss)


def _squares(loss: Loss, coords: Floats, informed: bool = False) -> Evaluation:
    """Do as `loss.at` for least squares, whose terms all follow from one residual."""

    def terms(block: Block, eta: Floats) -> RowTerms:
        u = block.weighted(residual := block.rows.y - eta)
        w = block.weighted(np.ones((1, 1, len(block)))) if informed else None
        return RowTerms(float(np.vdot(u, residual)) / 2, u, w)

    half, score, gram = loss.sums(coords, terms)
    point = Evaluation(coords, Curvature.NONE, half, half, score)
    return point if gram is None else replace(point, information=gram)


def from_constant(loss: Loss, coords: Floats, gram: Information | None) -> Evaluation:
    """Approach the maximum under a canonical link from a constant mean, given any plain X'X."""
    if len(loss.source) * max(1, len(coords) / _WIDE) ** 2 < MANY_ROWS:
        return loss.at(first_step(loss, coords), Curvature.OBSERVED)
    near = coords
    if gram is not None and len(coords) >= _WIDE and (guide := _guide(loss, coords, gram)):
        near, arrived = quasi_newton_passes(loss, coords, guide, renewing=False)
        if arrived:
            return loss.at(near, Curvature.EXPECTED)
    return resume(loss, first_step(loss, coords) if near is coords else near, None)


def _guide(loss: Loss, coords: Floats, gram: Information) -> Cholesky | None:
    """Return the factor of X'X times the mean weight, if the rows are wide enough to want it."""

    def entries(block: Block) -> tuple[int]:
        raw = block.raw
        return (len(block) * (raw.raw.filled if isinstance(raw, Compiled) else len(coords)),)

    def terms(block: Block, eta: Floats) -> RowTerms:
        _, w = loss.family.derivatives(block.rows.y, eta, Curvature.EXPECTED)
        return RowTerms(block.weighted(w[0, 0]).sum())

    rows = len(loss.source)
    factor = gram.cholesky() if loss.source.sum(entries)[0] >= _WIDE * rows else None
    return factor and factor.times(loss.sums(coords, terms).totals / rows)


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
    _, score, information = _about_responses(loss, coords)
    safe, previous, decrement, factor = None, np.inf, np.inf, None
    for count in range(16):
        factor = information.cholesky() if information else factor
        if not isinstance(factor, CrossedCholesky):
            break
        step = factor.roughly(score)
        size, before, decrement = loss.size(step, coords), decrement, float(step @ score)
        if not (count < 2 or (decrement < before and size < previous)) or not np.isfinite(size):
            break
        safe, coords = coords if count else None, coords + step
        if count and size * max(size / previous, 1e-3) <= ACCURACY:
            return loss.at(coords, Curvature.EXPECTED)
        fresh, previous = size > _NEAR, size
        point = loss.score(coords, fresh)
        score, information = point.score, point.information
    return None if safe is None else loss.at(safe, Curvature.OBSERVED)


def to_the_noise(loss: Loss, point: Evaluation) -> NewtonResult:
    """Climb to within the rows' own noise, so that a level that is separated cannot run far."""

    def rule(point: Evaluation) -> Step | None:
        return SecantSteps(loss, _noise(loss, point))(point)

    return newton(loss, point, rule, 10)


def leads_to(loss: Loss, end: NewtonResult, coords: Floats) -> bool:
    """Tell whether a rough climb has ended within the noise of some coordinates."""
    gap = end.coords - coords
    return bool(gap @ (end.point.information @ gap) <= 4 * _noise(loss, end.point))


def _noise(loss: Loss, point: Evaluation) -> float:
    return len(point.coords) * point.magnitude / len(loss.source)


def resume(loss: Loss, coords: Floats, guide: Cholesky | None) -> Evaluation:
    """Approach the maximum from near it, given the factor of a Hessian near the true one."""
    coords, arrived = quasi_newton_passes(loss, coords, guide)
    return loss.at(coords, Curvature.EXPECTED if arrived else Curvature.OBSERVED)


def quasi_newton_passes(
    loss: Loss,
    coords: Floats,
    factor: Cholesky | None,
    accuracy: float = ACCURACY,
    renewing: bool = True,
) -> tuple[Floats, bool]:
    """Take passes with no loss, and mostly no Hessian, for as long as each shrinks the score.

    Also tell whether they came within `accuracy` of the maximum. Unless `renewing`, no pass sums
    a Hessian, however slowly the steps shrink.
    """
    safe, previous, refresh = coords, 0.0, factor is None
    trail: list[Evaluation] = []  # since the last Hessian
    for _ in range(12 if renewing else 30):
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
        if size * rate <= accuracy:
            return coords + step, True
        if refresh and rate > 0.6:  # Newton's method is no faster than this under separation
            break
        refresh = renewing and not refresh and max(size, rate) > _STALE
        coords, previous = coords + step, size
    return safe, False


def _norm(factor: Cholesky, point: Evaluation) -> float:
    return float(point.score @ factor.solve(point.score))
