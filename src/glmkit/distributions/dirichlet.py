"""The Dirichlet distribution, and its case of two shares, the beta."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.base import Distribution, Univariate
from glmkit.distributions.incomplete import log_beta_tails
from glmkit.distributions.special import (
    log_minus_digamma,
    log_poisson,
    poisson_peak,
    trigamma_excess,
)


@dataclass(frozen=True, eq=False)
class Dirichlet(Distribution):
    alpha: Floats  # (shares, rows)

    def mean(self) -> Floats:
        return self.alpha / self.alpha.sum(axis=0)

    def var(self) -> Floats:
        return self.mean() * (1 - self.mean()) / (1 + self.alpha.sum(axis=0))

    def logpdf(self, y: Floats) -> Floats:
        """Return the log density of each row of y divided by its sum."""
        alpha, total, log_y = (
            self.alpha,
            self.alpha.sum(axis=0),
            np.log(y / y.sum(axis=-2)[..., None, :]),
        )
        parts = log_poisson(alpha, np.log(total) + log_y) + np.log(alpha) - log_y
        log = parts.sum(axis=-2) - poisson_peak(total) - np.log(total)
        return np.where((y <= 0).any(axis=-2), -np.inf, log)

    def score(self, y: Floats) -> Floats:
        """Return the score in log alpha."""
        alpha, total = self.alpha, self.alpha.sum(axis=0)
        gap = np.log(y * total / alpha) + log_minus_digamma(alpha) - log_minus_digamma(total)
        return alpha * gap

    def slopes(self, y: Floats) -> tuple[Floats, Floats]:
        """Return the score and the expected information in log alpha."""
        alpha, total = self.alpha, self.alpha.sum(axis=0)
        diagonal = np.eye(len(alpha))[..., None] * (alpha + alpha**2 * trigamma_excess(alpha))
        shared = alpha * alpha[:, None] * (1 / total + trigamma_excess(total))
        return self.score(y), diagonal - shared

    def sample(self, rng: np.random.Generator) -> Floats:
        # A gamma variate of small shape underflows, so its log is drawn instead.
        logs = np.log(rng.gamma(self.alpha + 1)) - rng.exponential(1 / self.alpha)
        return special.softmax(logs, axis=0)


@dataclass(frozen=True, eq=False)
class Beta(Univariate):
    shares: Dirichlet

    @property
    def high(self) -> float:
        return 1.0

    def mean(self) -> Floats:
        return self.shares.mean()[0]

    def var(self) -> Floats:
        return self.shares.var()[0]

    def _logpdf(self, y: Floats) -> Floats:
        return self.shares.logpdf(np.stack([y, 1 - y], axis=-2))

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        return log_beta_tails(self.shares.alpha[0], self.shares.alpha[1], y, 1 - y)

    def _ppf(self, q: Floats) -> Floats:
        a, b = self.shares.alpha
        y = special.betaincinv(a, b, q)  # it gives up far to the left, where the CDF is a power
        return np.where(np.isnan(y), np.exp((np.log(q * a) + special.betaln(a, b)) / a), y)

    def sample(self, rng: np.random.Generator) -> Floats:
        return self.shares.sample(rng)[0]
