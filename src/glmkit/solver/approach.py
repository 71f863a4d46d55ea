"""A cheap approach to the maximum on large data. It only ever supplies Newton's starting point."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature
from glmkit.solver.cholesky import Cholesky
from glmkit.solver.newton import ACCURACY, line_search, substitute
from glmkit.solver.objective import Objective, Point
from glmkit.sources.base import Source

_STALE = 0.12  # an old Hessian is kept while steps are this short and shrink by this much


def approach(objective: Objective, sample: Source, theta: Floats) -> Point:
    """Fit the sample, then follow the score of all the rows with the sample's Hessian."""
    theta, guide = _fit_sample(replace(objective, source=sample), theta)
    if guide:
        guide = guide.times(len(objective.source) / len(sample))
    return resume(objective, theta, guide)


def resume(objective: Objective, theta: Floats, guide: Cholesky | None) -> Point:
    """From near the maximum, with a Hessian that is near the true one."""
    theta, arrived = _glide(objective, theta, guide)
    return objective.at(theta, Curvature.EXPECTED if arrived else Curvature.OBSERVED)


def _fit_sample(sample: Objective, theta: Floats) -> tuple[Floats, Cholesky | None]:
    """Stops at the sample's own noise, so a level that is separated there cannot run far."""
    point: Point | None = sample.at(theta, Curvature.OBSERVED)
    for _ in range(10):
        if point is None or not point.valid or point.information is None:
            break
        theta, exact = point.theta, Cholesky.of(point.information)
        if not (factor := exact or substitute(sample, point)):
            break
        step = factor.solve(point.score)
        if step @ point.score <= len(step) * point.magnitude / len(sample.source):
            return theta + step if sample.size(step, theta) < 1 else theta, exact
        point, _ = line_search(sample, point, step, Curvature.OBSERVED)
    return theta, None


def _glide(objective: Objective, theta: Floats, factor: Cholesky | None) -> tuple[Floats, bool]:
    """Passes with no loss, and mostly no Hessian, for as long as each shrinks the score."""
    safe, previous, refresh = theta, 0.0, factor is None
    trail: list[Point] = []  # since the last Hessian
    for _ in range(12):
        point = (
            objective.at(theta, Curvature.OBSERVED, loss=False)
            if refresh
            else objective.score(theta)
        )
        if factor and trail and not _norm(factor, point) < _norm(factor, trail[-1]) / 2:
            break
        safe, trail = theta, [point] if refresh else [*trail, point]
        if not (factor := factor if point.information is None else Cholesky.of(point.information)):
            break
        step = secant_step(factor, trail)
        if not (size := objective.size(step, theta)) < 2:
            break
        rate = size / previous if previous else _STALE
        if size * rate <= ACCURACY:
            return theta + step, True
        if refresh and rate > 0.6:  # Newton's method is no faster than this under separation
            break
        refresh = not refresh and max(size, rate) > _STALE
        theta, previous = theta + step, size
    return safe, False


def _norm(factor: Cholesky, point: Point) -> float:
    return float(point.score @ factor.solve(point.score))


def secant_step(factor: Cholesky, trail: list[Point]) -> Floats:
    """The step by an old Hessian, corrected by BFGS for how the score has changed since."""
    pairs = [(b.theta - a.theta, a.score - b.score) for a, b in pairwise(trail)]
    pairs = [(moved, fell) for moved, fell in pairs if moved @ fell > 0]
    score, shares = trail[-1].score, []
    for moved, fell in reversed(pairs):
        shares.append(moved @ score / (moved @ fell))
        score = score - shares[-1] * fell
    step = factor.solve(score)
    for (moved, fell), share in zip(pairs, reversed(shares), strict=True):
        step = step + (share - fell @ step / (moved @ fell)) * moved
    return step
