"""Arrow tables as CSV, Parquet or xlsx, with the cells of an input file kept as they were."""

from __future__ import annotations

import datetime as dt
import io
import math
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from glmkit.errors import InputError, counted, shown
from glmkit.tables.cells import Cells
from glmkit.tables.files import Typed
from glmkit.tables.frames import Table

_FORMULA = r"^(=|[-+@].*[(|!])"  # the rest cannot call anything, and are mostly numbers
_CODE = r"-?0\d|\+|.*(\d[eE]\d|[$€£¥])|-?\d{19,}$"  # numerals that a number would not give back
_DATES = {r"\d{4}-\d\d-\d\d": pa.date32(), r"[\d-]{10}( \d\d:\d\d:\d\d)?": pa.timestamp("s")}
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH, _CELL_DIGITS = 1_048_575, 16_384, 32_767, 15


def as_given(table: Table, typed: bool) -> Any:
    """All of a file's columns. `typed` makes numbers and dates of text, but not of codes."""
    if isinstance(table, Typed):
        return table.source.data
    assert isinstance(table, Cells)
    names, columns = [], []
    for position, (_, cells) in enumerate(table.cells.items()):
        name, text = table.header.get(position, ""), cells.mask(cells == "")
        if name or text.notna().any():
            names.append(name)
            columns.append(_typed(table, name, text) if typed else pa.array(text))
    return pa.table(columns, names)


def _typed(table: Cells, name: str, text: pd.Series) -> Any:
    cells = text.dropna()
    with suppress(InputError, pa.ArrowInvalid):  # an unclear column stays text
        for pattern, kind in _DATES.items():
            if len(cells) and cells.str.fullmatch(pattern).all():
                return pa.array(text).cast(kind)
        if table.names.count(name) == 1 and not cells.str.match(_CODE).any():
            read = table.frame([name])[name]
            if read.dtype.kind in "ifb" and read.notna().any():
                return pa.array(read)
    return pa.array(text)


def _delimited(table: Any, separator: str) -> bytes:
    """A space keeps a spreadsheet from taking text for a formula, and glmkit reads past it."""

    def inert(column: Any) -> pd.Series:
        values = column.to_pandas(types_mapper=pd.ArrowDtype)
        if values.dtype.kind in "iufbMm":
            return values
        text = [None if value is None else str(value) for value in column.to_pylist()]
        return pd.Series(text, dtype="str").str.replace(_FORMULA, r" \1", regex=True)

    header = inert(pa.array(table.column_names)).tolist()
    frame = pd.DataFrame(dict(enumerate(map(inert, table.columns))))
    return frame.to_csv(sep=separator, header=header, index=False, lineterminator="\n").encode()


def _parquet(table: Any) -> bytes:
    from pyarrow import parquet  # slow to import

    names = pd.Index(table.column_names)
    if names.has_duplicates:
        raise InputError(
            f"Parquet cannot hold two columns named {shown(names[names.duplicated()][0])}. "
            "Rename one, or write CSV or xlsx."
        )
    parquet.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


def _xlsx(table: Any) -> bytes:
    import xlsxwriter  # slow to import

    if len(table) > _SHEET_ROWS or table.num_columns > _SHEET_COLUMNS:
        raise InputError(
            f"A sheet holds {counted(_SHEET_ROWS)} and {_SHEET_COLUMNS:,} columns, but the result "
            f"has {len(table):,} and {table.num_columns:,}. Write CSV or Parquet."
        )
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        days, times = (book.add_format({"num_format": f"yyyy-mm-dd{t}"}) for t in ("", " hh:mm:ss"))
        for k, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
            for row, value in enumerate(map(_cell, [name, *column.to_pylist()])):
                if isinstance(value, dt.date):
                    sheet.write(row, k, value, times if isinstance(value, dt.datetime) else days)
                elif not isinstance(value, str):
                    sheet.write(row, k, value)
                elif value.startswith("<r>"):  # xlsxwriter would pass it on as XML
                    sheet.write_rich_string(row, k, "<", "r", value[2:])
                else:
                    sheet.write_string(row, k, value)
    return buffer.getvalue()


def _cell(value: object) -> object:
    """Text, for whatever a sheet would round or cannot hold."""
    match value:
        case float():
            return None if math.isnan(value) else value if math.isfinite(value) else str(value)
        case None | bool():
            return value
        case int() | Decimal() if len(Decimal(value).as_tuple().digits) <= _CELL_DIGITS:
            return value
        case dt.date() if value.year > 1900 and not getattr(value, "tzinfo", None):
            return value
    if len(text := str(value)) > _CELL_LENGTH:
        raise InputError(
            f"A sheet's cell holds {_CELL_LENGTH:,} characters, but {shown(text)} has "
            f"{len(text):,}. Write CSV or Parquet."
        )
    return text


class Format(NamedTuple):
    encode: Callable[[Any], bytes]
    typed: bool = False  # whether it tells numbers from text


CSV = Format(partial(_delimited, separator=","))
_FORMATS = {
    **dict.fromkeys(("", ".csv", ".txt"), CSV),
    ".tsv": Format(partial(_delimited, separator="\t")),
    **dict.fromkeys((".parquet", ".pq"), Format(_parquet, typed=True)),
    ".xlsx": Format(_xlsx, typed=True),
}


def format_of(path: Path) -> Format:
    if (suffix := path.suffix.lower()) not in _FORMATS:
        raise InputError(
            f"glmkit cannot write a {shown(suffix)} file. End the name in .csv, .tsv, .parquet or "
            ".xlsx."
        )
    return _FORMATS[suffix]
