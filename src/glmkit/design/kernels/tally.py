"""R'u within the bins of some variables."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from glmkit.arrays import Floats, Integers
from glmkit.design.kernels.base import (
    LANES,
    Slots,
    add_lanes,
    aligned,
    frozen,
    multiplied,
)
from glmkit.design.vectorized import BINS
from glmkit.jit import kernel


def bins(x: Floats, edges: Floats) -> NDArray[np.uint8]:
    """Count how many of at most 63 edges lie below each x."""
    padded = np.full(BINS, np.inf)
    padded[: len(edges)] = edges
    return _bins(frozen(x), padded)


@kernel()
def _bins(x: Floats, edges: Floats) -> NDArray[np.uint8]:
    out = np.empty(len(x), np.uint8)
    for i in range(len(x)):
        k = np.uint64(0)
        for step in (32, 16, 8, 4, 2, 1):  # with no branch to mispredict
            k += np.uint64(step) * np.uint64(edges[k + np.uint64(step - 1)] < x[i])
        out[i] = k
    return out


@kernel()
def tally_numeric(
    columns: Any,
    shift: Floats,
    scale: Floats,
    start: int,
    bins: NDArray[np.uint8],
    u: Floats,
    plain: Floats,
) -> Floats:
    """Sum each u times each leading column, and then `plain`, for each variable and bin."""
    leading, rows, size = 1 + len(shift), u.shape[1], 256
    dense = len(u) * leading
    width = (dense + len(plain) + LANES - 1) // LANES * LANES
    sums, tile = aligned(len(bins) * BINS, width), aligned(size, width)
    for at in range(0, rows, size):
        count = min(size, rows - at)
        for k in range(len(u)):
            weights = u[k, at:]
            for i in range(count):
                tile[i, k * leading] = weights[i]
            for j in range(len(shift)):
                x, c, s = columns[j][start + at :], shift[j], scale[j]
                for i in range(count):
                    tile[i, k * leading + 1 + j] = (x[i] - c) * s * weights[i]
        for k in range(len(plain)):
            values = plain[k, at:]
            for i in range(count):
                tile[i, dense + k] = values[i]
        for v in range(len(bins)):
            totals, codes = sums[v * BINS :], bins[v, at:]
            for i in range(count):
                code = codes[i]
                for j in range(width // LANES):
                    add_lanes(totals, code, tile, i, j * LANES, 1.0)
    return sums


@kernel()
def tally_slots(
    slots: Slots,
    multipliers: Floats,
    which: Integers,
    start: int,
    bins: NDArray[np.uint8],
    u: Floats,
    out: Floats,
) -> None:
    for f in range(len(slots)):
        slot = slots[f, start:]
        for k in range(len(u)):
            weights = multiplied(u[k], multipliers, which[f], start)
            for v in range(len(bins)):
                for i in range(len(weights)):
                    out[v, bins[v, i], k, slot[i]] += weights[i]
