"""The Poisson distribution, V(mu) = mu, and its quasi-likelihood."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats, is_whole
from glmkit.families.base import PowerVariance, Total
from glmkit.families.special import poisson_divergence, poisson_peak
from glmkit.families.support import Support

_NEGATIVE = 'Correct those rows, or use family="gaussian" for a response that can be negative.'


class Poisson(PowerVariance):
    name = "poisson"
    support = Support(
        "counts (0, 1, 2, ...)",
        low=0,
        advice=_NEGATIVE,
        advice_if_fractional=(
            'For a rate, give its exposure as weights; otherwise use family="quasipoisson".'
        ),
    )
    variance_power = 1
    free_dispersion = False

    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        return poisson_divergence(y, self.link.log_mean(eta))

    def pearson(self, y: Floats, eta: Floats) -> Floats:
        mu = self.link.inverse(eta)
        return np.where(y == 0, mu, (y - mu) * ((y - mu) / mu))  # a zero's mu may underflow

    def loglik(self, deviance: float, total: Total) -> float:
        if total(lambda row: np.where(is_whole(row.y), 0.0, 1.0)):  # a rate: w y is the count
            return total(lambda row: poisson_peak(row.weight * row.y)) - deviance / 2
        return total(lambda row: row.weight * poisson_peak(row.y)) - deviance / 2


class QuasiPoisson(Poisson):
    name = "quasipoisson"
    support = Support("numbers that are 0 or more", low=0, advice=_NEGATIVE)
    free_dispersion = True
    quasi = True
