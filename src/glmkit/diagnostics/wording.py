"""The size of an effect in words, which stays short and true however large the effect is."""

from __future__ import annotations

_LARGEST = 10_000


def size(x: float, form: str, about: bool = False) -> str:
    """Write a number in this format, or give a bound if it is huge or infinite."""
    largest, unit = (_LARGEST / 100, "%") if form.endswith("%") else (_LARGEST, "")
    if abs(x) > largest:
        return f"over {_LARGEST:,}{unit}" if x > 0 else f"below -{_LARGEST:,}{unit}"
    return f"{'about ' if about else ''}{x:z,{form}}"
