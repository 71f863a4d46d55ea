"""The marginal likelihood with a penalty on the fixed coefficients.

An elastic net is divided by any free dispersion, as the rows' loss is, so that alpha means what it
does with no random effects. The dispersion itself takes no penalty: it is held within each step.

Firth's penalty is Jeffreys' prior for the model without the random effects, which keeps the
coefficients finite (Sterzinger and Kosmidis, 2023).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats, Mask
from glmkit.families.likelihood import Curvature
from glmkit.linalg.cholesky import Cholesky, made_positive
from glmkit.linalg.covariance import scatter
from glmkit.linalg.information import DenseInformation
from glmkit.mixed.laplace import LaplaceMarginal
from glmkit.mixed.marginal import Marginal, Point
from glmkit.mixed.parameters import Parameters
from glmkit.mixed.search import Peak
from glmkit.penalties.active_set import SummedHessian, minimise
from glmkit.penalties.elastic_net import LassoAndRidge
from glmkit.penalties.jeffreys import Jeffreys
from glmkit.smoothing.penalty import Smoothed
from glmkit.solver.objective import Evaluation, Step, StepRule
from glmkit.solver.penalty import Penalty
from glmkit.solver.problem import Problem


def penalized(marginal: LaplaceMarginal, problem: Problem, coords: Floats) -> PenalizedMarginal:
    """Return the marginal loss with the problem's penalty, for a search from these coordinates."""
    given = {x.name: getattr(marginal, x.name) for x in fields(LaplaceMarginal) if x.init}
    penalty = problem.penalty
    if isinstance(penalty.other if isinstance(penalty, Smoothed) else penalty, Jeffreys):
        given["firth"] = penalty
    if isinstance(penalty, Smoothed):
        none, other = 0 * penalty.strengths, penalty.other
        other = other if isinstance(other, LassoAndRidge) else LassoAndRidge(none, none)
        penalty = LassoAndRidge(other.lasso, other.ridge + penalty.strengths)
    if not isinstance(penalty, LassoAndRidge):
        return PenalizedMarginal(**given)
    net = NetMarginal(**given, penalty=penalty)
    if problem.family.free_dispersion:
        net.dispersion_at = int(marginal.loss.basis.columns.searchsorted(len(problem.x)))
    net.hold(coords)
    return net


