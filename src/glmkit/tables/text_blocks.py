"""CSV files and their relatives, a block of lines at a time. Each line is parsed once."""

from __future__ import annotations

import copy
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import groupby
from operator import add, itemgetter
from typing import IO, Any

import pandas as pd

from glmkit.arrays import starts
from glmkit.errors import InputError, reading, shown
from glmkit.execution.base import Backend, Partitioned, T
from glmkit.execution.disk import Disk
from glmkit.row_location import ORIGIN, RowLocation
from glmkit.tables import delimited, totals
from glmkit.tables.base import PartitionedTable, Table, actual_names
from glmkit.tables.cells import Cells, contradict, plain_values
from glmkit.tables.column_types import ColumnTypes
from glmkit.tables.compression import decompressed, is_compressed
from glmkit.tables.fingerprint import FileFingerprint, Keys, folder_factors
from glmkit.tables.header import HEAD
from glmkit.tables.names import folded, in_any
from glmkit.tables.options import Conventions, Options
from glmkit.tables.type_inference import TypeSample

BLOCK_CHARACTERS = 1 << 23
_LONGEST = 1 << 24  # characters of a line, or of a cell in quotes
_BLANK = ',;\t| "\n'
_ZIPPED_BLOCKS = 16  # on a cluster, where each task must unzip all that comes before its own


@dataclass(frozen=True, eq=False)
class TextBlock:
    cells: pd.DataFrame  # by line, under their names
    file: str
    first: int  # the number of its first row among all
    types: ColumnTypes
    samples: Sequence[pd.Series | None]  # for each column; None where it holds labels
    keys: Keys

    @property
    def names(self) -> list[str]:
        return [name for name in self.cells.columns if name]

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        typed = {name: self._typed(name) for name in names}
        frame = pd.DataFrame(typed, index=self.cells.index, copy=False)
        frame.index = pd.RangeIndex(self.first, self.first + len(frame))
        frame.attrs[ORIGIN] = RowLocation(self.cells.index, self.file, self.first)
        return frame

    def _typed(self, name: str) -> pd.Series:
        if name in self.keys:
            return pd.Series(self.keys[name].repeat(len(self.cells)), self.cells.index)
        if (sample := self.samples[list(self.cells.columns).index(name)]) is None:
            return self.types.labels(self.cells[name])
        # The sample of the whole column goes first, so that every block gets the same type.
        sample = sample.set_axis(pd.RangeIndex(-len(sample), 0, name="line"))
        typed = self.types.typed(name, pd.concat([sample, self.cells[name]]))
        return typed.iloc[len(sample) :].set_axis(self.cells.index)


@dataclass(frozen=True, eq=False)
class _File:
    fingerprint: FileFingerprint
    encoding: str | None
    layout: delimited.Layout
    head: Cells
    keys: Keys

    @classmethod
    def of(
        cls, options: Options, wanted: Collection[str], fingerprint: FileFingerprint, keys: Keys
    ) -> _File:
        with _opened(fingerprint, options.encoding) as file:
            text = "".join(file.readline(_LONGEST) for _ in range(HEAD))
            text = delimited.checked(
                fingerprint.label, _completed(text, file, ",;\t| "), options.encoding
            )
        layout, head = delimited.split_head(fingerprint.label, text, options, wanted)
        keys = {key: value for key, value in keys.items() if key not in head.names}
        return cls(fingerprint, options.encoding, layout, head, keys)

    def texts(self) -> Iterator[tuple[int, int, str, bool]]:
        """Yield each block's offset, the line before it, its text, and whether it is the last."""
        with _opened(self.fingerprint, self.encoding) as file:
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
        with _opened(self.fingerprint, self.encoding) as file:
            file.seek(place)
            return file.read(length)

    def cells(self, line: int, text: str) -> pd.DataFrame:
        label, layout = self.fingerprint.label, replace(self.layout, line=line)
        text = delimited.checked(label, text, self.encoding, empty=True)
        return delimited.split_block(label, text, layout)

    def positions(self, names: Sequence[str]) -> list[int]:
        if list(names) == list((every := self.every).values()):
            return list(every)
        place = {name: k for k, name in self.head.header.items()}
        named = iter(actual_names(self.head.names, [*filter(None, names)]))
        unnamed = (k for k, name in every.items() if not name)
        return [place[next(named)] if name else next(unnamed) for name in names]

    @property
    def every(self) -> dict[int, str]:
        """The names, by position, of the columns that have one or that start with any text."""
        header, cells = self.head.header, self.head.cells
        return {
            k: header.get(k, "")
            for k, filled in enumerate((cells != "").any())
            if filled or k in header
        }

    def _block(self, file: IO[str]) -> str:
        """Read a block, which ends in empty rows only at the end of the file."""
        texts: list[str] = []
        while not texts or _is_padded(texts[-1]):
            text = file.read(BLOCK_CHARACTERS) + (rest := file.readline(_LONGEST))
            if len(rest) == _LONGEST:
                raise InputError(
                    f"{self.fingerprint.label} has a line of over {_LONGEST:,} characters."
                )
            texts.append(_completed(text, file, self.layout.separator))
        return "".join(texts)


