"""CSV and TSV files. Cells are read as text and typed by column, so no label is lost to a guess."""

from __future__ import annotations

import csv
import gzip
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from glmkit.errors import InputError, shown

_SEPARATORS = ",;\t|"
_NA = ["NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>"]
_NA_AMONG_NUMBERS = [*_NA, "None", "."]
_BOOLEANS = {"true": True, "false": False}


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

    @classmethod
    def read(cls, path: Path, options: TextOptions) -> Delimited:
        text = _decode(path, options.encoding)
        skipped, separator = _find_header(text)
        try:
            cells = pd.read_csv(
                io.StringIO(text),
                sep=separator,
                header=None,
                skiprows=skipped,
                dtype="str",
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
        except pd.errors.EmptyDataError:
            raise InputError(f"{shown(str(path))} is empty.") from None
        except pd.errors.ParserError as error:
            cause = str(error).rpartition("error: ")[2].strip()
            raise InputError(
                f"{shown(str(path))} is not a table split by {shown(separator)}: {cause}. "
                "Put quotes around any value that holds the separator."
            ) from None
        cells = cells.apply(lambda column: column.fillna("").str.strip())
        cells.index += skipped + 1
        header = {position: name for position, name in enumerate(cells.iloc[0]) if name}
        body = cells.iloc[1:]
        return cls(header, body[(body != "").any(axis=1)], options)

    @property
    def names(self) -> list[str]:
        return list(self.header.values())

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        position = {name: k for k, name in self.header.items()}
        typed = {name: self._typed(name, self.cells[position[name]]) for name in names}
        return pd.DataFrame(typed, index=self.cells.index).reset_index(drop=True)

    def _typed(self, name: str, cells: pd.Series) -> pd.Series:
        present = cells[(cells != "") & ~cells.isin(_NA_AMONG_NUMBERS)]
        if (numbers := _numbers(name, present, self.options.decimal)) is not None:
            return numbers
        if (lowered := present.str.lower()).isin(_BOOLEANS).all():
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
            f"{shown(str(path))} is not text in the encoding {shown(encoding or 'UTF-8')}. Name its "
            "encoding with --encoding, such as gbk or cp1252 (in Python, gk.read(path, "
            "encoding=...)), or save it as UTF-8 CSV."
        ) from None


def _find_header(text: str) -> tuple[int, str]:
    """The lines above the header, and the separator that splits the most lines as it does that."""

    def score(separator: str) -> tuple[int, int, int, str]:
        reader = csv.reader(io.StringIO(text[:100_000]), delimiter=separator, skipinitialspace=True)
        rows = [(len(row), sum(map(bool, map(str.strip, row)))) for row in reader][:200]
        header = next((k for k, (_, filled) in enumerate(rows) if filled > 1), None)
        if header is None:
            return 0, 0, next((k for k, (_, filled) in enumerate(rows) if filled), 0), separator
        width = rows[header][0]
        return sum(length == width for length, _ in rows[header:]), width, header, separator

    _, _, skipped, separator = max(map(score, _SEPARATORS), key=lambda scored: scored[:2])
    return skipped, separator


def _numbers(name: str, cells: pd.Series, decimal: str | None) -> pd.Series | None:
    """The cells as numbers, or None if they are not all numbers."""
    if not cells.iloc[:20].str.fullmatch(r"(?i)[-+]?([\d.,]+(e[-+]?\d+)?|inf(inity)?)").all():
        return None
    marks = [mark for mark in decimal or ".," if cells.str.fullmatch(_numeral(mark)).all()]
    if not marks:
        return None
    # 1.234 is taken at face value, as every program writes it, but 1,234 could be either.
    if len(marks) == 2 and (commas := cells.str.contains(",", regex=False)).any():
        raise InputError(
            f"Column {shown(name)} has {_first(cells[commas])}, whose comma could mark decimals or "
            "thousands. Give the decimal mark with --decimal , or --decimal . "
            "(in Python, gk.read(path, decimal=...))."
        )
    grouping = "," if marks[0] == "." else "."
    plain = cells.str.replace(grouping, "", regex=False).str.replace(",", ".", regex=False)
    whole = len(plain) and plain.str.fullmatch(r"-?\d{1,18}").all()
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
