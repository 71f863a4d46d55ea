"""Maxima on or near the edge of the possible means, as with log-binomial and identity Poisson.

There the likelihood stays finite up to the edge, so halved Newton steps can jam against it even
when the maximum is inside. A barrier that fades away leads to the maximum in either case.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature, Derivatives, Likelihood
from glmkit.solver.objective import Loss, eta_of
from glmkit.sources.base import Block

STRENGTHS = 10.0 ** -np.arange(1, 11)  # beside the mean loss of a row
_NEAR = 1e-4  # in units of eta
_LOST = 1e-11  # of a response


@dataclass(frozen=True)
class Barrier(Likelihood):
    """A loss plus log(1 + unit / distance) for each edge, which pushes no row to infinity."""

    family: Family
    unit: float
    strength: float

    def loss(self, y: Floats, eta: Floats) -> Floats:
        push = sum(np.log1p(self.unit / distance) for _, distance in self._edges(eta))
        return self.family.loss(y, eta) + self.strength * push

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        score, weight = self.family.derivatives(y, eta, curvature)
        first = np.eye(len(eta), 1)  # only that predictor has an edge
        for inward, distance in self._edges(eta):
            near, far = 1 / distance, 1 / (distance + self.unit)
            score = score + first * self.strength * inward * (near - far)
            if curvature is not Curvature.NONE:
                weight = weight + first * first[:, None] * self.strength * (near**2 - far**2)
        return score, weight

    def _edges(self, eta: Floats) -> Iterator[tuple[int, Floats]]:
        for edge, inward in zip(self.family.eta_range, (1, -1), strict=True):
            if np.isfinite(edge):
                yield inward, inward * (eta[0] - edge)


def rows_at_edge(loss: Loss, b: Floats, before: Floats | None = None) -> int:
    """Count the rows that are near an edge at `b`, and far nearer than at any `before`."""
    family, x, near = loss.family, loss.basis.x, _NEAR * loss.unit

    def count(block: Block) -> tuple[int]:
        def clearance(coefficients: Floats) -> Floats:
            return family.clearance(eta_of(family, block, x.raw_coefficients(coefficients))[0])

        bound = near if before is None else np.minimum(near, clearance(before) / 10)
        return (int(np.count_nonzero(clearance(b) <= bound)),)

    return loss.source.sum(count)[0]


def has_lost_mean(loss: Loss, b: Floats) -> bool:
    """Tell whether a negative response has a mean so small that y - mu rounds to y.

    That is where Newton's method stops in a level whose responses sum to zero, with no maximum.
    """
    family, raw_coefficients = loss.family, loss.basis.x.raw_coefficients(b)

    def count(block: Block) -> tuple[int]:
        mu = family.link.inverse(eta_of(family, block, raw_coefficients)[0])
        return (int(np.count_nonzero(mu < -_LOST * block.rows.y)),)

    return bool(loss.source.sum(count)[0])


def no_errors(family: Family) -> str:
    """Return the reason why a maximum on the boundary has no covariance."""
    return (
        "The maximum is on the boundary of the possible means, where there are no {wanted}. Use "
        f"the {family.default_link} link."
    )
