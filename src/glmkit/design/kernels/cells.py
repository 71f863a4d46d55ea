"""The cells of two factors that have rows."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from glmkit.arrays import Floats
from glmkit.design.kernels.base import Slots
from glmkit.jit import kernel

Indices: TypeAlias = NDArray[np.int32]


@kernel()
def pattern(
    rows: Slots, columns: Slots, first: tuple[int, int], shape: tuple[int, int]
) -> tuple[Slots, Indices, Indices]:
    """Return each row's cell, and the cells' indices and pointers as compressed sparse rows."""
    ends = np.zeros(shape[0] + 1, np.int32)
    for i in range(len(rows)):
        ends[np.uint32(rows[i] - first[0] + 1)] += 1
    for level in range(shape[0]):
        ends[level + 1] += ends[level]
    order = np.empty(len(rows), np.uint32)
    for i in range(len(rows)):  # a counting sort
        row = np.uint32(rows[i] - first[0])
        order[np.uint32(ends[row])] = i
        ends[row] += 1
    cell, indices = np.empty(len(rows), np.uint32), np.empty(len(rows), np.int32)
    pointers, latest = np.zeros(shape[0] + 1, np.int32), np.full(shape[1], -1, np.int32)
    count = start = 0
    for level in range(shape[0]):
        for i in order[start : ends[level]]:
            column = np.uint32(columns[i] - first[1])
            if latest[column] < pointers[level]:
                latest[column], indices[count] = count, column
                count += 1
            cell[i] = latest[column]
        start, pointers[level + 1] = ends[level], count
    return cell, indices[:count].copy(), pointers


@kernel()
def totals(cell: Slots, w: Floats, count: int) -> Floats:
    out = np.zeros(count)
    for i in range(len(w)):
        out[cell[i]] += w[i]
    return out
