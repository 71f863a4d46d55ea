"""One column of numbers in parts, each with a count, and its exact statistics."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import SIGN_BIT, Floats, Integers, ordered_keys
from glmkit.execution.base import Partitioned

_BINS = 1 << 18  # in one pass, shared among the quantiles that are still open


@dataclass(frozen=True)
class Extent:
    """The least and the greatest of some numbers. Adding two covers both."""

    low: float = math.inf
    high: float = -math.inf

    @classmethod
    def of(cls, x: Floats) -> Extent:
        return cls(float(x.min(initial=math.inf)), float(x.max(initial=-math.inf)))

    def __add__(self, other: Extent) -> Extent:
        return Extent(min(self.low, other.low), max(self.high, other.high))


class _Summary(NamedTuple):
    extent: Extent
    frequency: float
    rows: int


@dataclass(frozen=True, eq=False)
class Values:
    parts: Partitioned[tuple[Floats, Floats]]

    @classmethod
    def of(cls, parts: Partitioned[Floats]) -> Values:
        return cls(parts.map(lambda x: (x, np.ones(len(x)))))

    @cached_property
    def _summary(self) -> _Summary:
        return _Summary(*self.parts.sum(lambda x: (Extent.of(x[0]), x[1].sum(), len(x[0]))))

    @property
    def low(self) -> float:
        return self._summary.extent.low

    @property
    def high(self) -> float:
        return self._summary.extent.high

    @property
    def count(self) -> float:
        return float(self._summary.frequency)

    @property
    def rows(self) -> int:
        """The mean number of rows in a part."""
        return max(1, self._summary.rows // len(self.parts))

    def sum(self, function: Callable[[Floats], Floats]) -> Floats:
        """Return the sum of a function along its last axis, weighted by the counts."""
        return self.parts.sum(lambda part: (function(part[0]) @ part[1],))[0]

    def where(self, test: Callable[[Floats], np.ndarray]) -> Values:
        return Values(self.parts.map(lambda x: (x[0][kept := test(x[0])], x[1][kept])).cached())

    def distinct(self, most: int | None = None) -> Floats:
        """Return the distinct values in order, or only the least `most` of them."""
        return self.parts.reduce(
            lambda part: np.unique(part[0])[:most], lambda a, b: np.union1d(a, b)[:most]
        )

    @property
    def median(self) -> float:
        return float(self.quantiles(np.full(1, 0.5))[0])

    def quantiles(self, shares: Floats) -> Floats:
        """Return interpolated quantiles of the sample that repeats each value by its count."""
        position = shares * (self.count - 1)
        below, above = np.split(self._ranked(np.append(np.floor(position), np.ceil(position))), 2)
        return below + (position % 1) * (above - below)

    def _ranked(self, ranks: Floats) -> Floats:
        if self.parts.in_memory:
            x, count = self.parts.only
            order = np.argsort(x)
            return x[order[np.searchsorted(np.cumsum(count[order]), ranks, side="right")]]
        # Each pass counts the values in the bins of a bracket, which then shrinks to one bin.
        low, high = (
            np.repeat(ordered_keys(np.array([x])), len(ranks)) for x in (self.low, self.high)
        )
        ranks = ranks.copy()  # within the bracket
        while len(open_ := np.flatnonzero(low < high)):
            starts, first, which = np.unique(low[open_], return_index=True, return_inverse=True)
            counts, least, most = self._histograms(starts, high[open_][first])
            ends = counts.cumsum(axis=1)
            for target, k in zip(open_, which, strict=True):
                at = k, np.searchsorted(ends[k], ranks[target], side="right")
                ranks[target] -= ends[at] - counts[at]
                low[target], high[target] = least[at], most[at]
        return np.where(low >> 63, low ^ SIGN_BIT, ~low).view(float)

    def _histograms(self, low: Integers, high: Integers) -> tuple[Floats, Integers, Integers]:
        """Return the count and the least and greatest key, each of shape (brackets, bins)."""
        bins = max(256, min(1 << 16, _BINS // len(low)))
        width, size = (high - low) // bins + 1, bins * len(low)

        def tally(part: tuple[Floats, Floats]) -> tuple[Floats, Integers, Integers]:
            keys = ordered_keys(part[0])
            k = np.searchsorted(low, keys, side="right") - 1
            inside = (k >= 0) & (keys <= high[k])
            keys, k = keys[inside], k[inside]
            cell = k * bins + ((keys - low[k]) // width[k]).astype(np.intp)
            least, most = np.full(size, ~np.uint64(0)), np.zeros(size, np.uint64)
            np.minimum.at(least, cell, keys)
            np.maximum.at(most, cell, keys)
            return np.bincount(cell, part[1][inside], size).astype(float), least, most

        counts, least, most = self.parts.reduce(
            tally, lambda a, b: (a[0] + b[0], np.minimum(a[1], b[1]), np.maximum(a[2], b[2]))
        )
        return counts.reshape(-1, bins), least.reshape(-1, bins), most.reshape(-1, bins)
