"""The products of Z on some rows: Z b, Z'u, Z'WZ, Z'WR and each row's z'Cz."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from glmkit.arrays import Floats, Integers, for_kernel
from glmkit.design import vectorized
from glmkit.design.compiled import Compiled
from glmkit.design.matrix import Dense, GroupedRows, Matrix
from glmkit.jit import otherwise
from glmkit.mixed.layout import Column, Layout


@dataclass(frozen=True, eq=False)
class RandomMatrix:
    """Z. Only `matvec` and `variances` allow new levels, which add nothing to them."""

    layout: Layout
    rows: GroupedRows  # located by the layout, for any product over pairs of groups
    has_new: bool = False  # whether it may have new levels

    def matvec(self, effects: Floats, predictors: int) -> Floats:
        """Return Z b, of shape (K, rows)."""
        terms: list[Floats | None] = [None] * predictors
        for codes, column, b in self._columns(effects):
            term, earlier = self._by(self._at(b, codes), column), terms[column.predictor]
            terms[column.predictor] = term if earlier is None else earlier + term
        if predictors == 1 and terms[0] is not None:
            return terms[0][None]
        return np.array([np.zeros(self.rows.codes.shape[1]) if x is None else x for x in terms])

    def rmatvec(self, u: Floats, out: Floats | None = None) -> Floats:
        """Return Z'u for u of shape (K, rows), added to `out` if that is given."""
        out = np.zeros(self.layout.size) if out is None else out
        for codes, column, sums in self._columns(out):
            add_by_level(sums, codes, self._by(u[column.predictor], column))
        return out

    def gram(self, w: Floats, out: Floats | None = None) -> Floats:
        """Return the table of Z'WZ for W of shape (K, K, rows), added to `out` if that is given."""
        out = np.zeros(self.layout.table_size) if out is None else out
        for codes, a, b, sums, twin in self._pairs(out):
            x = self._by(self._by(w[a.predictor, b.predictor], a), b)
            add_by_level(sums, codes, x)
            if twin is not None:
                twin[:] = sums
        return out

    def add_cross(self, w: Floats, raw: Matrix, out: Floats) -> None:
        """Add R'WZ over R's leading columns to `out`, (columns, effects), for W of (K, rows)."""
        for codes, column, sums in self._columns(out):
            _add_products(sums, codes, self._by(w[column.predictor], column), raw)

    def level_sums(self, u: Floats, raw: Matrix, width: int) -> Floats:
        """Return R'u within each level of the first group, (width, levels)."""
        out = np.zeros((width, self.layout.groups[0].levels))
        _add_products(out, self.rows.codes[0], u, raw)
        return out

    def variances(self, table: Floats, predictors: int) -> Floats:
        """Return each row's z'Cz, of shape (K, K, rows), where the table holds C."""
        if len(table) == self.layout.size == self.layout.groups[0].levels and predictors == 1:
            (column,) = self.layout.groups[0].columns
            return self._by(self._by(self._at(table, self.rows.codes[0]), column), column)[
                None, None
            ]
        out = np.zeros((predictors, predictors, self.rows.codes.shape[1]))
        for codes, a, b, entries, _ in self._pairs(table):
            term = self._by(self._by(self._at(entries, codes), a), b)
            out[a.predictor, b.predictor] += term
            if a is not b:
                out[b.predictor, a.predictor] += term
        return out

    def _at(self, by_level: Floats, codes: Integers) -> Floats:
        return np.append(by_level, 0)[codes] if self.has_new else _taken(by_level, codes)

    def _by(self, x: Floats, column: Column) -> Floats:
        return x if column.slope < 0 else x * self.rows.values[column.slope]

    def _columns(self, effects: Floats) -> Iterator[tuple[Integers, Column, Floats]]:
        parts = zip(
            self.rows.codes, self.layout.groups, self.layout.by_group(effects), strict=False
        )
        for codes, group, x in parts:
            for a, column in enumerate(group.columns):
                yield codes, column, x[..., a, :]

    def _pairs(
        self, table: Floats
    ) -> Iterator[tuple[Integers, Column, Column, Floats, Floats | None]]:
        """Yield each unordered pair of columns, its entries, and any transposed copy of those."""
        groups = self.layout.groups
        parts = zip(self.rows.codes, self.layout.pairs, self.layout.by_pair(table), strict=True)
        for codes, (g, h, _), x in parts:
            for (a, left), (b, right) in product(*(enumerate(groups[k].columns) for k in (g, h))):
                if g != h or a <= b:
                    yield codes, left, right, x[a, b], x[b, a] if g == h and a < b else None


@otherwise(np.add.at)
def add_by_level(out: Floats, codes: Integers, x: Floats) -> None:
    from glmkit.mixed import kernels

    kernels.add_by_level(out, codes, for_kernel(x))


@otherwise(np.ndarray.take)
def _taken(by_level: Floats, codes: Integers) -> Floats:
    from glmkit.mixed import kernels

    return kernels.taken(for_kernel(by_level), codes)


def _add_products(out: Floats, codes: Integers, u: Floats, raw: Matrix) -> None:
    """Add u times each of R's leading columns to that column's row of `out`, by level."""
    if len(out) == 1:
        add_by_level(out[0], codes, u)
    elif isinstance(raw, Compiled):
        _add_encoded(out, codes, u, raw)
    elif isinstance(raw, Dense):
        _add_columns(out, codes, u, raw.columns)


@otherwise(vectorized.add_level_products)
def _add_encoded(out: Floats, codes: Integers, u: Floats, raw: Compiled) -> None:
    from glmkit.mixed import kernels

    kernels.add_raw_products(out, codes, for_kernel(u), *raw.expanded().arguments)


def _add_each(out: Floats, codes: Integers, u: Floats, columns: Floats) -> None:
    for sums, column in zip(out, columns, strict=False):
        np.add.at(sums, codes, u * column)


@otherwise(_add_each)
def _add_columns(out: Floats, codes: Integers, u: Floats, columns: Floats) -> None:
    from glmkit.mixed import kernels

    kernels.add_products(out, codes, for_kernel(u), columns)
