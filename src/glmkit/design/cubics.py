"""Cubic splines as one polynomial for each interval, and their roughness (Wood, 2017, 5.3)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class PiecewiseCubic:
    """Several functions of x. Piece 0 lies below the first knot, and the last piece above the last.

    Each piece is a polynomial in t, which runs from 0 to 1 between two knots.
    """

    knots: Floats
    coefficients: Floats  # (pieces, 4 powers of t, functions)

    def __len__(self) -> int:
        return self.coefficients.shape[-1]

    @cached_property
    def origins(self) -> Floats:
        return np.append(self.knots[0], self.knots)

    @cached_property
    def rates(self) -> Floats:
        """The derivative of t in x, on each piece."""
        span = self.knots[-1:] - self.knots[0]
        return 1 / np.concatenate([span, np.diff(self.knots), span])

    @property
    def by_power(self) -> Floats:
        """The coefficients, with a row for each power of t on each piece."""
        return self.coefficients.reshape(-1, len(self))

    @cached_property
    def reach(self) -> Floats:
        """About the largest size of each function between the outer knots."""
        powers = np.linspace(0, 1, 5)[:, None] ** np.arange(4)
        return np.abs(powers @ self.coefficients[1:-1]).max(axis=(0, 1))

    def times(self, factors: Floats) -> PiecewiseCubic:
        return PiecewiseCubic(self.knots, self.coefficients * factors)

    def located(self, x: Floats) -> tuple[Integers, Floats]:
        """Return the piece of each value, and its t."""
        piece = self.knots.searchsorted(x, "right")
        return piece, (x - self.origins[piece]) * self.rates[piece]

    def __call__(self, x: Floats) -> Floats:
        """Return the functions' values, of shape (functions, rows)."""
        return self.at(*self.located(x))

    def at(self, piece: Integers, t: Floats) -> Floats:
        tables = self.coefficients.transpose(1, 2, 0)
        *lower, values = (table.take(piece, axis=1) for table in tables)
        for coefficient in reversed(lower):
            values *= t
            values += coefficient
        return values


class _Continuity(NamedTuple):
    """B f'' = D f at the knots, which makes the slope continuous."""

    b: Floats
    d: Floats


def interpolating(knots: Floats, values: Floats, cyclic: bool) -> PiecewiseCubic:
    """Return the splines that have a column of `values` each at the knots, and are lines beyond.

    A cyclic spline has no value for its last knot, which is its first again.
    """
    h = _widths(knots)[:, None]
    b, d = _continuity(knots, cyclic)
    second = np.linalg.solve(b, d @ values)  # the second derivatives at the knots
    if cyclic:
        values, second = np.vstack([values, values[:1]]), np.vstack([second, second[:1]])
    else:
        second = np.pad(second, [(1, 1), (0, 0)])
    left, right = h**2 * second[:-1], h**2 * second[1:]
    pieces = np.zeros((len(knots) + 1, 4, values.shape[1]))
    inner = pieces[1:-1]
    inner[:, 0] = values[:-1]
    inner[:, 1] = np.diff(values, axis=0) - (2 * left + right) / 6
    inner[:, 2] = left / 2
    inner[:, 3] = (right - left) / 6
    pieces[0, :2] = values[0], inner[0, 1] / h[0]
    pieces[-1, :2] = values[-1], np.arange(4) @ inner[-1] / h[-1]
    return PiecewiseCubic(knots, pieces)


def roughness_root(knots: Floats, cyclic: bool) -> Floats:
    """Return A, for which |A f|^2 is the integral of the squared second derivative of a spline."""
    b, d = _continuity(knots, cyclic)
    return np.linalg.solve(np.linalg.cholesky(b), d)


def _widths(knots: Floats) -> Floats:
    return np.diff(knots) / (knots[-1] - knots[0])


def _continuity(knots: Floats, cyclic: bool) -> _Continuity:
    h = _widths(knots)
    count = len(knots) - cyclic
    left = np.eye(len(h), count)  # picks each interval's first knot
    right = np.roll(left, 1, axis=1)
    b = sum((x.T * h) @ (2 * x + y) / 6 for x, y in [(left, right), (right, left)])
    d = -((right - left).T / h) @ (right - left)
    inner = slice(None) if cyclic else slice(1, -1)  # a natural spline does not bend at its ends
    return _Continuity(np.asarray(b)[inner, inner], d[inner])
