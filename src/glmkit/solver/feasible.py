"""Newton's method under linear constraints: each step solves a quadratic program."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.constraints import Constraints, Projection
from glmkit.solver.newton import NewtonResult, SecantSteps, descend, descent_factor, newton
from glmkit.solver.objective import Evaluation, Objective, Step, StepRule

_SOUND, _SINGULAR = 1e-6, 1e-13  # pivots of the information
_LONG = 1e4  # a step, with no units, whose projection would lose too many digits
_DAMPING = 1e-4  # beside its diagonal


@dataclass(frozen=True, eq=False)
class FeasibleSteps:
    """The steps of another rule, which is shown the Lagrangian's score in place of the loss's."""

    rule: StepRule
    objective: Objective
    constraints: Constraints

    def __call__(self, point: Evaluation) -> Step | None:
        constraints, coords = self.constraints, point.coords
        point = _stiffened(self.objective, constraints, point)
        if not (factor := point.information.cholesky() or descent_factor(self.objective, point)):
            return None
        target, multipliers = _minimum(constraints, point, factor)
        if not (
            step := self.rule(replace(point, score=point.score + multipliers @ constraints.rows))
        ):
            return None
        # The rule may have corrected the step, by what it remembers of earlier ones.
        binding = constraints.holding(multipliers != 0)
        corrected = binding.nearest(coords + step.direction, factor.solve).point
        downhill = (corrected - coords) @ point.score > 0
        return step._replace(direction=(corrected if downhill else target) - coords)


def feasible_start(objective: Objective, constraints: Constraints, point: Evaluation) -> Evaluation:
    """Return a point that meets the constraints, reached by steps that keep the means possible."""
    for _ in range(200):
        if not point.valid or constraints.allow(point.coords):
            return point
        if not len(point.information):
            return objective.at(constraints.nearest(point.coords).point, point.curvature)
        stiff = _stiffened(objective, constraints, point)
        if not (factor := stiff.information.cholesky() or descent_factor(objective, stiff)):
            break
        # With no pull from the score, the step is no longer than the constraints require.
        step = constraints.nearest(point.coords, factor.solve).point - point.coords
        whole = objective.size(step, point.coords) <= objective.longest_step
        if whole and (moved := objective.at(point.coords + step, Curvature.OBSERVED)).valid:
            return moved
        step = _minimum(constraints, stiff, factor).point - point.coords
        first = min(1, objective.longest_step / objective.size(step, point.coords))
        for share in first * 0.5 ** np.arange(30):
            if (moved := objective.at(point.coords + share * step, Curvature.OBSERVED)).valid:
                break
        if share == 1:
            return moved
        point = moved
    return replace(point, penalty=np.inf)


def descend_within(
    constraints: Constraints | None,
    objective: Objective,
    coords: Floats,
    tolerance: float,
    memory: int,
    limit: int = 500,
) -> NewtonResult:
    """Find the least value under any constraints, as `descend` does. Any point may start it."""
    if not constraints:
        return descend(objective, coords, tolerance, memory)
    start = feasible_start(objective, constraints, objective.at(coords, Curvature.OBSERVED))
    rule = FeasibleSteps(SecantSteps(objective, tolerance, memory), objective, constraints)
    return newton(objective, start, rule, limit)


def _minimum(constraints: Constraints, point: Evaluation, factor: Cholesky) -> Projection:
    """Return the constrained minimum of the quadratic model at a point."""
    return constraints.nearest(point.coords + factor.solve(point.score), factor.solve)


def _stiffened(objective: Objective, constraints: Constraints, point: Evaluation) -> Evaluation:
    """Return the point with an information that is definite, if it is so along the active face.

    Curvature across that face changes neither a step along it nor the covariance on it. If the
    information is still singular, the other rows get a little too, which moves no minimum.
    """
    information = point.information
    rows, diagonal = constraints.rows, np.abs(information.diagonal())
    if factor := information.cholesky():
        step = np.abs(factor.solve(point.score))
        if (size := objective.size(step, point.coords)) > _LONG:
            diagonal = diagonal * np.maximum(1, size * step / step.max())  # as for a step of 1
        elif factor.least_pivot >= _SOUND:
            return point
    diagonal = np.where(diagonal > 0, diagonal, diagonal.max())
    rows = rows / np.sqrt(rows**2 @ (1 / diagonal))[:, None]
    active = constraints.equal | (
        constraints.slack(point.coords) <= constraints.rounding(point.coords)
    )
    for weights in (1.0 * active, 1e3 * active, np.where(active, 1, _DAMPING)):
        stiff = information + information.gram_of(np.sqrt(weights)[:, None] * rows)
        if (factor := stiff.cholesky()) and factor.least_pivot > _SINGULAR:
            return replace(point, information=stiff)
    return point
