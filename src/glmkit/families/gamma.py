"""The gamma distribution, V(mu) = mu^2, and its case of shape 1, the exponential."""

from __future__ import annotations

import math

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import PowerVariance, Response, Total
from glmkit.families.special import log_minus_digamma, poisson_peak
from glmkit.families.support import Support

POSITIVE = Support(
    "positive numbers",
    low=0,
    closed=False,
    advice='Use family="quasipoisson" for amounts with zeros, or "gaussian" for negative ones.',
)


class Gamma(PowerVariance):
    name = "gamma"
    support = POSITIVE
    variance_power = 2

    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        ratio = y / self.link.inverse(eta)
        return (ratio - 1) - np.log(ratio)

    def loglik(self, deviance: float, total: Total) -> float:
        if deviance <= 0:
            return math.inf
        shape = _best_shape(deviance, total)

        def saturated(row: Response) -> Floats:
            a = np.asarray(shape * row.weight)
            return poisson_peak(a) + np.log(a) - np.log(row.y)

        return total(saturated) - shape * deviance / 2


class Exponential(Gamma):
    name = "exponential"
    free_dispersion = False

    def loglik(self, deviance: float, total: Total) -> float:
        return -total(lambda row: row.weight * (1 + np.log(row.y))) - deviance / 2


def _best_shape(deviance: float, total: Total) -> float:
    from scipy.optimize import brentq  # slow to import, and most fits never need it

    # As 1/(2a) < log a - digamma(a) < 1/a, the root is between 1 and 2 times this guess.
    guess = total(lambda row: 1.0) / deviance

    def score(multiple: float) -> float:
        shape = multiple * guess
        slope = total(lambda row: row.weight * log_minus_digamma(np.asarray(shape * row.weight)))
        return slope - deviance / 2

    return guess * brentq(score, 0.5, 4, xtol=1e-10)
