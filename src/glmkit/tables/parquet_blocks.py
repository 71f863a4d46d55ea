"""Parquet files, a block of rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from glmkit.errors import reading
from glmkit.execution.base import Backend, Partitioned, T
from glmkit.execution.disk import Disk
from glmkit.row_location import ORIGIN, RowLocation
from glmkit.tables.base import PartitionedTable, Table, actual_names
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
    fingerprint: FileFingerprint

    @property
    def names(self) -> list[str]:
        return Arrow(self.data).names

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        frame = Arrow(self.data).frame(names)
        frame.index += self.origin.first
        frame.attrs[ORIGIN] = self.origin
        return frame


@dataclass(frozen=True, eq=False)
class _RowGroups:
    """Some row groups of a file."""

    fingerprint: FileFingerprint
    groups: range
    rows: range  # within the file
    first: int  # the number of its first row among all
    keys: Keys

    def blocks(self, names: Sequence[str] | None, size: int) -> Iterator[tuple[ParquetBlock]]:
        with (
            self.fingerprint.unchanged(),
            self.fingerprint.blamed(),
            reading(self.fingerprint.label),
        ):
            tables = ParquetReader(self.fingerprint.path, self.keys).blocks(
                names, self.groups, size
            )
            for k, table in enumerate(tables):
                rows = self.rows[k * size : (k + 1) * size]
                lines = pd.RangeIndex(rows.start + 1, rows.stop + 1, name="row")
                origin = RowLocation(lines, self.fingerprint.label, self.first + k * size)
                yield (ParquetBlock(table, origin, self.fingerprint),)


class ParquetBlocks(PartitionedTable):
    def __init__(
        self, fingerprints: list[FileFingerprint], backend: Backend, options: Options
    ) -> None:
        options.refuse("Parquet", "encoding", "sheet", "decimal", "na", "dates")
        self._backend, self._text = backend, set(map(folded, options.text))
        self.paths = [fingerprint.path for fingerprint in fingerprints]
        footers = {fingerprint: _Footer.of(fingerprint) for fingerprint in fingerprints}
        fingerprints = [
            fingerprint for fingerprint in fingerprints if footers[fingerprint].names
        ] or fingerprints
        keys = folder_factors(fingerprints)
        stored = in_any(footers[fingerprint].names for fingerprint in fingerprints)
        self.names = stored + [key for key in keys[0] if key not in stored]
        self._size = min(BLOCK_ROWS, max(_BLOCK_VALUES // max(len(self.names), 1), 1 << 12))
        # Here a file is read straight through. On a cluster each task takes some row groups.
        least = np.inf if isinstance(backend, Disk) else self._size
        self._runs, first = list[_RowGroups](), 0
        for fingerprint, folder_keys in zip(fingerprints, keys, strict=True):
            for groups, rows in footers[fingerprint].runs(least):
                self._runs.append(_RowGroups(fingerprint, groups, rows, first, folder_keys))
                first += len(rows)

    def parts(
        self, names: Sequence[str], function: Callable[[Table], T], everything: bool = False
    ) -> Partitioned[T]:
        actual_names(self.names, names)
        read = None if everything else names
        checked = [name for name in names if folded(name) not in self._text]
        task = partial(_with_labels, function, checked)
        if isinstance(self._backend, Disk):
            blocks = (block for run in self._runs for block in run.blocks(read, self._size))
            both = Partitioned.made(self._backend, task, blocks)
        else:
            whole = partial(_on_row_groups, task, read)
            both = Partitioned.made(self._backend, whole, [(run,) for run in self._runs])
        for name, labels in zip(checked, both.sum(itemgetter(1)), strict=True):
            refuse_mixed_case(name, labels.cells("row"))
        return both.map(itemgetter(0))


def _on_row_groups(
    task: Callable[[ParquetBlock], T], names: Sequence[str] | None, run: _RowGroups
) -> T:
    ((block,),) = run.blocks(names, max(len(run.rows), 1))
    return task(block)


def _with_labels(
    function: Callable[[Table], T], names: Sequence[str], block: ParquetBlock
) -> tuple[T, tuple[Distinct, ...]]:
    """Return the function's result, and the distinct values of each column of text."""

    def labels(name: str) -> Distinct:
        if not is_text(block.data.schema.field(name).type):
            return Distinct.none()
        cells = block.frame([name])[name].set_axis(block.origin.lines)
        return Distinct.of(cells.dropna(), block.origin.part)

    with block.fingerprint.blamed():
        return function(block), tuple(map(labels, actual_names(block.names, names)))


@dataclass(frozen=True, eq=False)
class _Footer:
    names: list[str]
    lengths: list[int]  # of the row groups

    @classmethod
    def of(cls, fingerprint: FileFingerprint) -> _Footer:
        with fingerprint.unchanged(), reading(fingerprint.label):
            reader = ParquetReader(fingerprint.path)
            return cls(reader.names, reader.lengths)

    def runs(self, least: float) -> Iterator[tuple[range, range]]:
        """Yield runs of row groups that have at least so many rows, each with its rows."""
        first = start = stop = 0
        for k, length in enumerate(self.lengths, 1):
            stop += length
            if stop - start >= least and k < len(self.lengths):
                yield range(first, k), range(start, stop)
                first, start = k, stop
        yield range(first, len(self.lengths)), range(start, stop)
