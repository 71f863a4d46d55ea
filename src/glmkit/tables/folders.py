"""Find the data files that paths, folders and patterns stand for."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from glmkit.errors import InputError, reading, shown
from glmkit.tables.fingerprint import FileFingerprint

_REMARKS = r"(?i)(readme|licen[cs]e)\b.*|.*\.(md|json|ya?ml)"  # names passed over in a folder
# What each of these table formats keeps in its folder to say which files are current.
_LOGS = {
    "Delta": "_delta_log",
    "Hudi": ".hoodie",
    "Iceberg": "metadata/*.metadata.json*",
    "Paimon": "snapshot/snapshot-*",
}


def find_files(patterns: Sequence[str], folder: Path) -> list[FileFingerprint]:
    """Find each matching file once. The patterns may be relative to the folder."""
    found: dict[Path, tuple[Path, int]] = {}
    for pattern in patterns:
        with reading(shown(pattern)):
            if not (matches := [*_matches(Path(pattern).expanduser(), folder)]):
                raise InputError(
                    f"There is no Parquet or CSV file at {shown(pattern)}. Check the path."
                )
            for path, fixed in matches:
                found.setdefault((folder / path).resolve(), (path, fixed))
    # A folder that every pattern spells out is only where the data are kept, and is no column.
    depths = zip(*(path.parts[:fixed] for path, fixed in found.values()), strict=False)
    shared = len([*takewhile(lambda names: len(set(names)) == 1, depths)])
    fingerprints = []
    for path, _ in found.values():
        with reading(label := shown(str(path))):
            fingerprints.append(FileFingerprint.of(folder / path, label, path.parts[shared:-1]))
    return fingerprints


def refuse_versioned(fingerprints: Sequence[FileFingerprint], patterns: Sequence[str]) -> None:
    """Refuse the files of a table whose log alone says which of their rows are current."""
    if len(fingerprints) == 1 and fingerprints[0].path.name == Path(patterns[0]).name:
        return  # one file that is asked for by name is not taken for its table
    refuse_versioned_folders({s.path.parent for s in fingerprints if s.path.suffix == ".parquet"})


def refuse_versioned_folders(folders: Iterable[Path]) -> None:
    """Refuse a folder that is such a table, or is inside one."""
    for folder in {up for each in map(Path.resolve, folders) for up in (each, *each.parents)}:
        for kind, log in _LOGS.items():
            if glob.glob(log, root_dir=folder):  # noqa: PTH207 (Path.glob may raise for rights)
                raise InputError(
                    f"{shown(str(folder))} is a table in the {kind} format, whose files also hold "
                    f"rows that were deleted or replaced. Give the table that a {kind} reader "
                    "returns, or export it to plain Parquet."
                )


def is_pattern(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def _matches(pattern: Path, folder: Path) -> Iterator[tuple[Path, int]]:
    """Yield each file with how many of its parts the pattern spells out."""
    literal = (folder / pattern).exists()  # a name may have [ or * in it
    names = [str(pattern)]
    if not literal:  # Path.glob takes no absolute pattern
        names = glob.glob(str(pattern), root_dir=folder, recursive=True)  # noqa: PTH207
    fixed = len(pattern.parts) if literal else [*map(is_pattern, pattern.parts), True].index(True)
    for name in sorted(map(Path, names)):
        paths = [name]
        if (folder / name).is_dir():
            inner = sorted((folder / name).rglob("*"))
            paths = [name / each.relative_to(folder / name) for each in inner]
            paths = [path for path in paths if not re.fullmatch(_REMARKS, path.name)]
        for path in paths:
            hidden = any(_is_hidden(part) for part in path.parts[fixed:])
            if not (hidden or (folder / path).is_dir()):
                yield path, fixed


def _is_hidden(name: str) -> bool:
    """Tell whether a name is like _SUCCESS or .crc, which writers leave beside the data."""
    return name.startswith(("_", ".")) and "=" not in name
