"""A Dask frame as a table in blocks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import dask
import pandas as pd
import pyarrow as pa
from dask.delayed import Delayed
from dask.task_spec import DataNode, Task
from distributed import get_client
from fsspec.core import OpenFile
from fsspec.implementations.local import LocalFileSystem
from pyarrow import parquet

from glmkit.arrays import Mask
from glmkit.errors import InputError, reading, shown
from glmkit.execution import disk
from glmkit.execution.base import Partitioned, T
from glmkit.execution.cluster import Cluster
from glmkit.row_location import ORIGIN, RowLocation
from glmkit.tables.base import PartitionedTable, Table, actual_names
from glmkit.tables.fingerprint import FileFingerprint
from glmkit.tables.folders import find_files, refuse_versioned
from glmkit.tables.memory import Pandas
from glmkit.threads import alone

_SUFFIXES = (".parquet", ".parq", ".pq")  # of the files that Dask takes from a folder


class Partitions(PartitionedTable):
    def __init__(self, frame: Any) -> None:
        self._frame = frame.copy()  # columns can be assigned in place
        self.names = [str(name) for name in frame.columns]

    @property
    def paths(self) -> list[Path]:  # type: ignore[override]
        return [fingerprint.path for fingerprint in self._files]

    def parts(
        self, names: Sequence[str], function: Callable[[Table], T], everything: bool = False
    ) -> Partitioned[T]:
        FileFingerprint.verify_all(self._files)
        try:
            return self._read(self.names if everything else names, function)
        except KeyError as error:
            self._blame([name for name in self.names if repr(name) in str(error)])
            raise
        except (pa.ArrowException, OSError, UnicodeError, pd.errors.ParserError) as error:
            self._blame([])
            with reading("the Dask frame's files, of which gk.scan would name the one at fault"):
                raise error
        finally:
            FileFingerprint.verify_all(self._files)

    def _blame(self, lacking: Sequence[str]) -> None:
        """Raise an error that names the file at fault, which Dask's errors do not."""
        for fingerprint in self._parquet_files:
            with fingerprint.blamed(), reading(fingerprint.label):
                actual_names(
                    [*parquet.read_schema(fingerprint.path).names, *fingerprint.keys], lacking
                )

    def _read(self, names: Sequence[str], function: Callable[[Table], T]) -> Partitioned[T]:
        # Columns that are read later must match these row by row. But Dask's full optimizer merges
        # partitions according to the columns, and with no cluster its shuffle has no fixed order.
        with dask.config.set({} if self._cluster else {"dataframe.shuffle.method": "tasks"}):
            frames = self._picked(names).simplify().to_delayed(optimize_graph=False)
        inputs, task = [*enumerate(frames)], partial(_on_partition, function)
        if self._cluster:
            return self._cluster.keep_delayed(task, inputs)
        spool = disk.Spool()  # with no cluster, they go to disk as a scan's blocks do
        put = dask.delayed(alone()(lambda *item: spool.put(task(*item))))
        kept = dask.compute(*(put(*item) for item in inputs), scheduler="threads")
        return Partitioned(disk.Disk(), [(each,) for each in kept])

    @cached_property
    def _cluster(self) -> Cluster | None:
        """The cluster of the first read, since later columns must lie beside those."""
        with suppress(ValueError):
            return Cluster(get_client())
        return None

    def mapped(self, names: Sequence[str], function: Callable[[Table], Any]) -> Any:
        frame, task = self._picked(names), partial(_on_partition, function, None)
        return frame.map_partitions(task, meta=task(frame._meta), enforce_metadata=False)

    def collection(
        self,
        names: Sequence[str],
        function: Callable[[Table, int], Any],
        like: Partitioned[Any],
        counted: Callable[[Table], Mask] | None,
    ) -> Any:
        """Map the frame itself, since Dask would align any other by labels that may repeat."""
        FileFingerprint.verify_all(self._files)
        frame, none = self._picked(names), like.first(lambda result: result.iloc[:0])

        # This runs whenever the result is computed, which may be long after it was asked for.
        unchanged = dask.delayed(partial(FileFingerprint.verify_all, self._files))()

        def result(rows: pd.DataFrame, verified: None, *counts: pd.Series) -> Any:
            start = int(counts[0].iloc[0] - counts[1].iloc[0]) if counts and len(rows) else 0
            found = _on_partition(lambda table: function(table, start), None, rows)
            return none if found is None else found

        if counted is None:
            return frame.map_partitions(result, unchanged, meta=none, enforce_metadata=False)
        # The count is a column, since the optimizer may merge partitions and so renumber them.
        counted_rows = frame.map_partitions(
            lambda rows: pd.Series(_on_partition(counted, None, rows), rows.index, "int64"),
            meta=(None, "int64"),
            enforce_metadata=False,
        )
        counts = counted_rows.cumsum(), counted_rows
        return frame.map_partitions(result, unchanged, *counts, meta=none, enforce_metadata=False)

    def _picked(self, names: Sequence[str]) -> Any:
        labels = dict(zip(self.names, self._frame.columns, strict=True))
        picked = [labels[name] for name in actual_names(self.names, names)]
        # Picking copies the columns, and Dask's optimizer fails to pick from a categorized frame.
        whole = len(picked) == len(self.names) or self._steps("Categorize")
        return self._frame if whole else self._frame[picked]

    def _steps(self, kind: str) -> list[Any]:
        return [step for step in self._frame.expr.walk() if type(step).__name__.startswith(kind)]

    @cached_property
    def _files(self) -> list[FileFingerprint]:
        """The files that the frame reads, where this machine has them."""
        steps = self._steps("FromMap") + self._steps("Delayeds")
        paths = dict.fromkeys(path for step in steps for path in _local_files(step.operands))
        return [
            *self._parquet_files,
            *(FileFingerprint.of(path, shown(str(path)), ()) for path in paths),
        ]

    @cached_property
    def _parquet_files(self) -> list[FileFingerprint]:
        fingerprints = []
        for step in self._steps("ReadParquet"):
            given = step.path if isinstance(step.path, list | tuple) else [step.path]
            patterns, found = [str(path).removeprefix("file://") for path in given], []
            with suppress(InputError):  # they are elsewhere
                found = find_files(patterns, Path.cwd())
            refuse_versioned(found, patterns)
            fingerprints += [
                fingerprint for fingerprint in found if fingerprint.path.suffix in _SUFFIXES
            ] or found
        return fingerprints


def _local_files(argument: object) -> Iterator[Path]:
    """Yield the files among the arguments of Dask's tasks, as `read_csv` and `from_map` make."""
    match argument:
        case list() | tuple():
            for each in argument:
                yield from _local_files(each)
        case Delayed():
            yield from _local_files(list(argument.dask.values()))
        case Task():
            yield from _local_files(argument.args)
        case DataNode():
            yield from _local_files(argument.value)
        case OpenFile() if isinstance(argument.fs, LocalFileSystem):
            yield from _local_files(argument.path)
        case str() | Path() if os.path.isfile(argument):  # noqa: PTH113 (pathlib raises for long text)
            yield Path(argument).absolute()


def _on_partition(function: Callable[[Table], T], number: int | None, frame: pd.DataFrame) -> T:
    frame = frame.copy(deep=False)
    frame.attrs = {
        ORIGIN: RowLocation(part="a partition" if number is None else f"partition {number}")
    }
    return function(Pandas(frame))
