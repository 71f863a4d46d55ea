"""`scan`: files that are read a block at a time."""

from __future__ import annotations

import glob
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from glmkit.errors import InputError, shown
from glmkit.parts.base import Store
from glmkit.parts.disk import Disk
from glmkit.tables.base import Blocks
from glmkit.tables.files import kind_of, reading
from glmkit.tables.names import folded
from glmkit.tables.options import Options, as_names
from glmkit.tables.stamps import Stamp

_SUFFIXES = (".parquet", ".pq", ".parq", ".csv", ".tsv", ".csv.gz", ".tsv.gz")  # in a folder


def scan(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    encoding: str | None = None,
    decimal: str | None = None,
    na: str | None = None,
    dates: str | None = None,
    text: str | Sequence[str] = (),
) -> Scan:
    """Parquet or CSV files as data, to be streamed and never held in memory.

    Args:
        path: A file, a folder, a pattern such as "claims/*.parquet", or a list of those. Files are
            taken in the order of their names, and a folder such as year=2024 gives a column.
        encoding: As for `read`, and so are `decimal`, `na`, `dates` and `text`.
    """
    given = path if isinstance(path, list | tuple) else [path]
    if not (given and all(isinstance(each, str | os.PathLike) for each in given)):
        raise InputError(f"scan takes a path, a pattern or a list of them, not {shown(path)}.")
    options = Options(encoding, None, decimal, na, dates, as_names(text))
    return Scan.of([str(each) for each in given], options)


@dataclass(frozen=True, eq=False)
class Scan:
    """What `scan` returns. Each use of it reads the files as they then are."""

    patterns: tuple[str, ...]
    options: Options = field(repr=False)
    folder: Path = field(repr=False)  # to which they are relative
    cluster: Store | None = field(default=None, repr=False)

    @classmethod
    def of(cls, patterns: Sequence[str], options: Options, cluster: Store | None = None) -> Scan:
        (made := cls(tuple(patterns), options, Path.cwd(), cluster)).files()
        return made

    def files(self) -> list[Stamp]:
        found: dict[Path, Stamp] = {}
        for pattern in self.patterns:
            with reading(shown(pattern)):
                if not (own := [*self._matches(Path(pattern).expanduser())]):
                    raise InputError(
                        f"There is no Parquet or CSV file at {shown(pattern)}. Check the path."
                    )
            for stamp in own:
                found.setdefault(stamp.path.resolve(), stamp)
        return list(found.values())

    def open(
        self, wanted: Collection[str], factors: Collection[str], text: Sequence[str]
    ) -> Blocks:
        from glmkit.tables.parquet_blocks import ParquetBlocks  # slow to import
        from glmkit.tables.text_blocks import TextBlocks

        stamps = self.files()
        stamps = [stamp for stamp in stamps if stamp.size or _kind(stamp)] or stamps
        kinds = {_kind(stamp): stamp for stamp in reversed(stamps)}
        for kind, stamp in kinds.items():
            if kind not in (None, "Parquet"):
                raise InputError(
                    f"{stamp.label} is {kind}, and only Parquet and CSV can be streamed. Give its "
                    "path alone to read it into memory."
                )
        if len(kinds) > 1:
            raise InputError(
                f"{kinds['Parquet'].label} is Parquet, but {kinds[None].label} is not. Give a "
                "pattern that matches one kind of file."
            )
        store = self.cluster or Disk(lambda: Stamp.verify_all(stamps))
        options = replace(self.options, text=(*self.options.text, *text))
        blocks: Any = (
            ParquetBlocks(stamps, store, options)
            if "Parquet" in kinds
            else TextBlocks(stamps, store, options, wanted, frozenset(map(folded, factors)))
        )
        self.options.require_text_columns(blocks.names)
        return blocks

    def _matches(self, pattern: Path) -> Iterator[Stamp]:
        literal = (self.folder / pattern).exists()  # a name may have [ or * in it
        names = [str(pattern)]
        if not literal:  # Path.glob takes no absolute pattern
            names = glob.glob(str(pattern), root_dir=self.folder, recursive=True)  # noqa: PTH207
        fixed = (
            len(pattern.parts) if literal else [*map(is_pattern, pattern.parts), True].index(True)
        )
        for name in sorted(map(Path, names)):
            if (self.folder / name).is_dir():
                inner = (self.folder / name).rglob("*")
                own = [name / each.relative_to(self.folder / name) for each in sorted(inner)]
                own = [path for path in own if _is_data(path)]
            else:
                own = [name]
            for path in own:
                hidden = any(_is_hidden(part) for part in path.parts[fixed:])
                if not (hidden or (self.folder / path).is_dir()):
                    yield Stamp.of(self.folder / path, shown(str(path)), path.parts[fixed:-1])


def is_pattern(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def _is_data(path: Path) -> bool:
    return not path.suffix or path.name.lower().endswith(_SUFFIXES)


def _is_hidden(name: str) -> bool:
    """As are the _SUCCESS and .crc files that writers leave beside the data."""
    return name.startswith(("_", ".")) and "=" not in name


def _kind(stamp: Stamp) -> str | None:
    with reading(stamp.label), stamp.path.open("rb") as file:
        return kind_of(file.read(16), stamp.path.name)
