"""Newton's method with step halving. It knows neither the family nor where the rows live."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature
from glmkit.solver.cholesky import Cholesky
from glmkit.solver.objective import Point, Surface

ACCURACY = 1e-8  # of the point at which the covariance is taken; one more step follows it
_ROUNDING = 1e-11  # a step this short changes the loss by less than its rounding error
_SOUND_PIVOT = 1e-6  # of the information, for a covariance good to about nine digits


@dataclass(frozen=True, eq=False)
class Outcome:
    point: Point
    step: Floats  # the next Newton step
    factor: Cholesky | None  # of the information at `point`, where the method converged
    blocked: bool = False  # the last step had to be cut short to keep the means possible

    @property
    def theta(self) -> Floats:
        return self.point.theta if self.factor is None else self.point.theta + self.step

    @property
    def sound(self) -> bool:
        return self.factor is not None and self.factor.least_pivot >= _SOUND_PIVOT


def newton(objective: Surface, point: Point, limit: int) -> Outcome:
    """Steps by the observed information, and finishes at a point with the expected one."""
    step, previous = np.zeros_like(point.theta), 0.0
    blocked = tried_to_finish = False
    for _ in range(limit):
        assert point.information is not None
        exact = Cholesky.of(point.information)
        if not (factor := exact or substitute(objective, point)):
            return Outcome(point, step, None, blocked)
        step = factor.solve(point.score)
        error, negligible = _distance(objective, point, step)
        if point.curvature is Curvature.EXPECTED:
            if error <= 2 * ACCURACY or (negligible and tried_to_finish):
                return Outcome(point, step, exact, blocked)
            tried_to_finish = True
        rate = error / previous if error < previous else 1.0
        near = error * rate <= ACCURACY / 100 or (negligible and rate > 0.5)
        wanted = Curvature.EXPECTED if near else Curvature.OBSERVED
        moved, blocked = line_search(objective, point, step, wanted)
        if moved is None:
            return Outcome(point, step, None, blocked)
        point, previous = moved, error
    return Outcome(point, step, None, blocked)


def substitute(objective: Surface, point: Point) -> Cholesky | None:
    """Where the observed information is not positive definite, the expected one still descends."""
    if point.curvature is not Curvature.EXPECTED:
        point = objective.at(point.theta, Curvature.EXPECTED)
    assert point.information is not None
    return Cholesky.of(point.information) or Cholesky.modified(point.information)


def line_search(
    objective: Surface, point: Point, step: Floats, wanted: Curvature
) -> tuple[Point | None, bool]:
    """Halve the step until the means are possible and the loss does not rise."""
    size, blocked = objective.size(step, point.theta), False
    if not math.isfinite(size):
        return None, blocked
    share = min(1.0, objective.longest / size) if size else 1.0
    for halvings in range(64):
        trial = objective.at(point.theta + share * step, Curvature.NONE if halvings else wanted)
        no_worse = trial.loss <= point.loss + 1e-10 * point.magnitude or share * size <= _ROUNDING
        if trial.valid and no_worse:
            return objective.at(trial.theta, Curvature.OBSERVED) if halvings else trial, blocked
        share, blocked = share / 2, blocked or not trial.valid
    return None, blocked


def _distance(objective: Surface, point: Point, step: Floats) -> tuple[float, bool]:
    """How far the maximum is, with no units, and whether that could be all rounding.

    The step alone is not enough, as a response may vary only in its ninth digit. Nor is the
    Newton decrement, which vanishes under separation while the coefficients run on.
    """
    size = objective.size(step, point.theta)
    decrement = abs(float(step @ point.score))
    relative = math.sqrt(decrement / point.magnitude) if point.magnitude else 0.0
    negligible = size <= _ROUNDING or (size <= 1e-7 and relative <= 1e-5)
    return max(size, min(relative / 10, 1e6 * size)), negligible
