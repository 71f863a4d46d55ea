"""The beta-binomial distribution: successes in trials whose probability has a beta distribution."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.base import Univariate
from glmkit.distributions.incomplete import log_beta_tails
from glmkit.distributions.negative_binomial import NegativeBinomial
from glmkit.distributions.special import binomial_peak, log_complement, poisson_divergence

_MOST_TERMS = 400  # in a tail that is summed; a longer one is integrated
_BINOMIAL = 1e9  # theta over the trials, from which an integral would see only rounding
_STEP = 0.15
_NODES = np.arange(-30, 31)[:, None] * _STEP


@dataclass(frozen=True, eq=False)
class BetaBinomial(Univariate):
    a: Floats  # the beta's two shapes, whose sum is theta
    b: Floats
    trials: Floats
    discrete = True

    @property
    def high(self) -> Floats:
        return self.trials

    def mean(self) -> Floats:
        return self.trials * (self.a / (self.a + self.b))

    def var(self) -> Floats:
        theta = self.a + self.b
        return self.mean() * (self.b / theta) * (1 + (self.trials - 1) / (1 + theta))

    def _logpdf(self, y: Floats) -> Floats:
        """Successes and failures are negative binomial counts, given their sum."""
        n, theta = self.trials, self.a + self.b
        successes, failures = (NegativeBinomial(np.log(n * x / theta), x) for x in (self.a, self.b))
        both = successes.log_peak(y) + failures.log_peak(n - y)
        divergence = successes.half_deviance(y) + failures.half_deviance(n - y)
        return both - NegativeBinomial(np.log(n), theta).log_peak(n) - divergence

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        """Find the tail that lacks the mean. An upper one is the failures' lower one."""
        y, a, b, n, mean = np.broadcast_arrays(y, self.a, self.b, self.trials, self.mean())
        left = y + 0.5 < mean
        k, a, b = np.where(left, (y, a, b), (n - y - 1, b, a))
        tail = np.full(k.shape, np.nan)
        for rows, method in ((k <= _MOST_TERMS, _summed), (k > _MOST_TERMS, _integrated)):
            if rows.any():
                tail[rows] = method(BetaBinomial(a[rows], b[rows], n[rows]), k[rows])
        other = log_complement(tail)
        return np.where(left, tail, other), np.where(left, other, tail)

    def sample(self, rng: np.random.Generator) -> Floats:
        return rng.binomial(self.trials.astype(np.int64), rng.beta(self.a, self.b)).astype(float)


def _summed(given: BetaBinomial, k: Floats) -> Floats:
    """Return log P(Y <= k), by Horner's rule in the ratios of successive probabilities."""
    order = np.argsort(-k)
    a, b, n, total = given.a[order], given.b[order], given.trials[order], np.ones(len(k))
    for j, count in enumerate(np.searchsorted(-k[order], -np.arange(k.max()))):
        rest = n[:count] - j
        total[:count] *= (j + 1) / rest * (b[:count] + (rest - 1)) / (a[:count] + j)
        total[:count] += 1
    sums = np.empty(len(k))
    sums[order] = total
    return given.logpdf(k) + np.log(sums)


def _integrated(given: BetaBinomial, k: Floats) -> Floats:
    """Return log P(Y <= k), which is P(p < u) for u ~ Beta(k + 1, n - k).

    The narrower one's density times the other's tail is integrated over the logit, by the trapezoid
    rule in t, where the logit is that of p's posterior plus a multiple of sinh(t).
    """
    n = given.trials
    shapes = np.array([given.a, given.b])
    shapes *= np.minimum(1, _BINOMIAL * n / shapes.sum(axis=0))
    counts = np.array([k + 1, n - k])
    narrow = special.polygamma(1, shapes).sum(axis=0) < special.polygamma(1, counts).sum(axis=0)
    (a, b), (c, d) = np.where(narrow, (shapes, counts[::-1]), (counts, shapes))
    first, second = shapes + counts
    width = np.sqrt(1 / first + 1 / second)
    logit = np.log(first / second) + width * np.sinh(_NODES)
    log_p, log_q = special.log_expit(logit), special.log_expit(-logit)
    density = binomial_peak(a, b) + np.log(a * b / (a + b))
    for shape, log_share in ((a, log_p), (b, log_q)):
        density = density - poisson_divergence(shape, np.log(a + b) + log_share)
    tail = log_beta_tails(c, d, *np.exp(np.where(narrow, (log_q, log_p), (log_p, log_q))))[0]
    return special.logsumexp(density + tail, axis=0, b=_STEP * width * np.cosh(_NODES))
