"""Run a function over items on a thread per core, with results in the items' order."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context, ContextVar
from functools import cache
from typing import Any, TypeVar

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
    if is_alone() or (isinstance(items, Sized) and len(items) <= 1):
        yield from map(function, items)
        return
    if (threads := thread_count()) == 1:
        context = Context()  # as fresh as a thread's
        context.run(_alone.set, True)
        with single_blas_thread():
            yield from (context.run(function, item) for item in items)
        return
    pool = ThreadPoolExecutor(threads, "glmkit", _alone.set, (True,))
    with single_blas_thread():
        try:
            # A short queue bounds the results held at once.
            running: deque[Future[Result]] = deque()
            for item in items:
                running.append(pool.submit(function, item))
                if len(running) > 2 * threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)  # so that an error or Ctrl-C stops it promptly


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
