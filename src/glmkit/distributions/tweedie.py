"""The Tweedie distribution for powers between 1 and 2: a Poisson number of gamma amounts.

Density and tails are sums over that number, taken in logs outward from the largest term
(Dunn and Smyth, 2005), so they hold as the power nears either end.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.distributions.base import Univariate
from glmkit.distributions.incomplete import log_gamma_tails
from glmkit.distributions.poisson import draw_counts
from glmkit.distributions.special import by_count, log_complement, poisson_peak

_NEGLIGIBLE = 38.0  # in logs, beside the sum
_AT_ONCE = 1 << 14  # terms


@dataclass(frozen=True, eq=False)
class Tweedie(Univariate):
    mu: Floats
    phi: Floats
    power: float

    @property
    def rate(self) -> Floats:
        """The mean number of amounts."""
        return self.mu ** (2 - self.power) / (self.phi * (2 - self.power))

    @property
    def shape(self) -> float:
        return (2 - self.power) / (self.power - 1)

    @property
    def scale(self) -> Floats:
        return self.phi * (self.power - 1) * self.mu ** (self.power - 1)

    def mean(self) -> Floats:
        return self.mu

    def var(self) -> Floats:
        return self.phi * self.mu**self.power

    def log_atom(self, y: Floats) -> Floats:
        return np.where(y == 0, -self.rate, -np.inf)

    def _logpdf(self, y: Floats) -> Floats:
        return self.logpdf_in_log_phi(y)[0]

    def logpdf_in_log_phi(self, y: Floats) -> Floats:
        """Return the log density, at zero the log probability, and its two derivatives in log phi.

        They follow from the mean and the variance of the number of amounts, given their sum.
        """
        y, rate, x = np.broadcast_arrays(y, self.rate, np.where(y == 0, 0, y / self.scale))
        log, inside = np.where(y == 0, -rate, np.where(y > 0, -np.inf, np.nan)), x * rate > 0
        found = np.array([log, x + rate, -x - rate])
        y, rate, x = y[inside], rate[inside], x[inside]

        def at_peak(j: Floats) -> Floats:
            amounts = np.maximum(j, 1) * self.shape
            return poisson_peak(np.array([j, amounts])).sum(axis=0) + np.log(amounts)

        def term(j: Floats, at: Integers) -> Floats:
            divergence = _divergence(j, rate[at]) + _divergence(j * self.shape, x[at])
            return by_count(at_peak, j) - divergence

        total, mean, variance = self._sum(term, rate, x)
        found[0, inside] = total - np.log(y)
        found[1:, inside] += [-mean / (self.power - 1), variance / (self.power - 1) ** 2]
        return found

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        y, rate, x = np.broadcast_arrays(y, self.rate, y / self.scale)
        lower, inside = np.where(np.isnan(y), np.nan, -rate), x * rate > 0
        upper = log_complement(lower)
        rate, x = rate[inside], x[inside]
        left = (x < rate * self.shape) & (rate > 0.7)  # where the lower tail is the one to sum

        def term(j: Floats, at: Integers) -> Floats:
            tail = np.where(left[at], *log_gamma_tails(j * self.shape, x[at]))
            return poisson_peak(j) - _divergence(j, rate[at]) + tail

        tail = self._sum(term, rate, x)[0]
        tail = np.where(left, np.logaddexp(tail, -rate), tail)
        other = log_complement(tail)
        lower[inside], upper[inside] = np.where(left, (tail, other), (other, tail))
        return lower, upper

    def _sum(self, term: Callable[[Floats, Integers], Floats], rate: Floats, x: Floats) -> Floats:
        """Return the log of the sum of exp(term(j)) over j >= 1, and the mean and variance of j."""
        share = 2 - self.power
        peak = np.maximum(1, np.rint(rate ** (1 - share) * (x / self.shape) ** share))
        # Under a wide bell, every few terms give the sum to rounding, as a trapezoid rule does.
        stride = np.where(peak > 60, np.maximum(1, np.sqrt(peak * (1 - share)) // 1.5), 1)
        total = term(peak, np.arange(len(peak)))
        mean, variance = peak.copy(), np.zeros(len(peak))
        most = 16 if peak.max(initial=0) < 1e24 else 1
        for step in (stride, -stride):
            j, at = peak + step, np.flatnonzero(peak + step >= 1)
            while len(at):
                # Few rows find several terms at once, since a call costs more than its work.
                count = min(max(_AT_ONCE // len(at), 1), most)
                js = j[at] + np.arange(count)[:, None] * step[at]
                values = term(np.maximum(js, 1).ravel(), np.tile(at, count)).reshape(js.shape)
                values[js < 1] = -np.inf
                # The terms so far count as one, with their mean and variance.
                top = np.maximum(total[at], values.max(axis=0))
                earlier, weights = np.exp(total[at] - top), np.exp(values - top)
                whole, gaps = earlier + weights.sum(axis=0), js - mean[at]
                moved = (weights * gaps).sum(axis=0) / whole
                squares = (weights * (gaps - moved) ** 2).sum(axis=0)
                variance[at] = (earlier * (variance[at] + moved**2) + squares) / whole
                t = np.where(top > -np.inf, top + np.log(whole), top)
                total[at], mean[at], j[at] = t, mean[at] + moved, js[-1] + step[at]
                at = at[(values[-1] > t - _NEGLIGIBLE) & (j[at] >= 1) & (peak[at] < 1e24)]
        return np.array([total + np.log(stride), mean, variance])

    def _ppf(self, q: Floats) -> Floats:
        y, positive = np.zeros(len(q)), np.log(q) > -self.rate * (1 - 1e-14)
        if positive.any():
            y[positive] = self.take(positive)._solve(q[positive])
        return y

    def sample(self, rng: np.random.Generator) -> Floats:
        return rng.gamma(draw_counts(rng, self.rate) * self.shape, self.scale)


def _divergence(k: Floats, mu: Floats) -> Floats:
    ratio = mu / k
    return k * ((ratio - 1) - np.log(ratio))
