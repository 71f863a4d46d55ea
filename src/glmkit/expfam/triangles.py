"""Symmetric matrices as vectors: T holds each entry on or above the diagonal once, row by row."""

from __future__ import annotations

import math

import numpy as np

from glmkit.arrays import Floats

SINGULAR = 1e-13  # an eigenvalue of estimated correlations that could be all rounding error


def side(entries: int) -> int:
    """Return the side of the square whose triangle has this many entries, or else 0."""
    d = math.isqrt(2 * max(entries, 0))
    return d if d * (d + 1) == 2 * entries else 0


def pack(a: Floats) -> Floats:
    return a[..., *np.triu_indices(a.shape[-1])]


def unpack(entries: Floats) -> Floats:
    d = side(entries.shape[-1])
    position = np.zeros((d, d), np.intp)
    position[np.triu_indices(d)] = np.arange(entries.shape[-1])
    return entries[..., np.maximum(position, position.T)]


def from_precision(precision: Floats) -> Floats:
    """Return the eta for which eta . pack(Y) = -tr(precision Y) / 2."""
    return pack(precision * (np.eye(precision.shape[-1]) / 2 - 1))


def to_precision(eta: Floats) -> Floats:
    matrix = unpack(eta)
    return matrix / (np.eye(matrix.shape[-1]) / 2 - 1)


def pairings(a: Floats, b: Floats) -> Floats:
    """Return a_ik b_jl + a_il b_jk, for the entries ij and kl of a triangle."""
    k, m = np.triu_indices(a.shape[-1])
    i, j = k[:, None], m[:, None]
    return a[..., i, k] * b[..., j, m] + a[..., i, m] * b[..., j, k]


def concatenate(*vectors: Floats) -> Floats:
    batch = np.broadcast_shapes(*(v.shape[:-1] for v in vectors))
    return np.concatenate([np.broadcast_to(v, (*batch, v.shape[-1])) for v in vectors], axis=-1)
