"""Newton's method with step halving. It knows neither the family nor where the rows live."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature
from glmkit.solver.cholesky import Cholesky
from glmkit.solver.objective import Objective, Point

_ACCURACY = 1e-9  # of the point at which the covariance is taken; one more step follows it
_LONGEST = 8.0  # of a step, beside theta
_ROUNDING = 1e-11  # a step this short changes the loss by less than its rounding error
_STALE_RATE = 0.12  # an old Hessian is kept while it shrinks each step by this much


@dataclass(frozen=True, eq=False)
class Outcome:
    point: Point
    step: Floats  # the next Newton step
    factor: Cholesky | None  # of the information at `point`, where the method converged
    iterations: int
    blocked: bool = False  # the last step had to be cut short to keep the means possible

    @property
    def theta(self) -> Floats:
        return self.point.theta if self.factor is None else self.point.theta + self.step


def newton(
    objective: Objective, point: Point, limit: int, guide: Cholesky | None = None
) -> Outcome:
    """With a `guide` to the Hessian, passes skip the Hessian while an old one serves."""
    factor, previous, blocked, tried_to_finish = guide, math.inf, False, False
    step = np.zeros_like(point.theta)
    for iteration in range(limit):
        finishing, fresh = point.curvature is Curvature.EXPECTED, point.information is not None
        exact = None if point.information is None else Cholesky.of(point.information)
        factor = (exact or substitute(objective, point)) if fresh else factor
        if factor is None:
            return Outcome(point, step, None, iteration, blocked)
        step = factor.solve(point.score)
        error, negligible = _distance(objective, point, step)
        stalled = negligible and error > previous / 2
        if finishing and (error <= 4 * _ACCURACY or (negligible and tried_to_finish)):
            return Outcome(point, step, exact, iteration, blocked)
        tried_to_finish |= finishing

        rate = min(error / previous, 1.0) if 0 < previous < math.inf else 1.0
        if error * rate <= _ACCURACY or (stalled and fresh):
            wanted = Curvature.EXPECTED
        elif guide is not None and error <= _STALE_RATE * previous:
            wanted = Curvature.NONE
        else:
            wanted = Curvature.OBSERVED
        moved, blocked = line_search(objective, point, step, wanted)
        if moved is None:
            return Outcome(point, step, None, iteration, blocked)
        # A fresh Hessian has yet to show its rate, so it is given one pass to do so.
        point, previous = (
            moved,
            math.inf if guide and not fresh and moved.information is not None else error,
        )
    return Outcome(point, step, None, limit, blocked)


def substitute(objective: Objective, point: Point) -> Cholesky | None:
    """Where the observed information is not positive definite, the expected one still descends."""
    if point.curvature is not Curvature.EXPECTED:
        point = objective.at(point.theta, Curvature.EXPECTED)
    assert point.information is not None
    return Cholesky.of(point.information) or Cholesky.damped(point.information)


def line_search(
    objective: Objective, point: Point, step: Floats, wanted: Curvature
) -> tuple[Point | None, bool]:
    """Halve the step until the means are possible and the loss does not rise."""
    size, blocked = objective.size(step, point.theta), False
    if not math.isfinite(size):
        return None, blocked
    share = min(1.0, _LONGEST / size) if size else 1.0
    for halvings in range(64):
        trial = objective.at(point.theta + share * step, Curvature.NONE if halvings else wanted)
        no_worse = trial.loss <= point.loss * (1 + 1e-10) or share * size <= _ROUNDING
        if trial.valid and no_worse:
            return objective.at(trial.theta, Curvature.OBSERVED) if halvings else trial, blocked
        share, blocked = share / 2, blocked or not trial.valid
    return None, blocked


def _distance(objective: Objective, point: Point, step: Floats) -> tuple[float, bool]:
    """How far the maximum is, with no units, and whether that could be all rounding.

    The step alone is not enough, as a response may vary only in its ninth digit. Nor is the
    Newton decrement, which vanishes under separation while the coefficients run on.
    """
    size = objective.size(step, point.theta)
    decrement = abs(float(step @ point.score))
    relative = math.sqrt(decrement / point.loss) if point.loss > 0 else 0.0
    negligible = size <= _ROUNDING or (size <= 1e-7 and relative <= 1e-5)
    return max(size, min(relative / 10, 1e6 * size)), negligible
