"""The penalty of the smooths, which is a ridge, since each one's basis makes it diagonal."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from glmkit.arrays import Floats, Integers, Sparse
from glmkit.families.likelihood import Curvature
from glmkit.linalg.constraints import Constraints
from glmkit.linalg.covariance import Covariance
from glmkit.solver.newton import NewtonResult
from glmkit.solver.objective import Evaluation, Loss, Objective, StepRule
from glmkit.solver.penalty import NO_PENALTY, Penalty
from glmkit.solver.regressors import Regressors


@dataclass(frozen=True, eq=False)
class Smoothed(Penalty):
    """The penalty sum(strengths b^2) / 2. Any `other` penalty sees it as part of the loss."""

    strengths: Floats
    other: Penalty = NO_PENALTY

    def __post_init__(self) -> None:
        for key in ("keeps_finite", "secant_memory"):
            object.__setattr__(self, key, getattr(self.other, key))
        object.__setattr__(self, "smoothing", self.strengths)

    def within(self, loss: Loss) -> Loss:
        """Return the loss with the smooths' penalty as a part of it."""
        given = loss.source, loss.family, loss.matrix, loss.unit, loss.stand_in
        return _SmoothedLoss(*given, strengths=self.strengths)

    def added_to(self, loss: Loss) -> Objective:
        return self.other.added_to(self.within(loss))

    def start(self, loss: Loss, coords: Floats) -> Evaluation:
        if self.other is NO_PENALTY and (loss.is_canonical or loss.family.least_squares):
            # The two informations are one, and a start at the mode then needs no second pass.
            return self.within(loss).at(coords, Curvature.EXPECTED)
        return self.other.start(self.within(loss), coords)

    def steps(self, loss: Loss) -> StepRule:
        return self.other.steps(self.within(loss))

    def steps_within(self, loss: Loss, constraints: Constraints) -> StepRule:
        return self.other.steps_within(self.within(loss), constraints)

    def free_columns(self, x: Regressors) -> Integers:
        free = self.other.free_columns(x)
        return free[self.strengths[free] == 0]

    def prior_rows(self, weighted: bool) -> Floats | Sparse | None:
        return self.other.prior_rows(weighted)

    def covariance(self, loss: Loss, result: NewtonResult) -> Covariance:
        return self.other.covariance(self.within(loss), result)


@dataclass(frozen=True, eq=False)
class _SmoothedLoss(Loss):
    strengths: Floats = field(kw_only=True)

    def at(
        self, coords: Floats, curvature: Curvature = Curvature.NONE, with_loss: bool = True
    ) -> Evaluation:
        return self._penalized(self._plain.at(coords, curvature, with_loss))

    def score(self, coords: Floats, informed: bool = False) -> Evaluation:
        return self._penalized(self._plain.score(coords, informed))

    @property
    def _plain(self) -> Loss:
        return Loss(self.source, self.family, self.matrix, self.unit, self.stand_in)

    def _penalized(self, point: Evaluation) -> Evaluation:
        # A penalized column is never mixed with others, so its coordinate is its coefficient.
        strengths, information = self.strengths[self.basis.columns], point.information
        penalty = float(np.dot(strengths, point.coords**2)) / 2
        return replace(
            point,
            penalty=point.penalty + penalty,
            magnitude=point.magnitude + penalty,
            score=point.score - strengths * point.coords,
            information=information.plus_diagonal(strengths) if len(information) else information,
        )
