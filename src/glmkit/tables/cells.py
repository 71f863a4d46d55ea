"""A table of text, from a file or a sheet. Only the columns in use are given a type."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from glmkit.arrays import Floats
from glmkit.row_location import ORIGIN, RowLocation
from glmkit.tables import dates, numerals, totals
from glmkit.tables.column_types import ColumnTypes
from glmkit.tables.header import HEAD
from glmkit.tables.names import folded
from glmkit.tables.options import Conventions, Options
from glmkit.threads import in_order

_THREADED_CELLS = 1 << 17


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
    values: Mapping[int, Floats] = field(default_factory=dict)  # of the columns of plain numerals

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
        table = cls(header, line, body := stripped(body), options, continental)
        if whole and not options.totals:
            table = replace(table, values=plain_values(body, marks := table.numeric_marks))
            totals.refuse_labelled_total(body)
            totals.Candidates.of(body, marks, table.values).refuse_totals()
        return table

    @property
    def names(self) -> list[str]:
        return list(self.header.values())

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        position = {name: k for k, name in self.header.items()}
        types, cells = self.column_types, {name: self.cells[position[name]] for name in names}
        each = in_order if len(self.cells) * len(names) > _THREADED_CELLS else map
        typed = each(lambda k: types.typed(k, cells[k], None, self.values.get(position[k])), cells)
        frame = pd.DataFrame(dict(zip(cells, typed, strict=True)), self.cells.index, copy=False)
        frame = frame.reset_index(drop=True)
        frame.attrs[ORIGIN] = RowLocation(self.cells.index)
        return frame

    def with_codes(self, names: Collection[str]) -> Cells:
        return replace(self, codes=self.codes.union(map(folded, names))) if names else self

    @cached_property
    def column_types(self) -> ColumnTypes:
        mark = self.presumed_mark
        presumed = "" if mark and contradict(self.cells, mark, self.values) else mark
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


def stripped(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the cells without the spaces around them, and without the rows that are empty."""
    if not len(cells):
        return cells
    cells = pd.DataFrame({k: _stripped(x) for k, x in cells.items()}, cells.index, copy=False)
    empty = np.ones(len(cells), bool)
    for _, column in cells.items():
        if not (empty := empty & (column == "").to_numpy()).any():
            return cells
    return cells[~empty]


def _stripped(cells: pd.Series) -> pd.Series:
    """Strip the cells, unless their bytes show that they hold no kind of space."""
    text = pa.array(cells)
    for chunk in text.chunks if isinstance(text, pa.ChunkedArray) else [text]:
        if np.frombuffer(chunk.buffers()[2] or b"", np.int8).min(initial=127) <= ord(" "):
            return cells.str.strip()  # all but ASCII's bytes are negative
    return cells


def plain_values(cells: pd.DataFrame, marks: Mapping[int, str]) -> dict[int, Floats]:
    """Convert those of the numeric columns that hold only plain numerals."""
    columns = {k: cells[k] for k, mark in marks.items() if mark == "."}
    each = in_order if len(cells) * len(columns) > _THREADED_CELLS else map
    found = zip(columns, each(numerals.plain, columns.values()), strict=True)
    return {k: values for k, values in found if values is not None}


def contradict(cells: pd.DataFrame, mark: str, plain: Collection[int]) -> bool:
    """Do as `numerals.contradict`, knowing which columns are `plain` and so have no comma."""
    return numerals.contradict(cells.drop(columns=[*plain]) if mark == "." else cells, mark)


def normalized(text: str) -> str:
    """Normalize text, so that cells that look the same are the same level."""
    for invisible in "\ufeff\u200b":
        text = text.replace(invisible, "")
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")
