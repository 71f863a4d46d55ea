"""The inverse Gaussian distribution: V(mu) = mu^3."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import PowerVariance, Total
from glmkit.families.gamma import POSITIVE


class InverseGaussian(PowerVariance):
    name = "inverse_gaussian"
    support = POSITIVE
    variance_power = 3

    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        return (y / self.link.inverse(eta) - 1) ** 2 / (2 * y)

    def loglik(self, deviance: float, total: Total) -> float:
        phi = deviance / total(lambda row: 1.0)
        return -total(lambda row: np.log(2 * np.pi * phi / row.weight) + 3 * np.log(row.y) + 1) / 2
