"""Open whatever was passed as data, and select its columns by name."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from glmkit.errors import InputError, needing_dask
from glmkit.tables.base import PartitionedTable, Table, actual_names
from glmkit.tables.cells import Cells
from glmkit.tables.files import Document, Typed, open_file
from glmkit.tables.memory import Arrow, Pandas, Polars, snapshot
from glmkit.tables.names import folded
from glmkit.tables.options import Conventions, Options, as_names
from glmkit.tables.provenance import mark
from glmkit.tables.scan import Scan


def open_table(
    data: Any,
    wanted: Collection[str] = (),
    factors: Collection[str] = (),
    text: Sequence[str] = (),
    usual: Conventions | None = None,
) -> Table | PartitionedTable:
    """Open any data as a table, given what a model knows of its columns.

    Args:
        wanted: The columns by which the header is found.
        factors: The columns that may mix numbers and words.
        text: The columns that are labels just as they are written.
        usual: How the fitted file was read, which settles the same doubts in this one.
    """
    paths = []
    if isinstance(data, str | os.PathLike):
        data = open_file(path := Path(data), Options())
        paths.append(path.expanduser().absolute())
    if usual and isinstance(data, Scan | Document | Cells):
        data = replace(data, options=replace(data.options, usual=usual))
    if isinstance(data, Scan):
        return data.open(wanted, factors, text)
    if hasattr(type(data), "to_delayed") and hasattr(type(data), "columns") and data.ndim == 2:
        with needing_dask():
            from glmkit.tables.dask_frames import Partitions
        return Partitions(data)
    if isinstance(data, Document):
        data = replace(data.holding(wanted), factors=frozenset(map(folded, factors)))
    if isinstance(data, Cells | Typed):
        data.options.require_text_columns(data.names)
        options = replace(data.options, text=(*data.options.text, *text))
        return replace(data, options=options, paths=data.paths or paths)
    return data if isinstance(data, Pandas | Arrow | Polars | PartitionedTable) else snapshot(data)


def select(table: Table, names: Sequence[str]) -> pd.DataFrame:
    """Return a frame with at least these columns, matched in any letter case."""
    place = f" on {table.cells.index.name} {table.line}" if isinstance(table, Cells) else ""
    frame = table.frame(actual := actual_names(table.names, names, place))
    renamed = {given: name for given, name in zip(actual, names, strict=True) if given != name}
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
    totals: str | None = None,
) -> pd.DataFrame:
    """Read a text, spreadsheet, Parquet, Arrow, Stata, SAS or SPSS file as `glm` would.

    Args:
        path: The file, which may be compressed, or "-" for standard input.
        columns: The columns to read; all by default. The header is the first row that has them.
        sheet: Its name, where a workbook has several tables.
        encoding: Of a text, SAS or SPSS file, if it is not UTF-8; for example "gbk" or "cp1252".
        decimal: "." or ",", where numbers such as 1,234 leave the decimal mark unclear.
        na: "missing" or "label": what NA means in a column of text.
        dates: "dmy", "mdy" or "ymd": the order in dates such as 01/02/2024.
        text: Columns to take as labels just as they are written, such as the codes 01 and 1.
        totals: "none" says that every row is an observation, even one that looks like a total.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The path must be text or a Path, not {type(path).__name__}.")
    options = Options(encoding, sheet, decimal, na, dates, as_names(text), totals)
    names = None if columns is None else as_names(columns)
    table = open_table(open_file(Path(path), options), names or ())
    assert not isinstance(table, PartitionedTable)
    frame = select(table, table.names if names is None else names)
    mark(frame, Path(path), table)  # in place of the lines, which sorting would make wrong
    return frame
