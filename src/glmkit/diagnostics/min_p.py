"""From many tests' normal scores to p-values that hold for all of them together."""

from __future__ import annotations

import numpy as np
from scipy import special

from glmkit.arrays import Floats

_TAIL = 0.15  # of the replicates
_LEAST_DECAY = 0.35  # a normal tail's mean excess is above this, and a tied one's may be 0


def adjusted(z: Floats, shares: Floats) -> Floats:
    """Each test's chance of being matched by any, given z as (tests, samples).

    With replicates this is Westfall and Young's minimum p, and otherwise Bonferroni's bound. The
    shares add up to 1.
    """
    if z.shape[1] == 1:
        return -np.expm1(-special.ndtr(-z[:, 0]) / shares)
    scaled = _smoothed_ranks(z) / shares[:, None]
    own, least = scaled[:, 0], scaled[:, 1:].min(axis=0)
    matched = (1 + (least <= own[:, None] * (1 + 1e-9)).sum(axis=1)) / z.shape[1]
    # Past the most extreme replicate a count says no more, and the bound takes over.
    return np.where(own < least.min(), np.minimum(own, matched), matched)


def _smoothed_ranks(z: Floats) -> Floats:
    """Each sample's p-value among all, with an exponential tail so that the highest still differ.

    The data and the replicates are treated alike, which is what keeps the level exact.
    """
    samples, top = z.shape[1], int(_TAIL * z.shape[1])
    ordered = np.sort(z, axis=1)
    as_high = samples - np.array(
        [np.searchsorted(o, x - 1e-9) for o, x in zip(ordered, z, strict=True)]
    )
    excess = np.maximum(z - ordered[:, [-top - 1]], 0)
    others = np.maximum(excess.sum(axis=1, keepdims=True) - excess, (top - 1) * _LEAST_DECAY)
    return np.where(excess > 1e-9, top * (1 + excess / others) ** (1 - top), as_high) / samples
