"""Open a file of any format that glmkit reads."""

from __future__ import annotations

import gzip
import io
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from glmkit.errors import InputError, shown
from glmkit.origin import ORIGIN, Origin
from glmkit.tables import delimited, workbook
from glmkit.tables.cells import Cells
from glmkit.tables.memory import Arrow
from glmkit.tables.names import folded
from glmkit.tables.options import Options
from glmkit.tables.reading import refuse_mixed_case

GZIP = b"\x1f\x8b"
# Each format's suffixes, and how it starts, since standard input has no name.
_FORMATS = {
    "Parquet": ((".parquet", ".pq"), (b"PAR1\x15",)),
    "Arrow": ((".arrow", ".arrows", ".feather", ".ipc"), (b"ARROW1\0", b"\xff\xff\xff\xff")),
    "Stata": ((".dta",), (b"<stata_dta>",)),
    "a workbook": ((".xlsx", ".xlsm", ".xlsb"), (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")),
}


@dataclass(frozen=True, eq=False)
class Document:
    """Text or a workbook, in which the table is found by the columns that are wanted of it."""

    holding: Callable[[Collection[str]], Cells]

    @cached_property
    def likeliest(self) -> Cells:
        return self.holding(())

    @property
    def names(self) -> list[str]:
        return self.likeliest.names

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        return self.likeliest.frame(names)


@dataclass(frozen=True, eq=False)
class _Stata:
    label: str
    content: bytes
    names: list[str]

    @property
    def data(self) -> Any:
        return pa.Table.from_pandas(self.frame(self.names))

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        """Of these columns alone, since pandas refuses one whose value labels repeat."""
        with reading(self.label):
            coded, labelled = (
                pd.read_stata(
                    io.BytesIO(self.content), columns=[*names] or None, convert_categoricals=labels
                )
                for labels in (False, True)
            )
        for name, column in labelled.items():
            if column.dtype == "str":
                coded[name] = column.mask(column == "")  # Stata's missing string
            # A scale with labels on only some values, such as its ends, is still numbers.
            elif column.dtype == "category" and column.cat.categories.inferred_type == "string":
                coded[name] = column
        return coded


@dataclass(frozen=True, eq=False)
class Typed:
    """A file that states its columns' types."""

    source: Arrow | _Stata
    options: Options
    paths: Sequence[Path] = ()

    @property
    def names(self) -> list[str]:
        return self.source.names

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        frame, as_text = self.source.frame(names), set(map(folded, self.options.text))
        rows = pd.RangeIndex(1, len(frame) + 1, name="row")
        frame.attrs[ORIGIN] = Origin(rows)
        for name in names:
            if frame[name].dtype == "str" and folded(name) not in as_text:
                refuse_mixed_case(name, frame[name].set_axis(rows))
        return frame


def open_file(path: Path, options: Options) -> Document | Typed:
    """The path - stands for standard input."""
    piped = str(path) == "-"
    label, path = "standard input" if piped else shown(str(path)), path.expanduser()
    with reading(label):
        if path.is_dir() and path.suffix.lower() in _FORMATS["Parquet"][0]:  # in partitions
            return _typed(label, "Parquet", path, options)
        if not (piped or path.is_file()) and (path.is_dir() or any(c in str(path) for c in "*?")):
            raise InputError(
                f"{label} is not one file, and several can only be streamed. Give "
                f"gk.scan({label}), or on the command line --stream."
            )
        content, name = sys.stdin.buffer.read() if piped else path.read_bytes(), path.name.lower()
        if name.endswith(".gz") or content.startswith(GZIP):
            content, name = gzip.decompress(content), name.removesuffix(".gz")
        if (kind := kind_of(content, name)) is None:
            options.refuse("a text file", "sheet")
            text = delimited.decode(label, content, options.encoding)
            return Document(partial(delimited.split, label, text, options))
        if kind == "a workbook":
            options.refuse(kind, "encoding")
            return Document(partial(workbook.split, label, content, options))
        return _typed(label, kind, content, options)


def kind_of(start: bytes, name: str) -> str | None:
    """None for text."""
    kinds = [kind for kind, (_, starts) in _FORMATS.items() if start.startswith(starts)]
    kinds += [kind for kind, (ends, _) in _FORMATS.items() if name.lower().endswith(ends)]
    return next(iter(kinds), None)


def _typed(label: str, kind: str, source: bytes | Path, options: Options) -> Typed:
    from pyarrow import parquet  # slow to import

    options.refuse(kind, "encoding", "sheet", "decimal", "na", "dates")
    if isinstance(source, Path):
        table = _partitioned(source)
    elif kind == "Stata":
        with pd.read_stata(io.BytesIO(source), iterator=True) as reader:
            return Typed(_Stata(label, source, list(reader.variable_labels())), options)
    elif kind == "Parquet":
        table = parquet.ParquetFile(pa.BufferReader(source)).read()
    else:
        opener = pa.ipc.open_file if source.startswith(b"ARROW1") else pa.ipc.open_stream
        table = opener(source).read_all()
    table.validate(full=True)  # these readers trust the file's offsets
    return Typed(Arrow(table), options)


def _partitioned(folder: Path) -> Any:
    """Its folders give factors with sorted levels, where Arrow would take them as it met them."""
    from pyarrow import compute, dataset, parquet

    found = parquet.ParquetDataset(folder, partitioning=dataset.HivePartitioning.discover())
    table, stored = found.read(), found.fragments[0].physical_schema.names
    for k, name in enumerate(table.column_names):
        if name not in stored:
            levels = (keys := table[name].combine_chunks()).drop_null().unique().sort()
            factor = pa.DictionaryArray.from_arrays(compute.index_in(keys, levels), levels)
            table = table.set_column(k, name, factor)
    return table


@contextmanager
def reading(label: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # each format's reader has its own many ways to fail on damage
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot read {label}: {cause.rstrip('.')}.") from None