@dataclass(eq=False)
class PenalizedMarginal(LaplaceMarginal):
    """The marginal loss plus Firth's penalty or none, for searches that may also go downhill."""

    firth: Penalty | None = None  # together with the penalty of any smooths

    def at(self, coords: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        # The next mode is to be predicted from the last one, and not from the most likely.
        self.known = self.known and self.known._replace(value=np.inf)
        point, p = super().at(coords, curvature), len(self.loss.basis)
        if not (self.firth and point.valid):
            return point
        loss = self.firth.within(self.loss) if isinstance(self.firth, Smoothed) else self.loss
        added, plain = self.firth.added_to(self.loss).at(coords[:p]), loss.at(coords[:p])
        score = np.pad(added.score - plain.score, (0, len(self.parameters)))
        return replace(point, penalty=added.penalty - plain.penalty, score=point.score + score)

    def stepped(self, point: Point, step: Floats) -> Point:
        if self.firth:  # the loss alone is not stationary
            return Marginal.stepped(self, point, step)
        return super().stepped(point, step)

    def coefficient_information(self, point: Point) -> Floats | None:
        return None if self.firth else super().coefficient_information(point)


@dataclass(eq=False)
class NetMarginal(PenalizedMarginal):
    """The marginal loss plus an elastic net. The score is that with the signs held."""

    penalty: LassoAndRidge = field(kw_only=True)
    dispersion_at: int | None = None  # the coordinate that is the log of a free dispersion
    lasso: Floats = field(default_factory=lambda: np.zeros(1))  # as held, for every coordinate
    ridge: Floats = field(default_factory=lambda: np.zeros(1))
    signs: Floats = field(default_factory=lambda: np.zeros(1))
    constant: float = 0.0  # which keeps the value continuous when the dispersion is renewed

    def at(self, coords: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        point = super().at(coords, curvature)
        penalty, information = self._net(coords), point.information
        return replace(
            point,
            penalty=point.penalty + penalty + self.constant,
            magnitude=point.magnitude + penalty,
            score=point.score - self.gradient(coords),
            information=information.plus_diagonal(self.ridge) if len(information) else information,
        )

    def gradient(self, coords: Floats) -> Floats:
        return self.lasso * self.signs + self.ridge * coords

    def hold(self, coords: Floats) -> None:
        """Take the dispersion and the signs from these coordinates."""
        before, columns = self._net(coords), self.loss.basis.columns
        columns = columns[columns < len(self.penalty.lasso)]
        phi = 1.0 if self.dispersion_at is None else math.exp(coords[self.dispersion_at])
        self.lasso, self.ridge = (
            np.pad(x[columns] / phi, (0, len(coords) - len(columns)))
            for x in (self.penalty.lasso, self.penalty.ridge)
        )
        self.signs = np.sign(coords)
        self.constant += before - self._net(coords)

    def moved_to(self, parameters: Parameters, point: Point, old: Floats, new: Floats) -> Self:
        moved = super().moved_to(parameters, point, old, new)
        moved.hold(new)
        return moved

    def steps(self, tolerance: float, memory: int) -> StepRule:
        return _ProximalSteps(self, tolerance, memory)

    def held(self, beta: Floats) -> Mask:
        penalized, constraints = (
            (self.lasso + self.ridge)[: len(beta)] > 0,
            self.loss.basis.constraints,
        )
        return penalized | constraints.rows.any(axis=0) if constraints else penalized

    def coefficient_information(self, point: Point) -> Floats:
        """Return the information given the variances, without the determinant's curvature."""
        assert point.elimination is not None
        return point.elimination.schur + np.diag(self.ridge[: len(point.beta)])

    def with_all_errors(self, peak: Peak) -> Peak:
        """Return the peak with a covariance, given the variances, for the active coefficients."""
        beta = peak.point.beta
        count = int(self.loss.basis.columns.searchsorted(len(self.penalty.lasso)))
        active = np.flatnonzero((beta[:count] != 0) | (self.lasso[:count] == 0))
        information = self.coefficient_information(peak.point)[np.ix_(active, active)]
        factor = Cholesky.of(information) or Cholesky.of(made_positive(information))
        root = factor.inverse().factor if factor else np.nan * information
        whole = linalg.block_diag(scatter(root, active, count), peak.covariance_root[count:])
        return peak._replace(covariance_root=whole)

    def _net(self, coords: Floats) -> float:
        return float(np.sum(self.lasso * np.abs(coords) + self.ridge * coords**2 / 2))


@dataclass(eq=False)
class _ProximalSteps:
    """Steps to the minimum of the net plus a quadratic, which is the guide corrected by BFGS."""

    objective: NetMarginal
    tolerance: float
    memory: int
    _trail: list[tuple[Floats, Floats]] = field(default_factory=list)  # of coordinates and scores

    def __call__(self, point: Evaluation) -> Step:
        objective, coords = self.objective, point.coords
        assert isinstance(point.information, DenseInformation)
        score = point.score + objective.gradient(coords)
        matrix = point.information.matrix - np.diag(objective.ridge)
        self._trail = [*self._trail, (coords, score)][-1 - self.memory :]
        for (start, before), (end, after) in pairwise(self._trail):
            moved, fell = end - start, before - after
            pull = matrix @ moved
            if min(moved @ fell, moved @ pull) > 0:
                matrix += np.outer(fell, fell / (moved @ fell))
                matrix -= np.outer(pull, pull / (moved @ pull))
        if (at := objective.dispersion_at) is not None:
            # The loss and the net scale alike, so the dispersion does not move the coefficients.
            matrix[:at, at] = matrix[at, :at] = 0
            if not Cholesky.of(matrix):
                matrix[:at, at:] = matrix[at:, :at] = 0
        objective.hold(coords)
        hessian = SummedHessian(DenseInformation(matrix))
        within = (given := objective.loss.basis.constraints) and given.padded(len(coords))
        strengths = objective.lasso, objective.ridge
        step = minimise(hessian, coords, score, *strengths, coords, within) - coords
        gain = float(step @ (matrix @ step + objective.ridge * step))
        return Step(step, gain <= self.tolerance)
