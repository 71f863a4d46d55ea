"""Laws whose parameter is itself drawn from its conjugate prior."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Univariate
from glmkit.distributions.binomial import Binomial
from glmkit.distributions.dirichlet import Dirichlet
from glmkit.distributions.special import log_complement
from glmkit.errors import InputError

_MOST_TRIALS = 2_000_000  # for the tails, which are sums over every count


@dataclass(frozen=True, eq=False)
class BetaBinomial(Univariate):
    alpha: Floats
    beta: Floats
    trials: Floats
    discrete = True

    @property
    def high(self) -> Floats:
        return self.trials

    def mean(self) -> Floats:
        return self.trials * self.alpha / (self.alpha + self.beta)

    def var(self) -> Floats:
        total = self.alpha + self.beta
        return self.mean() * self.beta / total * (total + self.trials) / (total + 1)

    def _logpdf(self, y: Floats) -> Floats:
        """Return log(likelihood prior / posterior), at a p where none of the three cancels."""
        before = np.array([self.alpha, self.beta])
        after = np.array([self.alpha + y, self.beta + (self.trials - y)])
        p = after / after.sum(axis=0)
        likelihood = Binomial(np.log(p[0]), np.log(p[1]), self.trials).logpdf(y)
        return likelihood + Dirichlet(before).logpdf(p) - Dirichlet(after).logpdf(p)

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        def tails(alpha: float, beta: float, trials: float, k: float) -> tuple[float, float]:
            return (k, k) if np.isnan(k) else tuple(_table(alpha, beta, trials)[int(k)])

        return np.vectorize(tails, [float, float])(self.alpha, self.beta, self.trials, y)

    def sample(self, rng: np.random.Generator) -> Floats:
        p = rng.beta(self.alpha, self.beta)
        return rng.binomial(self.trials.astype(np.int64), p).astype(float)


@lru_cache(maxsize=1)
def _table(alpha: float, beta: float, trials: float) -> Floats:
    if trials > _MOST_TRIALS:
        raise InputError(
            f"The beta-binomial's tails are given for up to {_MOST_TRIALS:,} trials, not "
            f"{trials:,.0f}. Use sample(), or mean() and var()."
        )
    log_p = BetaBinomial(*np.array([[alpha], [beta], [trials]])).logpdf(np.arange(trials + 1))
    above = np.logaddexp.accumulate(log_p[:0:-1])[::-1]
    return np.column_stack([np.logaddexp.accumulate(log_p), np.append(above, -np.inf)])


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
