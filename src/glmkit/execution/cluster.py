"""Parts on the workers of a Dask cluster. Dask schedules the tasks, and redoes lost ones."""

from __future__ import annotations

import functools
import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any, NoReturn

import cloudpickle
import dask
from dask.task_spec import DataNode, Task, TaskRef
from distributed import Client, as_completed

from glmkit.errors import InputError
from glmkit.execution import heap
from glmkit.execution.base import Item, Partitioned, T
from glmkit.jit import as_here
from glmkit.progress import counting
from glmkit.threads import alone

_BRANCHES = 8  # of the tree in which results are combined


@dataclass(frozen=True, eq=False)
class Cluster:
    client: Client

    def each(self, task: Callable[..., T], items: Sequence[Item]) -> Iterator[T]:
        def results() -> Iterator[T]:
            step = 2 * max(1, sum(self.client.nthreads().values()))
            for at in range(0, len(items), step):
                graph, keys = _graph(_run, task, items[at : at + step])
                yield from self._results(graph, keys)

        return counting(results(), len(items), at_once=True)

    def reduce(
        self, task: Callable[..., T], items: Sequence[Item], combine: Callable[[T, T], T]
    ) -> T:
        graph, keys = _graph(_run, task, items)
        while len(keys) > _BRANCHES:  # the last of the tree is added here, which saves a round trip
            groups = [keys[at : at + _BRANCHES] for at in range(0, len(keys), _BRANCHES)]
            keys = _keys("sum", len(groups))
            for key, group in zip(keys, groups, strict=True):
                graph[key] = Task(key, _combine, combine, *map(TaskRef, group))
        (results,) = counting(map(self._results, [graph], [keys]), None, True)
        return functools.reduce(combine, results)

    def keep(self, task: Callable[..., object], items: Iterable[Item]) -> list[Item]:
        """Submit the tasks without waiting, since the next pass waits and raises any error."""
        return [(future,) for future in self._submit(*_graph(_keep, task, list(items)))]

    def keep_delayed(
        self, task: Callable[..., T], inputs: Sequence[tuple[Any, ...]]
    ) -> Partitioned[T]:
        """Persist a task's results for delayed inputs, which are dropped once it has run."""
        job, keep = dask.delayed(cloudpickle.dumps(task)), dask.delayed(_keep, name="glmkit-read")
        futures = self.client.compute([keep(job, *item) for item in inputs], optimize_graph=False)
        return Partitioned(self, self._finished(futures))

    def __reduce__(self) -> NoReturn:
        raise InputError("Rows on a cluster cannot be pickled with their fit. Use fit.save(path).")

    def _results(self, graph: dict[Any, Any], keys: list[Any]) -> list[Any]:
        try:
            return self.client.gather(self._submit(graph, keys))
        except CancelledError:
            raise InputError(
                "The Dask cluster has given up the rows of this fit, as it does when it is "
                "restarted. Fit again."
            ) from None

    def _submit(self, graph: dict[Any, Any], keys: list[Any]) -> list[Any]:
        if self.client.status != "running":
            raise InputError(
                "The rows of this fit were on a Dask cluster whose client is closed. Do this while "
                "it is open, or fit again."
            )
        # A covariance matrix may be large, and there is no smaller way to send it.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return self.client.get(graph, keys, sync=False)

    def _finished(self, futures: list[Any]) -> list[Item]:
        for future in counting(as_completed(futures, loop=self.client.loop), len(futures), True):
            if future.status != "finished" and future.exception():
                future.result()
        return [(future,) for future in futures]


@dataclass(frozen=True, eq=False)
class _Kept:
    """A value with its size, which Dask needs to leave it on its worker and spill it in time."""

    value: Any
    size: int

    def __sizeof__(self) -> int:
        return self.size


def _graph(
    function: Callable[..., object], task: Callable[..., object], items: Sequence[Item]
) -> tuple[dict[Any, Any], list[Any]]:
    job, graph = cloudpickle.dumps(as_here(task)), {}
    if len(items) > _BRANCHES**2:  # sent once to each worker, for the price of a round trip
        (key,) = _keys("task", 1)
        job, graph = TaskRef(key), {key: DataNode(key, job)}
    keys = _keys(function.__name__.strip("_"), len(items))
    tasks = {k: Task(k, function, job, *item) for k, item in zip(keys, items, strict=True)}
    return graph | tasks, keys


def _keys(name: str, count: int) -> list[tuple[str, int]]:
    token = f"glmkit-{name}-{uuid.uuid4().hex}"
    return [(token, k) for k in range(count)]


def _run(job: bytes, *item: Any) -> Any:
    with heap.reused():
        return _call(job, *item)


def _call(job: bytes, *item: Any) -> Any:
    with alone():  # Dask has given this task one core
        return pickle.loads(job)(*(x.value if isinstance(x, _Kept) else x for x in item))


def _keep(job: bytes, *item: Any) -> _Kept:
    buffers: list[pickle.PickleBuffer] = []
    head = pickle.dumps(value := _call(job, *item), 5, buffer_callback=buffers.append)
    return _Kept(value, len(head) + sum(len(buffer.raw()) for buffer in buffers))


def _combine(combine: Callable[[T, T], T], *results: T) -> T:
    return functools.reduce(combine, results)
