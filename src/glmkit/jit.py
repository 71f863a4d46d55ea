"""The decorator that compiles a loop. Import this late, since numba is slow to import."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])

_CACHE_ERRORS = (OSError, EOFError, pickle.UnpicklingError)


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """A cache that is damaged, or whose disk is full, costs only the time to compile."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(*_CACHE_ERRORS):
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(*_CACHE_ERRORS):
            super().save_overload(signature, compiled)


def kernel(*freedoms: str) -> Callable[[Function], Function]:
    def compile_(function: Function) -> Function:
        compiled = numba.njit(nogil=True, error_model="numpy", fastmath=set(freedoms))(function)
        with suppress(RuntimeError):  # there is no folder in which to keep a cache
            compiled._cache = _OptionalCache(function)  # as cache=True does with numba's own
        return compiled

    return compile_
