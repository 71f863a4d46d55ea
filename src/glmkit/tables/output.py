"""Arrow tables as CSV, Parquet or xlsx, with the cells of an input file kept as they were."""

from __future__ import annotations

import datetime as dt
import io
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import pandas as pd
import pyarrow as pa

from glmkit.errors import InputError, counted, shown
from glmkit.parts.base import Parts
from glmkit.tables.base import Table
from glmkit.tables.cells import Cells
from glmkit.tables.files import Typed
from glmkit.tables.text_blocks import TextBlock

_FORMULA = r"^(=|[-+@].*[(|!])"  # the rest cannot call anything, and are mostly numbers
_CODE = r"-?0\d|\+|.*(\d[eE]\d|[$€£¥])|-?\d{19,}$"  # numerals that a number would not give back
_DATES = {r"\d{4}-\d\d-\d\d": pa.date32(), r"[\d-]{10}( \d\d:\d\d:\d\d)?": pa.timestamp("s")}
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH, _CELL_DIGITS = 1_048_575, 16_384, 32_767, 15


def as_given(table: Table, typed: bool) -> Any:
    """All of a file's columns. `typed` makes numbers and dates of text, but not of codes."""
    if isinstance(table, Typed):
        return table.source.data
    if not isinstance(table, Cells | TextBlock):
        return cast(Any, table).data
    names, columns = [], []
    for k, (position, cells) in enumerate(table.cells.items()):
        name = table.header.get(k, "") if isinstance(table, Cells) else str(position)
        whole = cells if isinstance(table, Cells) else table.witnessed(k)
        if name or isinstance(table, TextBlock) or (cells != "").any():
            names.append(name)
            if typed and whole is not None:
                columns.append(_typed(table, name, whole)[len(whole) - len(cells) :])
            else:
                columns.append(pa.array(cells.mask(cells == "")))
    return pa.table(columns, names)


def with_results(table: Any, results: pd.Series | pd.DataFrame) -> Any:
    """More columns, under names that the table does not have."""
    frame = results.to_frame() if isinstance(results, pd.Series) else results
    names = ["_".join(map(str, k)) if isinstance(k, tuple) else str(k) for k in frame.columns]
    while set(names) & set(table.column_names):
        names = [f"predicted_{name}" for name in names]
    for name, (_, column) in zip(names, frame.items(), strict=True):
        plain = pd.api.types.infer_dtype(column) in ("floating", "integer", "boolean")
        table = table.append_column(name, pa.array(column if plain else column.astype("str")))
    return table


def alike(parts: Parts[Any]) -> Iterable[Any]:
    """Arrow tables with one order of columns, and for each column a type that holds them all."""
    if parts.in_memory:
        return parts
    return parts.map(partial(_conformed, parts.reduce(lambda table: table.schema, _either)))


def _either(a: Any, b: Any) -> Any:
    if a.names != b.names and (odd := set(a.names) ^ set(b.names)):
        raise InputError(f"Only some of the files have {shown(min(odd))}. Give them one at a time.")
    return pa.schema(
        (ours.name, _wider(ours.type, b.field(k if a.names == b.names else ours.name).type))
        for k, ours in enumerate(a)
    )


def _wider(a: Any, b: Any) -> Any:
    try:
        both = [pa.schema([("", kind)]) for kind in (a, b)]
        return pa.unify_schemas(both, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.large_string()


def _conformed(schema: Any, table: Any) -> Any:
    table = table if table.column_names == schema.names else table.select(schema.names)
    return pa.table(
        [c.cast(f.type, safe=False) for c, f in zip(table.columns, schema, strict=True)],
        schema.names,
    )


def _typed(table: Cells | TextBlock, name: str, given: pd.Series) -> Any:
    text = given.mask(given == "")
    cells = text.dropna()
    with suppress(InputError, pa.ArrowInvalid):  # an unclear column stays text
        for pattern, kind in _DATES.items():
            if len(cells) and cells.str.fullmatch(pattern).all():
                return pa.array(text).cast(kind)
        if table.names.count(name) == 1 and not cells.str.match(_CODE).any():
            read = table.reading.typed(name, given).reindex(given.index)
            if read.dtype.kind in "ifb" and read.notna().any():
                return pa.array(read)
    return pa.array(text)


def _delimited(tables: Iterable[Any], file: BinaryIO, separator: str) -> None:
    """A space keeps a spreadsheet from taking text for a formula, and glmkit reads past it."""

    def inert(column: Any) -> pd.Series:
        values = column.to_pandas(types_mapper=pd.ArrowDtype)
        if values.dtype.kind in "iufbMm":
            return values
        text = [None if value is None else str(value) for value in column.to_pylist()]
        return pd.Series(text, dtype="str").str.replace(_FORMULA, r" \1", regex=True)

    for k, table in enumerate(tables):
        header = not k and inert(pa.array(table.column_names)).tolist()
        frame = pd.DataFrame(dict(enumerate(map(inert, table.columns))))
        text = frame.to_csv(sep=separator, header=header, index=False, lineterminator="\n")
        file.write(text.encode())


def _parquet(tables: Iterable[Any], file: BinaryIO) -> None:
    from pyarrow import parquet  # slow to import

    first = next(rest := iter(tables))
    if (names := pd.Index(first.column_names)).has_duplicates:
        raise InputError(
            f"Parquet cannot hold two columns named {shown(names[names.duplicated()][0])}. "
            "Rename one, or write CSV or xlsx."
        )
    with parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], rest):
            writer.write_table(table)


def _xlsx(tables: Iterable[Any], file: BinaryIO) -> None:
    import xlsxwriter  # slow to import

    held, rows = [], 0
    for table in tables:
        held += [table] * ((rows := rows + len(table)) <= _SHEET_ROWS)
    if rows > _SHEET_ROWS or table.num_columns > _SHEET_COLUMNS:
        raise InputError(
            f"A sheet holds {counted(_SHEET_ROWS)} and {_SHEET_COLUMNS:,} columns, but the result "
            f"has {rows:,} and {table.num_columns:,}. Write CSV or Parquet."
        )
    table = pa.concat_tables(held)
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
    file.write(buffer.getvalue())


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
    write: Callable[[Iterable[Any], BinaryIO], None]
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
