"""Find a row of totals by its arithmetic, whatever its label and wherever it stands.

A row is a candidate if, in some column, it is the sum of the rows above it, of those below or of
all the others. Small numbers do that by chance, so each match is weighed in bits: roughly minus
the base-2 logarithm of its chance in a table of observations.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from glmkit.arrays import Floats, Integers, Mask
from glmkit.errors import InputError, shown
from glmkit.tables import numerals
from glmkit.tables.options import first, option

_LABEL = r"(?i)((grand |sub)?totals?|sum|summe|gesamt|合计|总计):?"
_ADVICE = f"Remove that row or, if it is an observation, give {option('totals', 'none')}."
_ENDS = 200  # rows that are examined at each end of a table
_LARGEST = 10  # and between them, the rows with the largest values of each column
_BESIDE = 4  # rows, such as an average, that may stand between a total and what it adds up
_ENOUGH = 9  # bits
_ODD_ROW = 5  # bits, for a row with a label or a gap where no other has one
_ROUGH = 3  # bits less, for a match that needs an allowance for rounding
_MOST = 12  # bits, for a match's digits and again for its size


@dataclass(frozen=True, eq=False)
class Candidates:
    """The rows of a table that could be totals. Those of consecutive blocks add up."""

    cells: pd.DataFrame
    columns: list[int]  # those that are numeric
    values: Floats  # of those columns, by row; NaN where a cell is no number
    above: Floats  # the sums of all the rows above each
    sums: Floats
    positions: Integers  # among the rows that have numbers
    count: int  # of those rows

    @classmethod
    def of(
        cls, cells: pd.DataFrame, marks: dict[int, str], known: Mapping[int, Floats]
    ) -> Candidates:
        """Find the candidates, given each numeric column's decimal mark and any `known` values."""
        columns = [known[k] if k in known else _numbers(cells[k], m) for k, m in marks.items()]
        numeric = np.zeros(len(cells), bool)
        for k, column in enumerate(columns):
            numeric |= (usable := np.abs(column) <= 1e100)
            columns[k] = column if usable.all() else np.where(usable, column, np.nan)
        if not numeric.all():
            cells, columns = cells[numeric], [column[numeric] for column in columns]
        at = _examined(columns, np.arange(len(cells)), len(cells))
        values, running = np.zeros((len(at), len(marks))), np.zeros((len(at) + 1, len(marks)))
        for k, column in enumerate(columns if len(at) else ()):
            values[:, k], gaps = column[at], np.isnan(column)
            filled = np.where(gaps, 0, column) if gaps.any() else column
            running[1:, k] = np.add.reduceat(filled, at).cumsum()
        return cls(cells.iloc[at], list(marks), values, running[:-1], running[-1], at, len(cells))

    def __add__(self, later: Candidates) -> Candidates:
        return Candidates(
            pd.concat([self.cells, later.cells]),
            self.columns,
            np.vstack([self.values, later.values]),
            np.vstack([self.above, self.sums + later.above]),
            self.sums + later.sums,
            np.append(self.positions, self.count + later.positions),
            self.count + later.count,
        )._thinned()

    def _thinned(self) -> Candidates:
        kept = _examined(self.values.T, self.positions, self.count)
        rows = self.cells.iloc[kept], self.columns, self.values[kept], self.above[kept]
        return Candidates(*rows, self.sums, self.positions[kept], self.count)

    def refuse_totals(self) -> None:
        """Raise for a row of totals, which would pass for one more observation."""
        if self.count < 3:
            return
        if (row := self._total()) is not None:
            cells = self.cells.iloc[row]
            raise InputError(
                f"The row that starts with {first(self.cells[(cells != '').idxmax()].iloc[row:])} "
                f"looks like a row of totals, since it adds up other rows: "
                f"{shown(', '.join(filter(None, cells)))}. {_ADVICE}"
            )

    def _total(self) -> int | None:
        x = np.nan_to_num(self.values)
        place = _last_place(self.values)
        usual = np.quantile(np.abs(x), 0.6, axis=0, method="lower")  # a third may be subtotals
        # Rounded figures need not add up exactly, but a rough match of small ones means nothing.
        slack = np.minimum(place * math.sqrt(self.count), np.abs(x) / 128) + 1e-9 * np.abs(x)
        for run in self._runs(x):
            gap = np.abs(x - run.sums)
            matched = (gap <= slack) & (x != 0)
            for row in np.flatnonzero(matched.any(axis=1)).tolist():
                unmatched = np.count_nonzero(x[row]) - matched[row].sum()
                needed = _ENOUGH + 2 * math.log2((1 + unmatched) * (1 + run.left_out[row]))
                if needed > 2 * _MOST * matched[row].sum() + _ODD_ROW:
                    continue
                addends = x[run.addends(row)]
                bits = sum(
                    _bits(x[row, k], addends[:, k], gap[row, k], place[k], usual[k])
                    for k in np.flatnonzero(matched[row])
                    if not _continues(x[:, k], row, place[k])
                )
                if bits and bits + _ODD_ROW >= needed and (bits >= needed or self._is_odd(row)):
                    return row
        return None

    def _runs(self, x: Floats) -> Iterator[_Run]:
        rows, others = np.arange(len(x)), self.sums - x
        start, end = np.zeros_like(rows), np.full_like(rows, len(x))
        yield _Run(others, start, end, start)
        # The others may include their own average, or subtotals that count each of them again.
        for times in (1 + 1 / (self.count - 2), 2):
            yield _Run(others / times, start, end, start + 3)
        for skipped in range(_BESIDE + 1):
            up, down = np.maximum(rows - skipped, 0), np.minimum(rows + skipped, len(x) - 1)
            below = self.sums - self.above[down] - x[down]
            yield _Run(self.above[up], start, up, self.count - 1 - self.positions[up] + skipped)
            yield _Run(below, down + 1, end, self.positions[down] + skipped)

    def _is_odd(self, row: int) -> bool:
        """Tell whether a row differs from the rest, as by a gap or a word among numbers."""
        for k, label in self.cells.iloc[row].items():
            repeated = self.cells[k].duplicated(keep=False).to_numpy()
            new_level = k not in self.columns and not repeated[row] and repeated.mean() > 0.75
            if new_level or re.fullmatch(_LABEL, label):
                return True
        lacking: Mask = np.hstack([np.isnan(self.values), (self.cells == "").to_numpy(bool)])
        alike = lacking[:, lacking[row]].sum(axis=0)
        return bool((alike <= max(1, len(lacking) / 4)).any())


