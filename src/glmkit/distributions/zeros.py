"""Counts and amounts with a probability of zero of their own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.base import Univariate
from glmkit.distributions.special import log_complement

_REDRAWS = 8  # which together cost less than one inversion


@dataclass(frozen=True, eq=False)
class ZeroInflated(Univariate):
    """Zero with probability expit(logit), and otherwise a draw of `count`."""

    count: Univariate
    logit: Floats
    discrete: ClassVar[bool] = True

    def mean(self) -> Floats:
        return special.expit(-self.logit) * self.count.mean()

    def var(self) -> Floats:
        between = special.expit(self.logit) * self.count.mean() ** 2
        return special.expit(-self.logit) * (self.count.var() + between)

    def _logpdf(self, y: Floats) -> Floats:
        drawn = special.log_expit(-self.logit) + self.count.logpdf(y)
        return np.where(y == 0, np.logaddexp(special.log_expit(self.logit), drawn), drawn)

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        (lower, upper), drawn = self.count.log_tails(y), special.log_expit(-self.logit)
        return np.logaddexp(special.log_expit(self.logit), drawn + lower), drawn + upper

    def sample(self, rng: np.random.Generator) -> Floats:
        return self.count.sample(rng) * (rng.logistic(size=len(self.logit)) > self.logit)


class ZeroOrAmount(ZeroInflated):
    """The same with a continuous `count`. At zero, the density stands for the probability."""

    discrete = False

    def log_atom(self, y: Floats) -> Floats:
        return np.where(y == 0, special.log_expit(self.logit), -np.inf)

    def _logpdf(self, y: Floats) -> Floats:
        drawn = special.log_expit(-self.logit) + self.count.logpdf(np.where(y == 0, 1, y))
        return np.where(y == 0, special.log_expit(self.logit), drawn)

    def _ppf(self, q: Floats) -> Floats:
        zero = special.expit(self.logit)
        share = np.minimum((q - zero) / special.expit(-self.logit), np.nextafter(1, 0))
        return self.count.ppf(np.where(q <= zero * (1 + 1e-14), 0, share))  # cdf(0) is rounded


@dataclass(frozen=True, eq=False)
class Positive(Univariate):
    """A count given that it is not zero. With zeros put back, it makes a hurdle."""

    count: Univariate
    discrete = True

    @property
    def log_zero(self) -> Floats:
        return self.count.logpdf(np.zeros(1))

    def mean(self) -> Floats:
        return self.count.mean() / -np.expm1(self.log_zero)

    def var(self) -> Floats:
        mu, mean = self.count.mean(), self.mean()
        return np.maximum(mean * (self.count.var() / mu + (mu - mean)), 0)

    def _logpdf(self, y: Floats) -> Floats:
        return np.where(y == 0, -np.inf, self.count.logpdf(y) - log_complement(self.log_zero))

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        (lower, upper), zero = self.count.log_tails(y), self.log_zero
        upper = np.where(y == 0, 0.0, upper - log_complement(zero))
        between = lower + log_complement(zero - lower) - log_complement(zero)
        return np.where((zero < -0.7) & (y > 0), between, log_complement(upper)), upper

    def sample(self, rng: np.random.Generator) -> Floats:
        """Draw again in place of each zero. Where zeros keep coming, invert the distribution."""
        y = self.count.sample(rng)
        zero = np.flatnonzero(y == 0)
        for _ in range(_REDRAWS):
            y[zero] = self.count.take(zero).sample(rng)
            if not len(zero := zero[y[zero] == 0]):
                return y
        y[zero] = self.take(zero).ppf(rng.uniform(1e-300, 1, len(zero)))
        return y
