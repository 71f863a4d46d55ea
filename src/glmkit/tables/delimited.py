"""CSV and TSV files. Cells are read as text, and only the columns in use are given a type."""

from __future__ import annotations

import csv
import gzip
import io
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mode
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from glmkit.errors import InputError, counted, shown

_HEAD = 200  # lines in which the header and the separator are looked for
_SEPARATORS = ",;\t|"
_NA = ["NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>"]
_NA_AMONG_NUMBERS = [*_NA, "None", "."]


@dataclass(frozen=True)
class TextOptions:
    encoding: str | None = None
    decimal: str | None = None
    na: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {shown(self.decimal)}.")
        if self.na not in (None, "missing", "label"):
            raise InputError(f"na must be 'missing' or 'label', not {shown(self.na)}.")


@dataclass(frozen=True, eq=False)
class Delimited:
    header: dict[int, str]  # by position; a column with no name, such as row numbers, is left out
    cells: pd.DataFrame  # stripped text, indexed by line number
    options: TextOptions
    continental: bool  # the file looks like one in which 1.234 is a thousand and more

    @classmethod
    def read(cls, path: Path, options: TextOptions) -> Delimited:
        # Cells that look the same must be the same level, whichever program wrote them.
        text = unicodedata.normalize("NFC", _decode(path, options.encoding)).replace("\xa0", " ")
        if not text.strip():
            raise InputError(f"{shown(str(path))} is empty.")
        head = "\n".join(text.split("\n", _HEAD)[:_HEAD])
        try:
            skipped, width, separator = _find_header(head)
        except csv.Error as error:
            raise InputError(
                f"{shown(str(path))} is not a table: {error}. Check its quotes."
            ) from None
        cells = _split(path, text, skipped, width, separator)
        header = {position: name for position, name in enumerate(cells.iloc[0]) if name}
        body = cells.iloc[1:]
        continental = separator == ";" or (separator != "," and bool(re.search(r"\d,\d", head)))
        return cls(header, body[(body != "").any(axis=1)], options, continental)

    @property
    def names(self) -> list[str]:
        return list(self.header.values())

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        position = {name: k for k, name in self.header.items()}
        typed = {name: self._typed(name, self.cells[position[name]]) for name in names}
        return pd.DataFrame(typed, index=self.cells.index).reset_index(drop=True)

    def _typed(self, name: str, cells: pd.Series) -> pd.Series:
        present = cells[(cells != "") & ~cells.isin(_NA_AMONG_NUMBERS)]
        signed = present.str.replace("\u2212", "-", regex=False)
        if (numbers := _numbers(name, signed, self.options.decimal, self.continental)) is not None:
            return numbers
        if (lowered := present.str.lower()).isin(["true", "false"]).all():
            return (lowered == "true").astype("boolean")
        if present.str.fullmatch(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d\S*)?").all():
            dates = pd.to_datetime(present, format="ISO8601", utc=True, errors="coerce")
            if dates.notna().all():
                return dates
        unclear = cells.isin(_NA)
        if self.options.na is None and unclear.any():
            _refuse_stray_word(name, present)
            raise InputError(
                f"Column {shown(name)} is text and has {_first(cells[unclear])}, which could be a "
                "missing value or a label. Say which with --na missing or --na label "
                "(in Python, gk.read(path, na=...))."
            )
        return cells.mask((cells == "") | (unclear & (self.options.na == "missing")))


def _decode(path: Path, encoding: str | None) -> str:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding or "utf-8") as file:
            return file.read().removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise InputError(
            f"{shown(str(path))} is not text in the encoding {shown(encoding or 'UTF-8')}. Name "
            "its encoding with --encoding, such as gbk or cp1252 (in Python, gk.read(path, "
            "encoding=...)), or save it as UTF-8 CSV."
        ) from None


