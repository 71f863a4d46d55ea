"""R'WR, and z'Az for each row."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmkit.arrays import Floats, Integers, Mask
from glmkit.design.kernels.base import (
    LANES,
    Slots,
    add_lanes,
    aligned,
    in_threes,
    multiplied,
)
from glmkit.jit import kernel

_TILE = 520  # rows at a time in cache; a power of two would put every column in the same cache set


@kernel()
def gram(
    columns: Any,
    shift: Floats,
    scale: Floats,
    slots: Slots,
    multipliers: Floats,
    which: Integers,
    start: int,
    w: Floats,
    bordered: Mask,
    places: Slots,
    out: Floats,
    border: Floats,
) -> None:
    """R's columns have their places in `out`, but those of the factors `bordered` in `border`.

    The last column of that is for their diagonal. Their products with each other are left out.
    """
    leading = 1 + len(shift)
    padded, lanes = (leading + 2) // 3 * 3, (leading + LANES - 1) // LANES * LANES
    x, wx = aligned(padded, _TILE), aligned(padded, _TILE)
    corner, by_row = np.zeros((padded, padded)), aligned(_TILE, lanes)
    by_slot = aligned(len(places) if len(slots) else 0, lanes)
    threes = in_threes(which)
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
            for j in range(0, lanes, LANES):
                for i in range(len(weights)):
                    add_lanes(by_slot, one[i], by_row, i, j, 1.0)
                    add_lanes(by_slot, two[i], by_row, i, j, 1.0)
                    add_lanes(by_slot, three[i], by_row, i, j, 1.0)
        for f in range(threes, len(slots)):
            slot = slots[f, start + at :]
            m = x[0] if which[f] < 0 else multipliers[which[f], start + at :]
            for j in range(0, lanes, LANES):
                for i in range(len(weights)):
                    add_lanes(by_slot, slot[i], by_row, i, j, m[i])
    for f in range(len(slots)):
        first, u = slots[f, start : start + len(w)], multiplied(w, multipliers, which[f], start)
        target = border if bordered[f] else out
        low, high = np.uint32(len(places)), np.uint32(0)
        for i in range(len(w)):
            low, high = min(low, first[i]), max(high, first[i])
        for level in range(low, high + 1):
            row = places[level]
            for j in range(leading):
                target[row, j] = by_slot[level, j]
            if which[f] < 0:  # an indicator's square is its product with the constant
                target[row, np.intp(row) if not bordered[f] else -1] = by_slot[level, 0]
        for g in range(f + (which[f] >= 0)):
            second, v = (
                slots[g, start : start + len(w)],
                multiplied(u, multipliers, which[g], start),
            )
            if bordered[f] and bordered[g]:
                for i in range(len(w) if f == g else 0):
                    border[places[first[i]], -1] += v[i]
            elif bordered[g]:
                _add_pairs(border, second, first, places, v)
            else:
                _add_pairs(target, first, second, places, v)
    for j in range(len(out)):
        for k in range(j + 1):
            out[k, j] = out[j, k] = corner[j, k] if j < leading else out[j, k]


@kernel()
def gram_apart(
    columns: Any,
    shift: Floats,
    scale: Floats,
    slots: Slots,
    start: int,
    w: Floats,
    out: Floats,
    border: Floats,
) -> None:
    """Do as `gram` where every factor is apart and has no multiplier, with no diagonal.

    The width of `border` is a multiple of four.
    """
    leading = 1 + len(shift)
    padded = (leading + 2) // 3 * 3
    x, wx, corner = aligned(padded, _TILE), aligned(padded + 3, _TILE), np.zeros((padded, padded))
    for at in range(0, len(w), _TILE):
        weights = w[at : at + _TILE]
        _fill_tile(columns, shift, scale, start + at, weights, x, wx)
        _add_products(x, wx, len(weights), corner)
        for f in range(len(slots)):
            for j in range(0, leading, 4):
                _add_by_slot(slots[f, start + at :][: len(weights)], leading, wx, j, border)
    for j in range(leading):
        for k in range(j + 1):
            out[k, j] = out[j, k] = corner[j, k]


@kernel()
def _add_by_slot(slot: Slots, first: int, wx: Floats, j: int, out: Floats) -> None:
    """Add four rows of wx by slot. A run of one slot, as in sorted data, is summed in registers."""
    a, b, c, d = wx[j], wx[j + 1], wx[j + 2], wx[j + 3]
    flat, width = out.reshape(-1), out.shape[1]
    s0 = s1 = s2 = s3 = 0.0
    for i in range(len(slot)):
        s0, s1, s2, s3 = s0 + a[i], s1 + b[i], s2 + c[i], s3 + d[i]
        if i + 1 == len(slot) or slot[i + 1] != slot[i]:
            at = (slot[i] - first) * width + j
            for k, total in enumerate((s0, s1, s2, s3)):
                flat[np.uint64(at + k)] += total
            s0 = s1 = s2 = s3 = 0.0


@kernel()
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


@kernel("contract", "reassoc")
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


@kernel()
def _add_pairs(out: Floats, rows: Slots, columns: Slots, places: Slots, v: Floats) -> None:
    """A factor's places run on as its slots do, so the first row's gives them all."""
    if len(v):
        width, flat = np.uint64(out.shape[1]), out.reshape(-1)
        a, b = np.uint64(rows[0]), np.uint64(columns[0])
        origin = (np.uint64(places[a]) - a) * width + np.uint64(places[b]) - b
        for i in range(len(v)):
            flat[origin + np.uint64(rows[i]) * width + np.uint64(columns[i])] += v[i]


@kernel("contract")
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
    """Find z'Az for each row, and the sum of its diagonal terms' sizes."""
    leading, count = 1 + len(shift), 1 + len(shift) + len(slots)
    raw, where = np.ones((count, _TILE)), np.zeros((count, _TILE), np.uint32)
    for j in range(leading):
        where[j] = j
    for at in range(0, len(out), _TILE):
        rows, first = min(_TILE, len(out) - at), start + at
        total, diagonal = out[at:], size[at:]
        for j in range(len(shift)):
            x = columns[j][first:]
            for i in range(rows):
                raw[1 + j, i] = (x[i] - shift[j]) * scale[j]
        for f in range(len(slots)):
            for i in range(rows):
                where[leading + f, i] = slots[f, first + i]
                raw[leading + f, i] = 1.0 if which[f] < 0 else multipliers[which[f], first + i]
        for j in range(count):
            for i in range(rows):
                term = a[where[j, i], where[j, i]] * raw[j, i] ** 2
                total[i], diagonal[i] = total[i] + term, diagonal[i] + abs(term)
            for k in range(j):
                if j < leading:
                    entry = 2 * a[k, j]
                    for i in range(rows):
                        total[i] += entry * raw[j, i] * raw[k, i]
                else:
                    for i in range(rows):
                        total[i] += 2 * a[where[k, i], where[j, i]] * raw[j, i] * raw[k, i]
