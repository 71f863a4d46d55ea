"""A limit on the passes over the rows, for a fit that is only being tried.

Unlike a limit on time, it gives the same outcome on every machine.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from glmkit.errors import ConvergenceError

_allowed: ContextVar[Iterator[int] | None] = ContextVar("allowed", default=None)


@contextmanager
def at_most(passes: int) -> Iterator[None]:
    """Make each pass in memory, after so many, raise a `ConvergenceError`."""
    token = _allowed.set(iter(range(passes)))
    try:
        yield
    finally:
        _allowed.reset(token)


def count_pass() -> None:
    if (allowed := _allowed.get()) and next(allowed, None) is None:
        raise ConvergenceError("The fit needs more passes over the rows than it is allowed.")
