"""Keep a command from writing over what it reads, or one of its outputs over another."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping
from pathlib import Path

from glmkit.errors import InputError, shown


def refuse_overwriting(inputs: Mapping[str, Path], outputs: Mapping[str, Path | None]) -> None:
    """Each is keyed by what a message calls it."""
    taken = {_identity(path): name for name, path in inputs.items()}
    for option, path in outputs.items():
        if path is None:
            continue
        if str(path) == "-":
            raise InputError(f"{option} needs the name of a file, not -.")
        if (identity := _identity(path)) and identity in taken:
            raise InputError(
                f"{option} {shown(str(path))} would overwrite {taken[identity]}. Name another file."
            )
        taken[identity] = f"the file of {option}"


def _identity(path: Path) -> object:
    """The same through any link or spelling. None for a device or pipe, which holds nothing."""
    name = os.path.expanduser(path)  # noqa: PTH111 (pathlib raises for an unknown user)
    try:
        found = os.fstat(0) if name == "-" else Path(name).stat()
    except (OSError, ValueError):
        return os.path.realpath(name.replace("\0", ""))
    return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else None
