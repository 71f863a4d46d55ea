"""The compiled loops behind `matrix.Compiled`. Each works on the rows from `start` on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numba.typed import List
from numpy.typing import NDArray

from glmkit.arrays import Floats, Integers

Slots: TypeAlias = NDArray[np.uint16]
Function = TypeVar("Function", bound=Callable[..., Any])


def _kernel(*freedoms: str) -> Callable[[Function], Function]:
    def compile_(function: Function) -> Function:
        options = {"nogil": True, "fastmath": set(freedoms)}
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # nowhere to write the cache
            return numba.njit(**options)(function)

    return compile_


def pack(columns: Sequence[Floats]) -> Any:
    """A typed list, built by cached kernels because its own methods compile in every process."""
    views = [column.view() for column in (*columns, np.empty(0))]  # the last fixes the type
    for view in views:
        view.flags.writeable = False
    packed = _list_of(views[0])
    for view in views[1:]:
        _append(packed, view)
    return packed


@_kernel()
def _list_of(column: Floats) -> Any:
    packed = List()
    packed.append(column)
    return packed


@_kernel()
def _append(packed: Any, column: Floats) -> None:
    packed.append(column)


@_kernel("contract")
def add_numeric(columns: Any, shift: Floats, start: int, b: Floats, eta: Floats) -> None:
    stop, whole = start + len(eta), len(b) // 4 * 4
    for j in range(0, whole, 4):  # four streams at once keep the memory bus busy
        x0, x1 = columns[j][start:stop], columns[j + 1][start:stop]
        x2, x3 = columns[j + 2][start:stop], columns[j + 3][start:stop]
        b0, b1, b2, b3 = b[j], b[j + 1], b[j + 2], b[j + 3]
        c0, c1, c2, c3 = shift[j], shift[j + 1], shift[j + 2], shift[j + 3]
        for i in range(len(eta)):
            eta[i] += b0 * (x0[i] - c0) + b1 * (x1[i] - c1) + b2 * (x2[i] - c2) + b3 * (x3[i] - c3)
    for j in range(whole, len(b)):
        x, slope, c = columns[j][start:stop], b[j], shift[j]
        for i in range(len(eta)):
            eta[i] += slope * (x[i] - c)


@_kernel("contract", "reassoc")
def dot_numeric(columns: Any, shift: Floats, start: int, u: Floats) -> Floats:
    out = np.empty(len(shift))
    for j in range(len(shift) - 1, -1, -1):  # the columns read last are still in cache
        x, c, total = columns[j][start : start + len(u)], shift[j], 0.0
        for i in range(len(u)):
            total += (x[i] - c) * u[i]
        out[j] = total
    return out


@_kernel()
def weighted_tile(columns: Any, shift: Floats, scale: Floats, start: int, root: Floats) -> Floats:
    """The constant and the numeric columns, each times `root`."""
    tile = np.empty((1 + len(shift), len(root)))
    for i in range(len(root)):
        tile[0, i] = root[i]
    for j in range(len(shift)):
        x, c, s, out = columns[j][start : start + len(root)], shift[j], scale[j], tile[1 + j]
        for i in range(len(root)):
            out[i] = (x[i] - c) * s * root[i]
    return tile


@_kernel()
def _multiplied(u: Floats, multipliers: Floats, which: int, start: int) -> Floats:
    if which < 0:
        return u
    out, m = np.empty(len(u)), multipliers[which, start:]
    for i in range(len(u)):
        out[i] = u[i] * m[i]
    return out


@_kernel()
def add_slots(
    slots: Slots, multipliers: Floats, which: Integers, start: int, b: Floats, eta: Floats
) -> None:
    for f in range(len(slots)):
        slot = slots[f, start:]
        if which[f] < 0:
            for i in range(len(eta)):
                eta[i] += b[slot[i]]
        else:
            m = multipliers[which[f], start:]
            for i in range(len(eta)):
                eta[i] += b[slot[i]] * m[i]


@_kernel()
def dot_slots(
    slots: Slots, multipliers: Floats, which: Integers, start: int, u: Floats, out: Floats
) -> None:
    for f in range(len(slots)):
        slot, v = slots[f, start:], _multiplied(u, multipliers, which[f], start)
        for i in range(len(u)):
            out[slot[i]] += v[i]


@_kernel()
def cross_slots(
    slots: Slots,
    multipliers: Floats,
    which: Integers,
    start: int,
    tile: Floats,
    root: Floats,
    out: Floats,
) -> None:
    """Add the products of the factors with a weighted tile, above the diagonal."""
    for f in range(len(slots)):
        slot, v = slots[f, start:], _multiplied(root, multipliers, which[f], start)
        for j in range(len(tile)):
            x, row = tile[j], out[j]
            for i in range(len(root)):
                row[slot[i]] += x[i] * v[i]


@_kernel()
def gram_slots(
    slots: Slots, multipliers: Floats, which: Integers, start: int, w: Floats, out: Floats
) -> None:
    """Add the products of the factors with each other, on and above the diagonal."""
    for f in range(len(slots)):
        first, u = slots[f, start:], _multiplied(w, multipliers, which[f], start)
        for g in range(f, len(slots)):
            second, v = slots[g, start:], _multiplied(u, multipliers, which[g], start)
            for i in range(len(w)):
                out[first[i], second[i]] += v[i]


@_kernel()
def mirror(out: Floats, first: int) -> None:
    for j in range(first, len(out)):
        for k in range(j):
            out[j, k] = out[k, j]
