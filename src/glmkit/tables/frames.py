"""Open whatever was passed as data, and select its columns by name."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from glmkit.errors import InputError, shown, unknown
from glmkit.tables.cells import Cells
from glmkit.tables.files import Document, Typed, open_file
from glmkit.tables.memory import Arrow, Pandas, Polars, snapshot
from glmkit.tables.names import folded, spelled
from glmkit.tables.options import Options


class Table(Protocol):
    @property
    def names(self) -> list[str]: ...

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        """These columns, safe from any later change to the user's data."""
        ...


def open_table(
    data: Any, wanted: Collection[str] = (), factors: Collection[str] = (), text: Sequence[str] = ()
) -> Table:
    """Any data as a table. The other arguments are what a model knows of a file's columns.

    Args:
        wanted: They mark the header.
        factors: They may mix numbers and words.
        text: They are labels just as they are written.
    """
    if isinstance(data, str | os.PathLike):
        data = open_file(Path(data), Options())
    if isinstance(data, Document):
        data = replace(data.holding(wanted), factors=frozenset(map(folded, factors)))
    if isinstance(data, Cells | Typed):
        known, given = set(map(folded, data.names)), data.options.text
        if absent := [name for name in given if folded(name) not in known]:
            raise unknown("column", absent[0], data.names)
        return replace(data, options=replace(data.options, text=(*given, *text)))
    return data if isinstance(data, Pandas | Arrow | Polars) else snapshot(data)


def select(table: Table, names: Sequence[str]) -> pd.DataFrame:
    """A frame with at least these columns, which the table may have in another letter case."""
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"A column is given by its name, not by a {type(name).__name__}.")
    known = spelled(table.names, names)
    counts, own = Counter(known), dict(zip(known, table.names, strict=True))
    for name in names:
        if name not in counts:
            raise unknown("column", name, counts)
        if counts[name] > 1:
            place = f" on {table.cells.index.name} {table.line}" if isinstance(table, Cells) else ""
            raise InputError(
                f"{counts[name]} columns are named {shown(name)}{place}. Rename all but one."
            )
    frame = table.frame([own[name] for name in names])
    renamed = {own[name]: name for name in names if own[name] != name}
    return frame.rename(columns=renamed) if renamed else frame


def read(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    na: str | None = None,
    dates: str | None = None,
    text: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet, Arrow or Stata file as `glm` would.

    Args:
        path: The file, which may be gzipped, or "-" for standard input.
        columns: The columns to read; all by default. The header is the first row that has them.
        sheet: Its name, where a workbook has several tables.
        encoding: Of a text file, if it is not UTF-8; for example "gbk" or "cp1252".
        decimal: "." or ",", where numbers such as 1,234 leave the decimal mark unclear.
        na: "missing" or "label": what NA means in a column of text.
        dates: "dmy", "mdy" or "ymd": the order in dates such as 01/02/2024.
        text: Columns to take as labels just as they are written, such as the codes 01 and 1.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The path must be text or a Path, not {type(path).__name__}.")
    options = Options(encoding, sheet, decimal, na, dates, _names(text))
    names = None if columns is None else _names(columns)
    table = open_table(open_file(Path(path), options), names or ())
    frame = select(table, table.names if names is None else names)
    frame.attrs.clear()  # the lines would be wrong once the user had sorted or joined it
    return frame


def _names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else [str(name) for name in given]
