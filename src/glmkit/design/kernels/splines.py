"""Products with splines, as sums of the powers of t by piece and by pair of pieces."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmkit.arrays import Floats, Integers
from glmkit.design.kernels.base import Slots, add_four, aligned
from glmkit.jit import kernel

_TILE = 1024
_FULLEST = 48  # bucket that is worth sorting by insertion


@kernel("contract")
def locate(
    x: Floats, knots: Floats, origins: Floats, rates: Floats, pieces: NDArray[np.uint8], t: Floats
) -> None:
    counts = np.empty(_TILE)
    for at in range(0, len(x), _TILE):
        values, piece, out = x[at : at + _TILE], pieces[at:], t[at:]
        counts[:] = 0
        for knot in knots:  # with no branch to mispredict
            for i in range(len(values)):
                counts[i] += values[i] >= knot
        for i in range(len(values)):
            piece[i] = p = np.uint8(counts[i])
            out[i] = (values[i] - origins[p]) * rates[p]


@kernel("contract")
def add_values(pieces: NDArray[np.uint8], t: Floats, cubics: Floats, eta: Floats) -> None:
    """Add the spline whose polynomials are the rows of `cubics`."""
    for i in range(len(eta)):
        p, s = pieces[i], t[i]
        eta[i] += cubics[p, 0] + s * (cubics[p, 1] + s * (cubics[p, 2] + s * cubics[p, 3]))


@kernel("contract")
def add_moments(pieces: NDArray[np.uint8], t: Floats, u: Floats, out: Floats) -> None:
    """Add u times each power of t to the row of its piece."""
    for i in range(len(u)):
        p, s, v = pieces[i], t[i], u[i]
        out[p, 0] += v
        out[p, 1] += v * s
        out[p, 2] += v * s * s
        out[p, 3] += v * s * s * s


@kernel("contract")
def cross_moments(
    columns: Any,
    shift: Floats,
    scale: Floats,
    slots: Slots,
    multipliers: Floats,
    which: Integers,
    start: int,
    pieces: NDArray[np.uint8],
    t: Floats,
    firsts: Integers,
    width: int,
    w: Floats,
) -> Floats:
    """Return, for each piece of each spline, w times each power of its t times each column.

    The columns are R's `width`, and then the four powers on each piece of the splines so far.
    `firsts` has the number of each spline's first piece among all, and then their count.
    """
    out, powers = aligned(firsts[-1], 4 * (width + 4 * firsts[-1])), aligned(_TILE, 4)
    for at in range(0, len(w), _TILE):
        weights, row = w[at : at + _TILE], start + at
        for f in range(len(t)):
            sums, piece, s = out[firsts[f] :], pieces[f, row:], t[f, row:]
            for i in range(len(weights)):
                powers[i, 0], powers[i, 1] = weights[i], weights[i] * s[i]
                powers[i, 2], powers[i, 3] = weights[i] * s[i] ** 2, weights[i] * s[i] ** 3
            for i in range(len(weights)):
                add_four(sums, piece[i], powers, i, 0, 1.0)
            for j in range(len(shift)):
                x, c, factor = columns[j][row:], shift[j], scale[j]
                for i in range(len(weights)):
                    add_four(sums, piece[i], powers, i, 4 + 4 * j, (x[i] - c) * factor)
            for g in range(len(slots)):
                slot = slots[g, row:]
                for i in range(len(weights)):
                    value = 1.0 if which[g] < 0 else multipliers[which[g], row + i]
                    add_four(sums, piece[i], powers, i, 4 * np.intp(slot[i]), value)
            for g in range(f + 1):
                first, other, r = 4 * width + 16 * firsts[g], pieces[g, row:], t[g, row:]
                for i in range(len(weights)):
                    p, j, v = piece[i], first + 16 * np.intp(other[i]), r[i]
                    add_four(sums, p, powers, i, j, 1.0)
                    add_four(sums, p, powers, i, j + 4, v)
                    add_four(sums, p, powers, i, j + 8, v * v)
                    add_four(sums, p, powers, i, j + 12, v * v * v)
    return out


@kernel()
def bucket_sort(x: Floats, low: float, rate: float, ends: NDArray[np.uint32], out: Floats) -> bool:
    """Sort x into `out` by buckets of one width, unless they would be too uneven."""
    for i in range(len(x)):
        ends[np.uint32((x[i] - low) * rate) + 1] += 1
    if ends.max() > _FULLEST:
        return False
    for j in range(1, len(ends)):
        ends[j] += ends[j - 1]
    for i in range(len(x)):
        bucket = np.uint32((x[i] - low) * rate)
        out[ends[bucket]] = x[i]
        ends[bucket] += 1
    for i in range(1, len(x)):  # by insertion, which stays within each bucket
        value, j = out[i], i
        while j > 0 and out[j - 1] > value:
            out[j] = out[j - 1]
            j -= 1
        out[j] = value
    return True
