"""Adjust many tests' p-values so that they hold for all the tests together."""

from __future__ import annotations

import numpy as np
from scipy import special

from glmkit.arrays import Floats

_TAIL = 0.15  # of the replicates
_LEAST_DECAY = 0.35  # a normal tail's mean excess is above this, and a tied one's may be 0


def adjusted(z: Floats, shares: Floats) -> Floats:
    """Return each test's family-wise p-value, given normal scores z as (tests, samples).

    With replicates this is Westfall and Young's minimum p, and otherwise Bonferroni's bound. The
    shares add up to 1.
    """
    if z.shape[1] == 1:
        return -np.expm1(-special.ndtr(-z[:, 0]) / shares)
    scaled = _smoothed_ranks(z) / shares[:, None]
    of_data, least = scaled[:, 0], scaled[:, 1:].min(axis=0)
    matched = (1 + (least <= of_data[:, None] * (1 + 1e-9)).sum(axis=1)) / z.shape[1]
    # Past the most extreme replicate a count says no more, and the bound takes over.
    return np.where(of_data < least.min(), np.minimum(of_data, matched), matched)


def _smoothed_ranks(z: Floats) -> Floats:
    """Return each sample's p-value among all, with an exponential tail to part the highest.

    The data and the replicates are treated alike, which is what keeps the level exact.
    """
    samples, top = z.shape[1], int(_TAIL * z.shape[1])
    ordered = np.sort(z, axis=1)
    lower = [np.searchsorted(o, x - 1e-9) for o, x in zip(ordered, z, strict=True)]
    as_high = samples - np.array(lower)
    excess = np.maximum(z - ordered[:, [-top - 1]], 0)
    others = np.maximum(excess.sum(axis=1, keepdims=True) - excess, (top - 1) * _LEAST_DECAY)
    return np.where(excess > 1e-9, top * (1 + excess / others) ** (1 - top), as_high) / samples
