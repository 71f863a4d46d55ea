"""Numbers as people write them."""

from __future__ import annotations

import re
import unicodedata

import pandas as pd

from glmkit.errors import InputError, shown
from glmkit.tables.options import first, option

_CURRENCY = "[$€£¥]"
PLAIN = r"-?\d+(\.\d*)?([eE][-+]?\d+)?"  # most files have no more, and skip the other passes
_FOREIGN = re.compile(r"[^\D0-9]|[\uff0b-\uff0f\uff1a]")
_GAP = "[ '\u2019\u2009\u202f]"  # between thousands, whatever the decimal mark


def pattern(mark: str) -> str:
    point, group = (r"\.", ",") if mark == "." else (",", r"\.")
    lakhs = r"[1-9]\d?(,\d\d)+,\d{3}|" if mark == "." else ""
    whole = rf"({lakhs}[1-9]\d{{0,2}}(({group}\d{{3}})+|({_GAP}\d{{3}})+)|\d+)"
    digits = rf"({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?"
    return f"[-+\u2212]?({_CURRENCY} ?-?)?({digits}|(?i:inf(inity)?))( ?{_CURRENCY})?"


ANY = f"({pattern('.')}|{pattern(',')})"


def in_ascii(cells: pd.Series) -> pd.Series:
    """Convert the digits of other scripts, and full-width digits and marks, to plain ones."""
    if (plain := cells.str.isascii()).all():
        return cells
    odd = cells[~plain].drop_duplicates()
    return cells.where(plain, cells[~plain].map({x: _FOREIGN.sub(_ascii, x) for x in odd}))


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
    if (decimal or presumed) == "." and cells.str.fullmatch(PLAIN).all():
        return converted(cells)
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
    return converted(without_marks(cells, marks[0]))


def without_marks(cells: pd.Series, mark: str) -> pd.Series:
    """Rewrite numerals with a decimal point, and with no currency or thousands marks."""
    grouping = "," if mark == "." else r"\."
    plain = cells.str.replace(f"{grouping}|{_GAP}|{_CURRENCY}", "", regex=True)
    return plain.str.replace(",", ".").str.replace("\u2212", "-")


def converted(plain: pd.Series) -> pd.Series:
    whole = len(plain) and plain.str.fullmatch(r"-?[0-8]?\d{1,18}").all()
    return plain.astype("Int64") if whole else plain.astype("float64[pyarrow]").astype(float)


def _require_one_currency(name: str, cells: pd.Series) -> None:
    priced = cells[cells.str.contains(_CURRENCY)]
    if priced.empty:
        return
    symbol = next(c for c in priced.iloc[0] if c in _CURRENCY)
    plain = cells.str.replace(symbol, "")
    if (odd := plain.str.contains(f"{_CURRENCY}|^[-+\u2212] ?-")).any():
        raise InputError(
            f"Column {shown(name)} has {first(cells[odd])}, which is not an amount in {symbol}. "
            "Convert the column to one currency."
        )
