"""A table of text, from a file or a sheet. Only the columns in use are given a type."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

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
        """Strip the cells and drop empty rows. If they are the `whole` table, refuse totals."""
        header = {k: " ".join(name.split()) for k, name in enumerate(names) if name.strip()}
        body = body.apply(lambda column: column.str.strip()) if len(body) else body
        body = body[(body != "").any(axis=1)]
        table = cls(header, line, body, options, continental)
        if whole and not options.totals:
            totals.refuse_labelled_total(body)
            totals.Candidates.of(body, table.numeric_marks).refuse_totals()
        return table

    @property
    def names(self) -> list[str]:
        return list(self.header.values())

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        position = {name: k for k, name in self.header.items()}
        typed = {name: self.column_types.typed(name, self.cells[position[name]]) for name in names}
        frame = pd.DataFrame(typed, index=self.cells.index).reset_index(drop=True)
        frame.attrs[ORIGIN] = RowLocation(self.cells.index)
        return frame

    def with_codes(self, names: Collection[str]) -> Cells:
        return replace(self, codes=self.codes.union(map(folded, names))) if names else self

    @cached_property
    def column_types(self) -> ColumnTypes:
        mark = self.presumed_mark
        presumed = "" if mark and numerals.contradict(self.cells, mark) else mark
        return ColumnTypes(self.options, presumed, self.factors, self.codes)

    @property
    def conventions(self) -> Conventions:
        """The options as given, with a decimal comma or an order of dates that the cells show."""
        given, cells = self.options, self.cells
        comma = self.column_types.presumed != "." and numerals.contradict(cells, ".")
        decimal = "," if comma and not numerals.contradict(cells, ",") else None
        dated = (k for k, x in cells.iloc[:HEAD].items() if x.str.contains(dates.IN_DIGITS).any())
        orders = {dates.evident_order(cells[k]) for k in dated} - {None}
        order = given.dates or (orders.pop() if len(orders) == 1 else None)
        return Conventions(given.decimal or decimal, given.na, order, tuple(given.text))

    @cached_property
    def numeric_marks(self) -> dict[int, str]:
        mark = self.options.decimal or self.presumed_mark or "."
        return totals.numeric_marks(self.cells.iloc[:HEAD], mark)

    @cached_property
    def presumed_mark(self) -> str:
        """The decimal mark that the first rows suggest. It settles 1,234 only as a decimal."""
        head, usual = self.cells.iloc[:HEAD], self.options.usual.decimal
        if usual and not numerals.contradict(head, usual):
            return usual
        if not self.continental:
            return "."
        sample = pd.Series(head.to_numpy().ravel(), dtype="str")
        return marks if len(marks := numerals.evident_marks(sample)) == 1 else ""


def normalized(text: str) -> str:
    """Normalize text, so that cells that look the same are the same level."""
    for invisible in "\ufeff\u200b":
        text = text.replace(invisible, "")
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")
