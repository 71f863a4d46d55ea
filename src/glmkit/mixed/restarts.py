"""Further starts for the variances, whose likelihood can have several peaks in small data."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from copy import copy

import numpy as np

from glmkit.arrays import Floats
from glmkit.mixed.marginal import Marginal, Point
from glmkit.mixed.parameters import Parameters
from glmkit.mixed.search import climb
from glmkit.solver.newton import NewtonResult
from glmkit.solver.objective import Evaluation
from glmkit.solver.problem import NoMaximum

_MOST_ROWS = 5000  # more make a second peak unlikely, unless two columns are alike
_SMALL, _LARGE = 0.1, 10.0  # entries of L, the second beside the largest that was found


def highest_climb(
    objective: Marginal, coords: Floats, tolerance: float
) -> tuple[Marginal, NewtonResult]:
    """Climb from the coordinates and then from any other likely starts, and keep the best."""
    unused, parameters = copy(objective), objective.parameters
    best = objective, climb(objective, coords, tolerance)
    if len(objective.loss.source) > _MOST_ROWS and not _are_alike(best[1].point):
        return best
    beta, found = np.split(best[1].coords, [len(coords) - len(parameters)])
    for theta in _starts(parameters, found):
        with suppress(NoMaximum):
            result = climb(other := copy(unused), np.append(beta, theta), tolerance)
            if result.point.value < best[1].point.value - 1e-6 - tolerance:
                best = other, result
    return best


def _are_alike(point: Evaluation) -> bool:
    """Tell whether some group has independent effects on columns that are highly correlated."""
    if not isinstance(point, Point):
        return False
    layout = point.system.layout
    for group, table in zip(layout.groups, layout.by_pair(point.system.gram), strict=False):
        gram = table.sum(axis=-1)
        alike = gram**2 > np.outer(gram.diagonal(), gram.diagonal()) / 4
        if any(alike[block, block.stop :].any() for block in group.blocks):
            return True
    return False


def _starts(parameters: Parameters, found: Floats) -> list[Floats]:
    identity, size = parameters.identity(), max(np.abs(found).max(), 1)
    counts = Counter(block.group for block in parameters.blocks)
    # Independent effects of one group can stand in for each other, if their columns are alike.
    sharing = np.concatenate([[counts[b.group] > 1] * len(b.rows) for b in parameters.blocks])
    alone = [
        np.where(np.arange(len(found)) == k, size, _SMALL * identity)
        for k in np.flatnonzero(sharing * identity)
    ]
    on_boundary = np.abs(found[identity > 0]).min(initial=1) < _SMALL
    if alone:
        return [*alone[:4], _LARGE * size * identity]
    return [3 * size * identity] if on_boundary else []
