"""The negative binomial whose variance is proportional to its mean: mu + mu / theta."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.distributions import negative_binomial as distributions
from glmkit.distributions.rising import rising_bend, rising_slope
from glmkit.families.base import FAR, PINNED, SPREAD, Predictor
from glmkit.families.likelihood import NOT_WANTED, Curvature, Derivatives
from glmkit.families.negative_binomial import EXTREME_THETAS, JointTheta, NegativeBinomial
from glmkit.families.poisson import Poisson
from glmkit.families.support import COUNTS
from glmkit.families.totals import Average
from glmkit.families.variance import VarianceFamily


class NegativeBinomial1(JointTheta):
    name = "negative_binomial_1"
    support = COUNTS
    default_link = "log"
    links = ("log",)
    log_theta = Predictor(
        "dispersion", "dispersion", "log theta, where the variance is mu + mu / theta"
    )
    remedies: ClassVar = {
        **NegativeBinomial.remedies,
        "wider": 'Leave theta to be estimated, with family="negative_binomial_1".',
        "spread": SPREAD,
        "funnel": 'Try family="negative_binomial", or dispersion="{terms}".',
    }
    advice_if_separated = (
        "An infinite theta means that those counts vary no more than Poisson counts would. For "
        "other coefficients, merge the levels or remove the terms at fault."
    )

    @property
    def pilot(self) -> VarianceFamily:
        return Poisson(self.link)

    def distribution(
        self, eta: Floats, phi: Floats, units: Floats
    ) -> distributions.NegativeBinomial:
        return distributions.NegativeBinomial(eta[0], self._size(eta))

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        theta, size, k = np.clip(self._theta(eta), *EXTREME_THETAS), self._size(eta), len(eta)
        slope, log_zero = rising_slope(size, y), -size * np.log1p(1 / theta)
        share = size / (1 + theta)
        u, pull = slope + log_zero, share - y * (theta / (1 + theta))
        score = np.array([u, u + pull])[:k]
        if curvature is Curvature.NONE:
            return score, NOT_WANTED
        w = -rising_bend(size, y, slope) - log_zero
        last = w - share - pull / (1 + theta)
        return score, np.array([[w, w - share], [w - share, last]])[:k, :k]

    def excess_loss(self, y: Floats, eta: Floats) -> Floats:
        """Return half the deviance of the negative binomial with each row's fitted size."""
        return self.distribution(eta, y, y).half_deviance(y)

    def starts(self, average: Average) -> list[Floats]:
        ratio = average(lambda y, mu: (y - mu) ** 2) / average(lambda y, mu: mu)
        return [np.array([0, -np.log(np.fmax(ratio - 1, 0.05))])[: len(self.predictors)]]

    def limit_directions(self, y: Floats, margins: Floats) -> tuple[Mask, Mask]:
        falling, rising = np.zeros((2, *margins.shape), bool)
        falling[:], rising[1:] = y == 0, margins[1:] > FAR
        return falling, rising

    def in_the_limit(self, eta: Floats, limits: Floats) -> Floats:
        eta = eta + limits
        eta[1:] = np.where(eta[0] == -np.inf, 0, eta[1:])  # a certain zero needs no theta
        return eta

    def _size(self, eta: Floats) -> Floats:
        return np.exp(np.maximum(eta[0], -PINNED)) * np.clip(self._theta(eta), *EXTREME_THETAS)
