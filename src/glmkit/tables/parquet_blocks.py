"""Parquet files, a block of rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import InputError, reading
from glmkit.execution.base import Backend, Partitioned, T
from glmkit.execution.disk import Disk
from glmkit.row_location import ORIGIN, RowLocation
from glmkit.tables.base import PartitionedTable, Table, own_names
from glmkit.tables.column_types import refuse_mixed_case
from glmkit.tables.fingerprint import FileFingerprint, Keys, folder_factors
from glmkit.tables.memory import Arrow, is_text
from glmkit.tables.names import folded, in_any
from glmkit.tables.options import Options
from glmkit.tables.parquet import ParquetReader
from glmkit.tables.type_inference import Distinct

BLOCK_ROWS = 1 << 18
_BLOCK_VALUES = 1 << 23  # in all of a file's columns, so that the blocks do not depend on the model


@dataclass(frozen=True, eq=False)
class ParquetBlock:
    data: Any
    origin: RowLocation

    @property
    def names(self) -> list[str]:
        return Arrow(self.data).names

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        frame = Arrow(self.data).frame(names)
        frame.index += self.origin.first
        frame.attrs[ORIGIN] = self.origin
        return frame


@dataclass(frozen=True, eq=False)
class _Piece:
    """Some row groups of a file."""

    stamp: FileFingerprint
    groups: range
    rows: range  # within the file
    first: int  # the number of its first row among all
    keys: Keys

    def blocks(self, names: Sequence[str] | None, size: int) -> Iterator[tuple[ParquetBlock]]:
        with self.stamp.unchanged(), self.stamp.blamed(), reading(self.stamp.label):
            tables = ParquetReader(self.stamp.path, self.keys).blocks(names, self.groups, size)
            for k, table in enumerate(tables):
                rows = self.rows[k * size : (k + 1) * size]
                lines = pd.RangeIndex(rows.start + 1, rows.stop + 1, name="row")
                yield (
                    ParquetBlock(
                        table, RowLocation(lines, self.stamp.label, self.first + k * size)
                    ),
                )


class ParquetBlocks(PartitionedTable):
    def __init__(self, stamps: list[FileFingerprint], store: Backend, options: Options) -> None:
        options.refuse("Parquet", "encoding", "sheet", "decimal", "na", "dates")
        self._store, self._text = store, set(map(folded, options.text))
        self.paths = [stamp.path for stamp in stamps]
        footers = {stamp: _Footer.of(stamp) for stamp in stamps}
        stamps = [stamp for stamp in stamps if footers[stamp].names] or stamps
        keys = folder_factors(stamps)
        stored = in_any(footers[stamp].names for stamp in stamps)
        self.names = stored + [key for key in keys[0] if key not in stored]
        self._size = min(BLOCK_ROWS, max(_BLOCK_VALUES // max(len(self.names), 1), 1 << 12))
        # Here a file is read straight through. On a cluster each task takes some row groups.
        least = np.inf if isinstance(store, Disk) else self._size
        self._pieces, first = list[_Piece](), 0
        for stamp, own in zip(stamps, keys, strict=True):
            for groups, rows in footers[stamp].runs(least):
                self._pieces.append(_Piece(stamp, groups, rows, first, own))
                first += len(rows)

    def parts(
        self, names: Sequence[str], function: Callable[[Table], T], everything: bool = False
    ) -> Partitioned[T]:
        own_names(self.names, names)
        read, checked = (
            None if everything else names,
            [n for n in names if folded(n) not in self._text],
        )
        task = partial(_with_labels, function, checked)
        if isinstance(self._store, Disk):
            blocks = (block for piece in self._pieces for block in piece.blocks(read, self._size))
            both = Partitioned.made(self._store, task, blocks)
        else:
            whole = partial(_on_piece, task, read)
            both = Partitioned.made(self._store, whole, [(piece,) for piece in self._pieces])
        for name, labels in zip(checked, both.sum(itemgetter(1)), strict=True):
            refuse_mixed_case(name, labels.cells("row"))
        return both.map(itemgetter(0))


def _on_piece(task: Callable[[ParquetBlock], T], names: Sequence[str] | None, piece: _Piece) -> T:
    ((block,),) = piece.blocks(names, max(len(piece.rows), 1))
    return task(block)


def _with_labels(
    function: Callable[[Table], T], names: Sequence[str], block: ParquetBlock
) -> tuple[T, tuple[Distinct, ...]]:
    """With the different values of each column of text."""

    def labels(name: str) -> Distinct:
        if not is_text(block.data.schema.field(name).type):
            return Distinct.none()
        cells = block.frame([name])[name].set_axis(block.origin.lines)
        return Distinct.of(cells.dropna(), block.origin.part)

    try:
        return function(block), tuple(map(labels, own_names(block.names, names)))
    except InputError as error:
        if block.origin.part in str(error):
            raise
        raise InputError(f"In {block.origin.part}: {error}") from None


@dataclass(frozen=True, eq=False)
class _Footer:
    names: list[str]
    lengths: list[int]  # of the row groups

    @classmethod
    def of(cls, stamp: FileFingerprint) -> _Footer:
        with stamp.unchanged(), reading(stamp.label):
            reader = ParquetReader(stamp.path)
            return cls(reader.names, reader.lengths)

    def runs(self, least: float) -> Iterator[tuple[range, range]]:
        """Of row groups, with their rows."""
        first = start = stop = 0
        for k, length in enumerate(self.lengths, 1):
            stop += length
            if stop - start >= least and k < len(self.lengths):
                yield range(first, k), range(start, stop)
                first, start = k, stop
        yield range(first, len(self.lengths)), range(start, stop)
