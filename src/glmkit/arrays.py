"""Names for the kinds of array, and small helpers for them."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = Any  # a scipy.sparse array

SIGN_BIT = np.uint64(1 << 63)


def unit_scale(size: Floats | float) -> Floats:
    """Return the power of two that brings `size` into [1, 2), and so rounds nothing."""
    exponent = np.where(np.asarray(size) > 0, 1 - np.frexp(size)[1], 0)
    return np.ldexp(1.0, np.minimum(exponent, 1000))


def is_whole(x: Floats, tolerance: float = 1e-9) -> Mask:
    """Tell which numbers are whole up to rounding, as 0.1 * 30 is."""
    nearest = np.rint(x)
    exact = x == nearest
    return exact if exact.all() else np.abs(x - nearest) <= tolerance + 1e-15 * np.abs(x)


def for_kernel(x: Floats) -> Floats:
    """Return contiguous, writeable floats, since any other kind would compile a kernel again."""
    return x if x.flags.carray and x.dtype == float else np.array(x, float, order="C")


def slices(widths: Iterable[int]) -> list[slice]:
    """Return consecutive slices of these lengths."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(widths, initial=0))]


def starts(lengths: Iterable[int]) -> list[int]:
    return [run.start for run in slices(lengths)]


def runs(count: int, length: int) -> list[slice]:
    """Split a range into one slice or more, none longer than `length` unless that is below 1."""
    length = max(1, length)
    return [slice(at, min(at + length, count)) for at in range(0, max(count, 1), length)]


def ordered_keys(x: NDArray[Any]) -> Integers:
    """Return unsigned integers in the order of these numbers, and equal just where they are."""
    if x.dtype.kind in "ub":
        return x.astype(np.uint64)
    if x.dtype.kind == "i":
        return x.astype(np.int64).view(np.uint64) ^ SIGN_BIT
    bits = (x.astype(float) + 0.0).view(np.uint64)
    return np.where(bits >> 63, ~bits, bits | SIGN_BIT)
