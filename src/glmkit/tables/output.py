"""Arrow tables as CSV, Parquet or xlsx, with the cells of an input file kept as they were."""

from __future__ import annotations

import datetime as dt
import io
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from decimal import Decimal
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import pandas as pd
import pyarrow as pa
from pyarrow import compute

from glmkit.arrays import starts
from glmkit.errors import InputError, counted, shown
from glmkit.execution.base import Partitioned
from glmkit.tables.base import Table, actual_names
from glmkit.tables.cells import Cells
from glmkit.tables.files import Typed
from glmkit.tables.memory import common_type
from glmkit.tables.numerals import NA_AMONG_NUMBERS
from glmkit.tables.text_blocks import TextBlock

_FORMULA = r"(?s)^([\t\r\n]*(=|[-+@].*[(|!]))"  # the rest can call nothing, and are mostly numbers
_WRITTEN = {b"glmkit": b"as written"}  # marks a column of a file's own text
_WHOLE, _FRACTION, _EXPONENT = r"-?(0|[1-9]\d{0,14})", r"\.\d{0,19}[1-9]", r"e[-+]\d\d"
# The spellings from which each type loses nothing. 2 and 2.0 may be two codes, so no one has both.
_TYPES = {
    "": pa.large_string(),
    r"0|-?[1-9]\d{0,17}": pa.int64(),
    f"{_WHOLE}({_FRACTION})?({_EXPONENT})?": pa.float64(),
    rf"{_WHOLE}(\.0|{_FRACTION}|({_FRACTION})?{_EXPONENT})": pa.float64(),
    "(?i:true|false)": pa.bool_(),
    r"\d{4}-\d\d-\d\d": pa.date32(),
    r"[\d-]{10}( \d\d:\d\d:\d\d)?": pa.timestamp("s"),
}
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH, _CELL_DIGITS = 1_048_575, 16_384, 32_767, 15


def as_given(table: Table, numbers: Collection[str]) -> Any:
    """Return all of a file's columns. Its text stays as written, except in those of `numbers`."""
    if isinstance(table, Typed):
        return table.source.data
    if not isinstance(table, Cells | TextBlock):
        return cast(Any, table).data
    fields, columns, parsed = [], [], actual_names(table.names, list(numbers))
    for k, (position, cells) in enumerate(table.cells.items()):
        name = table.header.get(k, "") if isinstance(table, Cells) else str(position)
        if name in parsed and (values := table.frame([name])[name]).dtype.kind in "if":
            columns.append(pa.array(values))
            fields.append(pa.field(name, columns[-1].type))
        elif name or isinstance(table, TextBlock) or (cells != "").any():
            columns.append(pa.array(cells.mask(cells == ""), pa.large_string()))
            fields.append(pa.field(name, pa.large_string(), metadata=_WRITTEN))
    return pa.table(columns, schema=pa.schema(fields))


def with_results(table: Any, results: pd.Series | pd.DataFrame) -> Any:
    """Append the results as columns, under names that the table does not have."""
    frame = results.to_frame() if isinstance(results, pd.Series) else results
    names = ["_".join(map(str, k)) if isinstance(k, tuple) else str(k) for k in frame.columns]
    while set(names) & set(table.column_names):
        names = [f"predicted_{name}" for name in names]
    for name, (_, column) in zip(names, frame.items(), strict=True):
        plain = pd.api.types.infer_dtype(column) in ("floating", "integer", "boolean")
        table = table.append_column(name, pa.array(column if plain else column.astype("str")))
    return table


def alike(parts: Partitioned[Any]) -> Iterable[Any]:
    """Give Arrow tables one order of columns, and each column a type that holds them all."""
    if parts.in_memory:
        return parts
    return parts.map(partial(_conformed, parts.reduce(lambda table: table.schema, _either)))


def _either(a: Any, b: Any) -> Any:
    if a.names != b.names and (odd := set(a.names) ^ set(b.names)):
        raise InputError(f"Only some of the files have {shown(min(odd))}. Give them one at a time.")
    return pa.schema(
        ours.with_type(common_type(ours.type, theirs.type) or pa.large_string())
        for ours, theirs in zip(a, b if a.names == b.names else map(b.field, a.names), strict=True)
    )


def _conformed(schema: Any, table: Any) -> Any:
    table = table if table.column_names == schema.names else table.select(schema.names)
    return pa.table(
        [c.cast(f.type, safe=False) for c, f in zip(table.columns, schema, strict=True)],
        schema=schema,
    )


