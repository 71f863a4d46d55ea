"""Choose the number of quadrature nodes, and climb with them."""

from __future__ import annotations

from glmkit.families.likelihood import Curvature
from glmkit.mixed import search
from glmkit.mixed.laplace import LaplaceMarginal
from glmkit.mixed.marginal import Marginal
from glmkit.solver.newton import NewtonResult
from glmkit.solver.objective import Evaluation

NODES = (5, 7, 11, 17, 25, 41, 67, 101)  # tried in turn, until more would change little
_SMALL_SHIFT, _SMALL_STEP = 0.03, 3e-4  # of the estimates, in standard errors and with no units


def with_quadrature(
    objective: Marginal, result: NewtonResult, nodes: int | None, tolerance: float
) -> tuple[Marginal, NewtonResult]:
    """Go on from Laplace's estimates, with the nodes given or with as many as are needed."""
    assert isinstance(objective, LaplaceMarginal)
    if nodes:
        objective = objective.with_nodes(nodes)
        return objective, search.climb(objective, result.coords, tolerance)
    if not objective.parameters.informed.any():  # as when every row is separated
        return objective, result
    coords, counts = result.coords, list(NODES)
    for _ in NODES:
        objective = objective.with_nodes(counts[0])
        point = objective.at(coords, Curvature.OBSERVED)
        while counts[1:]:
            finer = objective.with_nodes(counts[1])
            if _agree(objective, point, other := finer.at(coords, Curvature.OBSERVED)):
                break
            objective, point, counts = finer, other, counts[1:]
        result = search.climb(objective, point, tolerance)
        if objective.size(result.coords - coords, coords) < 0.05 or not counts[1:]:
            break
        coords = result.coords  # which is so far on that the nodes must be tried again
    return objective, result


def _agree(objective: Marginal, point: Evaluation, finer: Evaluation) -> bool:
    """Tell whether more nodes would leave the estimates and the likelihood all but the same."""
    if not (factor := point.information.cholesky()):
        return False
    step = factor.solve(change := finer.score - point.score)
    small = step @ change < _SMALL_SHIFT**2 and objective.size(step, point.coords) < _SMALL_STEP
    return bool(small and abs(finer.value - point.value) < 1e-5 * abs(finer.value))
