"""A file's size and time when first seen, by which any later change to it is noticed."""

from __future__ import annotations

import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import pandas as pd

from glmkit.errors import InputError, shown

Keys: TypeAlias = dict[str, pd.Categorical]  # the columns that a file's folders give, in one row

_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True, eq=False)
class FileFingerprint:
    path: Path
    label: str
    size: int
    time: int
    keys: dict[str, str | None]  # from folders such as year=2024

    @classmethod
    def of(cls, path: Path, label: str, folders: Sequence[str]) -> FileFingerprint:
        if not stat.S_ISREG((found := path.stat()).st_mode):
            raise InputError(f"{label} is a pipe or a device, which cannot be streamed. Save it.")
        pairs = (map(unquote, name.split("=", 1)) for name in folders if "=" in name)
        keys = {key: None if value == _NULL else value for key, value in pairs}
        return cls(path, label, found.st_size, found.st_mtime_ns, keys)

    def verify(self) -> None:
        with suppress(OSError):
            if ((now := self.path.stat()).st_size, now.st_mtime_ns) == (self.size, self.time):
                return
        raise InputError(
            f"{self.label} has changed or gone since it was first read. Fit again once nothing is "
            "writing to it."
        )

    @staticmethod
    def verify_all(fingerprints: Iterable[FileFingerprint]) -> None:
        for fingerprint in fingerprints:
            fingerprint.verify()

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Verify the file before and after, and on any error, whose likeliest cause is a change."""
        self.verify()
        try:
            yield
        except Exception:
            self.verify()
            raise
        self.verify()

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if self.label in str(error):
                raise
            raise InputError(f"In {self.label}: {error}") from None


def folder_factors(fingerprints: Sequence[FileFingerprint]) -> list[Keys]:
    """Return each file's Hive partition keys as factors, of whole numbers if they all can be."""
    for fingerprint in fingerprints:
        if odd := fingerprint.keys.keys() ^ fingerprints[0].keys.keys():
            raise InputError(
                f"Only one of {fingerprints[0].label} and {fingerprint.label} is in a folder "
                f"named for {shown(min(odd))}. Give a pattern that matches files of one layout."
            )
    columns = {}
    for key in fingerprints[0].keys:
        values: list[Any] = [fingerprint.keys[key] for fingerprint in fingerprints]
        if all(value is None or re.fullmatch(r"-?\d{1,18}", value) for value in values):
            values = [value and int(value) for value in values]
        columns[key] = pd.Categorical(values)
    return [{key: x[k : k + 1] for key, x in columns.items()} for k in range(len(fingerprints))]
