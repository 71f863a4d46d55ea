"""A Dask frame as a table in blocks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
from distributed import get_client

from glmkit.origin import ORIGIN, Origin
from glmkit.parts import cluster, disk
from glmkit.parts.base import Parts, T
from glmkit.tables.base import Blocks, Table, own_names
from glmkit.tables.memory import Pandas
from glmkit.threads import alone


class Partitions(Blocks):
    def __init__(self, frame: Any) -> None:
        self._frame = frame.copy()  # columns can be assigned in place
        self.names = [str(name) for name in frame.columns]

    def parts(
        self, names: Sequence[str], function: Callable[[Table], T], everything: bool = False
    ) -> Parts[T]:
        # Dask's full optimizer would merge partitions according to the columns that are picked.
        frames = (
            self._picked(self.names if everything else names)
            .simplify()
            .to_delayed(optimize_graph=False)
        )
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
        return self._frame if len(own) == len(self.names) else self._frame[own]  # which copies


def _on_partition(function: Callable[[Table], T], number: int | None, frame: pd.DataFrame) -> T:
    frame = frame.copy(deep=False)
    frame.attrs = {ORIGIN: Origin(part="a partition" if number is None else f"partition {number}")}
    return function(Pandas(frame))
