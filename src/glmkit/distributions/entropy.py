"""The entropy of a count, which has no closed form."""

from __future__ import annotations

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.base import Univariate

_ROWS = 256  # at a time
_SMALL = np.arange(140.0)[:, None]
_NODES = np.linspace(0, 1, 600)[:, None]


def count_entropy(dist: Univariate) -> Floats:
    """Return each row's entropy, for counts with no narrow peak at a large value.

    Small counts are summed. Over large ones the terms change so slowly that their sum is an
    integral, to rounding, and so the cost does not grow with the mean. A smooth hand-over between
    the two keeps the trapezoid rule that accurate.
    """
    rows = np.arange(len(dist.mean()))
    chunks = np.array_split(rows, 1 + len(rows) // _ROWS)
    return np.concatenate([_entropy(dist.take(chunk)) for chunk in chunks])


def _entropy(dist: Univariate) -> Floats:
    mean, var = dist.mean(), dist.var()
    low = np.maximum(mean - 12 * np.sqrt(var), 30)
    high = np.fmax(mean + 12 * np.sqrt(var) + 50 * var / mean, low)
    span = np.log(high / low)
    large = low * np.exp(span * _NODES)
    steps = large * span * _NODES[1]

    def sums(k: Floats, share: Floats) -> Floats:
        log_p = np.where(k <= dist.high, dist._logpdf(np.minimum(k, dist.high)), -np.inf)
        mass = share * np.exp(log_p)
        return np.array([mass, np.where(mass > 0, -mass * log_p, 0)]).sum(axis=1)

    mass, entropy = sums(_SMALL, special.ndtr((80 - _SMALL) / 6)) + sums(
        large, steps * special.ndtr((large - 80) / 6)
    )
    normal = (var > 1e12) & (var / mean < 1e-12 * mean)  # to rounding
    # The mass is 1, but shares the terms' rounding error.
    return np.where(normal, np.log(2 * np.pi * np.e * var) / 2, entropy / mass)
