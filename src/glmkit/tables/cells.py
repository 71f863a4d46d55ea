"""A table of text, from a file or a sheet. Only the columns in use are given a type."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from glmkit.errors import InputError
from glmkit.origin import ORIGIN, Origin
from glmkit.tables import numerals
from glmkit.tables.header import HEAD
from glmkit.tables.options import Options, first
from glmkit.tables.reading import Reading

_TOTAL = r"(?i)((grand )?totals?|sum|summe|gesamt|合计|总计):?"


@dataclass(frozen=True, eq=False)
class Cells:
    header: dict[int, str]  # by position; a column with no name, such as row numbers, is left out
    line: int  # of the header
    cells: pd.DataFrame  # stripped text, indexed by line or row number
    options: Options
    continental: bool  # the file looks like one in which 1.234 is a thousand and more
    factors: frozenset[str] = frozenset()  # folded names, whose words among numbers are not strays
    paths: Sequence[Path] = ()

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        line: int,
        body: pd.DataFrame,
        options: Options,
        continental: bool,
        ends: bool = True,
    ) -> Cells:
        """`ends` says that the table does, where these rows do."""
        header = {k: " ".join(name.split()) for k, name in enumerate(names) if name.strip()}
        body = body.apply(lambda column: column.str.strip()) if len(body) else body
        body = body[(body != "").any(axis=1)]
        if ends:
            _refuse_total(body)
        return cls(header, line, body, options, continental)

    @property
    def names(self) -> list[str]:
        return list(self.header.values())

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        position = {name: k for k, name in self.header.items()}
        typed = {name: self.reading.typed(name, self.cells[position[name]]) for name in names}
        frame = pd.DataFrame(typed, index=self.cells.index).reset_index(drop=True)
        frame.attrs[ORIGIN] = Origin(self.cells.index)
        return frame

    @cached_property
    def reading(self) -> Reading:
        return Reading(self.options, self._presumed_mark(), self.factors)

    def _presumed_mark(self) -> str:
        """That of the file's other numbers, which settles 1,234 only as a decimal."""
        if not self.continental:
            return "."
        sample = pd.Series(self.cells.iloc[:HEAD].to_numpy().ravel(), dtype="str")
        return marks if len(marks := numerals.evident_marks(sample)) == 1 else ""


def normalized(text: str) -> str:
    """Cells that look the same must be the same level, whichever program wrote them."""
    for invisible in "\ufeff\u200b":
        text = text.replace(invisible, "")
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _refuse_total(body: pd.DataFrame) -> None:
    """It would pass for one more observation, unless the model used the column with its label."""
    if len(body) < 3:
        return
    last = body.iloc[-1]
    column = body[(last != "").idxmax()]
    if column.iloc[-1:].str.fullmatch(_TOTAL).all() and (column == column.iloc[-1]).sum() == 1:
        raise InputError(
            f"The table ends with {first(column.iloc[-1:])}, which looks like a row of totals. "
            "Remove that row or, if it is an observation, change its label."
        )
