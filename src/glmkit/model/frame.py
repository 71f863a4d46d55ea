"""The rows of a fit, in parts. Rows in memory are one part."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Integers, Mask
from glmkit.design.columns import Columns, Numbers
from glmkit.design.matrix import RawMatrix
from glmkit.design.schema import unify_schema
from glmkit.errors import InputError
from glmkit.execution.base import Partitioned, T
from glmkit.model.codes import with_codes
from glmkit.sources.base import Rows, Source
from glmkit.sources.partitioned import EncodedRows, source_of
from glmkit.tables.base import PartitionedTable, Table
from glmkit.tables.opening import select


@dataclass(frozen=True, eq=False)
class Part:
    data: Columns  # those that the model uses
    raw: RawMatrix
    rows: Rows
    start: int = 0  # the number of its first row among those of the fit
    keys: dict[str, Integers] = field(default_factory=dict)  # of any groups and times, by role

    def __len__(self) -> int:
        return len(self.raw)

    @property
    def index(self) -> pd.Index:
        return self.data.index

    def take(self, rows: Any) -> Part:
        keys = {role: values[rows] for role, values in self.keys.items()}
        return Part(self.data.take(rows), self.raw.take(rows), self.rows.take(rows), keys=keys)

    @staticmethod
    def joined(parts: Sequence[Part]) -> Part:
        return Part(
            Columns.joined([part.data for part in parts]),
            RawMatrix.joined([part.raw for part in parts]),
            Rows.joined([part.rows for part in parts]),
            keys={role: np.concatenate([p.keys[role] for p in parts]) for role in parts[0].keys},
        )


@dataclass(frozen=True, eq=False)
class ModelFrame:
    parts: Partitioned[Part]
    encoded: Partitioned[EncodedRows]  # of those, just what a fit needs, which is quicker to load
    lengths: list[int]
    width: int  # of R
    # All the data as given, since clusters and times are named later. While it lives, pandas
    # copies before anyone writes to the values that R reads in place.
    table: Table | PartitionedTable | None = None
    live: Sequence[bool] = (True,)  # which of the table's parts have rows here
    used: Partitioned[Mask] | None = None  # and which rows those are

    @classmethod
    def of(cls, part: Part) -> ModelFrame:
        return cls(
            Partitioned.of(part), Partitioned.of((part.raw, part.rows)), [len(part)], part.raw.width
        )

    def __len__(self) -> int:
        return sum(self.lengths)

    def source(self, predictors: int = 1) -> Source:
        return source_of(self.encoded, self.lengths, self.width, predictors)

    def changed(self, change: Callable[[RawMatrix, Rows], EncodedRows]) -> ModelFrame:
        encoded = self.encoded.map(lambda pair: change(*pair)).cached()
        parts = self.parts.zip(encoded, lambda part, new: replace(part, raw=new[0], rows=new[1]))
        return replace(self, parts=parts.cached(), encoded=encoded)

    def gathered(self) -> Part:
        """All the rows, where they are known to be few."""
        if self.parts.in_memory:
            return self.parts.only
        return Part.joined(self.parts.collect(lambda part: part))  # copies, which hold no file open

    def columns(
        self, names: Sequence[str], levels: bool = True, codes: bool = True
    ) -> Partitioned[Columns]:
        """Read any columns of the data, on these rows. They may have missing values.

        As `codes`, which name groups of rows, a file's numerals such as 007 keep their text.
        """
        assert self.table is not None and self.used is not None
        if self.parts.in_memory:
            table = with_codes(self.table, names if codes else ())
            return Partitioned.of(columns_of(table, names).only.take(self.used.only))
        # One of the model's own is read again with them, to be sure that the rows are the same.
        known = self.parts.first(lambda part: next(iter(part.data.named)))
        table = with_codes(self.table, set(names) - {known} if codes else ())
        read = columns_of(table, list(dict.fromkeys([*names, known])), levels)
        if len(read) != len(self.live):
            raise _changed()
        given = read.where(self.live).zip(self.used, _used)
        return self.parts.zip(given, partial(_verified, known))

    def beside(self, other: ModelFrame, function: Callable[[Part, Part], T]) -> Partitioned[T]:
        """Apply a function to each part and the same rows in another fit."""
        if self.lengths != other.lengths or type(self.parts.backend) is not type(
            other.parts.backend
        ):
            raise InputError(
                "These fits hold their rows in different places or parts, so the rows cannot be "
                "matched. Fit both to the same table, scan or Dask frame."
            )
        return self.parts.zip(other.parts, function)


def columns_of(
    table: Table | PartitionedTable, names: Sequence[str], levels: bool = True
) -> Partitioned[Columns]:
    def columns(block: Table) -> Columns:
        return Columns.of(select(block, names), names)

    if isinstance(table, PartitionedTable):
        return unify_schema(table.parts(names, columns), levels)
    return Partitioned.of(columns(table))


def _used(data: Columns, used: Mask) -> Columns:
    if len(data) != len(used):
        raise _changed()
    return data.take(used)


def _verified(name: str, part: Part, data: Columns) -> Columns:
    now, before = (
        column.values if isinstance(column, Numbers) else column.levels.to_numpy()[column.codes]
        for column in (data.named[name], part.data.named[name])
    )
    same = np.array_equal(now, before, equal_nan=now.dtype == before.dtype == float)
    if not (data.index.equals(part.index) and same):
        raise _changed()
    return data


def _changed() -> InputError:
    return InputError(
        "The data gave other rows, or another order, when they were read again for this column. "
        "Fit again; if it is a Dask frame that shuffles or samples, call .persist() on it first."
    )
