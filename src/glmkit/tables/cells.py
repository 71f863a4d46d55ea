"""A table of text, from a file or a sheet. Only the columns in use are given a type."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from glmkit.row_location import ORIGIN, RowLocation
from glmkit.tables import dates, numerals, totals
from glmkit.tables.column_types import ColumnTypes
from glmkit.tables.header import HEAD
from glmkit.tables.names import folded
from glmkit.tables.options import Conventions, Options


@dataclass(frozen=True, eq=False)
class Cells:
    header: dict[int, str]  # by position; a column with no name, such as row numbers, is left out
    line: int  # of the header
    cells: pd.DataFrame  # stripped text, indexed by line or row number
    options: Options
    continental: bool  # the file looks like one in which 1.234 is a thousand and more
    factors: frozenset[str] = frozenset()  # folded names, whose words among numbers are not strays
    paths: Sequence[Path] = ()
    codes: frozenset[str] = frozenset()  # folded names, whose numerals are never used as numbers

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        line: int,
        body: pd.DataFrame,
        options: Options,
        continental: bool,
        whole: bool = True,
    ) -> Cells:
        """`whole` says that these are all the table's rows."""
        header = {k: " ".join(name.split()) for k, name in enumerate(names) if name.strip()}
        body = body.apply(lambda column: column.str.strip()) if len(body) else body
        body = body[(body != "").any(axis=1)]
        table = cls(header, line, body, options, continental)
        if whole:
            totals.refuse_labelled_total(body)
            totals.Suspects.of(body, table.numeric_marks).refuse_totals()
        return table

    @property
    def names(self) -> list[str]:
        return list(self.header.values())

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        position = {name: k for k, name in self.header.items()}
        typed = {name: self.reading.typed(name, self.cells[position[name]]) for name in names}
        frame = pd.DataFrame(typed, index=self.cells.index).reset_index(drop=True)
        frame.attrs[ORIGIN] = RowLocation(self.cells.index)
        return frame

    def with_codes(self, names: Collection[str]) -> Cells:
        return replace(self, codes=self.codes.union(map(folded, names))) if names else self

    @cached_property
    def reading(self) -> ColumnTypes:
        mark = self.presumed_mark
        presumed = "" if mark and numerals.contradict(self.cells, mark) else mark
        return ColumnTypes(self.options, presumed, self.factors, self.codes)

    @property
    def conventions(self) -> Conventions:
        """The options as given, with a decimal comma or an order of dates that the cells show."""
        given, cells = self.options, self.cells
        comma = numerals.contradict(cells, ".") and not numerals.contradict(cells, ",")
        head = pd.Series(cells.iloc[:HEAD].to_numpy().ravel(), dtype="str")
        dated = (
            head.str.fullmatch(dates.ANY).to_numpy().reshape(cells.iloc[:HEAD].shape).any(axis=0)
        )
        orders = {dates.evident_order(cells[k]) for k in np.flatnonzero(dated).tolist()} - {None}
        order = orders.pop() if len(orders) == 1 else None
        decimal = given.decimal or ("," if comma else None)
        return Conventions(decimal, given.na, given.dates or order, tuple(given.text))

    @cached_property
    def numeric_marks(self) -> dict[int, str]:
        mark = self.options.decimal or self.presumed_mark or "."
        return totals.numeric_marks(self.cells.iloc[:HEAD], mark)

    @cached_property
    def presumed_mark(self) -> str:
        """The decimal mark that the first rows suggest. It settles 1,234 only as a decimal."""
        if (usual := self.options.usual.decimal) and not numerals.contradict(
            self.cells.iloc[:HEAD], usual
        ):
            return usual
        if not self.continental:
            return "."
        sample = pd.Series(self.cells.iloc[:HEAD].to_numpy().ravel(), dtype="str")
        return marks if len(marks := numerals.evident_marks(sample)) == 1 else ""


def normalized(text: str) -> str:
    """Cells that look the same must be the same level, whichever program wrote them."""
    for invisible in "\ufeff\u200b":
        text = text.replace(invisible, "")
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")
