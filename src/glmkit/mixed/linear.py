"""The linear mixed model, whose likelihood needs one pass. Beta and sigma are profiled out."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.information import DenseInformation
from glmkit.mixed.marginal import Elimination, Marginal, Point, average_information, impossible
from glmkit.mixed.parameters import Parameters
from glmkit.mixed.rows import FixedSums, Totals
from glmkit.mixed.system import System
from glmkit.solver.objective import Evaluation, Loss


@dataclass(frozen=True, eq=False)
class LinearMarginal(Marginal):
    """Lambda is relative to sigma. The loss leaves out the log weights' part of the constant."""

    loss: Loss
    parameters: Parameters
    reml: bool
    df: float | None  # what divides the penalized sum of squares to give a free dispersion
    origin: Floats  # the coefficients at which the rows were summed, with no random effects
    totals: Totals
    fixed: FixedSums
    least_loss: float = 0.0  # that a free dispersion follows

    def at(self, coords: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        parameters, layout = self.parameters, self.parameters.layout
        if not (system := System.of(layout, parameters.roots(coords), self.totals.gram)):
            return impossible(coords)
        elimination = Elimination.of(system, self.fixed)
        if not (factor := Cholesky.of(elimination.schur)):
            return impossible(coords)
        pull = system.spherical(self.totals.score)
        u, score = system.solve(pull), self.fixed.score + elimination.response @ pull
        change = factor.solve(score)
        squares = 2 * self.totals.loss - float(pull @ u + score @ change)
        followed = max(squares, 2 * self.least_loss)
        if self.df and not followed > 1e-13 * self.totals.loss:
            return impossible(coords)
        dispersion, u = followed / self.df if self.df else 1.0, u + change @ elimination.response
        s = self.totals.score - change @ self.fixed.cross - system.gram_times(system.effects(u))
        u, s = u / math.sqrt(dispersion), s / math.sqrt(dispersion)

        value = squares / dispersion + (
            self.df * math.log(2 * math.pi * dispersion) if self.df else 0
        )
        value = (value + system.factor.log_determinant) / 2
        slopes = system.log_determinant_slopes(system.inverse)
        if self.reml and (restriction := elimination.restricted(system, len(change))):
            value += restriction.value
            slopes = list(map(np.add, slopes, restriction.slopes))
        of_roots = list(map(np.subtract, layout.outer_sums(s, u), slopes))
        guide = np.empty((0, 0))
        if curvature is not Curvature.NONE:
            guide = average_information(parameters, system, u, s)
            guide += parameters.curvature(coords, of_roots)
        return Point(
            coords,
            curvature,
            value,
            self.df * (1 + 1e-4 * self.totals.loss / followed)
            if self.df
            else self.totals.magnitude,
            parameters.score(of_roots),
            DenseInformation(guide),
            beta=self.origin + change,
            u=u,
            effects_score=s,
            system=system,
            dispersion=dispersion,
            elimination=elimination,
        )

    def moved_to(self, parameters: Parameters, point: Point, old: Floats, new: Floats) -> Self:
        return replace(self, parameters=parameters)
