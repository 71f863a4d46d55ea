"""Tell numerals that are codes, such as 007 and 250.10, from those that are only numbers."""

from __future__ import annotations

import re

import pandas as pd

LEADING_ZERO = r"0\d"


def padded_unevenly(cells: pd.Series) -> pd.Series:
    """Return the numerals with a leading zero that a shorter one could equal, as 7 equals 007."""
    lengths = cells.str.len()
    return cells[cells.str.fullmatch(rf"{LEADING_ZERO}+") & (lengths > lengths.min())]


def lose_digits(cells: pd.Series, mark: str) -> bool:
    """Return whether some of these numerals could differ as text and yet be equal as numbers.

    Zeros after the decimal `mark` mean nothing in a column that has one format: the same number
    of decimals throughout, or a lone .0 on each whole number.
    """
    point = re.escape(mark)
    fractional = cells.str.contains(mark, regex=False)
    too_long = rf"-?\d{{{16 if fractional.any() else 19}}}"  # for a float, or for an integer
    if cells.str.match(rf"{too_long}|\d+[eE]\d").any():
        return True
    padded = cells[cells.str.contains(rf"{point}(?:\d*0)?$")]
    if padded.empty:
        return False
    decimals = cells.str.len() - cells.str.find(mark)
    one_format = decimals.nunique() == 1 or padded.str.endswith(f"{mark}0").all()
    return not (fractional.all() and one_format)
