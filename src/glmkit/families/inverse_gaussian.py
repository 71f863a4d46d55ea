"""The inverse Gaussian distribution: V(mu) = mu^3."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions import inverse_gaussian as distributions
from glmkit.families.base import SPREAD, Family
from glmkit.families.dispersion import WithDispersion
from glmkit.families.support import POSITIVE
from glmkit.families.totals import Total
from glmkit.families.variance import PowerVariance


class InverseGaussian(PowerVariance):
    name = "inverse_gaussian"
    support = POSITIVE
    variance_power = 3
    deviance_is_chi_square = True
    remedies: ClassVar = {
        "left": 'Try family="gamma".',
        "heavy": 'Try log({y}) on the left with family="gaussian".',
        "spread": SPREAD,
        "funnel": 'Try family="gamma", or dispersion="{terms}".',
    }

    def distribution(
        self, eta: Floats, phi: Floats, units: Floats
    ) -> distributions.InverseGaussian:
        return distributions.InverseGaussian(self.link.inverse(eta[0]), phi)

    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        return (y / self.link.inverse(eta) - 1) ** 2 / (2 * y)

    def loglik(self, deviance: float, total: Total) -> float:
        phi = deviance / total(lambda row: 1.0)
        return -total(lambda row: np.log(2 * np.pi * phi / row.weight) + 3 * np.log(row.y) + 1) / 2

    def with_dispersion(self) -> Family:
        return WithDispersion(self.link, self, "log phi, where the variance is phi mu^3")
