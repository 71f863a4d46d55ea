"""The Weibull distribution, whose upper tail is exp(-(y / scale)^shape)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.base import Univariate


@dataclass(frozen=True, eq=False)
class Weibull(Univariate):
    log_scale: Floats
    shape: Floats

    def mean(self) -> Floats:
        return np.exp(self.log_scale + special.gammaln(1 + 1 / self.shape))

    def var(self) -> Floats:
        first, second = (special.gammaln(1 + k / self.shape) for k in (1, 2))
        return self.mean() ** 2 * np.expm1(second - 2 * first)

    def _logpdf(self, y: Floats) -> Floats:
        log_y = np.log(y)
        z = self.shape * (log_y - self.log_scale)
        inside = np.log(self.shape) - log_y + z - np.exp(z)
        if (y == 0).any():
            return np.where(y == 0, special.xlogy(self.shape - 1, 0) - self.log_scale, inside)
        return inside

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        z = self.shape * (np.log(y) - self.log_scale)
        hazard = np.exp(z)
        return np.where(z < -40, z, np.log(-np.expm1(-hazard))), -hazard

    def _ppf(self, q: Floats) -> Floats:
        return self._at_hazard(-np.log1p(-q))

    def at_score(self, z: Floats) -> Floats:
        return self._at_hazard(-special.log_ndtr(-z))

    def sample(self, rng: np.random.Generator) -> Floats:
        return self._at_hazard(rng.standard_exponential(len(self.log_scale)))

    def _at_hazard(self, cumulative: Floats) -> Floats:
        return np.exp(self.log_scale + np.log(cumulative) / self.shape)