@dataclass(frozen=True, eq=False)
class _Run:
    """The rows that each candidate could be the total of."""

    sums: Floats
    start: Integers
    end: Integers
    left_out: Integers  # the more rows it ignores, the more ways there were to find a match

    def addends(self, row: int) -> Integers:
        rows = np.arange(self.start[row], self.end[row])
        return rows[rows != row]


def numeric_marks(head: pd.DataFrame, mark: str) -> dict[int, str]:
    """Return the decimal mark of each column that is mostly numbers in a table's first rows."""
    cells = numerals.in_ascii(pd.Series(head.to_numpy().ravel(), dtype="str"))
    point, comma = (
        cells.str.fullmatch(numerals.pattern(each)).to_numpy().reshape(head.shape).sum(axis=0)
        for each in ".,"
    )
    return {
        k: mark if point[k] == comma[k] else "." if point[k] > comma[k] else ","
        for k in np.flatnonzero(np.maximum(point, comma) >= 2).tolist()
    }


def refuse_labelled_total(cells: pd.DataFrame) -> None:
    """Raise for a last row that says it is a total, though rows may since have been removed."""
    if len(cells) < 3:
        return
    column = next(column for _, column in cells.items() if column.iloc[-1])
    if re.fullmatch(_LABEL, label := column.iloc[-1]) and (column == label).sum() == 1:
        raise InputError(
            f"The table ends with {first(column.iloc[-1:])}, which looks like a row of totals. "
            f"{_ADVICE}"
        )


def _examined(columns: Iterable[Floats], positions: Integers, count: int) -> Integers:
    """Return the rows at either end of a table, and those with each column's largest values."""
    kept = (positions < _ENDS) | (positions >= count - _ENDS)
    for column in columns if len(positions) > 2 * _ENDS else ():
        size = np.fmax(np.abs(column), 0)
        some = size[:: 1 + len(size) // 4096]  # whose largest set a floor for those of all
        large = np.flatnonzero(size >= np.partition(some, -_LARGEST)[-_LARGEST])
        kept[large[np.argsort(-size[large], kind="stable")[:_LARGEST]]] = True
    return np.flatnonzero(kept)


def _bits(total: float, addends: Floats, gap: float, place: float, usual: float) -> float:
    """Weigh a match by its digits, and by how far it exceeds its addends and the `usual` size."""
    sizes = np.abs(addends[addends != 0])
    if len(sizes) < 2 or gap > place * math.sqrt(len(sizes)) + 1e-9 * abs(total):
        return 0
    if math.isclose(sizes.max(), abs(total) / 2) and len(sizes) > 2 and _doubles(sizes):
        return 0
    step = place * np.gcd.reduce(np.rint(np.minimum(sizes / place, 2**62)).astype(np.int64))
    digits = math.log2(abs(total) / max(step, 2 * gap + place))
    size = (len(sizes) - 1) * math.log2(abs(total) / max(sizes.max(), usual))
    rough = gap > place / 2 + 1e-9 * abs(total)
    return max(float(np.clip([digits, size], 0, _MOST).sum()) - _ROUGH * rough, 0)


def _doubles(sizes: Floats) -> bool:
    """Return whether they are a series of doublings, such as 1, 1, 2, 4 or 1, 2, 4, 8."""
    distinct = np.unique(sizes)
    return len(distinct) > 2 and np.allclose(distinct[1:], 2 * distinct[:-1], rtol=0.02)


def _continues(x: Floats, row: int, place: float) -> bool:
    """Return whether a row takes the same step as its neighbours, as 3 does after 1 and 2."""
    steps = np.diff(x[max(row - 2, 0) : row + 3], 2)
    return bool((np.abs(steps) <= min(2 * place, abs(x[row]) / 128) + 1e-9 * abs(x[row])).any())


def _last_place(values: Floats) -> Floats:
    """Return the unit of each column's last decimal, which an odd row of averages may exceed."""
    units = 10.0 ** -np.arange(10)
    scaled = values / units[:, None, None]
    finer = (np.abs(scaled - np.rint(scaled)) > 1e-12 * np.abs(scaled)).sum(axis=1)
    enough = finer <= (~np.isnan(values)).sum(axis=0) // 5
    return np.where(enough.any(axis=0), units[enough.argmax(axis=0)], 1e-10)


def _numbers(cells: pd.Series, mark: str) -> Floats:
    """Convert what can be, with NaN for the rest."""
    plain = numerals.without_marks(numerals.in_ascii(cells), mark)
    plain = plain.where(plain.str.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"))
    return pa.array(plain).cast(pa.float64()).to_numpy(zero_copy_only=False)
