"""The normal distribution."""

from __future__ import annotations

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.base import LocationScale


class Normal(LocationScale):
    def mean(self) -> Floats:
        return self.location

    def var(self) -> Floats:
        return self.scale**2

    def _logpdf(self, y: Floats) -> Floats:
        z = (y - self.location) / self.scale
        return -(z**2) / 2 - np.log(np.sqrt(2 * np.pi) * self.scale)

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        z = (y - self.location) / self.scale
        return special.log_ndtr(z), special.log_ndtr(-z)

    def _ppf(self, q: Floats) -> Floats:
        return self.at_score(special.ndtri(q))

    def at_score(self, z: Floats) -> Floats:
        return self.location + self.scale * z

    def sample(self, rng: np.random.Generator) -> Floats:
        return rng.normal(self.location, self.scale)
