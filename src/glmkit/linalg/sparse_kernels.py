"""Compiled loops of the sparse Cholesky factor. `SparsePattern` describes the storage."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.jit import kernel


@kernel()
def fill_in(
    starts: Integers, rows: Integers, first_dense: int, most_work: float
) -> tuple[Integers, Integers]:
    """Return the pattern of the factor's leading columns, by the elimination tree.

    It stops at the first well-filled column from `first_dense` on, or when the work is too great.
    """
    n, work = len(starts) - 1, 0.0
    out_starts, out = np.zeros(n + 1, np.int64), np.empty(len(rows) + n, np.int32)
    child, sibling, seen = np.full(n, -1), np.full(n, -1), np.full(n, -1)
    for j in range(n):
        end = out_starts[j]
        if end + n - j > len(out):
            out = np.concatenate((out, out))
        for p in range(starts[j], starts[j + 1]):
            out[end], seen[rows[p]] = rows[p], j
            end += 1
        given, c = end, child[j]
        while c >= 0:
            for p in range(out_starts[c] + 1, out_starts[c + 1]):
                if seen[out[p]] != j:
                    out[end], seen[out[p]] = out[p], j
                    end += 1
            c = sibling[c]
        count = end - out_starts[j]
        work += count * count
        if work > most_work or (j >= first_dense and count > 16 + (n - j) // 8):
            return out_starts[: j + 1], out[: out_starts[j]]
        if end > given:  # gather them in order
            end = out_starts[j]
            for i in range(j, n):
                if seen[i] == j:
                    out[end] = i
                    end += 1
                    if end == out_starts[j] + count:
                        break
        out_starts[j + 1] = end
        if count > 1:
            parent = out[out_starts[j] + 1]
            sibling[j], child[parent] = child[parent], j
    return out_starts, out[: out_starts[n]]


@kernel()
def locate(starts: Integers, rows: Integers, n: int, i: Integers, j: Integers) -> Integers:
    """Return where the entries (i, j) of the lower triangle are stored."""
    split, found = len(starts) - 1, np.empty(len(i), np.int64)
    for k in range(len(i)):
        if j[k] >= split:
            found[k] = len(rows) + (j[k] - split) * (n - split) + i[k] - split
            continue
        low, high = starts[j[k]], starts[j[k] + 1] - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if rows[middle] < i[k] else (low, middle)
        found[k] = low
    return found


@kernel()
def eliminate(starts: Integers, rows: Integers, n: int, values: Floats) -> bool:
    """Factor the sparse columns in place, leaving their Schur complement in the dense corner."""
    split, column = len(starts) - 1, np.zeros(n)
    for j in range(split):
        first, stop = starts[j], starts[j + 1]
        if not values[first] > 0:
            return False
        values[first] = np.sqrt(values[first])
        for p in range(first + 1, stop):
            values[p] /= values[first]
            column[rows[p]] = values[p]
        for p in range(first + 1, stop):
            i, entry = rows[p], values[p]
            if i < split:  # fill outside the pattern, if it is incomplete, is dropped
                for q in range(starts[i], starts[i + 1]):
                    values[q] -= entry * column[rows[q]]
            else:
                corner = len(rows) + (i - split) * (n - split) - split
                for q in range(np.uint64(p), np.uint64(stop)):
                    values[np.uint64(corner + rows[q])] -= entry * values[q]
        for p in range(first + 1, stop):
            column[rows[p]] = 0
    return True


@kernel("reassoc")
def invert(starts: Integers, rows: Integers, n: int, values: Floats, inverse: Floats) -> None:
    """Find the inverse on the factor's pattern by Takahashi's equations, given its dense corner."""
    split, column, sums = len(starts) - 1, np.zeros(n), np.zeros(n)
    for j in range(split - 1, -1, -1):
        first, stop = starts[j], starts[j + 1]
        for p in range(first + 1, stop):
            column[rows[p]], sums[rows[p]] = values[p], 0
        for p in range(first + 1, stop):
            i, entry = rows[p], values[p]
            if i < split:
                total = inverse[starts[i]] * entry
                for q in range(starts[i] + 1, starts[i + 1]):
                    total += inverse[q] * column[rows[q]]
                    sums[rows[q]] += inverse[q] * entry
            else:
                corner = len(rows) + (i - split) * (n - split) - split
                total = inverse[corner + i] * entry
                for q in range(np.uint64(p + 1), np.uint64(stop)):
                    known = inverse[np.uint64(corner + rows[q])]
                    total += known * values[q]
                    sums[np.uint32(rows[q])] += known * entry
            sums[i] += total
        total = 1 / values[first]
        for p in range(first + 1, stop):
            inverse[p] = -sums[rows[p]] / values[first]
            total -= inverse[p] * values[p]
            column[rows[p]] = 0
        inverse[first] = total / values[first]


@kernel()
def forward(starts: Integers, rows: Integers, n: int, values: Floats, vectors: Floats) -> None:
    """Substitute forward through the sparse columns, in each row of `vectors`."""
    for k in range(len(vectors)):
        x = vectors[k]
        for j in range(len(starts) - 1):
            x[j] = known = x[j] / values[starts[j]]
            for p in range(np.uint64(starts[j] + 1), np.uint64(starts[j + 1])):
                x[np.uint32(rows[p])] -= values[p] * known


@kernel("reassoc")
def backward(starts: Integers, rows: Integers, n: int, values: Floats, vectors: Floats) -> None:
    """Substitute backward through the sparse columns, in each row of `vectors`."""
    for k in range(len(vectors)):
        x = vectors[k]
        for j in range(len(starts) - 2, -1, -1):
            total = x[j]
            for p in range(np.uint64(starts[j] + 1), np.uint64(starts[j + 1])):
                total -= values[p] * x[np.uint32(rows[p])]
            x[j] = total / values[starts[j]]


@kernel()
def multiply(i: Integers, j: Integers, mirrored: int, values: Floats, vectors: Floats) -> Floats:
    """Multiply each row of `vectors` by the matrix. Its entries from `mirrored` on stand twice."""
    out = np.zeros(vectors.shape)
    for k in range(len(vectors)):
        x, y = vectors[k], out[k]
        for p in range(len(values)):
            a, b = np.uint32(i[p]), np.uint32(j[p])
            y[a] += values[p] * x[b]
            if p >= mirrored:
                y[b] += values[p] * x[a]
    return out
