"""CSV files and their relatives, a block of lines at a time. Each line is parsed once."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import IO, Any

import pandas as pd

from glmkit.arrays import starts
from glmkit.errors import InputError, shown
from glmkit.origin import ORIGIN, Origin
from glmkit.parts.base import Parts, Store, T
from glmkit.parts.disk import Disk
from glmkit.tables import delimited
from glmkit.tables.base import Blocks, Table, own_names
from glmkit.tables.cells import Cells
from glmkit.tables.compression import decompressed, is_compressed
from glmkit.tables.files import reading
from glmkit.tables.header import HEAD
from glmkit.tables.names import folded, in_any
from glmkit.tables.options import Options
from glmkit.tables.reading import Reading
from glmkit.tables.stamps import Keys, Stamp, folder_factors
from glmkit.tables.witnesses import Witnesses

BLOCK_CHARACTERS = 1 << 23
_LONGEST = 1 << 24  # characters of a line, or of a cell in quotes
_BLANK = ',;\t| "\n'
_ZIPPED_BLOCKS = 16  # on a cluster, where each task must unzip all that comes before its own


@dataclass(frozen=True, eq=False)
class TextBlock:
    cells: pd.DataFrame  # by line, under their names
    file: str
    first: int  # the number of its first row among all
    reading: Reading
    witnesses: Sequence[pd.Series | None]  # for each column; None where it holds labels
    keys: Keys

    @property
    def names(self) -> list[str]:
        return [name for name in self.cells.columns if name]

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        typed = {name: self._typed(name) for name in names}
        frame = pd.DataFrame(typed, index=self.cells.index)
        frame.index = pd.RangeIndex(self.first, self.first + len(frame))
        frame.attrs[ORIGIN] = Origin(self.cells.index, self.file, self.first)
        return frame

    def witnessed(self, k: int) -> pd.Series | None:
        """A column after its witnesses, which are on lines below 0; None if it holds labels."""
        if (before := self.witnesses[k]) is None:
            return None
        before = before.set_axis(pd.RangeIndex(-len(before), 0, name="line"))
        return pd.concat([before, self.cells.iloc[:, k]])

    def _typed(self, name: str) -> pd.Series:
        if name in self.keys:
            return pd.Series(self.keys[name].repeat(len(self.cells)), self.cells.index)
        k = list(self.cells.columns).index(name)
        cells = self.witnessed(k)
        return (
            self.reading.labels(self.cells[name])
            if cells is None
            else self.reading.typed(name, cells)
        )


@dataclass(frozen=True, eq=False)
class _File:
    stamp: Stamp
    encoding: str | None
    layout: delimited.Layout
    head: Cells
    keys: Keys

    @classmethod
    def of(cls, options: Options, wanted: Collection[str], stamp: Stamp, keys: Keys) -> _File:
        with _opened(stamp, options.encoding) as file:
            text = "".join(file.readline(_LONGEST) for _ in range(HEAD))
            text = delimited.checked(
                stamp.label, _completed(text, file, ",;\t| "), options.encoding
            )
        layout, head = delimited.split_head(stamp.label, text, options, wanted)
        keys = {key: value for key, value in keys.items() if key not in head.names}
        return cls(stamp, options.encoding, layout, head, keys)

    def texts(self) -> Iterator[tuple[int, int, str, bool]]:
        """Each block's place in the file, the line before it, its text, and whether it is last."""
        with _opened(self.stamp, self.encoding) as file:
            for _ in range(line := self.layout.line):
                file.readline()
            place, text = file.tell(), self._block(file)
            while True:
                after, more = file.tell(), self._block(file)
                filled = more.strip(_BLANK) if _is_padded(more) else more
                if len(filled) < BLOCK_CHARACTERS // 2:  # so that a row of totals is never alone
                    yield place, line, text + more, True
                    return
                yield place, line, text, False
                place, line, text = after, line + text.count("\n"), more

    def read(self, place: int, length: int) -> str:
        with _opened(self.stamp, self.encoding) as file:
            file.seek(place)
            return file.read(length)

    def cells(self, names: Sequence[str], line: int, text: str, last: bool) -> pd.DataFrame:
        label, layout = self.stamp.label, replace(self.layout, line=line)
        with self.stamp.blamed():
            text = delimited.checked(label, text, self.encoding, empty=True)
            cells = delimited.split_block(label, text, layout, self.head, last)
            return cells[self.positions(names)].set_axis(list(names), axis=1)

    def positions(self, names: Sequence[str]) -> list[int]:
        if list(names) == list((every := self.every).values()):
            return list(every)
        place = {name: k for k, name in self.head.header.items()}
        named = iter(own_names(self.head.names, [*filter(None, names)]))
        unnamed = (k for k, name in every.items() if not name)
        return [place[next(named)] if name else next(unnamed) for name in names]

    @property
    def every(self) -> dict[int, str]:
        """By position, the columns that have a name or, in the first lines, any text."""
        header, cells = self.head.header, self.head.cells
        return {
            k: header.get(k, "")
            for k, filled in enumerate((cells != "").any())
            if filled or k in header
        }

    def _block(self, file: IO[str]) -> str:
        """It ends in empty rows only at the file's end, so the last row is in the last block."""
        texts: list[str] = []
        while not texts or _is_padded(texts[-1]):
            text = file.read(BLOCK_CHARACTERS) + (rest := file.readline(_LONGEST))
            if len(rest) == _LONGEST:
                raise InputError(f"{self.stamp.label} has a line of over {_LONGEST:,} characters.")
            texts.append(_completed(text, file, self.layout.separator))
        return "".join(texts)


