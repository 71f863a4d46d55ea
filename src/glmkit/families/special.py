"""Pieces of log-likelihoods whose textbook forms cancel to noise at large arguments."""

from __future__ import annotations

import numpy as np
from scipy import special

from glmkit.arrays import Floats

_ASYMPTOTIC = 100.0  # three terms of Stirling's series are exact to rounding from here on


def poisson_peak(k: Floats) -> Floats:
    """k log k - k - log k!, the log-probability of k at mean k."""
    large = np.maximum(k, _ASYMPTOTIC)
    r = 1 / large
    series = -0.5 * np.log(2 * np.pi * large) - r * (1 / 12 - r**2 * (1 / 360 - r**2 / 1260))
    return np.where(k < _ASYMPTOTIC, special.xlogy(k, k) - k - special.gammaln(k + 1), series)


def log_minus_digamma(a: Floats) -> Floats:
    r = 1 / np.maximum(a, _ASYMPTOTIC)
    series = r / 2 + r**2 * (1 / 12 - r**2 * (1 / 120 - r**2 / 252))
    return np.where(a < _ASYMPTOTIC, np.log(a) - special.digamma(a), series)


def poisson_divergence(y: Floats, log_mu: Floats) -> Floats:
    """y log(y / mu) - (y - mu), still finite where mu would underflow."""
    divergence, positive = np.exp(log_mu), np.flatnonzero(y > 0)
    gap = log_mu[positive] - np.log(y[positive])
    divergence[positive] = y[positive] * (np.expm1(gap) - gap)
    return divergence
