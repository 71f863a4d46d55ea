"""An objective under linear restrictions."""

from __future__ import annotations

from dataclasses import dataclass, replace

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature
from glmkit.linalg.constraints import Constraints
from glmkit.linalg.information import DenseInformation
from glmkit.solver.objective import Evaluation, Objective


@dataclass(frozen=True, eq=False)
class Within:
    """An objective on the points origin + directions @ coords."""

    objective: Objective
    origin: Floats
    directions: Floats
    longest_step = 1.0

    def at(self, coords: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        point, n = self.objective.at(self.placed(coords), curvature), self.directions
        information = point.information
        if len(information):
            information = DenseInformation(n.T @ (information @ n))
        return replace(point, coords=coords, score=point.score @ n, information=information)

    def placed(self, coords: Floats) -> Floats:
        return self.origin + self.directions @ coords

    def constraints(self, given: Constraints | None) -> Constraints | None:
        """Return constraints on the objective's leading coordinates as constraints on these."""
        if not given:
            return None
        given = given.padded(len(self.origin))
        return given.with_rows(given.rows @ self.directions, self.origin)

    def size(self, step: Floats, coords: Floats) -> float:
        return self.objective.size(self.directions @ step, self.placed(coords))
