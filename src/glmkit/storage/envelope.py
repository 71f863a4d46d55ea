"""The file around a model: strict JSON with a format's name, its version and a checksum."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np

from glmkit import files
from glmkit.errors import InputError, printable, shown
from glmkit.storage.schema import VERSION, Model

_FORMAT = "glmkit model"
_BYTES = 256_000_000
_VALUES = 13_000_000  # short values could fill the memory from far fewer bytes
_MANY = 12  # values in a list, from which they are examined together
_TOO_LARGE = f"a model file may have {_BYTES // 10**6} MB and {_VALUES:,} values at most"


def write(path: str | os.PathLike[str], model: Model) -> None:
    plain = msgspec.to_builtins(model, enc_hook=lambda number: number.item())  # NumPy's scalars
    body = _with_floats(plain, lambda x: ~np.isfinite(x), str)
    head = {"format": _FORMAT, "version": VERSION, "checksum": checksum(body)}
    # A line for each key, since one for each number would double the size.
    lines = (b'"%b": %b' % (key.encode(), _line(value)) for key, value in (head | body).items())
    content = b"{\n%b\n}\n" % b",\n".join(lines)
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
        body = _parsed(content)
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
    canonical = _with_floats(body, lambda x: np.isfinite(x) & (x == np.floor(x)), int)
    text = json.dumps(canonical, sort_keys=True, separators=(",", ":"), check_circular=False)
    return hashlib.sha256(text.encode()).hexdigest()


def _line(value: Any) -> bytes:
    """Return JSON in ASCII. msgspec writes numbers ten times as fast, but escapes no letters."""
    with suppress(UnicodeError):
        if (text := msgspec.json.encode(value)).isascii():
            return msgspec.json.format(text, indent=0)
    return json.dumps(value).encode()


def _parsed(content: bytes) -> Any:
    try:
        return msgspec.json.decode(content)
    except (msgspec.DecodeError, UnicodeError):  # it takes only UTF-8, with no byte order mark
        return json.loads(content)


def _too_large(content: bytes) -> bool:
    return len(content) > _BYTES or sum(map(content.count, (b",", b"[", b"{"))) > _VALUES


def _with_floats(
    value: Any, chosen: Callable[[Any], Any], change: Callable[[float], object]
) -> Any:
    """Change the floats that are `chosen`, which is a test that also takes an array."""
    if isinstance(value, float):
        return change(value) if chosen(value) else value
    if isinstance(value, dict):
        return {key: _with_floats(item, chosen, change) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return value
    kinds = set(map(type, value))
    if kinds <= {int, str}:
        return value
    if len(value) >= _MANY and kinds <= {int, float}:
        changed = list(value)
        for k in np.flatnonzero(chosen(np.array(value, float))).tolist():
            changed[k] = change(value[k])
        return changed
    if len(value) >= _MANY and kinds <= {list, tuple}:  # rows, which may each be short
        cells = iter(_with_floats([*chain.from_iterable(value)], chosen, change))
        return [[*islice(cells, len(row))] for row in value]
    return [_with_floats(item, chosen, change) for item in value]
