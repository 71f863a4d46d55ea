"""Files compressed by gzip, bzip2, xz or zip, which are known by their first bytes."""

from __future__ import annotations

import bz2
import gzip
import lzma
import re
import zipfile
from pathlib import Path
from typing import IO, Any

from glmkit.errors import listed

_WORKBOOK = {"[Content_Types].xml", "xl/workbook.xml", "mimetype", "content.xml"}


def decompressed(file: IO[bytes]) -> IO[bytes]:
    """Return a stream of what the file holds, or the file itself if it is not compressed."""
    start = file.read(10)
    file.seek(0)
    return next((opener(file) for magic, opener in _OPENERS if re.match(magic, start)), file)


def is_compressed(path: Path) -> bool:
    with path.open("rb") as file:
        return decompressed(file) is not file


def plain_name(name: str) -> str:
    """Return a file's name without the suffix of its compression."""
    return re.sub(r"(?i)\.(gz|bz2|xz|zip)$", "", name)


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    if _WORKBOOK.intersection(archive.namelist()):  # which is itself a zip archive
        file.seek(0)
        return file
    # Folders, and the hidden files that macOS adds, are not data.
    names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.[^/]*)?$", name)]
    if len(names) != 1:
        held = listed(names) if names else "no file"
        raise ValueError(f"it holds {held}, and a zip archive must hold just one file. Unzip it")
    return archive.open(names[0])


_OPENERS: list[tuple[bytes, Any]] = [
    (rb"\x1f\x8b", gzip.open),
    (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    (rb"\xfd7zXZ\0", lzma.open),
    (rb"PK(\x03\x04|\x05\x06)", _only_member),
]
