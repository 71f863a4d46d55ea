"""The normal distribution: V(mu) = 1."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import Family, Slopes, Total
from glmkit.families.likelihood import Curvature
from glmkit.families.support import Support


class Gaussian(Family):
    name = "gaussian"
    support = Support("numbers")
    default_link = "identity"

    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        return self.pearson(y, eta) / 2

    def slopes(self, y: Floats, eta: Floats, curvature: Curvature) -> Slopes:
        mu = self.link.inverse(eta)
        slope = self.link.slope(eta, mu)
        score = (y - mu) * slope
        if curvature is Curvature.OBSERVED:
            return score, slope**2 - score * self.link.bend(eta)
        return score, slope**2 if curvature is Curvature.EXPECTED else None

    def pearson(self, y: Floats, eta: Floats) -> Floats:
        return (y - self.link.inverse(eta)) ** 2

    def loglik(self, deviance: float, total: Total) -> float:
        phi = deviance / total(lambda row: 1.0)
        return -total(lambda row: np.log(2 * np.pi * phi / row.weight) + 1) / 2
