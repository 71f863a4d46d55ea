"""The normal distribution: V(mu) = 1."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import Derivatives, Family, Total
from glmkit.families.likelihood import Curvature
from glmkit.families.support import Support


class Gaussian(Family):
    name = "gaussian"
    support = Support("numbers")
    default_link = "identity"

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        mu = self.link.inverse(eta)
        slope = self.link.slope(eta, mu)
        score = (y - mu) * slope
        weight = None if curvature is Curvature.NONE else np.square(slope)
        if curvature is Curvature.OBSERVED:
            weight = weight - score * self.link.bend(eta)
        return (y - mu) ** 2 / 2, score, weight

    def pearson(self, y: Floats, eta: Floats) -> Floats:
        return (y - self.link.inverse(eta)) ** 2

    def loglik(self, deviance: float, total: Total) -> float:
        phi = deviance / total(lambda row: 1.0)
        return -total(lambda row: np.log(2 * np.pi * phi / row.weight) + 1) / 2
