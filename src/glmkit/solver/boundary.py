"""Maxima on or near the edge of the possible means, as with log-binomial and identity Poisson.

There the likelihood stays finite up to the edge, so halved Newton steps can jam against it even
when the maximum is inside. A barrier that fades away leads to the maximum in either case.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature, Derivatives
from glmkit.families.variance import VarianceFamily
from glmkit.sources.base import Block, Source

STRENGTHS = 10.0 ** -np.arange(1, 11)  # beside the mean loss of a row
_NEAR = 1e-4  # in units of eta


@dataclass(frozen=True)
class Barrier:
    """Adds log(1 + unit / distance) for each edge. Being bounded, it pushes no row to infinity."""

    family: VarianceFamily
    unit: float
    strength: float

    def loss(self, y: Floats, eta: Floats) -> Floats:
        push = sum(np.log1p(self.unit / distance) for _, distance in self._edges(eta))
        return self.family.loss(y, eta) + self.strength * push

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        score, weight = self.family.derivatives(y, eta, curvature)
        for inward, distance in self._edges(eta):
            near, far = 1 / distance, 1 / (distance + self.unit)
            score = score + self.strength * inward * (near - far)
            weight = None if weight is None else weight + self.strength * (near**2 - far**2)
        return score, weight

    def _edges(self, eta: Floats) -> Iterator[tuple[int, Floats]]:
        for edge, inward in zip(self.family.eta_range, (1, -1), strict=True):
            if np.isfinite(edge):
                yield inward, inward * (eta[0] - edge)


def rows_at_edge(
    source: Source, family: VarianceFamily, unit: float, b: Floats, before: Floats | None
) -> int:
    """Rows near an edge at coefficients `b` of Z, and far nearer than at any `before`."""

    def count(block: Block) -> tuple[int]:
        def clearance(coefficients: Floats) -> Floats:
            return family.clearance(block.plus_offset(block.z.times(coefficients)))

        bound = np.array(_NEAR * unit)
        if before is not None:
            bound = np.minimum(bound, clearance(before) / 10)
        return (int(np.count_nonzero(clearance(b) <= bound)),)

    return source.sum(count)[0]
