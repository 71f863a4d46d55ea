"""The file around a model: strict JSON with a format's name, its version and a checksum."""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from glmkit import files
from glmkit.errors import InputError, printable, shown
from glmkit.storage.schema import VERSION, Model

_FORMAT = "glmkit model"
_BYTES = 256_000_000
_VALUES = 13_000_000  # short values could fill the memory from far fewer bytes
_TOO_LARGE = f"a model file may have {_BYTES // 10**6} MB and {_VALUES:,} values at most"


def write(path: str | os.PathLike[str], model: Model) -> None:
    plain = msgspec.to_builtins(model, enc_hook=lambda number: number.item())  # NumPy's scalars
    body = _with_floats(plain, lambda x: x if math.isfinite(x) else str(x))
    head = {"format": _FORMAT, "version": VERSION, "checksum": checksum(body)}
    # A line for each key, since one for each number would double the size.
    lines = (f'"{key}": {json.dumps(value)}' for key, value in (head | body).items())
    content = ("{\n" + ",\n".join(lines) + "\n}\n").encode()
    if _too_large(content):
        raise InputError(f"This model is too large to save: {_TOO_LARGE}. Pickle the fit instead.")
    files.write(path, content)


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Model]:
    """Yield a file's model. Whatever fails while it is in use is put down to the file."""
    content, name = files.read(path, _BYTES), shown(str(path))
    if content is None or _too_large(content):
        raise InputError(f"{name} is too large: {_TOO_LARGE}.")
    if _FORMAT.encode() not in content.replace(b"\0", b""):  # an editor may have made it UTF-16
        raise InputError(f"{name} is not a glmkit model. Make one with fit.save or --save.")
    try:
        body = json.loads(content)
        form, version = body.pop("format"), body.pop("version")
        if form == _FORMAT and version in range(1, VERSION + 1) and version is not True:
            if body.pop("checksum") != checksum(body):
                raise ValueError("its checksum does not match")
            # Being lax lets "inf" and "nan" be numbers, and 2.0 a count.
            yield msgspec.convert(body, Model, strict=False)
            return
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as e:
        causes = {KeyError: f"it lacks {e}", RecursionError: "it is nested too deeply"}
        cause = printable(causes.get(type(e), str(e))[:300]).rstrip(".")
        raise InputError(
            f"The model file {name} is damaged or was edited: {cause}. Restore it from a copy, or "
            "fit and save the model again."
        ) from None
    raise InputError(
        f"{name} is in version {shown(version)} of the format {shown(form)}, and this glmkit reads "
        f"up to version {VERSION}. Upgrade glmkit if the file is from a newer one."
    )


def checksum(body: dict[str, Any]) -> str:
    """Hash the values alone, so that spacing, the order of keys and 1.0 for 1 do not count."""
    canonical = _with_floats(body, lambda x: int(x) if x.is_integer() else x)
    text = json.dumps(canonical, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _too_large(content: bytes) -> bool:
    return len(content) > _BYTES or sum(map(content.count, (b",", b"[", b"{"))) > _VALUES


def _with_floats(value: Any, change: Callable[[float], object]) -> Any:
    if isinstance(value, float):
        return change(value)
    if isinstance(value, dict):
        return {key: _with_floats(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_floats(item, change) for item in value]
    return value
