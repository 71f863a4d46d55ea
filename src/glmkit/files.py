"""Read a file of bounded size, and write one whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from glmkit.errors import InputError, shown


def read(path: str | os.PathLike[str], most: int) -> bytes | None:
    """Return a file's bytes, or None if there are more than `most`, even in a pipe."""
    with _trying("read", path) as source, source.open("rb") as file:
        if source.stat().st_size > most or len(content := file.read(most + 1)) > most:
            return None
        return content


def write(path: str | os.PathLike[str], content: bytes) -> None:
    with writing(path) as file:
        file.write(content)


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Write a draft beside the target and rename it, so that a failure keeps the old file."""
    with _trying("write", path) as target:
        if target.exists() and not target.is_file():  # a device or a pipe cannot be replaced
            with target.open("wb") as file:
                yield file
            return
        target = target.resolve()
        # Not by tempfile, whose owner-only rights the target would keep.
        draft = target.with_name(f".glmkit-{secrets.token_hex(8)}")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def refuse_overwriting(
    inputs: Iterable[tuple[str, Path]], outputs: Mapping[str, str | os.PathLike[str] | None]
) -> None:
    """Refuse an output that would replace an input or another output, naming both."""
    taken = {_identity(file): name for name, path in inputs for file in within(path)}
    for option, path in outputs.items():
        if path is None:
            continue
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"{option} must be the path of a file, not a {type(path).__name__}.")
        if str(path) == "-":
            raise InputError(f"{option} needs the name of a file, not -.")
        if (identity := _identity(path)) and identity in taken:
            raise InputError(
                f"{option} {shown(str(path))} would overwrite {taken[identity]}. Name another file."
            )
        taken[identity] = f"the file of {option}"


def within(path: Path) -> list[Path]:
    """Return the file itself, or all that a folder holds."""
    folder = Path(os.path.expanduser(path))  # noqa: PTH111 (as below)
    return [*folder.rglob("*")] if os.path.isdir(folder) else [path]  # noqa: PTH112


def _identity(path: str | os.PathLike[str]) -> object:
    """Return what all links to a file share, or None for a device or a pipe."""
    name = os.path.expanduser(path)  # noqa: PTH111 (pathlib raises for an unknown user)
    try:
        found = os.fstat(0) if name == "-" else Path(name).stat()
    except (OSError, ValueError):
        return os.path.realpath(name.replace("\0", ""))
    return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else None


@contextmanager
def _trying(verb: str, path: str | os.PathLike[str]) -> Iterator[Path]:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The path must be text or a Path, not {type(path).__name__}.")
    try:
        yield Path(path).expanduser()
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError) as error:  # the last for a loop of links
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot {verb} {shown(str(path))}: {cause}.") from None
