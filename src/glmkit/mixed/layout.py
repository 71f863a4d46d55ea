"""Where each random effect lies, and the pattern of Z'WZ.

A group with m columns and q levels has m q effects, in the shape (m, q). The groups follow each
other from the largest down, which is the order that keeps the Cholesky factor sparse.

Z'WZ is kept as one flat table. For each pair of groups it has a part of the shape (m, m', cells),
where a cell is a pair of levels that share a row. A group's cells with itself are its levels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from glmkit.arrays import Floats, Integers, slices
from glmkit.design.groups import distinct, found_among
from glmkit.design.matrix import GroupedRows
from glmkit.execution.base import Partitioned
from glmkit.linalg.sparse_cholesky import SparsePattern

Number = TypeVar("Number", bound=np.generic)
_LEAST_BLOCK = (
    1 << 17
)  # rows; a pass takes many short steps, between which threads wait for the GIL


class Column(NamedTuple):
    """One effect that each level of a group has."""

    predictor: int  # that it is added to
    slope: int  # the row of `GroupedRows.values` that it multiplies, or -1 for an intercept


class Group(NamedTuple):
    levels: int
    columns: tuple[Column, ...]
    blocks: tuple[slice, ...]  # of the columns; effects are correlated only within a block


class Pair(NamedTuple):
    first: int
    second: int
    cells: int


@dataclass(frozen=True, eq=False)
class Layout:
    groups: tuple[Group, ...]
    # For each pair of different groups, first level * second's levels + second level, ascending.
    cell_keys: tuple[Integers, ...] = ()
    exact: bool = True  # whether to factor exactly where that is possible

    def with_cells(self, parts: Partitioned[GroupedRows]) -> Layout:
        """Return the layout with the cells of these rows, beside any that it has."""
        if len(self.groups) == 1:
            return self

        def cells(rows: GroupedRows) -> list[Integers]:
            return [self._cells_of(rows, g, h) for g, h in self.crossings]

        def merged(a: Sequence[Integers], b: Sequence[Integers]) -> list[Integers]:
            return [distinct(np.append(x, y), 1 << 62) for x, y in zip(a, b, strict=True)]

        found = parts.reduce(cells, merged)
        return replace(
            self, cell_keys=tuple(merged(found, self.cell_keys) if self.cell_keys else found)
        )

    def located(self, rows: GroupedRows) -> GroupedRows:
        """Return the rows with a code for each of the `pairs`, which is -1 beside a new level."""
        codes = list(rows.codes[: len(self.groups)])
        for (g, h), keys in zip(self.crossings, self.cell_keys, strict=True):
            if self._is_nested(g, h, keys) and codes[h].min(initial=0) >= 0:
                codes.append(codes[g])
            else:
                wanted = np.where(codes[h] < 0, -1, self._key(codes[g], codes[h], h))
                codes.append(found_among(keys, wanted))
        return GroupedRows(
            np.array(codes), rows.values, max(self.size + self.table_size, _LEAST_BLOCK)
        )

    @cached_property
    def order(self) -> list[int]:
        return sorted(range(len(self.groups)), key=lambda g: -self.groups[g].levels)

    @cached_property
    def crossings(self) -> list[tuple[int, int]]:
        return list(combinations(self.order, 2))

    @cached_property
    def pairs(self) -> list[Pair]:
        """Each group with itself, and then the `crossings`."""
        found = [Pair(g, g, group.levels) for g, group in enumerate(self.groups)]
        crossed = zip(self.crossings, self.cell_keys, strict=True)
        return found + [Pair(g, h, len(keys)) for (g, h), keys in crossed]

    @cached_property
    def predictors(self) -> list[int]:
        """The predictors that have random effects."""
        return sorted({column.predictor for group in self.groups for column in group.columns})

    @cached_property
    def size(self) -> int:
        return sum(group.levels * len(group.columns) for group in self.groups)

    @property
    def table_size(self) -> int:
        return self._table_parts[-1].stop

    def by_group(self, effects: NDArray[Number]) -> list[NDArray[Number]]:
        """Return views of the shape (..., m, q)."""
        leading = effects.shape[:-1]
        return [
            effects[..., part].reshape(*leading, len(group.columns), group.levels)
            for group, part in zip(self.groups, self._parts, strict=True)
        ]

    def by_pair(self, table: NDArray[Number]) -> list[NDArray[Number]]:
        """Return views of the shape (m, m', cells)."""
        return [table[at].reshape(x) for at, x in zip(self._table_parts, self._shapes, strict=True)]

    def times(self, matrices: Sequence[Floats], effects: Floats) -> Floats:
        """Multiply each level's effects by its group's matrix."""
        if len(self.groups) == 1 and matrices[0].size == 1:
            return matrices[0].item() * effects
        out = np.empty(effects.shape)
        for a, x, y in zip(matrices, self.by_group(effects), self.by_group(out), strict=True):
            (np.multiply if a.size == 1 else np.matmul)(a, x, out=y)
        return out

    def sandwiched(self, matrices: Sequence[Floats], table: Floats) -> Floats:
        """Return A T A', where A multiplies each level's effects by its group's matrix."""
        out = np.empty(len(table))
        for (g, h, _), x, y in zip(self.pairs, self.by_pair(table), self.by_pair(out), strict=True):
            if x.shape[:2] == (1, 1):
                np.multiply(matrices[g] * matrices[h], x, out=y)
            else:
                np.matmul(
                    matrices[h], (matrices[g] @ x.reshape(len(x), -1)).reshape(x.shape), out=y
                )
        return out

    def outer_sums(self, left: Floats, right: Floats) -> list[Floats]:
        """Return for each group the sum of x y' over its levels, and over any leading axis."""
        products = (
            x @ y.mT for x, y in zip(self.by_group(left), self.by_group(right), strict=True)
        )
        return [x.sum(axis=0) if x.ndim > 2 else x for x in products]

    @cached_property
    def pattern(self) -> SparsePattern:
        i, j = np.empty((2, self.table_size), np.int32)
        numbers = self.by_group(np.arange(self.size))
        keys = [None] * len(self.groups) + list(self.cell_keys)
        for (g, h, _), at, rows, columns in zip(
            self.pairs, keys, self.by_pair(i), self.by_pair(j), strict=True
        ):
            first, second = (..., ...) if at is None else np.divmod(at, self.groups[h].levels)
            rows[:], columns[:] = numbers[g][:, first][:, None], numbers[h][:, second]
        mirrored = self._table_parts[len(self.groups) - 1].stop
        leading = self._parts[self.order[0]].stop
        return SparsePattern.of(self.size, i, j, mirrored, leading, self.exact)

    @cached_property
    def _parts(self) -> list[slice]:
        sizes = (self.groups[g].levels * len(self.groups[g].columns) for g in self.order)
        placed = dict(zip(self.order, slices(sizes), strict=True))
        return [placed[g] for g in range(len(self.groups))]

    @cached_property
    def _shapes(self) -> list[tuple[int, int, int]]:
        widths = [len(group.columns) for group in self.groups]
        return [(widths[g], widths[h], cells) for g, h, cells in self.pairs]

    @cached_property
    def _table_parts(self) -> list[slice]:
        return slices(m * n * cells for m, n, cells in self._shapes)

    def _key(self, first: Integers, second: Integers, h: int) -> Integers:
        return first.astype(np.int64) * self.groups[h].levels + second

    def _is_nested(self, g: int, h: int, keys: Integers) -> bool:
        return np.array_equal(keys // self.groups[h].levels, np.arange(self.groups[g].levels))

    def _cells_of(self, rows: GroupedRows, g: int, h: int) -> Integers:
        first, second = rows.codes[g], rows.codes[h]
        if min(first.min(initial=0), second.min(initial=0)) < 0:
            first, second = rows.codes[[g, h]][:, (first >= 0) & (second >= 0)]
        parent = np.full(self.groups[g].levels, -1, np.int32)
        parent[first] = second
        if np.array_equal(parent.take(first), second):  # nested, which needs no sorting
            present = np.flatnonzero(parent >= 0)
            return self._key(present, parent[present], h)
        return distinct(self._key(first, second, h), self.groups[g].levels * self.groups[h].levels)
