"""Open a file of any format that glmkit reads."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import pandas as pd
import pyarrow as pa

from glmkit.errors import InputError, reading, shown
from glmkit.row_location import ORIGIN, RowLocation
from glmkit.tables import delimited, statistical, workbook
from glmkit.tables.cells import Cells
from glmkit.tables.column_types import refuse_mixed_case
from glmkit.tables.compression import decompressed, plain_name
from glmkit.tables.fingerprint import folder_factors
from glmkit.tables.folders import find_files, refuse_versioned, refuse_versioned_folders
from glmkit.tables.joined import Joined
from glmkit.tables.memory import Arrow
from glmkit.tables.names import folded
from glmkit.tables.options import Options

# Each format's suffixes, and how it starts, since standard input has no name.
_FORMATS = {
    "Parquet": ((".parquet", ".pq"), (b"PAR1\x15",)),
    "Arrow": ((".arrow", ".arrows", ".feather", ".ipc"), (b"ARROW1\0", b"\xff\xff\xff\xff")),
    "Stata": ((".dta",), (b"<stata_dta>",)),
    "SAS": ((".sas7bdat",), (bytes(12) + b"\xc2\xea\x81\x60",)),
    "SAS transport": ((".xpt",), (b"HEADER RECORD***",)),
    "SPSS": ((".sav", ".zsav"), (b"$FL2", b"$FL3")),
    "a workbook": ((".xlsx", ".xlsm", ".xlsb", ".ods"), (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")),
}


@dataclass(frozen=True, eq=False)
class Document:
    """Text or a workbook, in which the table is found by the columns that are wanted of it."""

    split: Callable[[Options, Collection[str]], Cells]
    options: Options

    def holding(self, wanted: Collection[str]) -> Cells:
        return self.split(self.options, wanted)

    @cached_property
    def likeliest(self) -> Cells:
        return self.holding(())

    @property
    def names(self) -> list[str]:
        return self.likeliest.names

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        return self.likeliest.frame(names)


@dataclass(frozen=True, eq=False)
class Typed:
    """A file that states its columns' types."""

    source: Arrow | Joined
    options: Options
    paths: Sequence[Path] = ()

    @property
    def names(self) -> list[str]:
        return self.source.names

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        frame, as_text = self.source.frame(names), set(map(folded, self.options.text))
        rows = pd.RangeIndex(1, len(frame) + 1, name="row")
        frame.attrs[ORIGIN] = RowLocation(rows)
        for name in names:
            if frame[name].dtype == "str" and folded(name) not in as_text:
                refuse_mixed_case(name, frame[name].set_axis(rows))
        return frame


def open_file(path: Path, options: Options) -> Document | Typed:
    """Open a file, a Parquet folder or, for the path -, standard input."""
    piped = str(path) == "-"
    label, path = "standard input" if piped else shown(str(path)), path.expanduser()
    with reading(label):
        if path.is_dir() and path.suffix.lower() in _FORMATS["Parquet"][0]:  # in partitions
            return _partitioned(path, options)
        if not (piped or path.is_file()) and (path.is_dir() or any(c in str(path) for c in "*?")):
            refuse_versioned_folders([path])
            raise InputError(
                f"{label} is not one file, and several can only be streamed. Give "
                f"gk.scan({label}), or on the command line --stream."
            )
        content, name = sys.stdin.buffer.read() if piped else path.read_bytes(), path.name.lower()
        content, name = decompressed(io.BytesIO(content)).read(), plain_name(name)
        if (kind := kind_of(content, name)) is None:
            options.refuse("a text file", "sheet")
            text = delimited.decode(label, content, options.encoding)
            return Document(partial(delimited.split, label, text), options)
        if kind == "a workbook":
            options.refuse(kind, "encoding")
            return Document(partial(workbook.split, label, content), options)
        return _typed(kind, content, options)


def kind_of(start: bytes, name: str) -> str | None:
    """Return a file's format from its first bytes or its name, or None for text."""
    kinds = [kind for kind, (_, starts) in _FORMATS.items() if start.startswith(starts)]
    kinds += [kind for kind, (ends, _) in _FORMATS.items() if name.lower().endswith(ends)]
    return next(iter(kinds), None)


def _typed(kind: str, content: bytes, options: Options) -> Typed:
    options.refuse(kind, "sheet", "decimal", "na", "dates")
    if kind in statistical.READSTAT:
        return Typed(Arrow(statistical.readstat(kind, content, options.encoding)), options)
    options.refuse(kind, "encoding")
    if kind == "Stata":
        table = statistical.stata(content)
    elif kind == "Parquet":
        from glmkit.tables.parquet import ParquetReader  # slow to import

        table = ParquetReader(content).whole()
    else:
        opener = pa.ipc.open_file if content.startswith(b"ARROW1") else pa.ipc.open_stream
        table = opener(content).read_all()
        table.validate(full=True)  # the reader trusts the file's offsets
    return Typed(Arrow(table), options)


def _partitioned(folder: Path, options: Options) -> Typed:
    from glmkit.tables.parquet import ParquetReader  # slow to import

    options.refuse("Parquet", "encoding", "sheet", "decimal", "na", "dates")
    refuse_versioned(fingerprints := find_files([str(folder)], Path.cwd()), [str(folder)])
    tables = {}
    for fingerprint, keys in zip(fingerprints, folder_factors(fingerprints), strict=True):
        with fingerprint.unchanged(), reading(fingerprint.label):
            tables[fingerprint] = Arrow(ParquetReader(fingerprint.path, keys).whole())
    tables = {fingerprint: table for fingerprint, table in tables.items() if table.names} or tables
    return Typed(Joined(tables), options, [fingerprint.path for fingerprint in fingerprints])
