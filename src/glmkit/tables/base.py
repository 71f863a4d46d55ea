"""What a model asks of its data, and how it finds its columns there."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from glmkit.arrays import Mask
from glmkit.errors import InputError, shown, unknown
from glmkit.execution.base import Partitioned, T
from glmkit.tables.names import spelled


class Table(Protocol):
    @property
    def names(self) -> list[str]: ...

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        """Return these columns, safe from any later change to the user's data."""
        ...


class PartitionedTable(ABC):
    """A table that is never in memory all at once."""

    names: list[str]
    paths: Sequence[Path] = ()

    @abstractmethod
    def parts(
        self, names: Sequence[str], function: Callable[[Table], T], everything: bool = False
    ) -> Partitioned[T]:
        """Read these columns once, or `everything` with them, and keep a function of each block."""

    def with_codes(self, names: Collection[str]) -> PartitionedTable:
        """Return a table in which these columns keep numerals such as 007, if it is of text."""
        return self

    def mapped(self, names: Sequence[str], function: Callable[[Table], Any]) -> Any:
        """Return a lazy result for each row, from a function of these columns."""
        raise _no_collection()

    def collection(
        self,
        names: Sequence[str],
        function: Callable[[Table, int], Any],
        like: Partitioned[Any],
        counted: Callable[[Table], Mask] | None,
    ) -> Any:
        """Return a lazy result from a function whose values are `like` those, or None.

        The function is told how many rows before its block are `counted`.
        """
        raise _no_collection()


def _no_collection() -> InputError:
    return InputError(
        "These rows are streamed, so a result for each of them is not gathered in memory. Name a "
        'file to write it to, as in predict(output="means.parquet").'
    )


def in_memory(table: Table | PartitionedTable, wanted: str, advice: str) -> Table:
    if isinstance(table, PartitionedTable):
        raise InputError(f"{wanted} needs the rows in memory, and these are not. {advice}")
    return table


def actual_names(given: Sequence[str], names: Sequence[str], place: str = "") -> list[str]:
    """Return the names as the table spells them, which may be in another letter case."""
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"A column is given by its name, not by a {type(name).__name__}.")
    known = spelled(given, names)
    actual = dict(zip(known, given, strict=True))
    counts = Counter(known) if len(actual) < len(known) else dict.fromkeys(known, 1)
    for name in names:
        if name not in counts:
            raise unknown("column", name, counts)
        if counts[name] > 1:
            raise InputError(
                f"{counts[name]} columns are named {shown(name)}{place}. Rename all but one."
            )
    return [actual[name] for name in names]
