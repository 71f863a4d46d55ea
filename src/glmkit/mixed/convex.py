"""A stand-in for the information in Laplace's determinant, where the loss is far from convex.

Rows with negative information can make H singular, and the approximation then has no bound.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Distribution
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature, Derivatives
from glmkit.families.totals import Average

_ROUNDING = 0.2  # of the corner at zero, as a share of the squared score


@dataclass(frozen=True)
class Convexified(Family):
    """The family with each row's information replaced by the positive part of its diagonal."""

    base: Family

    @property
    def weight_effect(self) -> Floats | None:
        return self.base.weight_effect

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return self.base.loss(y, eta)

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        score, information = self.base.derivatives(y, eta, Curvature.OBSERVED)
        w = np.einsum("kkn->kn", information)
        return score, np.eye(len(w))[..., None] * (w + np.hypot(w, _ROUNDING * score**2)) / 2

    def pinned(self, y: Floats, signs: Floats) -> Floats:
        return self.base.pinned(y, signs)

    def starts(self, average: Average) -> list[Floats]:
        return self.base.starts(average)

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> Distribution:
        return self.base.distribution(eta, phi, units)
