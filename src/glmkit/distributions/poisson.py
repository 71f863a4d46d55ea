"""The Poisson distribution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Univariate
from glmkit.distributions.incomplete import log_gamma_tails
from glmkit.distributions.special import log_poisson


@dataclass(frozen=True, eq=False)
class Poisson(Univariate):
    log_mu: Floats
    discrete = True

    def mean(self) -> Floats:
        return np.exp(self.log_mu)

    def var(self) -> Floats:
        return self.mean()

    def _logpdf(self, y: Floats) -> Floats:
        return log_poisson(y, self.log_mu)

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        return log_gamma_tails(y + 1, self.mean())[::-1]

    def sample(self, rng: np.random.Generator) -> Floats:
        return rng.poisson(self.mean()).astype(float)
