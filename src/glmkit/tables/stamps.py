"""A file as it was when first seen, so that any later change to it is noticed."""

from __future__ import annotations

import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from glmkit.errors import InputError

_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True, eq=False)
class Stamp:
    path: Path
    label: str
    size: int
    time: int
    keys: dict[str, str | None]  # from folders such as year=2024

    @classmethod
    def of(cls, path: Path, label: str, folders: Sequence[str]) -> Stamp:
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
    def verify_all(stamps: Iterable[Stamp]) -> None:
        for stamp in stamps:
            stamp.verify()

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """A change is also the likelier cause of whatever else goes wrong."""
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
