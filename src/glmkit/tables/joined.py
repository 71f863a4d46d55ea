"""The tables of several files as one, in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from glmkit.errors import InputError, shown
from glmkit.execution.levels import only_order
from glmkit.tables.base import actual_names
from glmkit.tables.fingerprint import FileFingerprint
from glmkit.tables.memory import Arrow, common_type, is_text
from glmkit.tables.names import in_any


@dataclass(frozen=True, eq=False)
class Joined:
    """The files of a folder, which as in a scan need to agree only on the columns used."""

    files: dict[FileFingerprint, Arrow]

    @cached_property
    def names(self) -> list[str]:
        return in_any(table.names for table in self.files.values())

    @property
    def data(self) -> Any:
        return pa.table({name: self._column(name) for name in self.names})

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        if not names:
            return pd.DataFrame(index=range(sum(len(table.data) for table in self.files.values())))
        return Arrow(pa.table({name: self._column(name) for name in names}), True).frame(names)

    def _column(self, name: str) -> Any:
        tables = {}
        for fingerprint, table in self.files.items():
            with fingerprint.blamed():
                tables[fingerprint] = Arrow(table.data.select(actual_names(table.names, [name])))
        columns = {fingerprint: table.data[0] for fingerprint, table in tables.items()}
        # A file with no value in the column has no say in its type.
        filled = {
            fingerprint: x for fingerprint, x in columns.items() if x.null_count < len(x)
        } or columns
        kind = _shared_type(name, {fingerprint: x.type for fingerprint, x in filled.items()})
        if all(pa.types.is_dictionary(x.type) for x in filled.values()):
            factors = [
                tables[fingerprint].frame(tables[fingerprint].names).iloc[:, 0]
                for fingerprint in filled
            ]
            filled = dict(zip(filled, _with_shared_levels(factors), strict=True))
            kind = next(iter(filled.values())).type
        return pa.chunked_array(
            _cast(filled[fingerprint], kind) if fingerprint in filled else pa.nulls(len(x), kind)
            for fingerprint, x in columns.items()
        )


def _cast(column: Any, kind: Any) -> Any:
    if column.type == pa.float32() != kind:  # by its decimal digits, so that 0.2 stays 0.2
        column = column.cast(pa.string())
    return column.cast(kind, safe=False)


def _shared_type(name: str, types: dict[FileFingerprint, Any]) -> Any:
    (first, shared), *others = types.items()
    for fingerprint, kind in others:
        if kind == shared:
            continue
        if (shared := common_type(_widest(shared), _widest(kind))) is None:
            raise InputError(
                f"Column {shown(name)} holds {kind} in {fingerprint.label}, but {types[first]} in "
                f"{first.label}. Give it one type throughout."
            )
    return shared


def _widest(kind: Any) -> Any:
    """Give a type that Arrow can join with the others of its sort."""
    if pa.types.is_dictionary(kind):
        text = is_text(kind.value_type)
        return pa.large_string() if text else pa.dictionary(pa.int32(), kind.value_type)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return pa.timestamp("us", "UTC")
    if pa.types.is_decimal(kind):
        return pa.float64() if kind.scale else pa.decimal128(38)
    return pa.decimal128(38) if pa.types.is_uint64(kind) else kind


def _with_shared_levels(factors: list[pd.Series]) -> list[Any]:
    """Give the factors one list of levels: in the one order that suits them all, or sorted."""
    orders = [factor.cat.categories for factor in factors]
    every = orders[0].append(orders[1:]).unique()
    order = every if all(map(every.equals, orders)) else only_order(every, orders)
    ordered = order is not None and all(factor.cat.ordered for factor in factors)
    levels = every.sort_values() if order is None else order
    return [pa.array(factor.cat.set_categories(levels, ordered)) for factor in factors]
