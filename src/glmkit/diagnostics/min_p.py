"""Adjust many tests' p-values so that they hold for all the tests together."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import special

from glmkit.arrays import Floats

_TAIL = 0.15  # of the replicates
_LEAST_DECAY = 0.35  # a normal tail's mean excess is above this, and a tied one's may be 0


def combined(z: Sequence[Floats], shares: Floats, searched: Floats) -> Floats:
    """Return `adjusted` where some tests have no replicates, or were chosen from several.

    Those get Bonferroni's bound, since no replicate has been through the same choice.
    """
    joint = np.array([len(each) > 1 for each in z]) & (searched == 1)
    p = np.empty(len(z))
    if share := shares[joint].sum():
        among = adjusted(
            np.array([z[k] for k in np.flatnonzero(joint).tolist()]), shares[joint] / share
        )
        with np.errstate(divide="ignore"):
            p[joint] = -np.expm1(np.log1p(-among) / share)
    for k in np.flatnonzero(~joint).tolist():
        alone = _smoothed_ranks(z[k][None])[0, 0] if len(z[k]) > 1 else special.ndtr(-z[k][0])
        p[k] = -np.expm1(-alone * searched[k] / shares[k])
    return p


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
