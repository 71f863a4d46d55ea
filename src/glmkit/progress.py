"""Progress on standard error, shown on a terminal or in a notebook and otherwise silent."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from glmkit.errors import InputError, printable, shown
from glmkit.threads import is_alone

T = TypeVar("T")
PATIENCE = 1.0  # seconds before work in memory counts as long
_PAUSE = 0.1  # between updates


class _Display:
    """One line, which appears only once the work is known to be long."""

    def __init__(self, wanted: bool | None, step: str) -> None:
        self.wanted, self.step, self.passes = wanted, step, 0
        self.closing = ExitStack()
        self._begun, self._updated = time.monotonic(), 0.0
        self._write: Callable[[str], None] | None = None

    def announce(self, step: str) -> None:
        self.step, self.passes, self._updated = step, 0, 0.0
        self.show("", at_once=True)
        if self.wanted and self._write is _nothing:
            print(printable(step), file=sys.stderr)

    def show(self, detail: str, at_once: bool) -> None:
        now = time.monotonic()
        if self._write is None and (at_once or now - self._begun > PATIENCE):
            self._write = _nothing if self.wanted is False else self._open()
        if self._write and now - self._updated > _PAUSE:
            self._updated = now
            self._write(printable(self.step) + detail)

    def _open(self) -> Callable[[str], None]:
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        if console.is_jupyter:  # where rich would need widgets
            from IPython.display import display

            handle = display({"text/plain": ""}, raw=True, display_id=True)
            self.closing.callback(handle.update, {"text/plain": ""}, raw=True)
            return lambda text: handle.update({"text/plain": text}, raw=True)
        if not console.is_interactive:
            return _nothing
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False)
        options: Any = {"transient": True, "redirect_stdout": False, "redirect_stderr": False}
        line = Progress(*columns, TimeElapsedColumn(), console=console, **options)
        task = self.closing.enter_context(line).add_task(printable(self.step), total=None)
        return lambda text: line.update(task, description=text)


def _nothing(text: str) -> None:
    pass


_current: ContextVar[_Display | None] = ContextVar("display", default=None)


@contextmanager
def progress(wanted: bool | None, step: str = "") -> Iterator[Callable[[str], None]]:
    """Yield a function to call with each step as it begins. True also logs the steps.

    Within another, it leaves the line to that one.
    """
    if wanted not in (None, True, False):
        raise InputError(f"progress must be True, False or None, not {shown(wanted)}.")
    if _current.get() or is_alone():
        yield _nothing
        return
    token = _current.set(display := _Display(wanted, step))
    try:
        with display.closing:
            if wanted and step:
                display.announce(step)
            yield display.announce
    finally:
        _current.reset(token)


def counting(results: Iterable[T], total: int | None, at_once: bool = False) -> Iterator[T]:
    """Yield the results of one pass over the rows, counting them on any progress line."""
    if not (display := _current.get()):
        yield from results
        return
    display.passes += 1
    label = f": pass {display.passes}"
    display.show(label, at_once)
    for done, result in enumerate(results, 1):
        display.show(
            f"{label}, {done / total:.0%}" if total else f"{label}, block {done:,}", at_once
        )
        yield result
