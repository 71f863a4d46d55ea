"""Write a file whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from glmkit.errors import InputError, shown


def write(path: str | os.PathLike[str], content: bytes) -> None:
    """Beside the target and then renamed over it, so that a failure leaves the old file whole."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The path must be text or a Path, not {type(path).__name__}.")
    try:
        target = Path(path).expanduser()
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
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot write {shown(str(path))}: {cause}.") from None
