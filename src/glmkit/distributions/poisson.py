"""The Poisson distribution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Univariate
from glmkit.distributions.incomplete import log_gamma_tails
from glmkit.distributions.special import log_poisson

# The mean from which a draw is as good as normal. NumPy's sampler refuses the largest means.
_NORMAL = 1e12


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
        return draw_counts(rng, self.mean())


def draw_counts(rng: np.random.Generator, mean: Floats) -> Floats:
    """Return a Poisson draw for each mean, however large."""
    large = mean > _NORMAL
    counts = np.asarray(rng.poisson(np.where(large, 0, mean)), float)
    counts[large] = np.rint(mean[large] * rng.normal(1, mean[large] ** -0.5))
    return counts
