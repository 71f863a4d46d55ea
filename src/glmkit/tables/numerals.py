"""Numbers as people write them."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from glmkit.arrays import Floats
from glmkit.errors import InputError, shown
from glmkit.tables.options import first, option

NA_WORDS = ["NA", "N/A", "#N/A", "#NA", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "NaT", r"\N"]
NA_AMONG_NUMBERS = [*(word.lower() for word in NA_WORDS), "", "none", "."]
_GAPS = ["", ".", "None", *NA_WORDS]  # the usual spellings of those
_TRIED = 64  # cells that are converted first, since Arrow is slow to fail on many
_CURRENCY = "[$€£¥]"
_FOREIGN = re.compile(r"[^\D0-9]|[\uff0b-\uff0f\uff1a]")
_GAP = "[ '\u2019\u2009\u202f]"  # between thousands, whatever the decimal mark


def pattern(mark: str) -> str:
    point, group = (r"\.", ",") if mark == "." else (",", r"\.")
    lakhs = r"[1-9]\d?(,\d\d)+,\d{3}|" if mark == "." else ""
    whole = rf"({lakhs}[1-9]\d{{0,2}}(({group}\d{{3}})+|({_GAP}\d{{3}})+)|\d+)"
    digits = rf"({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?"
    return f"[-+\u2212]?({_CURRENCY} ?-?)?({digits}|(?i:inf(inity)?))( ?{_CURRENCY})?"


ANY = f"({pattern('.')}|{pattern(',')})"


def plain(cells: pd.Series) -> Floats | None:
    """Convert numerals as programs write them, with NaN for gaps, or return None if any is not.

    Most columns hold no more than these, and so need none of the patterns.
    """
    text = pa.array(cells, pa.large_string())
    if (head := _cast(_without_gaps(text[:_TRIED]))) is None:
        return None
    values = None if np.isnan(head).any() else _cast(text)
    values = _cast(_without_gaps(text)) if values is None else values
    return None if values is None or np.isnan(values).all() else values


def _without_gaps(text: Any) -> Any:
    return compute.if_else(compute.is_in(text, pa.array(_GAPS, text.type)), None, text)


def _cast(text: Any) -> Floats | None:
    """Return the numbers, with NaN for nulls, or None if any other cell is no finite number."""
    try:
        values: Floats = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return values if np.count_nonzero(np.isfinite(values)) + text.null_count == len(text) else None


def in_ascii(cells: pd.Series) -> pd.Series:
    """Convert the digits of other scripts, and full-width digits and marks, to plain ones."""
    if (usual := cells.str.isascii()).all():
        return cells
    odd = cells[~usual].drop_duplicates()
    return cells.where(usual, cells[~usual].map({x: _FOREIGN.sub(_ascii, x) for x in odd}))


def _ascii(found: re.Match[str]) -> str:
    mark = found[0]
    return str(int(mark)) if mark.isdecimal() else unicodedata.normalize("NFKC", mark)


def evident_marks(cells: pd.Series) -> str:
    """Return the marks that some of these cells can only be using for decimals."""
    point, comma = (cells.str.fullmatch(pattern(mark)) for mark in ".,")
    return "".join(
        k for k, only in {".": point & ~comma, ",": comma & ~point}.items() if only.any()
    )


def contradict(table: pd.DataFrame, mark: str) -> bool:
    """Return whether any cell of a table can only be using the other mark for decimals."""
    other = "." if mark == "," else ","
    return any(
        other in evident_marks(in_ascii(cells[marked]))
        for _, cells in table.items()
        if (marked := cells.str.contains(other, regex=False)).any()
    )


def parse(name: str, cells: pd.Series, decimal: str | None, presumed: str) -> pd.Series:
    """Convert cells that all match ANY. The `presumed` mark holds unless the column denies it."""
    if (decimal or presumed) == "." and (values := plain(cells)) is not None:
        return typed(cells, values)
    fits = {mark: cells.str.fullmatch(pattern(mark)) for mark in decimal or ".,"}
    marks = [mark for mark, fit in fits.items() if fit.all()]
    if not marks:
        mark = max(fits, key=lambda mark: fits[mark].sum())
        raise InputError(
            f"Column {shown(name)} has {first(cells[~fits[mark]])}, which is not a number where "
            f"the decimal mark is {shown(mark)}. Use one mark throughout, and if it is the "
            f"other, give it with {option('decimal', ',' if mark == '.' else '.')}."
        )
    if len(marks) == 2:
        unclear = cells.str.contains("[.,]".replace(presumed, ""))
        if unclear.any():
            raise InputError(
                f"Column {shown(name)} has {first(cells[unclear])}, whose mark could be for "
                f"decimals or thousands. Give the decimal mark with {option('decimal', ',', '.')}."
            )
        marks = [presumed or "."]
    _require_one_currency(name, cells)
    cells = without_marks(cells, marks[0])
    return typed(cells, pa.array(cells).cast(pa.float64()).to_numpy(zero_copy_only=False))


def without_marks(cells: pd.Series, mark: str) -> pd.Series:
    """Rewrite numerals with a decimal point, and with no currency or thousands marks."""
    grouping = "," if mark == "." else r"\."
    bare = cells.str.replace(f"{grouping}|{_GAP}|{_CURRENCY}", "", regex=True)
    return bare.str.replace(",", ".").str.replace("\u2212", "-")


def typed(cells: pd.Series, values: Floats) -> pd.Series:
    """Return the values of plain numerals, as exact integers if all are written as such."""
    gaps = np.isnan(values)
    if len(cells) and ((np.rint(values) == values) | gaps).all():
        present = cells[~gaps] if gaps.any() else cells
        if present.str.fullmatch(r"-?[0-8]?\d{1,18}").all():
            whole = np.zeros(len(cells), np.int64)
            whole[~gaps] = pa.array(present).cast(pa.int64())
            return pd.Series(pd.arrays.IntegerArray(whole, gaps), cells.index, name=cells.name)
    return pd.Series(values, cells.index, name=cells.name)


def _require_one_currency(name: str, cells: pd.Series) -> None:
    priced = cells[cells.str.contains(_CURRENCY)]
    if priced.empty:
        return
    symbol = next(c for c in priced.iloc[0] if c in _CURRENCY)
    bare = cells.str.replace(symbol, "")
    if (odd := bare.str.contains(f"{_CURRENCY}|^[-+\u2212] ?-")).any():
        raise InputError(
            f"Column {shown(name)} has {first(cells[odd])}, which is not an amount in {symbol}. "
            "Convert the column to one currency."
        )