class TextBlocks(PartitionedTable):
    def __init__(
        self,
        fingerprints: list[FileFingerprint],
        backend: Backend,
        options: Options,
        wanted: Collection[str],
        factors: frozenset[str],
    ) -> None:
        options.refuse("a text file", "sheet")
        self._backend, opened = backend, partial(_File.of, options, wanted)
        self._files = [*map(opened, fingerprints, folder_factors(fingerprints))]
        marks = {file.head.column_types.presumed for file in self._files if len(file.head.cells)}
        self._types = ColumnTypes(options, marks.pop() if len(marks) == 1 else "", factors)
        self.paths, self._keys = (
            [fingerprint.path for fingerprint in fingerprints],
            list(self._files[0].keys),
        )
        self.names = in_any([*file.head.names, *file.keys] for file in self._files)

    @property
    def conventions(self) -> Conventions:
        """The conventions that the first file's first lines show."""
        return self._files[0].head.conventions

    def with_codes(self, names: Collection[str]) -> TextBlocks:
        coded = copy.copy(self)
        coded._types = replace(self._types, codes=self._types.codes.union(map(folded, names)))
        return coded

    def parts(
        self, names: Sequence[str], function: Callable[[Table], T], everything: bool = False
    ) -> Partitioned[T]:
        needed = actual_names(self.names, names)
        read = [*self._files[0].every.values(), *self._keys] if everything else needed
        types = self._types
        parsed = Partitioned.made(
            self._backend, partial(_parsed, read, types), self._items(everything)
        )
        lengths, contradictions, candidates, columns = parsed.sum(_summary)
        fingerprints = {file.fingerprint.label: file.fingerprint for file in self._files}
        for label, blocks in groupby(candidates, itemgetter(0)):
            with fingerprints[label].blamed():
                reduce(add, map(itemgetter(1), blocks)).refuse_totals()
        types = _resolved(types, contradictions, dict(zip(read, columns, strict=True)))
        samples = [
            _deciding_cells(types, k, column, k in needed and k not in self._keys)
            for k, column in zip(read, columns, strict=True)
        ]
        return parsed.beside(
            starts(lengths), partial(_on_block, function, types, samples)
        ).persist()

    def _items(self, everything: bool) -> Iterator[tuple[Any, ...]]:
        for file in self._files:
            ours, first = (Counter(each.every.values()) for each in (file, self._files[0]))
            if everything and (odd := (ours - first) + (first - ours)):
                raise InputError(
                    f"Only one of {self._files[0].fingerprint.label} and {file.fingerprint.label} "
                    f"has the column {shown(min(odd))}. Give them one at a time."
                )
            for count, (place, line, text, last) in enumerate(file.texts()):
                if isinstance(self._backend, Disk):
                    yield file, line, text, last
                elif count < _ZIPPED_BLOCKS or not is_compressed(file.fingerprint.path):
                    yield file, line, slice(place, place + len(text)), last
                else:
                    raise InputError(
                        f"{file.fingerprint.label} is compressed, so workers cannot share it out. "
                        "Unzip it, or leave out the scheduler."
                    )


