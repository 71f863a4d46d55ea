"""The bases of s() and te(): cubic regression splines, turned so that their penalties are diagonal.

A bad argument raises ValueError, which the caller words with the expression at fault.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design import limits
from glmkit.design.cubics import PiecewiseCubic, interpolating, roughness_root
from glmkit.design.factors import Monotone
from glmkit.design.splines import Splines
from glmkit.design.transforms import Basis
from glmkit.execution.base import Partitioned
from glmkit.jit import otherwise

_BUCKETED_ROWS = range(1 << 16, 1 << 22)  # more would not stay in the processor's cache
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads any bits into the highest ones


@dataclass(frozen=True, eq=False)
class Margin:
    """The splines of one variable: the constant, a line unless it is cyclic, and rougher ones."""

    knots: Floats
    cyclic: bool
    values: Floats  # (knots, splines), orthogonal. A cyclic margin lacks the last knot's
    roughness: Floats  # of each spline

    @classmethod
    def on(cls, knots: Floats, cyclic: bool) -> Margin:
        count, position = len(knots) - cyclic, (knots - knots[0]) / (knots[-1] - knots[0])
        flat = np.column_stack([np.ones(count), position[:count]])[:, : 2 - cyclic]
        flat, curved = np.hsplit(np.linalg.qr(flat, "complete").Q, [flat.shape[1]])
        flat *= np.sign(flat[-1])
        _, roots, turn = np.linalg.svd(roughness_root(knots, cyclic) @ curved)
        roots = np.maximum(roots, 1e-15 * roots.max(initial=0))[::-1]
        roughness = np.append(np.zeros(flat.shape[1]), (roots / roots[:1]) ** 2)
        values = np.hstack([flat, curved @ turn[::-1].T]) * math.sqrt(count)
        return cls(knots, cyclic, values, roughness)

    @cached_property
    def splines(self) -> PiecewiseCubic:
        return interpolating(self.knots, self.values, self.cyclic)

    def wrapped(self, x: Floats) -> Floats:
        """Return x, brought within the one period that a cyclic margin's knots cover."""
        low, high = self.knots[[0, -1]]
        return low + (x - low) % (high - low) if self.cyclic else x


@dataclass(frozen=True, eq=False)
class Smooth:
    """All products of the margins' splines. Centring leaves out the constant among them."""

    margins: tuple[Margin, ...]
    means: Floats | None = None  # of the other columns, if the smooth is to average zero
    monotone: Monotone | None = None

    def __call__(self, *x: Floats) -> Basis:
        return Basis(SmoothColumns(self, x), smooth=self)

    def columns(self, *x: Floats) -> Floats:
        """Return the basis at these values of its variables, of shape (columns, rows)."""
        each = (m.splines(m.wrapped(values)) for m, values in zip(self.margins, x, strict=True))
        found = reduce(lambda a, b: (a[:, None] * b).reshape(len(a) * len(b), -1), each)
        return found if self.means is None else found[1:] - self.means[:, None]

    @cached_property
    def curves(self) -> PiecewiseCubic:
        """The basis of a smooth of one variable."""
        (margin,) = self.margins
        if self.means is None:
            return margin.splines
        coefficients = margin.splines.coefficients[..., 1:].copy()
        coefficients[:, 0] -= self.means
        return PiecewiseCubic(margin.knots, coefficients)

    @cached_property
    def roughness(self) -> Floats:
        """The diagonal of each margin's penalty, (penalties, columns). A line has no penalty."""
        grids = np.meshgrid(*(margin.roughness for margin in self.margins), indexing="ij")
        found = np.reshape(grids, (len(grids), -1))[:, int(self.means is not None) :]
        return found[found.any(axis=1)]


@dataclass(frozen=True, eq=False)
class SmoothColumns(Mapping[int, Floats]):
    """A smooth's columns on some rows, which are not computed unless they are read."""

    smooth: Smooth
    x: Sequence[Floats]

    def __len__(self) -> int:
        return self.smooth.roughness.shape[1]

    def __iter__(self) -> Iterator[int]:
        return iter(range(1, len(self) + 1))

    def __getitem__(self, label: int) -> Floats:
        return self._columns[label - 1]

    @cached_property
    def _columns(self) -> Floats:
        return self.smooth.columns(*self.x)


