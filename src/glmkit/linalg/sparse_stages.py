"""The sparse Cholesky factor in NumPy, which runs until the kernels pay for their loading.

Columns at one height in the elimination tree do not depend on each other, so each such stage is a
few operations on arrays. `SparsePattern` describes the storage.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers


class _Stage(NamedTuple):
    """Some independent columns, their entries below the diagonal, and the pairs of those."""

    columns: Integers
    pivots: Integers  # where each column's diagonal is stored
    entries: Integers  # and where each entry is
    rows: Integers  # of each entry
    owners: Integers  # the place of its column in `columns`
    left: Integers  # the places in `entries` of each pair in one column, with right <= left
    right: Integers
    targets: Integers  # where the cell of each pair's two rows is stored


@dataclass(frozen=True, eq=False)
class Stages:
    """The elimination of the sparse columns of a pattern that has all its fill."""

    starts: Integers
    rows: Integers
    size: int

    def locate(self, i: Integers, j: Integers) -> Integers:
        """Return where the entries (i, j) of the lower triangle are stored."""
        split, j = len(self.starts) - 1, j.astype(np.int64)
        found = len(self.rows) + (j - split) * (self.size - split) + i - split
        sparse = np.flatnonzero(j < split)
        found[sparse] = self._keys.searchsorted(j[sparse] * self.size + i[sparse])
        return found

    def eliminate(self, values: Floats) -> bool:
        for stage in self._stages:
            if not ((squares := values[stage.pivots]) > 0).all():
                return False
            values[stage.pivots] = roots = np.sqrt(squares)
            if len(stage.entries):
                values[stage.entries] = below = values[stage.entries] / roots[stage.owners]
                np.subtract.at(values, stage.targets, below[stage.left] * below[stage.right])
        return True

    def invert(self, values: Floats, inverse: Floats) -> None:
        """Apply Takahashi's equations, given the inverse's dense corner."""
        for stage in reversed(self._stages):
            roots, below = values[stage.pivots], values[stage.entries]
            totals = 1 / roots
            if count := len(below):
                known = inverse[stage.targets]
                known[stage.left == stage.right] /= 2  # since both sums have it
                sums = np.bincount(stage.left, known * below[stage.right], count)
                sums += np.bincount(stage.right, known * below[stage.left], count)
                inverse[stage.entries] = found = -sums / roots[stage.owners]
                totals -= np.bincount(stage.owners, found * below, len(roots))
            inverse[stage.pivots] = totals / roots

    def forward(self, values: Floats, vectors: Floats) -> None:
        for stage in self._stages:
            vectors[:, stage.columns] = known = vectors[:, stage.columns] / values[stage.pivots]
            below = values[stage.entries]
            for x, solved in zip(vectors, known, strict=True) if len(below) else ():
                np.subtract.at(x, stage.rows, below * solved[stage.owners])

    def backward(self, values: Floats, vectors: Floats) -> None:
        for stage in reversed(self._stages):
            totals, below = vectors[:, stage.columns], values[stage.entries]
            for x, total in zip(vectors, totals, strict=True) if len(below) else ():
                total -= np.bincount(stage.owners, below * x[stage.rows], len(total))
            vectors[:, stage.columns] = totals / values[stage.pivots]

    @cached_property
    def _keys(self) -> Integers:
        return _columns(self.starts) * self.size + self.rows

    @cached_property
    def _stages(self) -> list[_Stage]:
        parents, stages = _parents(self.starts, self.rows, self.size), []
        waiting = np.arange(len(parents))
        while len(waiting):
            blocked = np.isin(waiting, parents[waiting], kind="table")
            stages.append(self._stage(waiting[~blocked]))
            waiting = waiting[blocked]
        return stages

    def _stage(self, columns: Integers) -> _Stage:
        pivots = self.starts[columns]
        owners, depths = _ranges(self.starts[columns + 1] - pivots - 1)
        entries = pivots[owners] + 1 + depths
        left, steps = _ranges(depths + 1)
        rows, right = self.rows[entries].astype(np.intp), left - steps
        targets = self.locate(rows[left], rows[right])
        return _Stage(columns, pivots, entries, rows, owners, left, right, targets)


def before_fill(starts: Integers, rows: Integers) -> int:
    """Count the leading columns of a lower triangle that its elimination leaves as they are."""
    size, columns = len(starts) - 1, _columns(starts)
    parents = _parents(starts, rows, size)[columns]
    passed = np.flatnonzero(rows > parents)  # a column passes these entries on to its parent
    keys, wanted = columns * size + rows, parents[passed] * size + rows[passed]
    absent = keys.take(keys.searchsorted(wanted), mode="clip") != wanted
    return int(parents[passed[absent]].min(initial=size))


def multiply(i: Integers, j: Integers, mirrored: int, values: Floats, vectors: Floats) -> Floats:
    out = np.zeros(vectors.shape)
    for x, y in zip(vectors, out, strict=True):
        np.add.at(y, i, values * x[j])
        np.add.at(y, j[mirrored:], values[mirrored:] * x[i[mirrored:]])
    return out


def _columns(starts: Integers) -> Integers:
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def _parents(starts: Integers, rows: Integers, size: int) -> Integers:
    """Return each column's first row below the diagonal, or `size` if it has none."""
    below = rows.take(starts[:-1] + 1, mode="clip").astype(np.int64)
    return np.where(np.diff(starts) > 1, below, size)


def _ranges(lengths: Integers) -> tuple[Integers, Integers]:
    """Lay ranges of these lengths end to end, and return each item's range and its place in it."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    return owners, np.arange(len(owners)) - (lengths.cumsum() - lengths)[owners]