@dataclass(frozen=True, eq=False)
class _Parsed:
    """A block's cells, with what they say about the whole table."""

    cells: pd.DataFrame
    fingerprint: FileFingerprint
    keys: Keys
    samples: tuple[TypeSample, ...]
    contradicts: bool  # the decimal mark that was presumed
    candidates: totals.Candidates | None  # None if the block needs no further search for totals


def _parsed(
    names: Sequence[str],
    types: ColumnTypes,
    file: _File,
    line: int,
    text: str | slice,
    last: bool,
) -> _Parsed:
    text = text if isinstance(text, str) else file.read(text.start, text.stop - text.start)
    with file.fingerprint.blamed():
        every, marks = file.cells(line, text), file.head.numeric_marks
        values = plain_values(every, marks)
        candidates = None
        if not types.options.totals:
            if last:
                totals.refuse_labelled_total(every)
            candidates = totals.Candidates.of(every, marks, values)
            if last and line == file.layout.line:  # the block is a whole file
                candidates.refuse_totals()
                candidates = None
        stored = [name for name in names if name not in file.keys]
        cells = every[positions := file.positions(stored)].set_axis(stored, axis=1)
    plain = {name: values.get(k) for name, k in zip(stored, positions, strict=True) if name}
    for k, name in enumerate(names):
        if name in file.keys:
            cells.insert(k, name, pd.Series(file.fingerprint.keys[name] or "", cells.index, "str"))
    factors = types.named_factors
    samples = tuple(
        TypeSample.of(
            column, file.fingerprint.label, folded(str(name)) in factors, plain.get(str(name))
        )
        for name, column in cells.items()
    )
    contradicts = bool(types.presumed) and contradict(every, types.presumed, values)
    return _Parsed(cells, file.fingerprint, file.keys, samples, contradicts, candidates)


def _summary(block: _Parsed) -> tuple[Any, ...]:
    candidates = [(block.fingerprint.label, block.candidates)] if block.candidates else []
    return [len(block.cells)], int(block.contradicts), candidates, block.samples


def _resolved(
    types: ColumnTypes, contradictions: int, columns: dict[str, TypeSample]
) -> ColumnTypes:
    """Return the column types that all the blocks together call for."""
    factors = types.named_factors
    numbers = {
        key
        for name, column in columns.items()
        if (key := folded(name)) in factors and column.are_whole_numbers()
    }
    presumed = "" if contradictions else types.presumed
    return ColumnTypes(types.options, presumed, types.factors - numbers, types.codes - numbers)


def _deciding_cells(
    types: ColumnTypes, name: str, sample: TypeSample, needed: bool
) -> pd.Series | None:
    """Return the cells that fix how a column is read, or None if it holds plain labels."""
    cells, counts = sample.cells()
    try:
        if folded(name) not in types.named_factors | types.text:
            sample.refuse_two_types(name)
        typed = types.typed(name, cells, counts)
    except InputError:
        if needed:
            raise
        return None
    plain = typed.dtype == "str" and typed.count() == types.labels(cells).count()
    return None if plain else cells


def _on_block(
    function: Callable[[Table], T],
    types: ColumnTypes,
    samples: Sequence[pd.Series | None],
    block: _Parsed,
    first: int,
) -> T:
    fingerprint = block.fingerprint
    with fingerprint.blamed():
        return function(
            TextBlock(block.cells, fingerprint.label, first, types, samples, block.keys)
        )


@contextmanager
def _opened(fingerprint: FileFingerprint, encoding: str | None) -> Iterator[IO[str]]:
    with (
        fingerprint.unchanged(),
        reading(fingerprint.label),
        delimited.decoding(fingerprint.label, encoding),
        fingerprint.path.open("rb") as stored,
        io.TextIOWrapper(decompressed(stored), encoding or "utf-8") as file,
    ):
        yield file


def _is_padded(text: str) -> bool:
    return bool(text) and not text[-1000:].strip(_BLANK)


def _completed(text: str, file: IO[str], separators: str) -> str:
    """Extend the text by more lines, while a cell that begins with a quote is still open."""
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
