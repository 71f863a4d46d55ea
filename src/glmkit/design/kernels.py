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

BINS = 64
_TILE = 520  # rows at a time in cache; a power of two would put every column in the same cache set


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
    out, stop, whole = np.empty(len(shift)), start + len(u), len(shift) // 4 * 4
    for j in range(whole, len(shift)):
        x, c, total = columns[j][start:stop], shift[j], 0.0
        for i in range(len(u)):
            total += (x[i] - c) * u[i]
        out[j] = total
    for j in range(whole - 4, -1, -4):  # backwards: the columns read last are still in cache
        x0, x1 = columns[j][start:stop], columns[j + 1][start:stop]
        x2, x3 = columns[j + 2][start:stop], columns[j + 3][start:stop]
        c0, c1, c2, c3 = shift[j], shift[j + 1], shift[j + 2], shift[j + 3]
        s0 = s1 = s2 = s3 = 0.0
        for i in range(len(u)):
            s0, s1 = s0 + (x0[i] - c0) * u[i], s1 + (x1[i] - c1) * u[i]
            s2, s3 = s2 + (x2[i] - c2) * u[i], s3 + (x3[i] - c3) * u[i]
        out[j], out[j + 1], out[j + 2], out[j + 3] = s0, s1, s2, s3
    return out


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
def gram(
    columns: Any,
    shift: Floats,
    scale: Floats,
    slots: Slots,
    multipliers: Floats,
    which: Integers,
    start: int,
    w: Floats,
    out: Floats,
) -> None:
    leading = 1 + len(shift)
    padded = (leading + 2) // 3 * 3
    x, wx = np.zeros((padded, _TILE)), np.zeros((padded, _TILE))
    corner = np.zeros((padded, padded))
    for at in range(0, len(w), _TILE):
        weights = w[at : at + _TILE]
        _fill_tile(columns, shift, scale, start + at, weights, x, wx)
        _add_products(x, wx, len(weights), corner)
        for f in range(len(slots)):
            slot = slots[f, start + at :]
            m = x[0] if which[f] < 0 else multipliers[which[f], start + at :]
            for i in range(len(weights)):
                row, value = slot[i], m[i]
                for j in range(leading):
                    out[row, j] += wx[j, i] * value
    for f in range(len(slots)):
        first, u = slots[f, start:], _multiplied(w, multipliers, which[f], start)
        if which[f] < 0:  # an indicator's square is its product with the constant
            for row in range(first[: len(w)].min(), first[: len(w)].max() + 1):
                out[row, row] = out[row, 0]
        for g in range(f + (which[f] >= 0)):
            second, v = slots[g, start:], _multiplied(u, multipliers, which[g], start)
            for i in range(len(w)):
                out[first[i], second[i]] += v[i]
    for j in range(len(out)):
        for k in range(j + 1):
            out[k, j] = out[j, k] = corner[j, k] if j < leading else out[j, k]


@_kernel()
def _fill_tile(
    columns: Any, shift: Floats, scale: Floats, start: int, w: Floats, x: Floats, wx: Floats
) -> None:
    for i in range(len(w)):
        x[0, i], wx[0, i] = 1.0, w[i]
    for j in range(len(shift)):
        column, c, s = columns[j][start : start + len(w)], shift[j], scale[j]
        plain, weighted = x[1 + j], wx[1 + j]
        for i in range(len(w)):
            plain[i] = value = (column[i] - c) * s
            weighted[i] = value * w[i]


@_kernel("contract", "reassoc")
def _add_products(a: Floats, b: Floats, rows: int, out: Floats) -> None:
    """The lower triangle of a b', nine sums at a time in registers. BLAS is slower on thin a."""
    for j in range(0, len(a), 3):
        a0, a1, a2 = a[j], a[j + 1], a[j + 2]
        for k in range(0, j + 1, 3):
            b0, b1, b2 = b[k], b[k + 1], b[k + 2]
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
            for i in range(rows):
                s00, s01, s02 = s00 + a0[i] * b0[i], s01 + a0[i] * b1[i], s02 + a0[i] * b2[i]
                s10, s11, s12 = s10 + a1[i] * b0[i], s11 + a1[i] * b1[i], s12 + a1[i] * b2[i]
                s20, s21, s22 = s20 + a2[i] * b0[i], s21 + a2[i] * b1[i], s22 + a2[i] * b2[i]
            for at, total in enumerate((s00, s01, s02, s10, s11, s12, s20, s21, s22)):
                out[j + at // 3, k + at % 3] += total


def bins(x: Floats, edges: Floats | None) -> NDArray[np.uint8]:
    """How many of at most 63 edges lie below each x."""
    padded, view = np.full(BINS, np.inf), np.ascontiguousarray(x).view()
    padded[: 0 if edges is None else len(edges)], view.flags.writeable = edges, False
    return _bins(view, padded)


@_kernel()
def _bins(x: Floats, edges: Floats) -> NDArray[np.uint8]:
    out = np.empty(len(x), np.uint8)
    for i in range(len(x)):
        k = np.uint64(0)
        for step in (32, 16, 8, 4, 2, 1):  # with no branch to mispredict
            k += np.uint64(step) * np.uint64(edges[k + np.uint64(step - 1)] < x[i])
        out[i] = k
    return out


@_kernel()
def tally_numeric(
    columns: Any,
    shift: Floats,
    scale: Floats,
    start: int,
    bins: NDArray[np.uint8],
    u: Floats,
    plain: Floats,
    out: Floats,
) -> None:
    """For each variable and bin, the sums of each u times each leading column, then of `plain`."""
    leading, (count, rows), width = 1 + len(shift), u.shape, out.shape[2]
    tile = np.zeros((_TILE, width))
    for at in range(0, rows, _TILE):
        size = min(_TILE, rows - at)
        for k in range(count):
            weights = u[k, at : at + size]
            for i in range(size):
                tile[i, k * leading] = weights[i]
            for j in range(len(shift)):
                x, c, s = columns[j][start + at : start + at + size], shift[j], scale[j]
                for i in range(size):
                    tile[i, k * leading + 1 + j] = (x[i] - c) * s * weights[i]
        for k in range(len(plain)):
            for i in range(size):
                tile[i, count * leading + k] = plain[k, at + i]
        for v in range(len(bins)):
            for i in range(size):
                b = bins[v, at + i]
                for j in range(width):
                    out[v, b, j] += tile[i, j]


@_kernel()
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
            weights = _multiplied(u[k], multipliers, which[f], start)
            for v in range(len(bins)):
                for i in range(len(weights)):
                    out[v, bins[v, i], k, slot[i]] += weights[i]
