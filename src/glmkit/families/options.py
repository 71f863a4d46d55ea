"""Check the constants that a user gives a family."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real

from glmkit.errors import InputError, shown


def number(
    options: Mapping[str, object],
    name: str,
    low: float,
    high: float,
    rule: str,
    closed: bool = False,
) -> float | None:
    """Return a value above `low` and below `high` (or at it, if `closed`), or None if free."""
    value = options.get(name)
    if value is None or (isinstance(value, str) and value == "estimate"):
        return None
    real = isinstance(value, Real) and not isinstance(value, bool)
    if real and (low < (given := float(value)) < high or (closed and given == high)):  # type: ignore[arg-type]
        return given
    raise InputError(f'{name} must be {rule}, or "estimate", not {shown(value)}.')


def levels(options: Mapping[str, object]) -> tuple[object, ...]:
    value = options.get("levels")
    if value is None:
        return ()
    given = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | set) else ()
    if len(set(map(str, given))) < max(len(given), 2):
        raise InputError(f"levels must list two or more classes, once each, not {shown(value)}.")
    return given


def position(value: object, classes: Sequence[object]) -> int | None:
    """Where a class is. Text such as "2", from the command line, also finds the number."""
    for k, known in enumerate(classes):
        if value == known or (
            isinstance(value, str) and value in (str(known), f"{known}".removesuffix(".0"))
        ):
            return k
    return None
