"""Compiled sums by level. Each releases the GIL, which numpy.add.at does not."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.design.kernels.base import Slots
from glmkit.jit import kernel


@kernel()
def add_by_level(out: Floats, codes: Integers, x: Floats) -> None:
    for i in range(len(codes)):
        out[np.uint32(codes[i])] += x[i]


@kernel()
def taken(by_level: Floats, codes: Integers) -> Floats:
    out = np.empty(len(codes))
    for i in range(len(codes)):
        out[i] = by_level[np.uint32(codes[i])]
    return out


@kernel()
def add_products(out: Floats, codes: Integers, w: Floats, columns: Floats) -> None:
    """Add w times each column to that column's row of `out`, by level."""
    for j in range(len(columns)):
        for i in range(len(codes)):
            out[j, np.uint32(codes[i])] += w[i] * columns[j, i]


@kernel()
def add_raw_products(
    out: Floats,
    codes: Integers,
    w: Floats,
    numeric: Any,
    shift: Floats,
    scale: Floats,
    slots: Slots,
    multipliers: Floats,
    multiplier_of: Integers,
    start: int,
) -> None:
    """Do the same for the columns of an encoded R, from its row `start` on."""
    add_by_level(out[0], codes, w)
    for j in range(len(shift)):
        x, sums, origin, unit = numeric[j][start:], out[1 + j], shift[j], scale[j]
        for i in range(len(codes)):
            sums[np.uint32(codes[i])] += w[i] * ((x[i] - origin) * unit)
    for f in range(len(slots)):
        m = multiplier_of[f]
        for i in range(len(codes)):
            value = w[i] if m < 0 else w[i] * multipliers[m, start + i]
            out[slots[f, start + i], np.uint32(codes[i])] += value
