"""Newton's method with step halving. It knows neither the family nor where the rows live."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature
from glmkit.linalg.cholesky import Cholesky
from glmkit.solver.objective import Evaluation, Objective, Step, StepRule

ACCURACY = 1e-8  # of the point at which the covariance is taken; one more step follows it
_ROUNDING = 1e-11  # a step this short changes the loss by less than its rounding error
_STALLED = 30  # halvings, after which a step that gains nothing would only be repeated
_SOUND_PIVOT = 1e-6  # of the information, for a covariance good to about nine digits


@dataclass(frozen=True, eq=False)
class NewtonResult:
    point: Evaluation
    step: Step  # the last that was proposed
    iterations: int
    blocked: bool  # whether a step had to be cut short, at the end, to keep the means possible

    @property
    def converged(self) -> bool:
        return self.step.converged

    @property
    def coords(self) -> Floats:
        return self.point.coords + self.step.direction if self.converged else self.point.coords

    @property
    def ill_conditioned(self) -> bool:
        return bool(self.step.factor and self.step.factor.least_pivot < _SOUND_PIVOT)


def newton(objective: Objective, point: Evaluation, rule: StepRule, limit: int) -> NewtonResult:
    """Take the steps that the rule proposes, until it finds convergence or `limit` is reached."""
    step, blocked, count = Step(np.zeros_like(point.coords)), False, 0
    while count < limit and point.valid and (proposed := rule(point)):
        step = proposed
        if step.converged:
            break
        moved, blocked = line_search(objective, point, step)
        if moved is None:
            break
        point, count = moved, count + 1
    return NewtonResult(point, step, count, blocked)


def line_search(
    objective: Objective, point: Evaluation, step: Step
) -> tuple[Evaluation | None, bool]:
    """Halve the step until the value does not rise. Also tell if it met an impossible mean."""
    size, blocked = objective.size(step.direction, point.coords), False
    if not math.isfinite(size):
        return None, blocked
    share = min(1.0, objective.longest_step / size) if size else 1.0
    for halvings in range(64):
        coords = point.coords + share * step.direction
        trial = objective.at(coords, Curvature.NONE if halvings else step.curvature)
        no_worse = trial.value <= point.value + 1e-10 * point.magnitude or share * size <= _ROUNDING
        if trial.valid and no_worse:
            if halvings > _STALLED and trial.value > point.value - 1e-10 * point.magnitude:
                break
            if halvings and step.curvature is not Curvature.NONE:
                trial = objective.at(coords, Curvature.OBSERVED)
            return trial, blocked
        share, blocked = share / 2, blocked or not trial.valid
    return None, blocked


@dataclass(eq=False)
class NewtonSteps:
    """Steps by the observed information, which finish at a point that has the expected one."""

    objective: Objective
    _previous: float = 0.0
    _near: bool = False
    _tried_to_finish: bool = False

    def __call__(self, point: Evaluation) -> Step | None:
        exact = point.information.cholesky()
        if not (factor := exact or descent_factor(self.objective, point)):
            return None
        direction = factor.solve(point.score)
        error, negligible = self._distance(point, direction)
        if point.curvature is Curvature.EXPECTED:
            # Under a canonical link any point has this curvature, and may be only just near enough.
            meant = self._near or not self._previous
            enough = 2 * ACCURACY if meant else ACCURACY / 100
            if exact and (error <= enough or (negligible and self._tried_to_finish)):
                return Step(direction, converged=True, factor=exact)
            if not exact and error <= 2 * ACCURACY:  # a saddle, or a flat direction
                return None
            self._tried_to_finish |= self._near or negligible
        rate = error / self._previous if error < self._previous else 1.0
        near = error * rate <= ACCURACY / 100 or (negligible and rate > 0.5)
        self._previous, self._near = error, near
        return Step(direction, curvature=Curvature.EXPECTED if near else Curvature.OBSERVED)

    def _distance(self, point: Evaluation, step: Floats) -> tuple[float, bool]:
        """Return how far the minimum is, with no units, and whether that could be all rounding.

        The step alone is not enough, as a response may vary only in its ninth digit. Nor is the
        Newton decrement, which vanishes under separation while the coefficients run on.
        """
        size = self.objective.size(step, point.coords)
        decrement = abs(float(step @ point.score))
        relative = math.sqrt(decrement / point.magnitude) if point.magnitude else 0.0
        negligible = size <= _ROUNDING or (size <= 1e-7 and relative <= 1e-5)
        return max(size, min(relative / 10, 1e6 * size)), negligible


@dataclass(eq=False)
class SecantSteps:
    """Steps that end once one would gain less than `tolerance`, even on the way to infinity.

    Where the information is only a guide, the last `memory` steps correct it by BFGS.
    """

    objective: Objective
    tolerance: float
    memory: int = 0
    _trail: list[Evaluation] = field(default_factory=list)

    def __call__(self, point: Evaluation) -> Step | None:
        exact = point.information.cholesky()
        if not (factor := exact or descent_factor(self.objective, point)):
            return None
        self._trail = [*self._trail, point][-1 - self.memory :]
        direction = secant_step(factor, self._trail)
        tiny = self.objective.size(direction, point.coords) <= 1e-14
        return Step(
            direction, bool(direction @ point.score <= self.tolerance or tiny), factor=exact
        )


def descend(objective: Objective, coords: Floats, tolerance: float, memory: int) -> NewtonResult:
    """Find the least value to within `tolerance`, whether or not it is at finite coordinates."""
    start = objective.at(coords, Curvature.OBSERVED)
    return newton(objective, start, SecantSteps(objective, tolerance, memory), 500)


def descent_factor(objective: Objective, point: Evaluation) -> Cholesky | None:
    """Return a factor that gives descent where the observed information is not definite."""
    if point.curvature is not Curvature.EXPECTED:
        point = objective.at(point.coords, Curvature.EXPECTED)
    if len(point.information) != len(point.coords):  # it has proved impossible
        return None
    return point.information.cholesky() or point.information.modified_cholesky()


def secant_step(factor: Cholesky, trail: list[Evaluation]) -> Floats:
    """Return the step by an old Hessian, corrected by BFGS for how the score has changed since."""
    pairs = [(b.coords - a.coords, a.score - b.score) for a, b in pairwise(trail)]
    pairs = [(moved, fell) for moved, fell in pairs if moved @ fell > 0]
    score, shares = trail[-1].score, []
    for moved, fell in reversed(pairs):
        shares.append(moved @ score / (moved @ fell))
        score = score - shares[-1] * fell
    step = factor.solve(score)
    for (moved, fell), share in zip(pairs, reversed(shares), strict=True):
        step = step + (share - fell @ step / (moved @ fell)) * moved
    return step