def _find_header(head: str) -> tuple[int, int, str]:
    """The lines above the header, its width, and the separator that splits most lines like it."""

    def score(separator: str) -> tuple[int, int, int, str]:
        rows = [
            [cell.strip() for cell in row]
            for row in csv.reader(io.StringIO(head), delimiter=separator)
        ]
        filled = [k for k, row in enumerate(rows) if any(row)] or [0]
        # A title fills the first cell alone, as does the header of a file with one column.
        wide = [k for k in filled if any(rows[k][1:])] or filled
        width = mode(len(rows[k]) for k in wide)
        header = next(k for k in wide if len(rows[k]) == width)
        if any(re.fullmatch(_numeral("."), cell) for cell in rows[header]):  # that is data
            header, width = wide[0], len(rows[wide[0]])
        alike = sum(len(row) == width for row in rows[header:])
        return alike * (width > 1), width, header, separator

    _, width, skipped, separator = max(map(score, _SEPARATORS), key=lambda scored: scored[:2])
    return skipped, width, separator


def _split(path: Path, text: str, skipped: int, width: int, separator: str) -> pd.DataFrame:
    ragged: list[Any] = []

    def set_aside(row: Any) -> str:
        ragged.append(row)
        return "skip"

    names = [str(k) for k in range(width)]
    table = arrow_csv.read_csv(
        pa.py_buffer(text.encode() + b"\n"),
        arrow_csv.ReadOptions(use_threads=False, skip_rows=skipped, column_names=names),
        arrow_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    if skipped + len(table) + len(ragged) < text.count("\n") + 1:  # some quotes span lines
        _check_quotes(path, text, separator)
    for row in ragged:
        if row.text.replace(separator, "").strip():
            raise InputError(
                f"Line {row.number} of {shown(str(path))}, {shown(row.text)}, has "
                f"{counted(row.actual_columns, 'cell')} where the header has {width}. Complete or "
                f"remove it, and put quotes around any value that holds a {shown(separator)}."
            )
    lines = pd.RangeIndex(skipped + 1, skipped + 1 + len(table) + len(ragged))
    cells = table.to_pandas().set_axis(lines.drop([row.number for row in ragged]))
    return cells.apply(lambda column: column.str.strip()).set_axis(range(width), axis=1)


def _check_quotes(path: Path, text: str, separator: str) -> None:
    """Arrow would let a stray quote take the rows after it into one cell."""
    reader, line = csv.reader(io.StringIO(text), delimiter=separator, strict=True), 1
    try:
        for _ in reader:
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"Line {line} of {shown(str(path))} opens a quote that is not properly closed. "
            'Close it, and write a quote inside a value as "".'
        ) from None


def _numbers(
    name: str, cells: pd.Series, decimal: str | None, continental: bool
) -> pd.Series | None:
    """The cells as numbers, or None if they are not all numbers."""
    if not cells.iloc[:20].str.fullmatch(r"(?i)[-+]?([\d.,]+(e[-+]?\d+)?|inf(inity)?)").all():
        return None
    marks = [mark for mark in decimal or ".," if cells.str.fullmatch(_numeral(mark)).all()]
    if not marks:
        return None
    unclear = "[.,]" if continental else ","
    if len(marks) == 2 and (marked := cells.str.contains(unclear)).any():
        raise InputError(
            f"Column {shown(name)} has {_first(cells[marked])}, whose mark could be for decimals "
            "or thousands. Give the decimal mark with --decimal , or --decimal . "
            "(in Python, gk.read(path, decimal=...))."
        )
    grouping = "," if marks[0] == "." else "."
    plain = cells.str.replace(grouping, "", regex=False).str.replace(",", ".", regex=False)
    whole = len(plain) and plain.str.fullmatch(r"-?[0-8]?\d{1,18}").all()
    return plain.astype("Int64") if whole else plain.astype("float64[pyarrow]").astype(float)


def _numeral(mark: str) -> str:
    point, group = (r"\.", ",") if mark == "." else (",", r"\.")
    whole = rf"([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)"
    return rf"(?i)[-+]?(({whole}({point}\d*)?|{point}\d+)(e[-+]?\d+)?|inf(inity)?)"


def _refuse_stray_word(name: str, cells: pd.Series) -> None:
    words = ~cells.str.fullmatch(_numeral("."))
    if words.mean() < 0.1 and words.any():
        raise InputError(
            f"Column {shown(name)} is numeric but for {_first(cells[words])}. "
            "Correct it, or leave the cell empty if the value is missing."
        )


def _first(cells: pd.Series) -> str:
    return f"{shown(cells.iloc[0])} on line {cells.index[0]}"
