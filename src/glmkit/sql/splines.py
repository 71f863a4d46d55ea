"""A spline's basis as one polynomial for each interval, so that any sum of its columns is too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from glmkit.arrays import Floats
from glmkit.design.smooths import Margin, Smooth
from glmkit.design.transforms import BSpline, NaturalSpline, RegressionSpline
from glmkit.sql.expression import NULL, Value, case, total
from glmkit.sql.functions import horner


class _Piece(NamedTuple):
    origin: float
    coefficients: Floats  # (powers of x - origin, columns)


@dataclass(frozen=True, eq=False)
class Piecewise:
    """Some splines of x. The first piece lies below the knots, and the last above them."""

    x: Value
    knots: Sequence[float]
    pieces: Sequence[_Piece | None]  # None where they are not defined
    labels: Sequence[int] = ()  # of the columns

    @classmethod
    def of(cls, spline: BSpline | NaturalSpline | RegressionSpline, x: Value) -> Piecewise:
        """Find the polynomials from the spline's own values."""
        knots = sorted(set(spline.knots))
        low, high, beyond = knots[0], knots[-1], getattr(spline, "extrapolation", "line")

        def columns(at: Floats) -> Floats:
            return np.array([*spline(at).columns.values()]).T

        degree = getattr(spline, "degree", 3)
        inner = [_interpolating(columns, *ends, degree) for ends in pairwise(knots)]
        outer: list[_Piece | None] = [None, None]
        if getattr(spline, "cyclic", False):
            x, beyond = low + (x - low) % (high - low), "extend"
        if beyond == "extend":
            outer = [inner[0], inner[-1]]
        elif beyond != "raise":
            sides = (2 * low - high, low), (high, 2 * high - low)
            outer = [_interpolating(columns, *ends, int(beyond == "line")) for ends in sides]
        return cls(x, knots, [outer[0], *inner, outer[1]], [*spline(np.array([low])).columns])

    @classmethod
    def of_margin(cls, margin: Margin, x: Value) -> Piecewise:
        cubics = margin.splines
        scaled = cubics.coefficients * cubics.rates[:, None, None] ** np.arange(4)[:, None]
        return cls(margin.wrapped(x), margin.knots.tolist(), [*map(_Piece, cubics.origins, scaled)])

    def times(self, weights: Floats, constant: float = 0.0) -> Value:
        """Return a weighted sum of the columns, plus a constant."""
        if not weights.any():
            return constant
        values = []
        for piece, distance in zip(self.pieces, self._distances, strict=True):
            powers = piece.coefficients @ weights if piece else np.array([NULL])
            values.append(horner([powers[0] + constant, *powers[1:]], distance))
        return case(zip(self._tests, values, strict=True))

    @cached_property
    def _distances(self) -> list[Value]:
        return [self.x - piece.origin if piece else NULL for piece in self.pieces]

    @cached_property
    def _tests(self) -> list[Value]:
        """A condition for each piece, given that it is none of the earlier ones."""
        *others, last = self.knots
        return [*(self.x < knot for knot in others), self.x <= last, self.x > last]


@dataclass(frozen=True, eq=False)
class Tensor:
    """The columns of a smooth, which are products of its margins' splines."""

    smooth: Smooth
    margins: Sequence[Piecewise]

    @classmethod
    def of(cls, smooth: Smooth, x: Sequence[Value]) -> Tensor:
        return cls(smooth, [*map(Piecewise.of_margin, smooth.margins, x)])

    @property
    def labels(self) -> Sequence[int]:
        return range(1, self.smooth.roughness.shape[1] + 1)

    def times(self, weights: Floats) -> Value:
        means, shape = self.smooth.means, [len(margin.splines) for margin in self.smooth.margins]
        if means is None:
            return _contracted(self.margins, weights.reshape(shape), 0.0)
        constant = float(-means @ weights)
        return _contracted(self.margins, np.append(0, weights).reshape(shape), constant)


def _contracted(margins: Sequence[Piecewise], weights: Floats, constant: float) -> Value:
    first, *others = margins
    if not others:
        return first.times(weights, constant)
    rows = zip(np.eye(len(weights)), weights, strict=True)
    return total([constant, *(first.times(unit) * _contracted(others, w, 0.0) for unit, w in rows)])


def _interpolating(
    columns: Callable[[Floats], Floats], low: float, high: float, degree: int
) -> _Piece:
    middle, half = (low + high) / 2, (high - low) / 2
    x = middle + half * chebyshev.chebpts1(degree + 1)
    found = np.linalg.solve(polynomial.polyvander((x - middle) / half, degree), columns(x))
    return _Piece(middle, found / half ** np.arange(degree + 1)[:, None])
