"""Compiled kernels, and the choice of when they are worth their cost.

Importing numba and loading kernels from its cache takes longer than most fits, and compiling them
takes far longer. So code that calls a kernel names a NumPy function that gives the same result, and
that function runs until the kernels would have saved what they cost. The savings are estimated from
the sizes of the work and not from a clock, so that a program takes the same path in every run.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

from glmkit.errors import InputError
from glmkit.threads import is_alone

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

LOADING_SECONDS = 0.4
COMPILING_SECONDS = 8.0
# A large fit that is repeated is likely to be so often, and what is compiled serves later runs.
REPEATED_SECONDS = 0.08
_FURTHER_PASSES = 4  # that are expected to follow any one


class Use(IntEnum):
    """Which kernels may run."""

    NONE = 0
    CACHED = 1
    ALL = 2


_SETTINGS = {"auto": None, "never": Use.NONE, "always": Use.ALL}


@dataclass
class _Savings:
    """The seconds that kernels save, or would have saved, in one fit."""

    total: float = 0.0
    largest: float = 0.0  # in one pass


@dataclass
class _State:
    use: Use = Use.NONE
    setting: Use | None = None
    total: float = 0.0  # the savings of the whole process
    current: _Savings = field(default_factory=_Savings)
    previous: _Savings = field(default_factory=_Savings)
    uncached: set[Callable[..., Any]] = field(default_factory=set)


class _Uncached(Exception):
    """A kernel would have to be compiled."""


_state = _State()
_cached_only = ContextVar("cached_only", default=False)


def kernel(*freedoms: str) -> Callable[[Function], Function]:
    """Compile a loop at its first call. Import a module of these late, since it imports numba."""
    import numba

    from glmkit.numba_cache import NoCache, OptionalCache

    def compile_(function: Function) -> Function:
        compiled = numba.njit(nogil=True, error_model="numpy", fastmath=set(freedoms))(function)
        try:
            compiled._cache = OptionalCache(function, _refuse)  # as cache=True does with its own
        except RuntimeError:
            compiled._cache = NoCache(_refuse)
        return compiled

    return compile_


def otherwise(
    in_numpy: Callable[..., Any],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Mark a function that calls kernels, and name the one that runs until those pay.

    It may be abandoned at the call of any kernel, so it changes no argument before its last one.
    """

    def decorate(with_kernels: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(with_kernels)
        def either(*args: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            if _state.use is Use.ALL:
                return with_kernels(*args, **keywords)
            if _state.use is Use.CACHED and with_kernels not in _state.uncached:
                token = _cached_only.set(True)
                try:
                    return with_kernels(*args, **keywords)
                except _Uncached:
                    _state.uncached.add(with_kernels)
                finally:
                    _cached_only.reset(token)
            return in_numpy(*args, **keywords)

        return either

    return decorate


def begin_fit() -> None:
    """Start counting the savings of another fit, and read GLMKIT_COMPILE."""
    if (setting := os.environ.get("GLMKIT_COMPILE") or "auto") not in _SETTINGS:
        raise InputError(f"GLMKIT_COMPILE is {setting!r}. Set it to auto, always or never.")
    state = _state
    state.previous, state.current, state.setting = state.current, _Savings(), _SETTINGS[setting]
    if state.setting is not None:
        _allow(state.setting)


def would_save(seconds: float) -> None:
    """Count what kernels save on the work that is about to start, and choose whether they run."""
    state, current, previous = _state, _state.current, _state.previous
    state.total, current.total = state.total + seconds, current.total + seconds
    current.largest = max(current.largest, seconds)
    if is_alone() or state.setting is not None:  # all the blocks of a pass take the same path
        return
    repeated = previous.total >= REPEATED_SECONDS and 2 * current.largest >= previous.largest
    expected = state.total + _FURTHER_PASSES * seconds
    if repeated or expected >= COMPILING_SECONDS:
        _allow(Use.ALL)
    elif state.use or expected >= LOADING_SECONDS:
        _allow(Use.CACHED)


def as_here(task: Callable[..., Result]) -> Callable[..., Result]:
    """Return a task that uses the same kernels in another process as it would in this one."""
    return partial(_run_with, _state.use, task)


def _run_with(use: Use, task: Callable[..., Result], *args: Any) -> Result:
    _allow(use)
    return task(*args)


def _allow(use: Use) -> None:
    _state.use = use
    if use is Use.ALL:
        _state.uncached.clear()


def _refuse() -> None:
    if _cached_only.get():
        raise _Uncached
