"""Parts in a temporary file, of which a few at a time are in memory."""

from __future__ import annotations

import functools
import mmap
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from glmkit.errors import InputError, shown
from glmkit.execution.base import Item, T
from glmkit.progress import counting
from glmkit.threads import in_order

_ALIGNMENT = 64


@dataclass(frozen=True, eq=False)
class Disk:
    verify: Callable[[], None] = lambda: None  # before each pass, that the data are as they were

    def each(self, task: Callable[..., T], items: Iterable[Item]) -> Iterator[T]:
        # A result that shared an array with its part would keep that mapped, and each mapping
        # counts towards the limit on open files. So results are copied.
        return self._pass(lambda *item: pickle.loads(pickle.dumps(task(*item), 5)), items)

    def reduce(
        self, task: Callable[..., T], items: Sequence[Item], combine: Callable[[T, T], T]
    ) -> T:
        return functools.reduce(combine, self.each(task, items))

    def keep(self, task: Callable[..., object], items: Iterable[Item]) -> list[Item]:
        spool = Spool()
        return list(self._pass(lambda *item: (spool.put(task(*item)),), items))

    def _pass(self, task: Callable[..., T], items: Iterable[Item]) -> Iterator[T]:
        self.verify()
        results = in_order(lambda item: _run(task, *item), items)
        return counting(results, len(items) if isinstance(items, Sequence) else None, at_once=True)

    def __reduce__(self) -> NoReturn:
        raise InputError("Streamed rows cannot be pickled with their fit. Use fit.save(path).")


def _run(task: Callable[..., T], *item: Any) -> T:
    return task(*(x.load() if isinstance(x, Spooled) else x for x in item))


class Spool:
    """A temporary file with no name, which the system takes back however the process ends."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (as long as this lives)
        self._end, self._lock = 0, threading.Lock()
        weakref.finalize(self, self.file.close)

    def put(self, value: object) -> Spooled:
        buffers: list[pickle.PickleBuffer] = []
        head = pickle.dumps(value, 5, buffer_callback=buffers.append)
        chunks, spans, size = [memoryview(head), *(b.raw() for b in buffers)], [], 0
        for chunk in chunks:
            size += -size % _ALIGNMENT
            spans.append(slice(size, size := size + len(chunk)))
        with self._lock:
            start, self._end = self._end, self._end + size + -size % mmap.ALLOCATIONGRANULARITY
            try:
                for chunk, span in zip(chunks, spans, strict=True):
                    self.file.seek(start + span.start)
                    while chunk:
                        chunk = chunk[self.file.write(chunk) :]
                self.file.truncate(self._end)
            except OSError as error:
                raise InputError(
                    f"Cannot keep the encoded rows in {shown(tempfile.gettempdir())}: "
                    f"{error.strerror}. Set TMPDIR to a folder on a disk with more room."
                ) from None
        return Spooled(self, start, spans)


@dataclass(frozen=True, eq=False)
class Spooled:
    spool: Spool
    start: int
    spans: list[slice]

    def load(self) -> Any:
        """Return the value with its arrays memory-mapped, so that unused ones cost nothing."""
        file, size = self.spool.file.fileno(), self.spans[-1].stop
        view = memoryview(mmap.mmap(file, size, access=mmap.ACCESS_COPY, offset=self.start))
        head, *buffers = (view[span] for span in self.spans)
        return pickle.loads(head, buffers=buffers)
