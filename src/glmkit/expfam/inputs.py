"""Turn what users pass into arrays, or say what is wrong with it."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.errors import InputError, counted, shown

quiet = np.errstate(all="ignore")  # what is not finite is either refused or the answer


def floats(value: Any, name: str) -> Floats:
    """Return floats from a list, array or pandas object, with NaN for whatever is missing."""
    try:
        kind = getattr(getattr(value, "dtype", None), "kind", "")
        if value is None or kind in ("c", "m", "M"):
            raise TypeError(f"it is {getattr(value, 'dtype', None)}")
        if hasattr(value, "isna"):
            return value.to_numpy(dtype=float, na_value=np.nan)
        if np.ma.isMaskedArray(value):
            return np.ma.filled(value.astype(float), np.nan)
        return np.asarray(value, dtype=float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{name} must be real numbers, in an array or in lists of equal length: {error}."
        ) from None


def number(value: Any, name: str, above: float = 0.0) -> float:
    value = value[()] if isinstance(value, np.ndarray) else value
    if isinstance(value, Real) and not isinstance(value, bool) and above < value < 1e308:  # type: ignore[operator]
        return float(value)
    rule = "a finite number" if above == -np.inf else f"a finite number above {above:g}"
    raise InputError(f"{name} must be {rule}, not {shown(value)}.")


def require(sound: Mask, values: Floats, rule: str, advice: str = "") -> None:
    """Raise InputError unless `sound` holds for each number, vector or matrix in `values`."""
    if sound.all():
        return
    first = np.unravel_index(np.argmin(sound), sound.shape)
    where = ", ".join(map(str, first))
    among = f" at position {where} ({counted(int((~sound).sum()), 'such value')})" if first else ""
    raise InputError(f"{rule}, but has {shown(values[first].tolist())}{among}. {advice}".strip())


def weights(given: Any, count: int, name: str = "weights") -> Floats:
    w = floats(1 if given is None else given, name)
    if w.shape not in ((), (count,)):
        raise InputError(f"{name} must be {counted(count, 'number')}, but has shape {w.shape}.")
    require((w >= 0) & (w < np.inf), w, f"{name} must be finite and 0 or more", "Correct those.")
    return np.broadcast_to(w, count)


def common_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        sizes = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise InputError(
            f"The batches do not pair up: {sizes}. Give them one length or, to have every pair, "
            f"give the first another axis, as in {next(iter(shapes))}[:, None]."
        ) from None


def sample_shape(size: Any) -> tuple[int, ...]:
    shape = () if size is None else tuple(size) if isinstance(size, tuple | list) else (size,)
    if not all(isinstance(n, Integral) and int(n) >= 0 for n in shape):
        raise InputError(f"size must be a whole number, 0 or more, not {shown(size)}.")
    return shape


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise InputError(f"seed must be a whole number, 0 or more, not {shown(seed)}.") from None


def tail_areas(level: Any) -> Floats:
    """Return the two probabilities that bound a central interval."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {shown(level)}.")
    return np.array([1 - float(level), 1 + float(level)]) / 2


def plain(x: Any) -> Any:
    """Return a lone number as a float, and anything else as an array."""
    return float(x) if np.ndim(x) == 0 else x
