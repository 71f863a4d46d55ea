"""The binomial distribution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Univariate
from glmkit.distributions.incomplete import log_beta_tails
from glmkit.distributions.special import binomial_peak, poisson_divergence


@dataclass(frozen=True, eq=False)
class Binomial(Univariate):
    log_p: Floats
    log_q: Floats
    trials: Floats
    discrete = True

    @property
    def high(self) -> Floats:
        return self.trials

    def mean(self) -> Floats:
        return self.trials * np.exp(self.log_p)

    def var(self) -> Floats:
        return self.trials * np.exp(self.log_p + self.log_q)

    def _logpdf(self, y: Floats) -> Floats:
        rest, log_m = self.trials - y, np.log(self.trials)
        divergence = poisson_divergence(y, log_m + self.log_p)
        return binomial_peak(y, rest) - divergence - poisson_divergence(rest, log_m + self.log_q)

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        return log_beta_tails(self.trials - y, y + 1, np.exp(self.log_q), np.exp(self.log_p))

    def sample(self, rng: np.random.Generator) -> Floats:
        return rng.binomial(self.trials.astype(np.int64), np.exp(self.log_p)).astype(float)
