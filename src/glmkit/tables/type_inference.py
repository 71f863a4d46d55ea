"""A few cells that stand for a whole column of text, so that it gets one type in every block."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from glmkit.arrays import Floats, Mask
from glmkit.errors import InputError, shown
from glmkit.tables import dates, durations, numerals
from glmkit.tables.column_types import first_of_each
from glmkit.tables.header import HEAD
from glmkit.tables.numerals import NA_AMONG_NUMBERS

_MOST = 200_000  # different labels; later ones are not examined
_SOME = 10  # different numbers or dates, which is enough to tell a column of them from codes
_DECIMAL = r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))"  # whose point cannot be for thousands
_ONES = np.arange(256, dtype=np.uint8)
_ONES[ord("0") : ord("9") + 1] = ord("1")


@dataclass(frozen=True, eq=False)
class Distinct:
    """The first cell to have each key, with its place and the count of them all. They add up."""

    table: pd.DataFrame  # by key
    most: int = _MOST

    @classmethod
    def none(cls) -> Distinct:
        return cls(pd.DataFrame())

    @classmethod
    def of(
        cls,
        cells: pd.Series,
        file: str,
        keys: pd.Series | None = None,
        most: int = _MOST,
        counts: Floats | None = None,
    ) -> Distinct:
        codes, distinct = (cells if keys is None else keys).factorize()
        first = first_of_each(codes)[:most]
        examples, totals = cells.iloc[first], np.bincount(codes, counts)[:most].astype(int)
        table = {"text": examples.array, "line": examples.index, "count": totals}
        return cls(pd.DataFrame({**table, "file": file}, distinct[:most]), most)

    def __add__(self, other: Distinct) -> Distinct:
        if self.table.empty or other.table.empty:
            return other if self.table.empty else self
        both = pd.concat([self.table, other.table])
        counts = both["count"].groupby(level=0, sort=False).sum().to_numpy()
        return Distinct(both[~both.index.duplicated()].assign(count=counts)[: self.most], self.most)

    def cells(self, unit: str) -> pd.Series:
        """Return the cells, indexed by their places for a message."""
        if self.table.empty:
            return pd.Series([], pd.Index([], name=unit, dtype="str"), "str")
        places = self.table["line"].astype("str") + " of " + self.table["file"]
        return pd.Series(self.table["text"].array, pd.Index(places, name=unit))


@dataclass(frozen=True, eq=False)
class TypeSample:
    kinds: Distinct  # each label, each written date, and each way in which a number is written
    some: Distinct
    files: dict[str, tuple[bool, bool]]  # whether each has any number, and any other value
    points: frozenset[tuple[str, bool]]  # each file, with whether a number in it has a point

    @classmethod
    def of(cls, cells: pd.Series, file: str, factor: bool, values: Floats | None) -> TypeSample:
        """Sample a block's cells, which may have plain `values`."""
        cells, counts = _telling(cells, None if factor else values)
        shapes = _shapes(cells)
        codes, distinct = shapes.factorize()
        numeric, iso, dated, timed = (
            _matching(pd.Index(distinct), pattern)[codes]
            for pattern in (numerals.ANY, dates.ISO, dates.ANY, durations.ANY)
        )
        points: frozenset[tuple[str, bool]] = frozenset()
        if factor:  # the last zero may make a code of 250.10
            shapes = shapes.mask(cells.str.endswith("0"), shapes + "0")
            points = frozenset(
                (file, "." in shape) for shape in distinct[np.unique(codes[numeric])]
            )
        keys = cells.mask(numeric | iso | (timed & (not factor)), "\0" + shapes)
        if (written := dated & ~iso).any():
            keys[written] = cells[written].str.replace(r"\d:\d.*", ":", regex=True)
        regular, others = cells[numeric | dated | timed], cells[~numeric]
        has = bool(numeric.any()), not others.str.lower().isin(NA_AMONG_NUMBERS).all()
        some = Distinct.of(regular, file, most=_SOME)
        return cls(Distinct.of(cells, file, keys, counts=counts), some, {file: has}, points)

    def __add__(self, other: TypeSample) -> TypeSample:
        files = dict(self.files)
        for file, (numbers, others) in other.files.items():
            before = files.get(file, (False, False))
            files[file] = before[0] or numbers, before[1] or others
        points = self.points | other.points
        return TypeSample(self.kinds + other.kinds, self.some + other.some, files, points)

    def are_whole_numbers(self) -> bool:
        """Tell whether all are whole numbers, though one file may write 7 and another 7.0."""
        cells = self.kinds.cells("line")
        present = cells[~cells.str.lower().isin(NA_AMONG_NUMBERS)]
        whole = present.str.fullmatch(r"-?(0|[1-9]\d{0,14})(\.0)?").all()
        return bool(whole) and len(dict(self.points)) == len(self.points)

    def cells(self) -> tuple[pd.Series, pd.Series]:
        """Return the sampled cells, and how many cells each stands for."""
        kinds, some = self.kinds.cells("line"), self.some.cells("line")
        cells = pd.concat([kinds, some[~some.index.isin(kinds.index)]])
        counts = np.zeros(len(cells), int)
        counts[: len(kinds)] = self.kinds.table.get("count", 0)
        return cells, pd.Series(counts, cells.index)

    def refuse_two_types(self, name: str) -> None:
        """Refuse numbers in one file and words in another, unless they are codes such as 3+."""
        files = {has: file for file, has in reversed(self.files.items())}
        if (True, False) in files and (False, True) in files:
            words = self.kinds.table["text"][self.kinds.table["file"] == files[False, True]]
            words = words[~words.str.lower().isin(NA_AMONG_NUMBERS)]
            if len(self.some.table) >= _SOME or not words.str.contains(r"\d").any():
                raise InputError(
                    f"Column {shown(name)} holds numbers in {files[True, False]}, but text in "
                    f"{files[False, True]}. Give it one type throughout or, if it is a factor, "
                    f"write C({name})."
                )


