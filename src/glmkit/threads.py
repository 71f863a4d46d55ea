"""Run a function over items on a thread per core, with results in the items' order."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from glmkit.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    if (wanted := os.environ.get("GLMKIT_THREADS", "")) != "":
        if not wanted.isdecimal() or int(wanted) < 1:
            raise InputError(f"GLMKIT_THREADS is {wanted!r}. Set it to 1 or more, or unset it.")
        return int(wanted)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    if len(items) <= 1:
        yield from map(function, items)
        return
    threads = min(thread_count(), len(items))
    with single_blas_thread(), ThreadPoolExecutor(threads) as pool:
        # A short queue bounds the results held at once, and lets Ctrl-C stop promptly.
        running: deque[Future[Result]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


_controller = cache(ThreadpoolController)
_lock = threading.Lock()


@contextmanager
def single_blas_thread() -> Iterator[None]:
    """The setting belongs to the process, so one holder at a time changes and restores it."""
    if not _lock.acquire(blocking=False):
        yield
        return
    try:
        with _controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _lock.release()
