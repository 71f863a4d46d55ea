"""A few weighted points over which a smooth function has the same sum as over very many.

The line is cut into panels. Within each, the function is close to the polynomial through its values
at Chebyshev's nodes, and the sum of a polynomial needs only the moments of the points.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats

_COUNT = 8  # nodes in a panel
_NODES = np.polynomial.chebyshev.chebpts1(_COUNT)
_FROM_MOMENTS = np.linalg.inv(np.vander(_NODES, increasing=True))


@dataclass(frozen=True, eq=False)
class Quadrature:
    """Its error is rounding if the function has no singularity within 12 widths of the line."""

    points: Floats
    weights: Floats  # of either sign
    width: float  # of a panel

    @classmethod
    def of(cls, points: Floats, weights: Floats, width: float) -> Quadrature:
        """Return the rule for a weighted sum, which keeps the points if they are few."""
        place = points / width
        panel = np.floor(place)
        first = panel.min(initial=np.inf)
        if not 0 <= panel.max(initial=-np.inf) - first < 16 * len(points):
            return cls(points, weights, width)
        number = (panel - first).astype(np.intp)
        used = np.flatnonzero(np.bincount(number))
        if _COUNT * len(used) >= len(points):
            return cls(points, weights, width)
        within, power, moments = 2 * (place - panel) - 1, weights.copy(), []
        for _ in range(_COUNT):
            moments.append(np.bincount(number, power)[used])
            power *= within
        nodes = width * np.add.outer(first + used, (1 + _NODES) / 2)
        return cls(nodes.ravel(), (np.transpose(moments) @ _FROM_MOMENTS).ravel(), width)

    def __add__(self, other: Quadrature) -> Quadrature:
        points, weights = np.append(self.points, other.points), [self.weights, other.weights]
        return Quadrature.of(points, np.concatenate(weights), self.width)

    def scaled(self, factor: float) -> Quadrature:
        """Return the rule for the points times a number near 1."""
        return Quadrature(factor * self.points, self.weights, factor * self.width)

    def coarser(self, times: int) -> Quadrature:
        return Quadrature.of(self.points, self.weights, times * self.width)
