"""Both tails of the incomplete gamma and beta functions, in logs.

SciPy's values are used until they near underflow, and continued fractions from there on
(DLMF 8.9.1, 8.9.2 and 8.17.22), which converge in a few terms that far out.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.special import binomial_peak, log_poisson, poisson_divergence

_UNDERFLOW = -600.0
_DEPTH = 40
_MOST = np.log(0.9)  # of one tail, if the other is to keep its digits


def log_gamma_tails(a: Floats, x: Floats) -> tuple[Floats, Floats]:
    a, x = np.broadcast_arrays(a, x)
    # On either side of the mean, the tail on that side gives the other, which is then over 1/3.
    left, lower, upper = x < a, np.empty(a.shape), np.empty(a.shape)
    below, above = special.gammainc(a[left], x[left]), special.gammaincc(a[~left], x[~left])
    lower[left], upper[left] = np.log(below), np.log1p(-below)
    upper[~left], lower[~left] = np.log(above), np.log1p(-above)
    if (skewed := left & (a < 1)).any():
        upper[skewed] = np.log(special.gammaincc(a[skewed], x[skewed]))
    # SciPy's series also stops short for a large shape, from about 4.5 standard deviations.
    if (far := (x > 0) & (lower < np.where(a > 1e4, -11, _UNDERFLOW))).any():
        s, z = a[far], x[far]
        lower[far] = log_poisson(s, np.log(z)) - _log_fraction(
            lambda m: -(s + m) * z / ((s + 2 * m) * (s + 2 * m + 1)),
            lambda m: m * z / ((s + 2 * m - 1) * (s + 2 * m)),
        )
    if (far := (upper < _UNDERFLOW) & (a < x) & (x < np.inf)).any():
        s, z = a[far], x[far]
        fraction = _log_fraction(lambda m: (m + 1 - s) / z, lambda m: m / z)
        upper[far] = log_poisson(s, np.log(z)) + np.log(s / z) - fraction
    return lower, upper


def log_beta_tails(a: Floats, b: Floats, x: Floats, rest: Floats) -> tuple[Floats, Floats]:
    """Return the beta's log tails at x. `rest` is 1 - x, to more digits than a subtraction."""
    a, b, x, rest = np.broadcast_arrays(a, b, x, rest)
    # The tail on x's side of the mean gives the other, unless that is small too.
    left = x * b < rest * a
    a, b, x, rest = np.where(left, (a, b, x, rest), (b, a, rest, x))
    other = np.log1p(-np.exp(np.minimum(near := _log_beta(a, b, x, rest), 0)))
    if (skewed := near > _MOST).any():
        other[skewed] = _log_beta(b[skewed], a[skewed], rest[skewed], x[skewed])
    return np.where(left, near, other), np.where(left, other, near)


def _log_beta(a: Floats, b: Floats, x: Floats, rest: Floats) -> Floats:
    value, rounded = special.betainc(a, b, x), rest < 1e-3
    value[rounded] = special.betaincc(b[rounded], a[rounded], rest[rounded])  # exact, but slow
    log = np.log(value)
    if (far := (log < _UNDERFLOW) & (x > 0)).any():
        a, b, x, rest = a[far], b[far], x[far], rest[far]
        divergence = poisson_divergence(a, np.log((a + b) * x))
        divergence += poisson_divergence(b, np.log((a + b) * rest))
        fraction = _log_fraction(
            lambda m: -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)),
            lambda m: m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m)),
        )
        log[far] = binomial_peak(a, b) - divergence + np.log(b / (a + b)) - fraction
    return log


def _log_fraction(odd: Callable[[int], Floats], even: Callable[[int], Floats]) -> Floats:
    """Return log(1 + odd(0) / (1 + even(1) / (1 + odd(1) / ...)))."""
    tail = np.ones(1)
    for m in range(_DEPTH, 0, -1):
        tail = 1 + odd(m - 1) / (1 + even(m) / tail)
    return np.log(tail)
