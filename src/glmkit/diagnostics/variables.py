"""The variables that the checks look along: a model's predictors, or its fitted values."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers, unit_scale
from glmkit.design.expression import quoted

BINS = 64
_KNOTS = 64
_KNOT_ROWS = 20_000  # quantiles only shape an added variable, so a sample's will do
LEVELS = 10  # the commonest of a factor are tested, and the rest together
# The shares of the rows at which 64 bins part, closer in the tails, where a curve strays furthest.
_TAIL = 2.0 ** np.arange(-12, -6)
_CUTS = np.concatenate([_TAIL, np.arange(1, 52) / 52, 1 - _TAIL[::-1]])


@dataclass(frozen=True, eq=False)
class Binning:
    """A variable as a step function, which can be found on any rows."""

    name: str
    source: Callable[[Any], Floats]
    edges: Floats  # for numbers
    of_level: Integers | None  # for a factor
    middles: Floats  # the value that stands for each bin

    def on(self, cases: Any) -> Integers:
        """Return the number of each row's bin."""
        from glmkit.design.kernels import tally  # numba is slow to import

        x = self.source(cases)
        return tally.bins(x, self.edges) if self.of_level is None else self.of_level[x.astype(int)]

    @classmethod
    def cells(cls, each: Sequence[Binning]) -> Binning:
        """Return the cells of several binnings, which must be at most `BINS`."""
        shape = [len(bins.middles) for bins in each]
        numbers = np.arange(math.prod(shape), dtype=np.uint8)

        def source(cases: Any) -> Any:
            return np.ravel_multi_index([bins.on(cases) for bins in each], shape)

        name = " by ".join(f"{len(bins.middles)} of {bins.name}" for bins in each)
        return cls(name, source, np.empty(0), numbers, numbers.astype(float))


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    source: Callable[[Any], Floats]  # gives its values on any rows
    values: Floats  # for a factor, the number of each row's level
    count: Floats
    levels: pd.Index | None = None
    formulas: tuple[str | None, ...] = ()
    terms: int = 1  # the columns through which it already enters
    declared: bool = False  # the order of its levels is the user's
    columns: tuple[str, ...] = ()  # of the data, from which it is made

    @cached_property
    def _masses(self) -> tuple[Floats, Floats]:
        some = np.arange(len(self.values))
        if len(some) > _KNOT_ROWS:
            drawn = np.random.default_rng(0).integers(len(some), size=_KNOT_ROWS)
            some = np.append(drawn, [self.values.argmin(), self.values.argmax()])
        distinct, which = np.unique(self.values[some], return_inverse=True)
        return distinct, np.bincount(which, self.count[some]) / self.count[some].sum()

    @cached_property
    def _knots(self) -> tuple[Floats, Floats]:
        distinct, mass = self._masses
        middle = np.cumsum(mass) - mass / 2
        if len(distinct) <= _KNOTS:
            return distinct, middle
        kept = np.unique(np.searchsorted(middle, np.linspace(0, middle[-1], _KNOTS)))
        return distinct[kept], middle[kept]

    @cached_property
    def bins(self) -> Binning:
        return self._binning(LEVELS, _CUTS)

    def coarse(self, count: int) -> Binning:
        """Return at most this many bins, which for a number are equally full."""
        return self._binning(count - 1, np.arange(1, count) / count)

    def _binning(self, levels: int, cuts: Floats) -> Binning:
        if self.levels is not None:
            of_level = np.full(len(self.levels), len(common := self.commonest(levels)), np.uint8)
            of_level[common] = np.arange(len(common))
            return Binning(self.name, self.source, np.empty(0), of_level, np.append(common, -1.0))
        distinct, mass = self._masses
        # No edge may pass between values that differ only by rounding.
        rounding = 1e-9 * np.abs(distinct[1:] - np.median(distinct)) + 1e-13 * np.abs(distinct[1:])
        gaps = np.flatnonzero(np.diff(distinct) > rounding)
        if len(gaps) > len(cuts):
            gaps = gaps[np.unique(np.searchsorted(np.cumsum(mass)[gaps[:-1]], cuts))]
        firsts = np.append(0, gaps + 1)
        middles = np.add.reduceat(mass * distinct, firsts) / np.add.reduceat(mass, firsts)
        edges = distinct[gaps] / 2 + distinct[gaps + 1] / 2
        return Binning(self.name, self.source, edges, None, middles)

    @property
    def distinct(self) -> int:
        """The number of distinct values, counted only roughly above a few."""
        return len(self._knots[0])

    @property
    def suits_log(self) -> bool:
        """Whether this is a positive column that enters as it is, with a long right tail."""
        if [*map(quoted, self.columns)] != [self.name] or self.terms > 1 or self.values.min() <= 0:
            return False
        distinct, mass = self._masses
        return bool(distinct @ mass > 1.25 * self.quantile(0.5))

    def commonest(self, most: int) -> Integers:
        """Return the numbers of a factor's largest levels."""
        return self._by_size[:most]

    @cached_property
    def shares(self) -> Floats:
        """The share of the rows at each of a factor's levels."""
        return np.bincount(self.values.astype(int), self.count) / self.count.sum()

    @cached_property
    def _by_size(self) -> Integers:
        return np.argsort(-self.shares, kind="stable")[: np.count_nonzero(self.shares)]

    def quantile(self, share: float) -> float:
        distinct, mass = self._masses
        return float(distinct[np.searchsorted(np.cumsum(mass)[:-1], share - 1e-12)])

    def centred(self, values: Floats, levels: int) -> Floats:
        """Return a number with its far tails pulled in, or a factor's commonest indicators."""
        if self.levels is not None:
            common = self._by_size[:-1][:levels]
            return (values == common[:, None]) - self.shares[common, None]
        low, high, middle = self._bulk
        return (np.clip(values, low, high)[None] - middle) / (high - low)

    @cached_property
    def _bulk(self) -> tuple[float, float, float]:
        (distinct, mass), low, high = self._masses, self.quantile(0.01), self.quantile(0.99)
        low, high = (low, high) if low < high else distinct[[0, -1]]
        return low, high, float(np.clip(distinct, low, high) @ mass)

    def rank(self, values: Floats) -> Floats:
        """Return ranks from 0 to 1, which unlike the values have no far outliers."""
        return np.interp(values, *self._knots)

    def square(self, values: Floats) -> Floats:
        middle, unit = self._frame
        return ((values[None] - middle) * unit) ** 2

    def cosines(self, values: Floats, count: int) -> Floats:
        """Return cos(k pi rank) for k from 1, a smooth basis that no far value dominates."""
        out = [np.ones_like(values), np.cos(np.pi * self.rank(values))]
        while len(out) <= count:
            out.append(2 * out[1] * out[-1] - out[-2])
        return np.array(out[1:])

    def indicators(self, values: Floats) -> Floats:
        return 1.0 * (values == self.commonest(LEVELS)[:, None])

    @cached_property
    def _frame(self) -> tuple[float, Floats]:
        return self.values.mean(), unit_scale(np.ptp(self.values))
