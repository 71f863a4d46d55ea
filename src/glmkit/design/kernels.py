"""The compiled loops behind `matrix.Compiled`. Each works on the rows from `start` on."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numba.typed import List
from numpy.typing import NDArray

from glmkit.arrays import Floats, Integers

Slots: TypeAlias = NDArray[np.uint32]
Function = TypeVar("Function", bound=Callable[..., Any])

BINS = 64
_LANES = 8
_CACHED = 1 << 16  # values of Z that stay in cache between its two products
_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_TILE = 520  # rows at a time in cache; a power of two would put every column in the same cache set


def _kernel(*freedoms: str) -> Callable[[Function], Function]:
    def compile_(function: Function) -> Function:
        options = {"nogil": True, "error_model": "numpy", "fastmath": set(freedoms)}
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # nowhere to write the cache
            return numba.njit(**options)(function)

    return compile_


def frozen(x: Floats) -> Floats:
    """Contiguous and read-only, since each other kind of array would compile a kernel again."""
    view = np.ascontiguousarray(x, float).view()
    view.flags.writeable = False
    return view


def pack(columns: Sequence[Floats]) -> Any:
    """A typed list, built by cached kernels because its own methods compile in every process."""
    views = [frozen(column) for column in (*columns, np.empty(0))]  # the last fixes the type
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
def _threes(which: Integers) -> int:
    """The leading factors that have no multiplier go three at a time, whose waits then overlap."""
    count = 0
    while count < len(which) and which[count] < 0:
        count += 1
    return count // 3 * 3


@_kernel()
def add_slots(
    slots: Slots, multipliers: Floats, which: Integers, start: int, b: Floats, eta: Floats
) -> None:
    threes = _threes(which)
    for f in range(0, threes, 3):
        first, second, third = slots[f, start:], slots[f + 1, start:], slots[f + 2, start:]
        for i in range(len(eta)):
            eta[i] += b[first[i]] + b[second[i]] + b[third[i]]
    for f in range(threes, len(slots)):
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
    threes = _threes(which)
    for f in range(0, threes, 3):
        first, second, third = slots[f, start:], slots[f + 1, start:], slots[f + 2, start:]
        for i in range(len(u)):
            value = u[i]
            out[first[i]] += value
            out[second[i]] += value
            out[third[i]] += value
    for f in range(threes, len(slots)):
        slot, v = slots[f, start:], _multiplied(u, multipliers, which[f], start)
        for i in range(len(u)):
            out[slot[i]] += v[i]


@_kernel("contract")
def score(
    columns: Any,
    shift: Floats,
    scale: Floats,
    slots: Slots,
    multipliers: Floats,
    which: Integers,
    start: int,
    b: Floats,
    form: tuple[float, float, float],
    y: Floats,
    offset: Floats,
    weight: Floats,
    out: Floats,
) -> None:
    """Z'u for a `ScoreForm`, with Z read from memory once. An empty offset or weight is none."""
    leading, (p, q, r) = 1 + len(shift), form
    step = max(256, min(4096, _CACHED // leading))
    slopes, buffer = b[1:leading] * scale, np.empty(step)
    for at in range(0, len(y), step):
        own = y[at : at + step]
        u = buffer[: len(own)]
        u[:] = b[0]
        add_numeric(columns, shift, start + at, slopes, u)
        add_slots(slots, multipliers, which, start + at, b, u)
        shifts, weights = offset[at : at + step], weight[at : at + step]
        for i in range(len(shifts)):
            u[i] += shifts[i]
        for i in range(len(u)):
            m = _exp(u[i])
            u[i] = (own[i] + m * (p * own[i] - 1)) / (q + r * m)
        for i in range(len(weights)):
            u[i] *= weights[i]
        out[0] += _total(u)
        out[1:leading] += dot_numeric(columns, shift, start + at, u) * scale
        dot_slots(slots, multipliers, which, start + at, u, out)


@_kernel("reassoc")
def _total(u: Floats) -> float:
    total = 0.0
    for i in range(len(u)):
        total += u[i]
    return total


@_kernel("contract")
def _exp(x: float) -> float:
    """By its series about a multiple of log 2, since a call to the C library is not vectorized."""
    x = min(max(x, -700.0), 700.0)
    k = np.floor(x * 1.4426950408889634 + 0.5)
    rest, series = x - k * 0.6931471803691238 - k * 1.9082149292705877e-10, 0.0
    for term in _SERIES:
        series = series * rest + term
    return series * np.int64((np.int64(k) + 1023) << 52).view(np.float64)


@_kernel()
def _aligned(rows: int, columns: int) -> Floats:
    """Zeros that start on a line of the cache, so that no vector load spans two."""
    room = np.zeros(rows * columns + _LANES)
    first = -np.intp(room.ctypes.data // 8) % _LANES
    return room[first : first + rows * columns].reshape((rows, columns))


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
    apart: int,
    places: Slots,
    out: Floats,
    border: Floats,
) -> None:
    """Z's columns have their places in `out`, but those of the factor `apart` in `border`.

    The last column of that is for their diagonal.
    """
    leading = 1 + len(shift)
    padded, lanes = (leading + 2) // 3 * 3, (leading + _LANES - 1) // _LANES * _LANES
    x, wx = _aligned(padded, _TILE), _aligned(padded, _TILE)
    corner, by_row = np.zeros((padded, padded)), _aligned(_TILE, lanes)
    by_slot = _aligned(len(places) if len(slots) else 0, lanes)
    threes = _threes(which)
    for at in range(0, len(w), _TILE):
        weights = w[at : at + _TILE]
        _fill_tile(columns, shift, scale, start + at, weights, x, wx)
        _add_products(x, wx, len(weights), corner)
        for j in range(leading if len(slots) else 0):
            for i in range(len(weights)):
                by_row[i, j] = wx[j, i]
        for f in range(0, threes, 3):
            one, two, three = (
                slots[f, start + at :],
                slots[f + 1, start + at :],
                slots[f + 2, start + at :],
            )
            for j in range(0, lanes, _LANES):
                for i in range(len(weights)):
                    _add_lanes(by_slot, one[i], by_row, i, j, 1.0)
                    _add_lanes(by_slot, two[i], by_row, i, j, 1.0)
                    _add_lanes(by_slot, three[i], by_row, i, j, 1.0)
        for f in range(threes, len(slots)):
            slot = slots[f, start + at :]
            m = x[0] if which[f] < 0 else multipliers[which[f], start + at :]
            for j in range(0, lanes, _LANES):
                for i in range(len(weights)):
                    _add_lanes(by_slot, slot[i], by_row, i, j, m[i])
    for f in range(len(slots)):
        first, u = slots[f, start : start + len(w)], _multiplied(w, multipliers, which[f], start)
        own = border if f == apart else out
        low, high = np.uint32(len(places)), np.uint32(0)
        for i in range(len(w)):
            low, high = min(low, first[i]), max(high, first[i])
        for level in range(low, high + 1):
            row = places[level]
            for j in range(leading):
                own[row, j] = by_slot[level, j]
            if which[f] < 0:  # an indicator's square is its product with the constant
                own[row, np.intp(row) if f != apart else -1] = by_slot[level, 0]
        for g in range(f + (which[f] >= 0)):
            second, v = (
                slots[g, start : start + len(w)],
                _multiplied(u, multipliers, which[g], start),
            )
            if f == g == apart:
                for i in range(len(w)):
                    border[places[first[i]], -1] += v[i]
            elif g == apart:
                _add_pairs(border, second, first, places, v)
            else:
                _add_pairs(own, first, second, places, v)
    for j in range(len(out)):
        for k in range(j + 1):
            out[k, j] = out[j, k] = corner[j, k] if j < leading else out[j, k]


@_kernel()
def _add_pairs(out: Floats, rows: Slots, columns: Slots, places: Slots, v: Floats) -> None:
    """A factor's places run on as its slots do, so the first row's gives them all."""
    if len(v):
        width, flat = np.uint64(out.shape[1]), out.reshape(-1)
        a, b = np.uint64(rows[0]), np.uint64(columns[0])
        origin = (np.uint64(places[a]) - a) * width + np.uint64(places[b]) - b
        for i in range(len(v)):
            flat[origin + np.uint64(rows[i]) * width + np.uint64(columns[i])] += v[i]


@intrinsic  # type: ignore[untyped-decorator]
def _add_lanes(context: Any, out: Any, a: Any, rows: Any, i: Any, j: Any, m: Any) -> Any:
    """out[a, j : j + 8] += m * rows[i, j : j + 8] as one instruction, which numba does not find."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        out, a, rows, i, j, m = values
        vector = ir.VectorType(ir.DoubleType(), _LANES)

        def pointer(k: int, array: Any, row: Any) -> Any:
            kind, at = (
                signature.args[k],
                context.cast(builder, row, signature.args[k + 1], numba.intp),
            )
            view = context.make_array(kind)(context, builder, array)
            item = cgutils.get_item_pointer(
                context,
                builder,
                kind,
                view,
                [at, context.cast(builder, j, signature.args[4], numba.intp)],
            )
            return builder.bitcast(item, vector.as_pointer())

        target, empty = pointer(0, out, a), vector(ir.Undefined)
        first = builder.insert_element(empty, m, ir.IntType(32)(0))
        every = builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), _LANES)(None))
        product = builder.fmul(every, builder.load(pointer(2, rows, i), align=8))
        builder.store(builder.fadd(builder.load(target, align=8), product), target, align=8)

    return numba.void(out, a, rows, i, j, m), emit


@_kernel("contract")
def quadratics(
    columns: Any,
    shift: Floats,
    scale: Floats,
    slots: Slots,
    multipliers: Floats,
    which: Integers,
    start: int,
    a: Floats,
    out: Floats,
    size: Floats,
) -> None:
    """z'Az for each row, and the sum of its diagonal terms' sizes."""
    leading, count = 1 + len(shift), 1 + len(shift) + len(slots)
    z, where = np.ones((count, _TILE)), np.zeros((count, _TILE), np.uint32)
    for j in range(leading):
        where[j] = j
    for at in range(0, len(out), _TILE):
        rows, first = min(_TILE, len(out) - at), start + at
        total, diagonal = out[at:], size[at:]
        for j in range(len(shift)):
            x = columns[j][first:]
            for i in range(rows):
                z[1 + j, i] = (x[i] - shift[j]) * scale[j]
        for f in range(len(slots)):
            for i in range(rows):
                where[leading + f, i] = slots[f, first + i]
                z[leading + f, i] = 1.0 if which[f] < 0 else multipliers[which[f], first + i]
        for j in range(count):
            for i in range(rows):
                term = a[where[j, i], where[j, i]] * z[j, i] ** 2
                total[i], diagonal[i] = total[i] + term, diagonal[i] + abs(term)
            for k in range(j):
                if j < leading:
                    entry = 2 * a[k, j]
                    for i in range(rows):
                        total[i] += entry * z[j, i] * z[k, i]
                else:
                    for i in range(rows):
                        total[i] += 2 * a[where[k, i], where[j, i]] * z[j, i] * z[k, i]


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


def bins(x: Floats, edges: Floats) -> NDArray[np.uint8]:
    """How many of at most 63 edges lie below each x."""
    padded = np.full(BINS, np.inf)
    padded[: len(edges)] = edges
    return _bins(frozen(x), padded)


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
) -> Floats:
    """For each variable and bin, the sums of each u times each leading column, then of `plain`."""
    leading, rows, size = 1 + len(shift), u.shape[1], 256
    dense = len(u) * leading
    width = (dense + len(plain) + _LANES - 1) // _LANES * _LANES
    sums, tile = _aligned(len(bins) * BINS, width), _aligned(size, width)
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
                for j in range(width // _LANES):
                    _add_lanes(totals, code, tile, i, j * _LANES, 1.0)
    return sums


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
