"""How far a concave function at y lies below its tangent at m.

Each takes delta = y - m as well, which a caller may know to more digits than y and m show.
"""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.matrices import log_det, whitener

_NEAR = 0.03  # ten terms of the series are exact to rounding within this


def log_gap(y: Floats, m: Floats, delta: Floats) -> Floats:
    """Return (y - m) / m - log(y / m)."""
    u = delta / m
    direct = u - np.where(u > -0.5, np.log1p(u), np.log(y) - np.log(m))
    return np.where(np.abs(u) < _NEAR, _series(u), direct)


def log_det_gap(y: Floats, m: Floats, delta: Floats) -> Floats:
    """Return tr(m^-1 (y - m)) - log(det y / det m)."""
    root = whitener(m)
    u: Floats = np.linalg.eigvalsh(root @ delta @ root.mT).astype(float)
    direct = u.sum(axis=-1) - (log_det(y) - log_det(m))
    return np.where(np.abs(u).max(axis=-1) < _NEAR, _series(u).sum(axis=-1), direct)


def _series(u: Floats) -> Floats:
    return u**2 * np.polyval(1 / np.arange(11, 1, -1), -u)
