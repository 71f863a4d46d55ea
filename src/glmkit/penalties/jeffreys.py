"""Firth's penalty: half the log-determinant of the information, added to the log-likelihood.

It is Jeffreys' prior. It keeps every estimate finite and, with a canonical link, removes the
leading term of the bias (Firth, 1993; Kosmidis and Firth, 2021).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.families.likelihood import Curvature
from glmkit.linalg.constraints import Constraints
from glmkit.linalg.covariance import scatter
from glmkit.solver.determinant import determinant_slope
from glmkit.solver.feasible import descend_within
from glmkit.solver.model_matrix import ModelMatrix
from glmkit.solver.newton import SecantSteps
from glmkit.solver.objective import Evaluation, Loss, Objective, StepRule
from glmkit.solver.penalty import Penalty
from glmkit.solver.reparametrization import Reparametrization
from glmkit.solver.subspace import Within
from glmkit.threads import single_blas_thread


@dataclass(frozen=True, eq=False)
class Jeffreys(Penalty):
    """Firth's penalty. The loss and the covariance stay the ordinary ones, at its estimate."""

    strength: float = 1.0

    keeps_finite = True
    secant_memory = 12  # its curvature would take a sum over pairs of rows

    def added_to(self, loss: Loss) -> Objective:
        return _Penalized(loss, self.strength)

    def steps(self, loss: Loss) -> StepRule:
        return SecantSteps(self.added_to(loss), 1e-19, self.secant_memory)


@dataclass(frozen=True, eq=False)
class _Penalized:
    loss: Loss
    strength: float
    longest_step = 1.0

    def at(self, coords: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        point = self.loss.at(coords, Curvature.EXPECTED)
        if not (point.valid and (factor := point.information.cholesky())):
            return replace(point, penalty=np.inf)
        penalty = -self.strength * factor.log_determinant / 2
        slope = determinant_slope(self.loss, coords, factor, Curvature.EXPECTED)
        score = point.score + self.strength * slope
        return replace(
            point,
            penalty=point.penalty + penalty,
            magnitude=point.magnitude + abs(penalty),
            score=score,
        )

    def size(self, step: Floats, coords: Floats) -> float:
        return self.loss.size(step, coords)


def rise_within(loss: Loss, coords: Floats, origin: Floats, directions: Floats) -> float:
    """Return how far the penalized loss must rise from `coords` to reach a smaller model, or NaN.

    Both models take the larger one's penalty, without which their likelihoods would not compare.
    """
    objective, (directions, _) = Jeffreys().added_to(loss), np.linalg.qr(directions)
    within = Within(objective, origin, directions)
    start = (coords - origin) @ directions
    return _rise(objective, coords, within, start, within.constraints(loss.basis.constraints))


def rise_without(loss: Loss, coefficients: Floats, kept: Mask) -> float:
    """Return that rise where the coefficients not `kept` are zero. It forms no dense matrix."""
    basis = Reparametrization.plain(loss.basis.x)
    objective = Jeffreys().added_to(replace(loss, matrix=ModelMatrix(basis)))
    coords, free = coefficients[basis.columns], kept[basis.columns]
    constraints = (given := basis.constraints) and given.with_rows(given.rows[:, free])
    return _rise(objective, coords, _Restricted(objective, free), coords[free], constraints)


@np.errstate(all="ignore")
@single_blas_thread()
def _rise(
    objective: Objective,
    coords: Floats,
    smaller: Objective,
    start: Floats,
    constraints: Constraints | None,
) -> float:
    ends = (
        descend_within(constraints, smaller, x, 1e-14, Jeffreys.secant_memory)
        for x in (0 * start, start)
    )
    least = min((end.point.value for end in ends if end.converged), default=np.nan)
    return least - objective.at(coords).value


@dataclass(frozen=True, eq=False)
class _Restricted:
    """An objective with the coordinates that are not `free` held at zero."""

    objective: Objective
    free: Mask
    longest_step = 1.0

    def at(self, coords: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        point = self.objective.at(self._padded(coords))
        information = point.information.restricted(self.free)
        return replace(point, coords=coords, score=point.score[self.free], information=information)

    def size(self, step: Floats, coords: Floats) -> float:
        return self.objective.size(self._padded(step), self._padded(coords))

    def _padded(self, coords: Floats) -> Floats:
        return scatter(coords, np.flatnonzero(self.free), len(self.free))
