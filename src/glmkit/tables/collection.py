"""A Dask frame as a table in blocks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from distributed import get_client
from pyarrow import parquet

from glmkit.errors import InputError
from glmkit.origin import ORIGIN, Origin
from glmkit.parts import cluster, disk
from glmkit.parts.base import Parts, T
from glmkit.tables.base import Blocks, Table, own_names
from glmkit.tables.files import reading
from glmkit.tables.memory import Pandas
from glmkit.tables.scan import scan
from glmkit.tables.stamps import Stamp
from glmkit.threads import alone


class Partitions(Blocks):
    def __init__(self, frame: Any) -> None:
        self._frame = frame.copy()  # columns can be assigned in place
        self.names = [str(name) for name in frame.columns]
        self._steps = {type(step).__name__: step for step in frame.expr.walk()}

    @cached_property
    def paths(self) -> list[Path]:  # type: ignore[override]
        return [stamp.path for stamp in self._files()]

    def parts(
        self, names: Sequence[str], function: Callable[[Table], T], everything: bool = False
    ) -> Parts[T]:
        try:
            return self._read(self.names if everything else names, function)
        except (pa.ArrowException, OSError, UnicodeError, pd.errors.ParserError) as error:
            for stamp in self._files():  # Arrow's error does not say which
                with reading(stamp.label):
                    parquet.read_metadata(stamp.path)
            with reading("the Dask frame's files, of which gk.scan would name the one at fault"):
                raise error

    def _read(self, names: Sequence[str], function: Callable[[Table], T]) -> Parts[T]:
        # Dask's full optimizer would merge partitions according to the columns that are picked.
        frames = self._picked(names).simplify().to_delayed(optimize_graph=False)
        inputs, task = [*enumerate(frames)], partial(_on_partition, function)
        try:
            client = get_client()
        except ValueError:  # with no cluster, they go to disk as a scan's blocks do
            spool = disk.Spool()
            put = dask.delayed(alone()(lambda *item: spool.put(task(*item))))
            kept = dask.compute(*(put(*item) for item in inputs), scheduler="threads")
            return Parts(disk.Disk(), [(each,) for each in kept])
        return cluster.Cluster(client).keep_delayed(task, inputs)

    def mapped(self, names: Sequence[str], function: Callable[[Table], Any]) -> Any:
        """A lazy collection with the frame's own partitions."""
        frame, task = self._picked(names), partial(_on_partition, function, None)
        return frame.map_partitions(task, meta=task(frame._meta), enforce_metadata=False)

    def collection(self, parts: Parts[Any]) -> Any:
        meta = parts.first(lambda result: result.iloc[:0])
        if isinstance(parts.store, cluster.Cluster):
            blocks = cluster.delayed(parts)
        else:
            blocks = [dask.delayed(partial(disk.run, parts.function, *x))() for x in parts.items]
        return dd.from_delayed(blocks, meta, verify_meta=False)

    def _picked(self, names: Sequence[str]) -> Any:
        labels = dict(zip(self.names, self._frame.columns, strict=True))
        own = [labels[name] for name in own_names(self.names, names)]
        # Picking copies the columns, and Dask's optimizer fails to pick from a categorized frame.
        whole = len(own) == len(self.names) or "Categorize" in self._steps
        return self._frame if whole else self._frame[own]

    def _files(self) -> list[Stamp]:
        """The Parquet files that the frame reads, where this machine has them."""
        steps = (step for name, step in self._steps.items() if name.startswith("ReadParquet"))
        with suppress(InputError):
            return [stamp for step in steps for stamp in scan(step.path).files()]
        return []


def _on_partition(function: Callable[[Table], T], number: int | None, frame: pd.DataFrame) -> T:
    frame = frame.copy(deep=False)
    frame.attrs = {ORIGIN: Origin(part="a partition" if number is None else f"partition {number}")}
    return function(Pandas(frame))
