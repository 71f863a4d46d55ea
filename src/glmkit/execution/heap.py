"""Let a Dask worker reuse the memory that one task frees.

Dask sets MALLOC_TRIM_THRESHOLD_, under which glibc gives every large array's pages back to the
system when it is freed. A pass would then spend half of its time in being given them again.
"""

from __future__ import annotations

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_TRIM, _MMAP = -1, -3  # mallopt's names for the two thresholds
_USUAL_MMAP = 1 << 17
_KEPT = {_TRIM: 1 << 27, _MMAP: 1 << 25}  # bytes


class _Tasks:
    """The setting belongs to the process: the first task changes it, and the last restores it."""

    lock = threading.Lock()
    running = 0


@cache
def _usual() -> dict[int, int]:
    """Return the thresholds that this process started with, or none if they are not Dask's."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    tuned = {"MALLOC_MMAP_THRESHOLD_", "GLIBC_TUNABLES"} & os.environ.keys()
    if not trim.isdecimal() or int(trim) >= _KEPT[_TRIM] or tuned:
        return {}
    return {_TRIM: int(trim), _MMAP: _USUAL_MMAP} if platform.libc_ver()[0] == "glibc" else {}


@contextmanager
def reused() -> Iterator[None]:
    """Keep freed memory meanwhile, and then give it back."""
    if not (usual := _usual()):
        yield
        return
    libc = ctypes.CDLL(None)
    with _Tasks.lock:
        _Tasks.running += 1
        for setting in _KEPT.items():
            libc.mallopt(*setting)
    try:
        yield
    finally:
        with _Tasks.lock:
            _Tasks.running -= 1
            if not _Tasks.running:
                for setting in usual.items():
                    libc.mallopt(*setting)
                libc.malloc_trim(0)