class Options(NamedTuple):
    """The checked arguments of a smooth, with an entry for each margin."""

    k: list[int]
    cyclic: list[bool]
    period: list[float | None]
    monotone: Monotone | None

    @classmethod
    def of(
        cls,
        function: str,
        margins: int,
        /,
        k: Any = None,
        cyclic: Any = False,
        period: Any = None,
        monotone: Any = None,
        bs: Any = "cr",
        **others: object,
    ) -> Options:
        if others:
            raise ValueError(
                f"it takes k, by, cyclic, period and monotone, not {next(iter(others))}"
            )
        if not margins or (function == "s" and margins > 1):
            raise ValueError("s() takes one variable, as in s(x, k=10). For several write te(x, z)")
        k = (10 if function == "s" else 5) if k is None else k
        k, cyclic, period, bs = (_for_each(x, margins) for x in (k, cyclic, period, bs))
        if not all(kind in ("cr", "cc") for kind in bs):
            raise ValueError(
                "leave bs out for a cubic spline, or write (1 | g) for a random effect"
            )
        if not all(isinstance(x, bool) for x in cyclic):
            raise ValueError("cyclic must be True or False")
        if not all(x is None or (isinstance(x, int | float) and 0 < x < math.inf) for x in period):
            raise ValueError("period must be a positive number")
        if not all(isinstance(x, int) and 3 <= x <= limits.BASIS_COLUMNS for x in k):
            raise ValueError(f"k must be a whole number from 3 to {limits.BASIS_COLUMNS}")
        if math.prod(k) > limits.TENSOR_COLUMNS:
            raise ValueError(f"the product of its k may be {limits.TENSOR_COLUMNS:,} at most")
        cyclic = [a or b == "cc" or bool(c) for a, b, c in zip(cyclic, bs, period, strict=True)]
        if monotone not in (None, "increasing", "decreasing"):
            raise ValueError("monotone must be 'increasing' or 'decreasing'")
        if monotone and (margins > 1 or any(cyclic)):
            raise ValueError("only a smooth of one variable that is not cyclic can be monotone")
        return cls(k, cyclic, period, monotone)


def learn(
    rows: Partitioned[tuple[Sequence[Floats], Floats | None]], options: Options, centred: bool
) -> Smooth:
    """Return the smooth for these values of its variables, which may have frequencies."""
    margins = tuple(
        Margin.on(_knots(rows.map(lambda part, j=j: part[0][j]), k, cyclic, period), cyclic)  # type: ignore[misc]
        for j, (k, cyclic, period) in enumerate(zip(*options[:3], strict=True))
    )
    whole = Smooth(margins, None, options.monotone)
    if not centred:
        return whole
    (totals,) = rows.sum(lambda part: (_totals(whole, *part),))
    return Smooth(margins, totals[1:] / totals[0], options.monotone)


def _totals(smooth: Smooth, x: Sequence[Floats], frequency: Floats | None) -> Floats:
    frequency = np.ones(len(x[0])) if frequency is None else frequency
    if len(x) > 1:
        return smooth.columns(*x) @ frequency
    return Splines.of([smooth.curves], [smooth.margins[0].wrapped(x[0])]).totals(frequency)


def _for_each(value: Any, margins: int) -> list[Any]:
    if isinstance(value, list) and len(value) != margins:
        raise ValueError(f"give one value, or a list of {margins}, in place of {value}")
    return value if isinstance(value, list) else [value] * margins


def _knots(x: Partitioned[Floats], k: int, cyclic: bool, period: float | None) -> Floats:
    """Return k quantiles of the distinct values, or all of those if they are fewer."""
    values = x.reduce(lambda part: _Distinct.of(_unique(part)), _Distinct.union).values
    if period:
        values = np.unique(values[0] + np.append((values - values[0]) % period, period))
    if len(values) < 2 + cyclic:
        held = "is constant" if len(values) == 1 else "has too few values to be cyclic"
        raise ValueError(f"its column {held} at {values[0]:g}, so remove it from the model")
    if len(values) <= k:
        return values
    position = np.linspace(0, len(values) - 1, k)
    below, above = values[position.astype(int)], values[np.ceil(position).astype(int)]
    return np.unique(below + (position % 1) * (above - below))


@otherwise(np.unique)
def _unique(x: Floats) -> Floats:
    """Return the distinct values in order, in linear time if they are many and evenly spread."""
    if len(x) in _BUCKETED_ROWS and 1e-290 < (width := x.max() - (low := x.min())) < math.inf:
        from glmkit.design.kernels import base, splines

        ends, out = np.zeros(len(x) // 2 + 2, np.uint32), np.empty(len(x))
        if splines.bucket_sort(base.frozen(x), low, len(x) // 2 / width, ends, out):
            repeated = np.flatnonzero(out[1:] == out[:-1])
            return np.delete(out, repeated) if len(repeated) else out
    return np.unique(x)


class _Distinct(NamedTuple):
    """The distinct values in order. Past a limit, they are thinned by their hashes.

    The result is then the same however the rows are ordered or divided into parts.
    """

    values: Floats
    halvings: int

    @classmethod
    def of(cls, values: Floats, halvings: int = 0) -> _Distinct:
        if halvings:
            bits = (values + 0.0).view(np.uint64) * _GOLDEN
            kept = ((bits ^ (bits >> 32)) * _GOLDEN) >> (64 - halvings) == 0
            kept[[0, -1]] = True
            values = values[kept]
        too_many = len(values) > limits.DISTINCT_VALUES
        return cls.of(values, halvings + 1) if too_many else cls(values, halvings)

    def union(self, other: _Distinct) -> _Distinct:
        return self.of(np.union1d(self.values, other.values), max(self.halvings, other.halvings))
