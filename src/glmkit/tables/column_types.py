"""Give a column of text its type: numbers, booleans, dates or labels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers
from glmkit.errors import InputError, shown
from glmkit.tables import codes, dates, durations, numerals
from glmkit.tables.names import folded
from glmkit.tables.numerals import NA_AMONG_NUMBERS, NA_WORDS
from glmkit.tables.options import Options, first, option


@dataclass(frozen=True, eq=False)
class ColumnTypes:
    options: Options
    presumed: str  # the decimal mark of the file's other numbers, if they show one
    factors: frozenset[str]  # folded names, whose words among numbers are not strays
    codes: frozenset[str] = frozenset()  # folded names, whose numerals are never used as numbers

    @cached_property
    def text(self) -> frozenset[str]:
        return frozenset(map(folded, self.options.text))

    @property
    def named_factors(self) -> frozenset[str]:
        return self.factors | self.codes

    @property
    def na(self) -> str | None:
        return self.options.na or self.options.usual.na

    @property
    def decimal(self) -> str | None:
        usual = self.options.usual.decimal
        return self.options.decimal or (usual if usual == self.presumed else None)

    def typed(
        self,
        name: str,
        cells: pd.Series,
        counts: pd.Series | None = None,
        values: Floats | None = None,
    ) -> pd.Series:
        """Convert a column. Each cell stands for `counts` of them, and may have plain `values`."""
        free = folded(name) not in self.text | self.named_factors
        if free and (self.decimal or self.presumed) == ".":
            values = numerals.plain(cells) if values is None else values
            if values is not None:
                return numerals.typed(cells, values)
        kinds = cells.factorize()[0]
        distinct = cells.iloc[first_of_each(kinds)]
        counts = pd.Series(np.bincount(kinds, counts), distinct.index)
        typed = self._typed(name, distinct, counts).reindex(distinct.index)
        return typed.iloc[kinds].set_axis(cells.index)

    def _typed(self, name: str, cells: pd.Series, counts: pd.Series) -> pd.Series:
        """Convert different cells, perhaps without the gaps."""
        if checked := folded(name) not in self.text:
            present = cells[~(lowered := cells.str.lower()).isin(NA_AMONG_NUMBERS)]
            if present.empty:  # so there are no numbers for these words to be gaps among
                present = cells[cells != "" if self.na == "label" else lowered == "none"]
            if (values := self._values(name, numerals.in_ascii(present), counts)) is not None:
                return values
        labels, unclear = self.labels(cells), cells.isin(NA_WORDS)
        if checked:
            refuse_mixed_case(name, labels[~unclear])
        if self.na is None and unclear.any():
            if len(rest := labels[~unclear].dropna()) and rest.str.fullmatch(numerals.ANY).all():
                return rest
            raise InputError(
                f"Column {shown(name)} is text and has {first(cells[unclear])}, which could be a "
                f"missing value or a label. Say which with {option('na', 'missing', 'label')}."
            )
        return labels

    def labels(self, cells: pd.Series) -> pd.Series:
        return cells.mask(cells.isin(["", *NA_WORDS] if self.na == "missing" else [""]))

    def _values(self, name: str, cells: pd.Series, counts: pd.Series) -> pd.Series | None:
        """Convert to numbers, booleans, dates or durations, or return None for labels."""
        if (numeric := cells.str.fullmatch(numerals.ANY)).all():
            if self._are_codes(name, cells):
                return None
            return numerals.parse(name, cells, self.decimal, self.presumed)
        if (lowered := cells.str.lower()).isin(["true", "false"]).all():
            return (lowered == "true").astype("boolean")
        if (dated := cells.str.fullmatch(dates.ANY)).all():
            return dates.parse(name, cells, self.options.dates, self.options.usual.dates)
        if folded(name) not in self.named_factors:
            if (timed := cells.str.fullmatch(durations.ANY)).all():
                return durations.parse(name, cells)
            _refuse_stray(name, cells, counts, timed, "durations")
            _refuse_stray(name, cells, counts, numeric, "numbers")
            _refuse_stray(name, cells, counts, dated, "dates")
        return None

    def _are_codes(self, name: str, cells: pd.Series) -> bool:
        """Return whether a factor's numerals say more as text than they would as numbers."""
        if folded(name) not in self.named_factors:
            return False
        if folded(name) in self.codes and cells.str.match(codes.LEADING_ZERO).any():
            return True
        if len(padded := codes.padded_unevenly(cells)):
            raise InputError(
                f"Column {shown(name)} is used both as a factor and as a number, and has "
                f"{first(padded)}, which as a number would lose its zeros. Give each use a column."
            )
        mark = self.decimal or numerals.evident_marks(cells) or self.presumed or "."
        return codes.lose_digits(cells, mark[0])


def first_of_each(kinds: Integers) -> Integers:
    """Return where each number first occurs, given numbers in their order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(kinds), prepend=-1))


def _refuse_stray(
    name: str, cells: pd.Series, counts: pd.Series, regular: pd.Series, kind: str
) -> None:
    """Refuse a few words among regular values. Codes, and scales such as 1, 2, 3+, may mix them."""
    if not regular.any():
        return
    counts = counts[cells.index]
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
    keys = levels.str.normalize("NFKC").str.lower().str.replace(r"\s+", " ", regex=True)
    if (twins := keys.duplicated(keep=False)).any():
        pair = levels[keys == keys[twins].iloc[0]]
        raise InputError(
            f"Column {shown(name)} has {first(pair)} and {first(pair.iloc[1:])}, which differ only "
            "by letter case, width or spacing. Spell them alike or, if they are different levels, "
            f"give {option('text', name)}."
        )