def _typed(tables: Iterable[Any]) -> Iterator[Any]:
    """Give each column of a file's own text a type, if one loses nothing of it in any table."""
    spellings: dict[int, list[str]] = {}
    for table in tables:
        for k, field in enumerate(table.schema):
            if field.metadata == _WRITTEN:
                cells = _without_gaps(table[k]).dropna()
                spellings[k] = [each for each in spellings.get(k, _TYPES) if _suits(each, cells)]
        if not spellings:
            break
    for table in tables:
        typed = table
        for k, suited in spellings.items():
            column = table[k]
            if suited and suited[0]:
                column = pa.array(_without_gaps(column)).cast(_TYPES[suited[0]])
            typed = typed.set_column(k, table.column_names[k], column)
        yield typed


def _without_gaps(column: Any) -> pd.Series:
    cells: pd.Series = column.to_pandas().astype("str")
    return cells.mask(cells.str.lower().isin(NA_AMONG_NUMBERS))


def _suits(spelling: str, cells: pd.Series) -> bool:
    if not cells.str.fullmatch(f"(?:{spelling})").all():
        return False
    try:
        pa.array(cells).cast(_TYPES[spelling])
    except pa.ArrowInvalid:  # such as the 31st of February
        return False
    return True


class _Rows(io.StringIO):
    """A buffer that ends rows in LF. The writer uses CR LF, so that it quotes cells with either."""

    def write(self, row: str) -> int:
        return super().write(row.removesuffix("\r\n") + "\n")


def _delimited(tables: Iterable[Any], file: BinaryIO, separator: str) -> None:
    """Write CSV, with a space before any text that a spreadsheet would take for a formula."""

    def inert(column: Any) -> pd.Series:
        values = (column := _printable(column)).to_pandas(types_mapper=pd.ArrowDtype)
        if values.dtype.kind in "iufbMm":
            return values
        text = [None if value is None else str(value) for value in column.to_pylist()]
        return pd.Series(text, dtype="str").str.replace(_FORMULA, r" \1", regex=True)

    for k, table in enumerate(tables):
        header = not k and inert(pa.array(table.column_names)).tolist()
        frame = pd.DataFrame(dict(enumerate(map(inert, table.columns))))
        rows = _Rows()
        frame.to_csv(rows, sep=separator, header=header, index=False, lineterminator="\r\n")
        file.write(rows.getvalue().encode())


def _parquet(tables: Iterable[Any], file: BinaryIO) -> None:
    from pyarrow import parquet  # slow to import

    first = next(rest := _typed(tables))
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

    lengths, widths = zip(*(table.shape for table in tables), strict=True)
    rows = sum(lengths)
    if rows > _SHEET_ROWS or widths[0] > _SHEET_COLUMNS:
        raise InputError(
            f"A sheet holds {counted(_SHEET_ROWS)} and {_SHEET_COLUMNS:,} columns, but the result "
            f"has {rows:,} and {widths[0]:,}. Write CSV or Parquet."
        )
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        days, times = (book.add_format({"num_format": f"yyyy-mm-dd{t}"}) for t in ("", " hh:mm:ss"))

        def write(row: int, k: int, value: object) -> None:
            if isinstance(value, dt.date):
                sheet.write(row, k, value, times if isinstance(value, dt.datetime) else days)
            elif not isinstance(value, str):
                sheet.write(row, k, value)
            elif value.startswith("<r>"):  # xlsxwriter would pass it on as XML
                sheet.write_rich_string(row, k, "<", "r", value[2:])
            else:
                sheet.write_string(row, k, value)

        # One table at a time, since each may hold a file open.
        for before, table in zip(starts(lengths), _typed(tables), strict=True):
            for k, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
                write(0, k, _cell(name))
                for row, value in enumerate(_printable(column).to_pylist(), start=before + 1):
                    write(row, k, _cell(value))
    file.write(buffer.getvalue())


def _printable(column: Any) -> Any:
    """Return a column whose values print in Python as they do in Arrow."""
    if pa.types.is_float32(column.type):  # as a double it would show digits that it never had
        return column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        try:
            compute.min_max(column).as_py()
        except (OverflowError, ValueError):  # past the year 9999
            return column.cast(pa.string())
    return column


def _cell(value: object) -> object:
    """Return a value for a sheet, as text if the sheet would round it or cannot hold it."""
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
    write: Callable[[Iterable[Any], BinaryIO], None]  # it may go through the tables several times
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
