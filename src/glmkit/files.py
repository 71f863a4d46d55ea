"""Read a file of bounded size, and write one whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from glmkit.errors import InputError, shown


def read(path: str | os.PathLike[str], most: int) -> bytes | None:
    """None if it has more than `most` bytes, which for a pipe shows only on reading."""
    with _trying("read", path) as source, source.open("rb") as file:
        if source.stat().st_size > most or len(content := file.read(most + 1)) > most:
            return None
        return content


def write(path: str | os.PathLike[str], content: bytes) -> None:
    """Beside the target and then renamed over it, so that a failure leaves the old file whole."""
    with _trying("write", path) as target:
        if target.exists() and not target.is_file():  # a device or a pipe cannot be replaced
            target.write_bytes(content)
            return
        target = target.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".glmkit-") as folder:
            with (draft := Path(folder, target.name)).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)


@contextmanager
def _trying(verb: str, path: str | os.PathLike[str]) -> Iterator[Path]:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The path must be text or a Path, not {type(path).__name__}.")
    try:
        yield Path(path).expanduser()
    except (OSError, ValueError, RuntimeError) as error:  # the last for a loop of links
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot {verb} {shown(str(path))}: {cause}.") from None
