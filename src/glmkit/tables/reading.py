"""Give a column of text its type: numbers, booleans, dates or labels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from glmkit.errors import InputError, shown
from glmkit.tables import dates, numerals
from glmkit.tables.names import folded
from glmkit.tables.options import Options, first, option

_NA = ["NA", "N/A", "#N/A", "#NA", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "NaT", r"\N"]
NA_AMONG_NUMBERS = [*(word.lower() for word in _NA), "", "none", "."]


@dataclass(frozen=True, eq=False)
class Reading:
    options: Options
    presumed: str  # the decimal mark of the file's other numbers, if they show one
    factors: frozenset[str]  # folded names, whose words among numbers are not strays

    @cached_property
    def text(self) -> frozenset[str]:
        return frozenset(map(folded, self.options.text))

    def typed(self, name: str, cells: pd.Series, counts: pd.Series | None = None) -> pd.Series:
        """Missing values may be left out. `counts` says how many cells each one stands for."""
        checked = folded(name) not in self.text
        if checked:
            present = cells[~cells.str.lower().isin(NA_AMONG_NUMBERS)]
            if present.empty and self.options.na == "label":
                present = cells[cells != ""]
            if (values := self._values(name, numerals.in_ascii(present), counts)) is not None:
                return values
        labels, unclear = self.labels(cells), cells.isin(_NA)
        if checked:
            refuse_mixed_case(name, labels[~unclear])
        if self.options.na is None and unclear.any():
            raise InputError(
                f"Column {shown(name)} is text and has {first(cells[unclear])}, which could be a "
                f"missing value or a label. Say which with {option('na', 'missing', 'label')}."
            )
        return labels

    def labels(self, cells: pd.Series) -> pd.Series:
        return cells.mask(cells.isin(["", *_NA] if self.options.na == "missing" else [""]))

    def _values(self, name: str, cells: pd.Series, counts: pd.Series | None) -> pd.Series | None:
        """Numbers, booleans or dates; None for labels."""
        if (numeric := cells.str.fullmatch(numerals.ANY)).all():
            return numerals.parse(name, cells, self.options.decimal, self.presumed)
        if (lowered := cells.str.lower()).isin(["true", "false"]).all():
            return (lowered == "true").astype("boolean")
        if (dated := cells.str.fullmatch(dates.ANY)).all():
            return dates.parse(name, cells, self.options.dates)
        if folded(name) not in self.factors:
            _refuse_stray(name, cells, counts, numeric, "numbers")
            _refuse_stray(name, cells, counts, dated, "dates")
        return None


def _refuse_stray(
    name: str, cells: pd.Series, counts: pd.Series | None, regular: pd.Series, kind: str
) -> None:
    """Codes that mix digits and words, and scales such as 1, 2, 3+, are still labels."""
    if not regular.any():
        return
    counts = pd.Series(1, cells.index) if counts is None else counts[cells.index]
    words, values = counts[~regular].groupby(cells[~regular]).sum(), cells[regular].nunique()
    few = len(words) < min(4, values) or words.sum() <= counts.sum() / 50
    share = 0.01 if words.index.str.contains(r"\d").all() else 0.1
    if few and (values >= 10 or words.min() <= max(2, share * counts.sum())):
        raise InputError(
            f"Column {shown(name)} holds {kind} but for {first(cells[~regular])}. Correct it, or "
            f"leave the cell empty if the value is missing; for labels give {option('text', name)}."
        )


def refuse_mixed_case(name: str, cells: pd.Series) -> None:
    levels = cells.dropna().drop_duplicates()
    keys = levels.str.lower().str.replace(r"\s+", " ", regex=True)
    if (twins := keys.duplicated(keep=False)).any():
        pair = levels[keys == keys[twins].iloc[0]]
        raise InputError(
            f"Column {shown(name)} has {first(pair)} and {first(pair.iloc[1:])}, which differ only "
            "by letter case or spacing. Spell them alike or, if they are different levels, give "
            f"{option('text', name)}."
        )
