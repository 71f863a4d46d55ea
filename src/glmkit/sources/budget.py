"""A limit on the passes over the rows, for a fit that is only being tried.

Unlike a limit on time, it gives the same outcome on every machine.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from glmkit.errors import ConvergenceError


@dataclass
class Passes:
    most: int
    made: int = 0


_current: ContextVar[Passes | None] = ContextVar("passes", default=None)


@contextmanager
def at_most(passes: int) -> Iterator[Passes]:
    """Count the passes in memory, and make each one after so many raise a `ConvergenceError`."""
    token = _current.set(count := Passes(passes))
    try:
        yield count
    finally:
        _current.reset(token)


def count_pass() -> None:
    if count := _current.get():
        count.made += 1
        if count.made > count.most:
            raise ConvergenceError("The fit needs more passes over the rows than it is allowed.")
