"""A table of text, from a file or a sheet. Only the columns in use are given a type."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from glmkit.errors import InputError, shown
from glmkit.tables import dates, numerals
from glmkit.tables.header import HEAD
from glmkit.tables.names import folded
from glmkit.tables.options import Options, first, option

_NA = ["NA", "N/A", "#N/A", "#NA", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "NaT", r"\N"]
_NA_AMONG_NUMBERS = [*(word.lower() for word in _NA), "", "none", "."]
_TOTAL = r"(?i)((grand )?totals?|sum|summe|gesamt|合计|总计):?"


@dataclass(frozen=True, eq=False)
class Cells:
    header: dict[int, str]  # by position; a column with no name, such as row numbers, is left out
    line: int  # of the header
    cells: pd.DataFrame  # stripped text, indexed by line or row number
    options: Options
    continental: bool  # the file looks like one in which 1.234 is a thousand and more
    factors: frozenset[str] = frozenset()  # folded names, whose words among numbers are not strays

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        line: int,
        body: pd.DataFrame,
        options: Options,
        continental: bool,
    ) -> Cells:
        header = {k: " ".join(name.split()) for k, name in enumerate(names) if name.strip()}
        body = body.apply(lambda column: column.str.strip()) if len(body) else body
        body = body[(body != "").any(axis=1)]
        _refuse_total(body)
        return cls(header, line, body, options, continental)

    @property
    def names(self) -> list[str]:
        return list(self.header.values())

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        position = {name: k for k, name in self.header.items()}
        as_text = set(map(folded, self.options.text))
        typed = {name: self._typed(name, self.cells[position[name]], as_text) for name in names}
        frame = pd.DataFrame(typed, index=self.cells.index).reset_index(drop=True)
        frame.attrs["lines"] = self.cells.index
        return frame

    @cached_property
    def _presumed_mark(self) -> str:
        """That of the file's other numbers, which settles 1,234 only as a decimal."""
        if not self.continental:
            return "."
        sample = pd.Series(self.cells.iloc[:HEAD].to_numpy().ravel(), dtype="str")
        return marks if len(marks := numerals.evident_marks(sample)) == 1 else ""

    def _typed(self, name: str, cells: pd.Series, as_text: Collection[str]) -> pd.Series:
        checked = folded(name) not in as_text
        if checked:
            present = cells[~cells.str.lower().isin(_NA_AMONG_NUMBERS)]
            if present.empty and self.options.na == "label":
                present = cells[cells != ""]
            if (values := self._values(name, present)) is not None:
                return values
        unclear = cells.isin(_NA)
        labels = cells.mask((cells == "") | (unclear & (self.options.na == "missing")))
        if checked:
            refuse_mixed_case(name, labels[~unclear])
        if self.options.na is None and unclear.any():
            raise InputError(
                f"Column {shown(name)} is text and has {first(cells[unclear])}, which could be a "
                f"missing value or a label. Say which with {option('na', 'missing', 'label')}."
            )
        return labels

    def _values(self, name: str, cells: pd.Series) -> pd.Series | None:
        """Numbers, booleans or dates; None for labels."""
        if (numeric := cells.str.fullmatch(numerals.ANY)).all():
            return numerals.parse(name, cells, self.options.decimal, self._presumed_mark)
        if (lowered := cells.str.lower()).isin(["true", "false"]).all():
            return (lowered == "true").astype("boolean")
        if (dated := cells.str.fullmatch(dates.ANY)).all():
            return dates.parse(name, cells, self.options.dates)
        if folded(name) not in self.factors:
            _refuse_stray(name, cells, numeric, "numbers")
            _refuse_stray(name, cells, dated, "dates")
        return None


def normalized(text: str) -> str:
    """Cells that look the same must be the same level, whichever program wrote them."""
    for invisible in "\ufeff\u200b":
        text = text.replace(invisible, "")
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _refuse_stray(name: str, cells: pd.Series, regular: pd.Series, kind: str) -> None:
    """Codes that mix digits and words, and scales such as 1, 2, 3+, are still labels."""
    if not regular.any():
        return
    words, values = cells[~regular].value_counts(), cells[regular].nunique()
    few = len(words) < min(4, values) or words.sum() <= len(cells) / 50
    share = 0.01 if words.index.str.contains(r"\d").all() else 0.1
    if few and (values >= 10 or words.min() <= max(2, share * len(cells))):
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


def _refuse_total(body: pd.DataFrame) -> None:
    """It would pass for one more observation, unless the model used the column with its label."""
    if len(body) < 3:
        return
    last = body.iloc[-1]
    column = body[(last != "").idxmax()]
    if column.iloc[-1:].str.fullmatch(_TOTAL).all() and (column == column.iloc[-1]).sum() == 1:
        raise InputError(
            f"The table ends with {first(column.iloc[-1:])}, which looks like a row of totals. "
            "Remove that row or, if it is an observation, change its label."
        )
