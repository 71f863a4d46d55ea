"""The lognormal distribution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Univariate
from glmkit.distributions.normal import Normal


@dataclass(frozen=True, eq=False)
class LogNormal(Univariate):
    log: Normal  # the distribution of log y

    def mean(self) -> Floats:
        return np.exp(self.log.mean() + self.log.var() / 2)

    def var(self) -> Floats:
        return self.mean() ** 2 * np.expm1(self.log.var())

    def _logpdf(self, y: Floats) -> Floats:
        log_y = np.log(y)
        return np.where(y == 0, -np.inf, self.log.logpdf(log_y) - log_y)

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        return self.log.log_tails(np.log(y))

    def _ppf(self, q: Floats) -> Floats:
        return np.exp(self.log.ppf(q))

    def sample(self, rng: np.random.Generator) -> Floats:
        return np.exp(self.log.sample(rng))