def _telling(cells: pd.Series, values: Floats | None) -> tuple[pd.Series, Floats]:
    """Return the different cells that bear on a column's type, and how many each stands for.

    Once plain numbers have shown that their point is a decimal one, more of them tell nothing.
    """
    counts, head = np.ones(len(cells)), pd.Index(cells.iloc[:HEAD].unique())
    if values is not None and (clear := _matching(head, _DECIMAL)).sum() >= _SOME:
        kept = np.isnan(values)
        kept[:HEAD] = True
        cells, counts, omitted = cells[kept], counts[kept], np.count_nonzero(~kept)
        counts[(cells.iloc[:HEAD] == head[clear][0]).argmax()] += omitted
    kinds = cells.factorize()[0]
    return cells.iloc[first_of_each(kinds)], np.bincount(kinds, counts).astype(float)


def _matching(texts: pd.Index, pattern: str) -> Mask:
    if len(texts) > HEAD:
        return np.asarray(texts.str.fullmatch(pattern))
    matches = re.compile(pattern).fullmatch  # pandas takes longer than this to study a pattern
    return np.array([bool(matches(text)) for text in texts.tolist()], bool)


def _shapes(cells: pd.Series) -> pd.Series:
    """Make every digit a 1, but for a 0 that leads, since 0.123 cannot be a thousand."""
    text = pa.array(cells, pa.large_string())
    text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
    valid, offsets, data = text.buffers()
    ones = pa.py_buffer(_ONES[np.frombuffer(data or b"", np.uint8)])
    shapes = pa.Array.from_buffers(text.type, len(text), [valid, offsets, ones], offset=text.offset)
    plain = pd.Series(pd.array(shapes, "str"), cells.index)
    zero = cells.str.match(r"\D*0")
    return plain.mask(zero, plain[zero].str.replace("1", "0", n=1)) if zero.any() else plain
