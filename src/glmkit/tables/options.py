"""The options for reading a file, and the phrases by which messages offer them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from glmkit.errors import InputError, shown, unknown
from glmkit.tables.names import folded

_CHOICES = {
    "decimal": (".", ","),
    "na": ("missing", "label"),
    "dates": ("dmy", "mdy", "ymd"),
    "totals": ("none",),
}


@dataclass(frozen=True)
class Conventions:
    """The way in which a fitted file was read, which settles the same doubts in new rows."""

    decimal: str | None = None
    na: str | None = None
    dates: str | None = None
    text: tuple[str, ...] = ()


@dataclass(frozen=True)
class Options:
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    na: str | None = None
    dates: str | None = None
    text: Sequence[str] = ()
    totals: str | None = None
    usual: Conventions = Conventions()  # for what neither an option nor the file itself settles

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (given := getattr(self, name)) not in (None, *choices):
                wanted = " or ".join(map(shown, choices))
                raise InputError(f"{name} must be {wanted}, not {shown(given)}.")

    def require_text_columns(self, names: Sequence[str]) -> None:
        known = set(map(folded, names))
        if absent := [name for name in self.text if folded(name) not in known]:
            raise unknown("column", absent[0], names)

    def refuse(self, kind: str, *names: str) -> None:
        if given := [name for name in names if getattr(self, name) is not None]:
            raise InputError(f"The {given[0]} option does not apply to {kind}. Leave it out.")


def as_names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else [str(name) for name in given]


def option(name: str, *values: str) -> str:
    """Return the phrase by which a message offers an option."""
    flags = " or ".join(f"--{name} {value}" for value in values)
    return f"{flags} (in Python, gk.read(path, {name}=...))"


def first(cells: pd.Series) -> str:
    """Describe the first of some offending cells, whose index is named "line" or "row"."""
    return f"{shown(cells.iloc[0])} on {cells.index.name} {cells.index[0]}"
