"""The least loss on a surface, even where it is reached only as coordinates run to infinity."""

from __future__ import annotations

from dataclasses import dataclass

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature
from glmkit.solver.approach import secant_step
from glmkit.solver.cholesky import Cholesky
from glmkit.solver.newton import line_search, substitute
from glmkit.solver.objective import Point, Surface

_LIMIT = 500  # iterations


@dataclass(frozen=True, eq=False)
class Descent:
    point: Point
    iterations: int
    settled: bool


def descend(surface: Surface, theta: Floats, tolerance: float, memory: int = 0) -> Descent:
    """Newton's method, until a step promises to gain less than `tolerance`.

    Where a surface's information is only a guide, the last `memory` steps correct it by BFGS.
    """
    trail = [point := surface.at(theta, Curvature.OBSERVED)]
    for count in range(_LIMIT if point.valid else 0):
        assert point.information is not None
        if not (factor := Cholesky.of(point.information) or substitute(surface, point)):
            break
        step = secant_step(factor, trail)
        last = step @ point.score <= tolerance or surface.size(step, point.theta) <= 1e-14
        moved, _ = line_search(surface, point, step, Curvature.OBSERVED)
        if last or moved is None:
            return Descent(moved or point, count, bool(last))
        point, trail = moved, [*trail, moved][-1 - memory :]
    return Descent(point, _LIMIT, False)
