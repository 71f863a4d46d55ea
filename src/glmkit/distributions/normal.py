"""The normal distribution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.base import Univariate


@dataclass(frozen=True, eq=False)
class Normal(Univariate):
    mu: Floats
    variance: Floats
    low = -np.inf

    def mean(self) -> Floats:
        return self.mu

    def var(self) -> Floats:
        return self.variance

    def _logpdf(self, y: Floats) -> Floats:
        return -((y - self.mu) ** 2 / self.variance + np.log(2 * np.pi * self.variance)) / 2

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        z = (y - self.mu) / np.sqrt(self.variance)
        return special.log_ndtr(z), special.log_ndtr(-z)

    def _ppf(self, q: Floats) -> Floats:
        return self.at_score(special.ndtri(q))

    def at_score(self, z: Floats) -> Floats:
        return self.mu + np.sqrt(self.variance) * z

    def sample(self, rng: np.random.Generator) -> Floats:
        return rng.normal(self.mu, np.sqrt(self.variance))
