"""The gamma distribution, V(mu) = mu^2, and its case of shape 1, the exponential."""

from __future__ import annotations

import math
from typing import ClassVar, get_args

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions import gamma as distributions
from glmkit.distributions.special import log_minus_digamma, poisson_peak, trigamma_excess
from glmkit.families.base import SPREAD, Family, Fault
from glmkit.families.dispersion import WithDispersion
from glmkit.families.support import POSITIVE
from glmkit.families.totals import Response, Total
from glmkit.families.variance import PowerVariance

_LONGER = 'Try log({y}) on the left with family="gaussian", or family="inverse_gaussian".'


class Gamma(PowerVariance):
    name = "gamma"
    support = POSITIVE
    variance_power = 2
    remedies: ClassVar = {
        "right": _LONGER,
        "heavy": _LONGER,
        "left": 'Try family="tweedie", or family="gaussian" with link="log".',
        "spread": SPREAD,
        "funnel": 'Try dispersion="{terms}", or family="tweedie" for a variance that grows less.',
    }

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> distributions.Gamma:
        return distributions.Gamma(self.link.inverse(eta[0]), 1 / phi)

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

    def ml_dispersion(self, deviance: float, total: Total) -> float:
        if not self.free_dispersion:
            return 1.0
        return 1 / _best_shape(deviance, total) if deviance > 0 else 0.0

    def normaliser_derivatives(self, y: Floats, phi: Floats) -> tuple[Floats, Floats]:
        first = -log_minus_digamma(1 / phi) / phi
        return first, -first - trigamma_excess(1 / phi) / phi**2

    def with_dispersion(self) -> Family:
        if not self.free_dispersion:
            return super().with_dispersion()
        return WithDispersion(self.link, self, "log phi, where the variance is phi mu^2")


class Exponential(Gamma):
    name = "exponential"
    remedies = dict.fromkeys(get_args(Fault), 'Try family="gamma".')
    free_dispersion = False
    special_case_of = ("gamma", "weibull")

    def loglik(self, deviance: float, total: Total) -> float:
        return -total(lambda row: row.weight * (1 + np.log(row.y))) - deviance / 2


def _best_shape(deviance: float, total: Total) -> float:
    from scipy.optimize import brentq  # slow to import, and most fits never need it

    # As 1/(2a) < log a - digamma(a) < 1/a, the root is between 1 and 2 times this guess.
    count, weighted = total(lambda row: 1.0), total(lambda row: np.abs(row.weight - 1))
    guess = count / deviance

    def score(multiple: float) -> float:
        def slope(w: Floats | float) -> Floats:
            return w * log_minus_digamma(np.asarray(multiple * guess * w))

        # With no weights the rows are alike, which saves a pass for each step of the search.
        found = total(lambda row: slope(row.weight)) if weighted else count * float(slope(1.0))
        return found - deviance / 2

    return guess * brentq(score, 0.5, 4, xtol=1e-10)
