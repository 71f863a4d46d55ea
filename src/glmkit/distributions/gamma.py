"""The gamma distribution, by its mean and shape."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.base import Univariate
from glmkit.distributions.incomplete import log_gamma_tails
from glmkit.distributions.special import poisson_peak


@dataclass(frozen=True, eq=False)
class Gamma(Univariate):
    mu: Floats
    shape: Floats

    def mean(self) -> Floats:
        return self.mu

    def var(self) -> Floats:
        return self.mu**2 / self.shape

    def _logpdf(self, y: Floats) -> Floats:
        a, ratio = self.shape, y / self.mu
        inside = poisson_peak(a) + np.log(a / y) - a * ((ratio - 1) - np.log(ratio))
        return np.where(y == 0, special.xlogy(a - 1, 0) - np.log(self.mu), inside)

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        return log_gamma_tails(self.shape, self.shape * (y / self.mu))

    def _ppf(self, q: Floats) -> Floats:
        return special.gammaincinv(self.shape, q) * (self.mu / self.shape)

    def sample(self, rng: np.random.Generator) -> Floats:
        return rng.gamma(self.shape, self.mu / self.shape)
