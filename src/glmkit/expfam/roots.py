"""The one equation that a shape parameter leaves to be solved numerically."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from glmkit.arrays import Floats


def positive_root(f: Callable[..., Floats], guess: Floats, *args: Floats) -> Floats:
    """Return the x > 0 at which f(x, *args) changes sign, or NaN, for each entry of a batch.

    The shape of each argument starts with that of `guess`.
    """
    from scipy.optimize import elementwise  # slow to import

    flat = [x.reshape(guess.size, *x.shape[guess.ndim :]) for x in (guess, *args)]

    def value(log_ratio: Floats, entries: Floats) -> Floats:
        start, *rest = (x[entries.astype(np.intp)] for x in flat)
        return f(start * np.exp(log_ratio), *rest)

    entries = (np.arange(guess.size, dtype=float),)
    ends = elementwise.bracket_root(value, -1, 1, args=entries, maxiter=8)
    root = elementwise.find_root(value, ends.bracket, args=entries, tolerances={"xatol": 1e-15})
    return guess * np.where(root.success, np.exp(root.x), np.nan).reshape(guess.shape)
