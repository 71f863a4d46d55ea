"""R b and R'u, and the score that is one after the other."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.design.kernels.base import (
    Slots,
    in_threes,
    multiplied,
)
from glmkit.jit import kernel

_CACHED = 1 << 16  # values of R that stay in cache between its two products
_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))


@kernel("contract")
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


@kernel("contract", "reassoc")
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


@kernel()
def add_slots(
    slots: Slots, multipliers: Floats, which: Integers, start: int, b: Floats, eta: Floats
) -> None:
    threes = in_threes(which)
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


@kernel()
def dot_slots(
    slots: Slots, multipliers: Floats, which: Integers, start: int, u: Floats, out: Floats
) -> None:
    threes = in_threes(which)
    for f in range(0, threes, 3):
        first, second, third = slots[f, start:], slots[f + 1, start:], slots[f + 2, start:]
        for i in range(len(u)):
            value = u[i]
            out[first[i]] += value
            out[second[i]] += value
            out[third[i]] += value
    for f in range(threes, len(slots)):
        slot, v = slots[f, start:], multiplied(u, multipliers, which[f], start)
        for i in range(len(u)):
            out[slot[i]] += v[i]


@kernel("contract")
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
    information: Floats,
    scores: Floats,
) -> None:
    """R'u for a `ScoreForm`, with R read from memory once. An empty array stands for none."""
    leading, (p, q, r) = 1 + len(shift), form
    step = max(256, min(4096, _CACHED // leading))
    slopes, buffer = b[1:leading] * scale, np.empty(step)
    for at in range(0, len(y), step):
        response = y[at : at + step]
        u = (scores[at:] if len(scores) else buffer)[: len(response)]
        u[:] = b[0]
        add_numeric(columns, shift, start + at, slopes, u)
        add_slots(slots, multipliers, which, start + at, b, u)
        shifts, weights = offset[at : at + step], weight[at : at + step]
        for i in range(len(shifts)):
            u[i] += shifts[i]
        for i in range(len(u)):
            u[i] = _exp(u[i])
        w = information[at : at + step]
        for i in range(len(w)):
            w[i] = u[i] * (q * (1 - p * response[i]) + r * response[i]) / (q + r * u[i]) ** 2
        for i in range(len(u)):
            u[i] = (response[i] + u[i] * (p * response[i] - 1)) / (q + r * u[i])
        for i in range(len(weights)):
            u[i] *= weights[i]
        for i in range(min(len(w), len(weights))):
            w[i] *= weights[i]
        out[0] += _total(u)
        out[1:leading] += dot_numeric(columns, shift, start + at, u) * scale
        dot_slots(slots, multipliers, which, start + at, u, out)


@kernel("reassoc")
def _total(u: Floats) -> float:
    total = 0.0
    for i in range(len(u)):
        total += u[i]
    return total


@kernel("contract")
def _exp(x: float) -> float:
    """Return exp(x) by its series, since a call to the C library is not vectorized."""
    x = min(max(x, -700.0), 700.0)
    k = np.floor(x * 1.4426950408889634 + 0.5)
    rest, series = x - k * 0.6931471803691238 - k * 1.9082149292705877e-10, 0.0
    for term in _SERIES:
        series = series * rest + term
    return series * np.int64((np.int64(k) + 1023) << 52).view(np.float64)
