"""`scan`: files that are read a block at a time."""

from __future__ import annotations

import glob
import gzip
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from glmkit.errors import InputError, shown
from glmkit.parts.base import Store
from glmkit.parts.disk import Disk
from glmkit.tables.base import Blocks
from glmkit.tables.files import GZIP, kind_of, reading
from glmkit.tables.names import folded
from glmkit.tables.options import Options, as_names
from glmkit.tables.stamps import Stamp

_REMARKS = r"(?i)(readme|licen[cs]e)\b.*|.*\.(md|json|ya?ml)"  # names passed over in a folder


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
        path: A file, a folder, a pattern such as "claims/*.parquet", or a list of those. A folder
            such as year=2024 gives a factor.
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
        found: dict[Path, tuple[Path, int]] = {}
        for pattern in self.patterns:
            with reading(shown(pattern)):
                if not (own := [*self._matches(Path(pattern).expanduser())]):
                    raise InputError(
                        f"There is no Parquet or CSV file at {shown(pattern)}. Check the path."
                    )
                for path, fixed in own:
                    found.setdefault((self.folder / path).resolve(), (path, fixed))
        # A folder that every pattern spells out is only where the data are kept, and is no column.
        depths = zip(*(path.parts[:fixed] for path, fixed in found.values()), strict=False)
        shared = len([*takewhile(lambda names: len(set(names)) == 1, depths)])
        return [self._stamp(path, shared) for path, _ in found.values()]

    def _stamp(self, path: Path, shared: int) -> Stamp:
        with reading(label := shown(str(path))):
            return Stamp.of(self.folder / path, label, path.parts[shared:-1])

    def open(
        self, wanted: Collection[str], factors: Collection[str], text: Sequence[str]
    ) -> Blocks:
        from glmkit.tables.parquet_blocks import ParquetBlocks  # slow to import
        from glmkit.tables.text_blocks import TextBlocks

        stamps = self.files()
        stamps = [stamp for stamp in stamps if not _is_blank(stamp)] or stamps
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

    def _matches(self, pattern: Path) -> Iterator[tuple[Path, int]]:
        """Each with how many of its parts the pattern spells out."""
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
                own = [path for path in own if not re.fullmatch(_REMARKS, path.name)]
            else:
                own = [name]
            for path in own:
                hidden = any(_is_hidden(part) for part in path.parts[fixed:])
                if not (hidden or (self.folder / path).is_dir()):
                    yield path, fixed


def is_pattern(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def _is_blank(stamp: Stamp) -> bool:
    if stamp.size > 1000 or _kind(stamp):
        return False
    with reading(stamp.label):
        content = stamp.path.read_bytes()
        return not (gzip.decompress(content) if content.startswith(GZIP) else content).strip(
            b'\xef\xbb\xbf" \r\n'
        )


def _is_hidden(name: str) -> bool:
    """As are the _SUCCESS and .crc files that writers leave beside the data."""
    return name.startswith(("_", ".")) and "=" not in name


def _kind(stamp: Stamp) -> str | None:
    with reading(stamp.label), stamp.path.open("rb") as file:
        return kind_of(file.read(16), stamp.path.name)
