"""The Lomax distribution, which predicts an exponential response under its conjugate prior."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Univariate
from glmkit.distributions.special import log_complement


@dataclass(frozen=True, eq=False)
class Lomax(Univariate):
    """An exponential whose rate is gamma."""

    shape: Floats
    scale: Floats

    def mean(self) -> Floats:
        return np.where(self.shape > 1, self.scale / (self.shape - 1), np.inf)

    def var(self) -> Floats:
        return np.where(self.shape > 2, self.mean() ** 2 / (1 - 2 / self.shape), np.inf)

    def _logpdf(self, y: Floats) -> Floats:
        return np.log(self.shape / self.scale) - (self.shape + 1) * np.log1p(y / self.scale)

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        upper = -self.shape * np.log1p(y / self.scale)
        return log_complement(upper), upper

    def _ppf(self, q: Floats) -> Floats:
        return self.scale * np.expm1(-np.log1p(-q) / self.shape)

    def sample(self, rng: np.random.Generator) -> Floats:
        return self.scale * rng.pareto(self.shape)
