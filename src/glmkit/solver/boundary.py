"""Maxima on or near the edge of the possible means, as with log-binomial and identity Poisson.

There the likelihood stays finite up to the edge, so halved Newton steps can jam against it even
when the maximum is inside. A barrier that fades away leads to the maximum in either case.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature, RowTerms
from glmkit.sources.base import Block, Source

STRENGTHS = 10.0 ** -np.arange(1, 11)  # beside the mean loss of a row
_NEAR = 1e-4  # in units of eta


@dataclass(frozen=True)
class Barrier:
    """Adds log(1 + unit / distance) for each edge. Being bounded, it pushes no row to infinity."""

    family: Family
    unit: float
    strength: float

    def terms(self, y: Floats, eta: Floats, curvature: Curvature) -> RowTerms:
        loss, score, weight, pearson = self.family.terms(y, eta, curvature)
        for edge, inward in zip(self.family.predictors, (1, -1), strict=True):
            if np.isfinite(edge):
                distance = inward * (eta[0] - edge)
                near, far = 1 / distance, 1 / (distance + self.unit)
                loss = loss + self.strength * np.log1p(self.unit * near)
                score = score + self.strength * inward * (near - far)
                weight = None if weight is None else weight + self.strength * (near**2 - far**2)
        return RowTerms(loss, score, weight, pearson)


def rows_at_edge(
    source: Source, family: Family, unit: float, b: Floats, before: Floats | None
) -> int:
    """Rows near an edge at coefficients `b` of Z, and if `before` is given, far nearer than then."""

    def count(block: Block) -> tuple[int]:
        def clearance(coefficients: Floats) -> Floats:
            return family.clearance(block.plus_offset(block.z.times(coefficients)))

        bound = _NEAR * unit
        if before is not None:
            bound = np.minimum(bound, clearance(before) / 10)
        return (int(np.count_nonzero(clearance(b) <= bound)),)

    return source.sum(count)[0] if np.isfinite(family.predictors).any() else 0
