"""Quadratic penalties, which are normal priors: ridge, and what earlier rows leave to an update."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Sparse
from glmkit.families.likelihood import Curvature
from glmkit.linalg.information import Information
from glmkit.solver.objective import Evaluation, Loss, Objective
from glmkit.solver.penalty import Penalty
from glmkit.solver.regressors import Regressors


@dataclass(frozen=True, eq=False)
class Quadratic(Penalty):
    """The penalty |A (b - centre) + at_centre|^2 / 2."""

    root: Floats | Sparse  # A
    centre: Floats
    at_centre: Floats | float

    def added_to(self, loss: Loss) -> Objective:
        # Measured from coordinates near the centre, the residual does not cancel.
        basis, origin = loss.basis, loss.basis.coordinates(self.centre)
        at_origin = self.root @ (basis.coefficients(origin) - self.centre) + self.at_centre
        return WithQuadratic(loss, basis.functionals(self.root), origin, at_origin)


@dataclass(frozen=True, eq=False)
class Ridge(Quadratic):
    """The penalty sum(strengths b^2) / 2."""

    strengths: Floats

    @classmethod
    def of(cls, strengths: Floats) -> Ridge:
        root = sparse.diags_array(np.sqrt(strengths), format="csr")[strengths > 0]
        return cls(root, np.zeros(len(strengths)), 0.0, strengths)

    def free_columns(self, x: Regressors) -> Integers:
        return x.used[self.strengths[x.used] == 0]


@dataclass(eq=False)
class WithQuadratic:
    """An objective plus |A (coords - origin) + at_origin|^2 / 2."""

    objective: Objective
    root: Floats | Sparse
    origin: Floats
    at_origin: Floats
    _gram: Information | None = None

    @property
    def longest_step(self) -> float:
        return self.objective.longest_step

    def at(self, coords: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        point = self.objective.at(coords, curvature)
        residual = self.at_origin + self.root @ (coords - self.origin)
        penalty, information = float(residual @ residual) / 2, point.information
        if len(information):
            self._gram = self._gram or information.gram_of(self.root)
            information = information + self._gram
        return replace(
            point,
            penalty=point.penalty + penalty,
            magnitude=point.magnitude + penalty,
            score=point.score - residual @ self.root,
            information=information,
        )

    def size(self, step: Floats, coords: Floats) -> float:
        return self.objective.size(step, coords)
