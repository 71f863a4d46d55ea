"""What the solver asks of a penalty. The penalties themselves are in `glmkit.penalties`."""

from __future__ import annotations

from glmkit.arrays import Floats, Integers, Sparse
from glmkit.families.likelihood import Curvature
from glmkit.linalg.constraints import Constraints
from glmkit.linalg.covariance import Covariance
from glmkit.solver.feasible import FeasibleSteps
from glmkit.solver.newton import NewtonResult, NewtonSteps
from glmkit.solver.objective import Evaluation, Loss, Objective, StepRule
from glmkit.solver.regressors import Regressors


class Penalty:
    """A term added to the loss. This base class adds nothing, and gives maximum likelihood."""

    keeps_finite = False  # whether it rules out separation
    secant_memory = 0  # steps for BFGS to remember, where its curvature is left out
    smoothing: Floats | None = None  # the strength of any smooths' penalty on each coefficient

    def added_to(self, loss: Loss) -> Objective:
        return loss

    def start(self, loss: Loss, coords: Floats) -> Evaluation:
        """Return the penalized loss at a starting point, with what the first step needs."""
        return self.added_to(loss).at(coords, Curvature.OBSERVED)

    def steps(self, loss: Loss) -> StepRule:
        """Return a new rule for Newton's method on the penalized loss."""
        return NewtonSteps(self.added_to(loss))

    def steps_within(self, loss: Loss, constraints: Constraints) -> StepRule:
        """Return a rule whose steps keep to these constraints on the coordinates."""
        return FeasibleSteps(self.steps(loss), self.added_to(loss), constraints)

    def free_columns(self, x: Regressors) -> Integers:
        """Return the columns that the penalty leaves open to aliasing and separation."""
        return x.used

    def prior_rows(self, weighted: bool) -> Floats | Sparse | None:
        """Return rows that identify those columns as further data would, if there are any.

        They have the size of the data's rows, times the root of their information if `weighted`.
        """
        return None

    def covariance(self, loss: Loss, result: NewtonResult) -> Covariance:
        """Return the covariance of the coefficients at a dispersion of 1."""
        assert result.step.factor is not None
        return loss.basis.covariance(result.step.factor.inverse())


NO_PENALTY = Penalty()
