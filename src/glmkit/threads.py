"""Run a function over items on a thread per core, with results in the items' order."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import Context, ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Generic, TypeVar

from threadpoolctl import ThreadpoolController

from glmkit.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_alone = ContextVar("alone", default=False)


def thread_count() -> int:
    if (wanted := os.environ.get("GLMKIT_THREADS", "")) != "":
        if not wanted.isdecimal() or int(wanted) < 1:
            raise InputError(f"GLMKIT_THREADS is {wanted!r}. Set it to 1 or more, or unset it.")
        return int(wanted)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield the function's result for each item. The calling thread is one of those that work.

    A caller that only waited would take the GIL from the others each time that it woke.
    """
    if is_alone() or (isinstance(items, Sized) and len(items) <= 1):
        yield from map(function, items)
        return
    if (threads := thread_count()) == 1:
        with single_blas_thread():
            yield from (_run_alone(function, item) for item in items)
        return
    pool, jobs = _pool(threads - 1, os.getpid()), deque[_Job[Result]]()
    with single_blas_thread():
        try:
            for item in items:
                run = partial(_run_alone, function, item)
                jobs.append(_Job(run, pool.submit(run)))
                if len(jobs) > 2 * threads:  # a short queue bounds the results held at once
                    yield _first_result(jobs)
            while jobs:
                yield _first_result(jobs)
        finally:  # so that an error or Ctrl-C stops it promptly
            wait([job.future for job in jobs if not job.future.cancel()])


@dataclass
class _Job(Generic[Result]):
    run: Callable[[], Result]
    future: Future[Result]


def _first_result(jobs: deque[_Job[Result]]) -> Result:
    """Remove the first job. Until it has ended, run those that no other thread has begun."""
    for job in jobs:
        if jobs[0].future.done():
            break
        if job.future.cancel():
            job.future = Future()
            try:
                job.future.set_result(job.run())
            except Exception as error:  # an earlier item's error must come first
                job.future.set_exception(error)
                break
    result = jobs[0].future.result()
    jobs.popleft()
    return result


def _run_alone(function: Callable[[Item], Result], item: Item) -> Result:
    context = Context()  # so that it does not matter which thread this is
    context.run(_alone.set, True)
    return context.run(function, item)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Return threads that are kept between passes. A forked process needs its own."""
    return ThreadPoolExecutor(threads, "glmkit")


def is_alone() -> bool:
    """Tell whether this thread is one of several that share the work, and so starts no more."""
    return _alone.get()


@contextmanager
def alone() -> Iterator[None]:
    token = _alone.set(True)
    try:
        with single_blas_thread():
            yield
    finally:
        _alone.reset(token)


class _Blas:
    """The setting belongs to the process: the first holder changes it, and the last restores it."""

    lock = threading.Lock()
    holders = 0
    threads: tuple[int, ...] = ()  # that each library had


@cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401 (it has a BLAS of its own, which must be loaded to be found)

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def single_blas_thread() -> Iterator[None]:
    with _Blas.lock:
        if not _Blas.holders:
            # Directly, since threadpoolctl's own limit would cost a small fit a twentieth more.
            _Blas.threads = tuple(library.get_num_threads() for library in _libraries())
            for library in _libraries():
                library.set_num_threads(1)
        _Blas.holders += 1
    try:
        yield
    finally:
        with _Blas.lock:
            _Blas.holders -= 1
            if not _Blas.holders:
                for library, count in zip(_libraries(), _Blas.threads, strict=True):
                    library.set_num_threads(count)
