"""Symmetric matrices, which lie along the last two axes of an array."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats, Mask


def outer(u: Floats, v: Floats) -> Floats:
    return u[..., :, None] * v[..., None, :]


def diagonal(a: Floats) -> Floats:
    return np.diagonal(a, axis1=-2, axis2=-1)


def log_det(a: Floats) -> Floats:
    return np.linalg.slogdet(a).logabsdet


def correlation(a: Floats) -> Floats:
    """Scale a matrix to a unit diagonal, so that no verdict on it depends on its units."""
    spread = np.sqrt(diagonal(a))
    return a / spread[..., None] / spread[..., None, :]


def is_definite(a: Floats, least: float = 1e-15) -> Mask:
    """Tell whether a matrix is symmetric, and positive definite by more than rounding."""
    scaled = np.nan_to_num(correlation(a), nan=2, posinf=2, neginf=2)
    symmetric = (np.abs(scaled - scaled.mT) <= 1e-6).all(axis=(-2, -1))
    positive = ((diagonal(a) > 0) & (diagonal(a) < np.inf)).all(axis=-1)
    return symmetric & positive & (np.linalg.eigvalsh(scaled)[..., 0] > least)


def inverse(a: Floats, least: float = 1e-15) -> Floats:
    """Return the inverse, or NaN for a matrix that is not positive definite."""
    sound = is_definite(a, least)[..., None, None]
    root = whitener(np.where(sound, a, np.eye(a.shape[-1])))
    return np.where(sound, root.mT @ root, np.nan)


def whitener(a: Floats) -> Floats:
    """Return the triangular R for which R a R' is the identity."""
    return np.linalg.inv(np.linalg.cholesky(correlation(a))) / np.sqrt(diagonal(a))[..., None, :]


def times(a: Floats, v: Floats) -> Floats:
    return v @ a.T if a.ndim == 2 else (a @ v[..., None])[..., 0]
