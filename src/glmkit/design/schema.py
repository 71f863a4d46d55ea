"""Give each column one type, and one list of levels, in all the parts of some data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import pandas as pd

from glmkit.arrays import Integers
from glmkit.design.column_summary import union
from glmkit.design.columns import Column, Columns, Labels, Numbers
from glmkit.errors import InputError, shown
from glmkit.execution.base import Partitioned
from glmkit.execution.levels import only_order


def unify_schema(parts: Partitioned[Columns], levels: bool = True) -> Partitioned[Columns]:
    """Give all partitions one schema. Without `levels`, their levels are not merged or limited."""
    if parts.in_memory:
        return parts
    kinds = parts.sum(lambda data: tuple(_ColumnType.of(name, data, levels) for name in data.named))
    return parts.map(partial(_conformed, [kind.resolved() for kind in kinds]))


@dataclass(frozen=True, eq=False)
class _ColumnType:
    name: str
    holds: str | None  # None where every value is missing
    part: str
    exact: type | None = None  # that of whole numbers, which all the parts can share
    orders: tuple[pd.Index, ...] = ()  # each different list of declared levels, or one of all
    declared: bool = False
    ordered: bool = False

    @classmethod
    def of(cls, name: str, data: Columns, levels: bool) -> _ColumnType:
        column, part = data.named[name], data.origin.part if data.origin else ""
        if ((missing := column.missing()) is not None and missing.all()) or not len(data):
            return cls(name, None, part)
        if isinstance(column, Numbers):
            truths = column.exact is not None and column.exact.dtype == bool
            holds = {None: "numbers", "days": "durations"}.get(column.unit, "dates")
            whole = bool if truths else np.uint64 if column.high >= 2**63 else np.int64
            fits = column.exact is not None and column.exact.dtype != object
            return cls(name, "booleans" if truths else holds, part, whole if fits else None)
        holds = (
            "text" if column.levels.inferred_type == "string" else "categories that are not text"
        )
        orders = (column.levels,) if levels else ()
        return cls(name, holds, part, None, orders, column.declared, column.ordered)

    def __add__(self, other: _ColumnType) -> _ColumnType:
        if not (self.holds and other.holds):
            return self if self.holds else other
        if self.holds != other.holds:
            raise InputError(
                f"Column {shown(self.name)} holds {other.holds} in {other.part}, but {self.holds} "
                f"in {self.part}. Give it one type throughout."
            )
        declared = self.declared and other.declared
        new = [order for order in other.orders if not any(map(order.equals, self.orders))]
        both = replace(
            self,
            exact=other.exact and (other.exact if self.exact is np.int64 else self.exact),
            orders=(*self.orders, *new),
            declared=declared,
            ordered=self.ordered and other.ordered,
        )
        return both if declared and len(both.orders) < 64 else both.resolved()

    def resolved(self) -> _ColumnType:
        """Merge the orders of levels if they allow one result, and otherwise sort the levels."""
        if len(self.orders) <= 1:
            return self
        every = reduce(partial(union, self.name), self.orders)
        if self.declared and (order := only_order(every, self.orders)) is not None:
            return replace(self, orders=(order,))
        orders = (every.sort_values() if self.declared else every,)
        return replace(self, orders=orders, ordered=False)


def _conformed(kinds: list[_ColumnType], data: Columns) -> Columns:
    return replace(data, named={k.name: _cast(k, data.named[k.name], len(data)) for k in kinds})


def _cast(kind: _ColumnType, column: Column, rows: int) -> Column:
    if not kind.orders:
        if isinstance(column, Labels) and (column.codes < 0).all():  # other parts may hold numbers
            return Numbers.of(np.full(rows, np.nan))
        return column if isinstance(column, Labels) else _with_exact(column, kind.exact)
    (levels,) = kind.orders
    if isinstance(column, Numbers):  # all missing
        codes: Integers = np.full(rows, -1, np.int8)
    elif column.levels.equals(levels):
        codes = column.codes
    else:
        small = np.min_scalar_type(-len(levels) - 1)
        codes = np.append(levels.get_indexer(column.levels), -1).astype(small)[column.codes]
    return Labels(codes, levels, kind.declared, kind.ordered)


def _with_exact(column: Numbers, kind: type | None) -> Numbers:
    """Cast integers to one type, since signed and unsigned ones would be different keys."""
    if kind is None or column.exact is None:
        return replace(column, exact=None)
    alike = column.exact.dtype.kind == np.dtype(kind).kind
    return column if alike else replace(column, exact=column.exact.astype(kind))
