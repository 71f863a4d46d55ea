"""Terms of log-likelihoods whose textbook forms cancel to noise at large arguments."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special

from glmkit.arrays import Floats

_ASYMPTOTIC = 100.0  # three terms of Stirling's series are exact to rounding from here on


def by_count(function: Callable[[Floats], Floats], k: Floats) -> Floats:
    """Apply a function to counts, through a table if the rows share a few small ones."""
    if k.size > 256 and 0 <= k.min() <= (most := k.max()) < k.size / 4:
        whole = k.astype(np.intp)
        if (whole == k).all():
            return function(np.arange(most + 1))[whole]
    return function(k)


def poisson_peak(k: Floats) -> Floats:
    """Return k log k - k - log k!, the log-probability of k at mean k."""
    return by_count(_poisson_peak, np.asarray(k))


def _poisson_peak(k: Floats) -> Floats:
    def series(large: Floats) -> Floats:
        r = 1 / large
        return -0.5 * np.log(2 * np.pi * large) - r * (1 / 12 - r**2 * (1 / 360 - r**2 / 1260))

    return _where_large(k, series, k * np.log(k + (k == 0)) - k - special.gammaln(k + 1))


def _where_large(x: Floats, series: Callable[[Floats], Floats], plain: Floats) -> Floats:
    """Return the asymptotic series where x is large, and pay for it only if some x is."""
    large = np.asarray(x >= _ASYMPTOTIC)
    return np.where(large, series(np.maximum(x, _ASYMPTOTIC)), plain) if large.any() else plain


def binomial_peak(k: Floats, rest: Floats) -> Floats:
    """Return the log-probability of k successes and `rest` failures, at their best p."""
    return poisson_peak(k) + (poisson_peak(rest) - poisson_peak(k + rest))


def poisson_divergence(y: Floats, log_mu: Floats) -> Floats:
    """Return y log(y / mu) - (y - mu), still finite where mu would underflow."""
    if np.shape(y) != np.shape(log_mu):
        y, log_mu = np.broadcast_arrays(y, log_mu)
    divergence, positive = np.exp(log_mu).ravel(), np.flatnonzero(y > 0)
    counts = y.take(positive)
    gap = log_mu.take(positive) - np.log(counts)
    divergence[positive] = counts * (np.expm1(gap) - gap)
    return divergence.reshape(y.shape)


def log_poisson(k: Floats, log_mu: Floats) -> Floats:
    """Return log(mu^k exp(-mu) / k!), for any real k."""
    return poisson_peak(k) - poisson_divergence(k, log_mu)


def log_minus_digamma(a: Floats) -> Floats:
    def series(large: Floats) -> Floats:
        r = 1 / large
        return r / 2 + r**2 * (1 / 12 - r**2 * (1 / 120 - r**2 / 252))

    return _where_large(a, series, np.log(a) - special.digamma(a))


def trigamma_excess(a: Floats) -> Floats:
    """Return trigamma(a) - 1/a, by ten steps of its recurrence and then its asymptotic series."""
    r = 1 / (a + 10)
    bernoulli = np.polyval([-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6], r**2)
    return sum(1 / ((a + k) ** 2 * (a + k + 1)) for k in range(10)) + r**2 * (0.5 + r * bernoulli)


def log_complement(log_p: Floats) -> Floats:
    """Return log(1 - p)."""
    return np.where(log_p > -0.7, np.log(-np.expm1(np.minimum(log_p, 0))), np.log1p(-np.exp(log_p)))
