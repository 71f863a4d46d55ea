"""What the marginal likelihoods of linear and generalized mixed models have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.families.likelihood import Curvature
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.information import DenseInformation
from glmkit.mixed.parameters import Parameters
from glmkit.mixed.rows import FixedSums
from glmkit.mixed.system import System
from glmkit.solver.newton import SecantSteps
from glmkit.solver.objective import Evaluation, Loss, StepRule


class Elimination(NamedTuple):
    """The coefficients' information once the random effects are eliminated."""

    cross: Floats  # X'WZ
    response: Floats  # (p, effects): the derivative of the mode u in each coefficient
    schur: Floats

    @classmethod
    def of(cls, system: System, sums: FixedSums, rough: bool = False) -> Elimination:
        border = system.spherical(sums.cross)
        response = -system.solve(border, rough)
        return cls(sums.cross, response, sums.gram + border @ response.T)

    def restricted(self, system: System, count: int) -> Restriction | None:
        """Return what REML adds for the first coefficients, or None if they are not identified."""
        if not (factor := Cholesky.of(self.schur[:count, :count])):
            return None
        root = factor.inverse().factor
        du = root.T @ self.response[:count]
        ds = root.T @ self.cross[:count] + system.gram_times(system.effects(du))
        return Restriction(factor.log_determinant / 2, system.layout.outer_sums(ds, du), root, du)


class Restriction(NamedTuple):
    """Half the log determinant of the Schur complement S."""

    value: float
    slopes: list[Floats]  # in each Lambda
    root: Floats  # F, with F F' the inverse of S
    moves: Floats  # of u along each column of F


@dataclass(frozen=True, eq=False, kw_only=True)
class Point(Evaluation):
    """The marginal loss at some coordinates. Its information is only a guide for the steps."""

    beta: Floats
    u: Floats  # at the mode, in units of the root of the dispersion
    effects_score: Floats  # Z' times the rows' scores there, in the same units
    system: System
    dispersion: float = 1.0
    singular: bool = False  # whether H is so nearly so that the approximation means nothing
    elimination: Elimination | None = None  # perhaps from a point near by


class Marginal(ABC):
    """Minus the marginal log-likelihood. Its coordinates end with theta."""

    loss: Loss
    parameters: Parameters
    reml: bool
    nodes = 1
    convexified = False
    longest_step = 1.0

    @abstractmethod
    def at(self, coords: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        """Return a `Point`, unless it is impossible. The expected curvature asks for accuracy."""

    @abstractmethod
    def moved_to(self, parameters: Parameters, point: Point, old: Floats, new: Floats) -> Self:
        """Return the objective in other parameters, to be started near the point.

        The `old` coordinates are near the point's, and the `new` ones are about the same place.
        """

    def stepped(self, point: Point, step: Floats) -> Point:
        """Return the point after a step so short that its square is negligible."""
        moved = self.at(point.coords + step)
        return moved if isinstance(moved, Point) else point

    def coefficient_information(self, point: Point) -> Floats | None:
        """Return the Hessian in beta, where finding it by differences would be slow."""
        return None

    def steps(self, tolerance: float, memory: int) -> StepRule:
        return SecantSteps(self, tolerance, memory)

    def held(self, beta: Floats) -> Mask:
        """Tell which coefficients are left to `steps`, and held while the Hessian is judged."""
        return np.zeros(len(beta), bool)

    def size(self, step: Floats, coords: Floats) -> float:
        """Return a step's length, with no units."""
        p = len(coords) - len(self.parameters)
        of_theta = float(np.abs(step[p:] / self.parameters.scales(coords[p:])).max())
        return max(of_theta, self.loss.size(step[:p], coords[:p])) if p else of_theta


def average_information(
    parameters: Parameters, system: System, u: Floats, effects_score: Floats
) -> Floats:
    """Return the mean of the observed and expected information in theta (Gilmour et al., 1995)."""
    moves = parameters.applied(u) + system.effects(
        parameters.applied(effects_score, transposed=True)
    )
    pulled = system.gram_times(moves)
    spherical = system.spherical(pulled)
    return (pulled @ moves.T - spherical @ system.solve(spherical, rough=True).T) / 2


def impossible(coords: Floats) -> Evaluation:
    unknown = np.full((len(coords), len(coords)), np.nan)
    return Evaluation(coords, Curvature.NONE, np.inf, np.inf, unknown[0], DenseInformation(unknown))
