"""numba's cache of machine code, made safe to fail. Import this late: numba is slow to import."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache, NullCache

_CACHE_ERRORS = (OSError, EOFError, pickle.UnpicklingError)


class OptionalCache(FunctionCache):  # type: ignore[misc]
    """A cache that is damaged, or whose disk is full, costs only the time to compile."""

    def __init__(self, function: Callable[..., Any], on_miss: Callable[[], None]) -> None:
        super().__init__(function)
        self._on_miss = on_miss

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(*_CACHE_ERRORS):
            # The index is read first, since numba prepares its compiler before it looks there.
            if self._cache_file._load_index() and (
                found := super().load_overload(signature, context)
            ):
                return found
        self._on_miss()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(*_CACHE_ERRORS):
            super().save_overload(signature, compiled)


class NoCache(NullCache):  # type: ignore[misc]
    """Stands in where there is no folder in which to keep a cache."""

    def __init__(self, on_miss: Callable[[], None]) -> None:
        self._on_miss = on_miss

    def load_overload(self, signature: Any, context: Any) -> None:
        self._on_miss()
