"""The negative binomial distribution, with variance mu + mu^2 / theta."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Univariate
from glmkit.distributions.incomplete import log_beta_tails, log_gamma_tails
from glmkit.distributions.poisson import draw_counts
from glmkit.distributions.special import (
    binomial_peak,
    by_count,
    log_minus_digamma,
    poisson_divergence,
    trigamma_excess,
)

_INFINITE = 1e100  # stands in for an infinite theta, so that no formula meets inf - inf
_POISSON = 1e17  # theta from which the tails are the Poisson's, to rounding


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Univariate):
    log_mu: Floats
    theta: Floats
    discrete = True

    def mean(self) -> Floats:
        return np.exp(self.log_mu)

    def var(self) -> Floats:
        return self.mean() * (1 + self.mean() / self.theta)

    def half_deviance(self, y: Floats) -> Floats:
        theta, u, log_ratio = self._ratio(y)
        return poisson_divergence(y, self.log_mu + log_ratio) + theta * (u - log_ratio)

    def log_peak(self, y: Floats) -> Floats:
        """Return the log-probability of y at mean y."""
        theta = np.minimum(self.theta, _INFINITE)
        return self._by_count(lambda k: binomial_peak(k, theta) - np.log1p(k / theta), y)

    def theta_derivatives(self, y: Floats) -> tuple[Floats, Floats]:
        """Return the score and observed information in log theta, accurate for any theta."""
        theta, u, log_ratio = self._ratio(y)
        first = self._by_count(lambda k: log_minus_digamma(theta) - log_minus_digamma(k + theta), y)
        second = self._by_count(lambda k: trigamma_excess(k + theta) - trigamma_excess(theta), y)
        first, second = first + (log_ratio - u), second + u**2 / (y + theta)
        return theta * first, -theta * (theta * second + first)

    def _by_count(self, function: Callable[[Floats], Floats], y: Floats) -> Floats:
        return function(y) if np.ndim(self.theta) else by_count(function, y)

    def _ratio(self, y: Floats) -> tuple[Floats, Floats, Floats]:
        """Return theta, and (y + theta) / (mu + theta) as 1 + u and as a log."""
        theta, mu = np.minimum(self.theta, _INFINITE), self.mean()
        u = (y - mu) / (mu + theta)
        # u cancels near -1, and the ratio near 1. Times u / (ratio - 1), its log is exact in both.
        ratio = (y + theta) / (mu + theta)
        gap = ratio - 1
        return theta, u, u * np.divide(np.log(ratio), gap, out=np.ones_like(gap), where=gap != 0)

    def _logpdf(self, y: Floats) -> Floats:
        return self.log_peak(y) - self.half_deviance(y)

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        theta, mu = np.minimum(self.theta, _POISSON), self.mean()
        lower, upper = log_beta_tails(theta, y + 1, theta / (mu + theta), mu / (mu + theta))
        if np.any(limit := theta == _POISSON):
            upper, lower = np.where(limit, log_gamma_tails(y + 1, mu), (upper, lower))
        return lower, upper

    def sample(self, rng: np.random.Generator) -> Floats:
        theta = np.minimum(self.theta, _POISSON)
        return draw_counts(rng, rng.gamma(theta, self.mean() / theta))