class TextBlocks(Blocks):
    def __init__(
        self,
        stamps: list[Stamp],
        store: Store,
        options: Options,
        wanted: Collection[str],
        factors: frozenset[str],
    ) -> None:
        options.refuse("a text file", "sheet")
        self._store, opened = store, partial(_File.of, options, wanted)
        self._files = [*map(opened, stamps, folder_factors(stamps))]
        marks = {file.head.reading.presumed for file in self._files if len(file.head.cells)}
        self._reading = Reading(options, marks.pop() if len(marks) == 1 else "", factors)
        self.paths, self._keys = [stamp.path for stamp in stamps], list(self._files[0].keys)
        self.names = in_any([*file.head.names, *file.keys] for file in self._files)

    def parts(
        self, names: Sequence[str], function: Callable[[Table], T], everything: bool = False
    ) -> Parts[T]:
        needed = own_names(self.names, names)
        read = [*self._files[0].every.values(), *self._keys] if everything else needed
        parsed = Parts.made(self._store, partial(_parsed, read), self._items(everything))
        lengths, *columns = parsed.sum(lambda own: ([len(own[0])], *own[3]))
        witnesses = [
            self._judged(k, own, k in needed and k not in self._keys)
            for k, own in zip(read, columns, strict=True)
        ]
        task = partial(_on_block, function, self._reading, witnesses)
        return parsed.map(itemgetter(0, 1, 2)).beside(starts(lengths), task).kept()

    def _items(self, everything: bool) -> Iterator[tuple[Any, ...]]:
        for file in self._files:
            ours, first = (Counter(each.every.values()) for each in (file, self._files[0]))
            if everything and (odd := (ours - first) + (first - ours)):
                raise InputError(
                    f"Only one of {self._files[0].stamp.label} and {file.stamp.label} has the "
                    f"column {shown(min(odd))}. Give them one at a time."
                )
            for count, (place, line, text, last) in enumerate(file.texts()):
                if isinstance(self._store, Disk):
                    yield file, line, text, last
                elif count < _ZIPPED_BLOCKS or not is_compressed(file.stamp.path):
                    yield file, line, slice(place, place + len(text)), last
                else:
                    raise InputError(
                        f"{file.stamp.label} is compressed, so workers cannot share it out. Unzip "
                        "it, or leave out the scheduler."
                    )

    def _judged(self, name: str, witnesses: Witnesses, needed: bool) -> pd.Series | None:
        """The cells that fix how a column is read, or None if it holds labels."""
        cells, counts = witnesses.cells()
        try:
            if folded(name) not in self._reading.factors | self._reading.text:
                witnesses.refuse_two_types(name)
            return None if self._reading.typed(name, cells, counts).dtype == "str" else cells
        except InputError:
            if needed:
                raise
            return None


def _parsed(
    names: Sequence[str], file: _File, line: int, text: str | slice, last: bool
) -> tuple[pd.DataFrame, Stamp, Keys, tuple[Witnesses, ...]]:
    text = text if isinstance(text, str) else file.read(text.start, text.stop - text.start)
    cells = file.cells([name for name in names if name not in file.keys], line, text, last)
    for k, name in enumerate(names):
        if name in file.keys:
            cells.insert(k, name, pd.Series(file.stamp.keys[name] or "", cells.index, "str"))
    witnesses = (Witnesses.of(column, file.stamp.label) for _, column in cells.items())
    return cells, file.stamp, file.keys, tuple(witnesses)


def _on_block(
    function: Callable[[Table], T],
    reading: Reading,
    witnesses: Sequence[pd.Series | None],
    parsed: tuple[pd.DataFrame, Stamp, Keys],
    first: int,
) -> T:
    cells, stamp, keys = parsed
    with stamp.blamed():
        return function(TextBlock(cells, stamp.label, first, reading, witnesses, keys))


@contextmanager
def _opened(stamp: Stamp, encoding: str | None) -> Iterator[IO[str]]:
    with (
        stamp.unchanged(),
        reading(stamp.label),
        delimited.decoding(stamp.label, encoding),
        stamp.path.open("rb") as stored,
        io.TextIOWrapper(decompressed(stored), encoding or "utf-8") as file,
    ):
        yield file


def _is_padded(text: str) -> bool:
    return bool(text) and not text[-1000:].strip(_BLANK)


def _completed(text: str, file: IO[str], separators: str) -> str:
    """With more lines, while a cell that begins with a quote is still open."""
    if '"' not in text:
        return text
    inside = f"[^{re.escape(separators)} \n\ufeff]"  # a quote after this is not a cell's first mark
    closed = re.compile(f'(?:[^"]++|(?<={inside})"|"(?:[^"]++|"")*+")*+')
    at = 0
    while (at := closed.match(text, at).end()) < len(text) < at + _LONGEST:  # type: ignore[union-attr]
        if not (more := file.read(len(text) - at) + file.readline(_LONGEST)):
            break
        text += more
    return text
