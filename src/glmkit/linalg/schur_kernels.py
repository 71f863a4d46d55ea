"""Compiled loops over the Schur complement that eliminating a factor leaves."""

from __future__ import annotations

from typing import Any

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.jit import kernel

SHORT = 4  # cells of a level, up to which its pairs of cells are fewer to visit than they are twice


@kernel()
def eliminate(
    starts: Integers, columns: Integers, values: Floats, weights: Floats, diagonal: Floats
) -> tuple[Any, Any]:
    """Return -T' diag(weights) T, and subtract its diagonal from the given one.

    The short rows of T give the entries (i, j, value) above the diagonal, with repeats. The others
    are returned as compressed rows, times the roots of their weights.
    """
    pairs = cells = rows = 0
    for level in range(len(weights)):
        count = starts[level + 1] - starts[level]
        pairs += count * (count - 1) // 2 * (count <= SHORT)
        cells, rows = cells + count * (count > SHORT), rows + (count > SHORT)
    i, j, entries = np.empty(pairs, np.uint32), np.empty(pairs, np.uint32), np.empty(pairs)
    ends, where, scaled = np.zeros(rows + 1, np.uint32), np.empty(cells, np.uint32), np.empty(cells)
    pairs = cells = rows = 0
    for level in range(len(weights)):
        first, stop = np.uint32(starts[level]), np.uint32(starts[level + 1])
        for p in range(first, stop):
            diagonal[np.uint32(columns[p])] -= weights[level] * values[p] ** 2
            if stop - first > SHORT:
                where[cells], scaled[cells] = columns[p], values[p] * np.sqrt(weights[level])
                cells += 1
                continue
            for q in range(first, p):
                i[pairs], j[pairs] = columns[q], columns[p]
                entries[pairs] = -weights[level] * values[p] * values[q]
                pairs += 1
        if stop - first > SHORT:
            rows += 1
            ends[rows] = cells
    return (i, j, entries), (ends, where, scaled)


@kernel("contract", "reassoc")
def multiply(diagonal: Floats, pairs: Any, rows: Any, x: Floats, out: Floats) -> None:
    (i, j, entries), (ends, where, scaled) = pairs, rows
    for k in range(len(x)):
        out[k] = diagonal[k] * x[k]
    for k in range(len(entries)):
        out[i[k]] += entries[k] * x[j[k]]
        out[j[k]] += entries[k] * x[i[k]]
    for row in range(len(ends) - 1):
        total = 0.0
        for p in range(ends[row], ends[row + 1]):
            total += scaled[p] * x[where[p]]
        for p in range(ends[row], ends[row + 1]):
            out[where[p]] -= scaled[p] * total
