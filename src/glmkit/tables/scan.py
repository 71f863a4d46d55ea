"""`scan`: files that are read a block at a time."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from glmkit.errors import InputError, reading, shown
from glmkit.execution.base import Backend
from glmkit.execution.disk import Disk
from glmkit.tables.base import PartitionedTable
from glmkit.tables.compression import decompressed
from glmkit.tables.files import kind_of
from glmkit.tables.fingerprint import FileFingerprint
from glmkit.tables.folders import find_files, refuse_versioned
from glmkit.tables.names import folded
from glmkit.tables.options import Options, as_names


def scan(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    encoding: str | None = None,
    decimal: str | None = None,
    na: str | None = None,
    dates: str | None = None,
    text: str | Sequence[str] = (),
    totals: str | None = None,
) -> Scan:
    """Open Parquet or CSV files as data that are streamed and never held in memory.

    Args:
        path: A file, a folder, a pattern such as "claims/*.parquet", or a list of those. A folder
            such as year=2024 gives a factor.
        encoding: As for `read`, and so are `decimal`, `na`, `dates`, `text` and `totals`.
    """
    given = path if isinstance(path, list | tuple) else [path]
    if not (given and all(isinstance(each, str | os.PathLike) for each in given)):
        raise InputError(f"scan takes a path, a pattern or a list of them, not {shown(path)}.")
    options = Options(encoding, None, decimal, na, dates, as_names(text), totals)
    return Scan.of([str(each) for each in given], options)


@dataclass(frozen=True, eq=False)
class Scan:
    """The files of a `scan`, which each use reads as they then are."""

    patterns: tuple[str, ...]
    options: Options = field(repr=False)
    folder: Path = field(repr=False)  # to which they are relative
    cluster: Backend | None = field(default=None, repr=False)

    @classmethod
    def of(cls, patterns: Sequence[str], options: Options, cluster: Backend | None = None) -> Scan:
        (made := cls(tuple(patterns), options, Path.cwd(), cluster)).files()
        return made

    def files(self) -> list[FileFingerprint]:
        refuse_versioned(fingerprints := find_files(self.patterns, self.folder), self.patterns)
        return fingerprints

    def open(
        self, wanted: Collection[str], factors: Collection[str], text: Sequence[str]
    ) -> PartitionedTable:
        from glmkit.tables.parquet_blocks import ParquetBlocks  # slow to import
        from glmkit.tables.text_blocks import TextBlocks

        fingerprints = self.files()
        fingerprints = [
            fingerprint for fingerprint in fingerprints if not _is_blank(fingerprint)
        ] or fingerprints
        kinds = {_kind(fingerprint): fingerprint for fingerprint in reversed(fingerprints)}
        for kind, fingerprint in kinds.items():
            if kind not in (None, "Parquet"):
                raise InputError(
                    f"{fingerprint.label} is {kind}, and only Parquet and CSV can be streamed. "
                    "Give its path alone to read it into memory."
                )
        if len(kinds) > 1:
            raise InputError(
                f"{kinds['Parquet'].label} is Parquet, but {kinds[None].label} is not. Give a "
                "pattern that matches one kind of file."
            )
        store = self.cluster or Disk(lambda: FileFingerprint.verify_all(fingerprints))
        options = replace(self.options, text=(*self.options.text, *text))
        blocks: Any = (
            ParquetBlocks(fingerprints, store, options)
            if "Parquet" in kinds
            else TextBlocks(fingerprints, store, options, wanted, frozenset(map(folded, factors)))
        )
        self.options.require_text_columns(blocks.names)
        return blocks


def _is_blank(fingerprint: FileFingerprint) -> bool:
    if fingerprint.size > 1000 or _kind(fingerprint):
        return False
    with reading(fingerprint.label), fingerprint.path.open("rb") as file:
        return not decompressed(file).read().strip(b'\xef\xbb\xbf" \r\n')


def _kind(fingerprint: FileFingerprint) -> str | None:
    with reading(fingerprint.label), fingerprint.path.open("rb") as file:
        stream = decompressed(file)
        kind = kind_of(stream.read(16), fingerprint.path.name)
        return f"compressed {kind}" if kind == "Parquet" and stream is not file else kind
