"""The Poisson distribution, V(mu) = mu, and its quasi-likelihood."""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar

import numpy as np

from glmkit.arrays import Floats, is_whole
from glmkit.distributions import poisson as distributions
from glmkit.distributions.base import Distribution
from glmkit.distributions.special import poisson_divergence, poisson_peak
from glmkit.families.support import COUNTS, NON_NEGATIVE
from glmkit.families.totals import Response, Total
from glmkit.families.variance import PowerVariance

_WIDER = 'Try family="negative_binomial", or family="quasipoisson" if only the mean matters.'


class Poisson(PowerVariance):
    name = "poisson"
    support = replace(COUNTS, rates=True)
    variance_power = 1
    free_dispersion = False
    remedies: ClassVar = {
        "wider": _WIDER,
        "right": _WIDER,
        "heavy": _WIDER,
        "narrower": 'Try family="quasipoisson".',
        "more zeros": 'Try family="zero_inflated_poisson", or family="hurdle_poisson".',
        "fewer zeros": 'Try family="hurdle_poisson".',
        "left": 'Try family="hurdle_poisson", or family="quasipoisson" if only the mean matters.',
        "spread": 'Try family="negative_binomial" with dispersion="{terms}".',
        "funnel": 'Try family="negative_binomial".',
    }
    extensions = ("negative_binomial", "zero_inflated_poisson")

    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        return poisson_divergence(y, self.link.log_mean(eta))

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> Distribution:
        if self.quasi:
            return super().distribution(eta, phi, units)
        return distributions.Poisson(self.link.log_mean(eta[0]) + np.log(units))

    def loglik(self, deviance: float, total: Total) -> float:
        def peaks(row: Response) -> Floats:
            plain = row.weight * poisson_peak(row.y)
            return np.array([~is_whole(row.y), plain, poisson_peak(row.weight * row.y)])

        fractional, of_counts, of_rates = total(peaks)  # of a rate, w y is the count
        return (of_rates if fractional else of_counts) - deviance / 2


class QuasiPoisson(Poisson):
    name = "quasipoisson"
    support = replace(NON_NEGATIVE, signed=True)
    free_dispersion = True
    quasi = True
    remedies: ClassVar = {"funnel": 'Try family="negative_binomial" or family="tweedie".'}

    @property
    def of_counts(self) -> bool:
        return True

    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        """Return y log(|y| / mu) - (y - mu), whose slope is the score of a negative y too."""
        if not (negative := y < 0).any():
            return super().half_deviance(y, eta)
        log_mu, size = self.link.log_mean(eta), np.abs(y)
        reflected = poisson_divergence(size, log_mu)
        return np.where(negative, 2 * np.exp(log_mu) - reflected, reflected)
