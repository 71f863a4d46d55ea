"""Transforms with state: each is learnt once from all the rows, then applied to any rows.

A row of frequency 3 counts as three rows. A bad argument raises ValueError, which the caller
words with the expression at fault.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from formulaic.transforms import basis_spline, cyclic_cubic_spline, natural_cubic_spline

from glmkit.arrays import Floats, unit_scale
from glmkit.design import limits
from glmkit.execution.base import Partitioned
from glmkit.execution.values import Values


@dataclass(frozen=True, eq=False)
class Basis:
    """Several numeric columns that enter a model together."""

    columns: Mapping[int, Floats]  # by the label in each coefficient's name
    redundant: int | None = None  # if the columns add up to 1, the one to omit beside an intercept
    outside: int = 0  # rows beyond the range that a B-spline was learnt on
    smooth: Any = None  # the `Smooth` that made them, if they are penalized


class Transform(Protocol):
    def __call__(self, x: Floats) -> Floats | Basis: ...


@dataclass(frozen=True)
class Affine:
    center: float
    spread: float

    def __call__(self, x: Floats) -> Floats:
        return (x - self.center) / self.spread


def scale(
    x: Values, /, center: bool | float = True, scale: bool | float = True, ddof: int = 1
) -> Affine:
    middle = float(x.sum(lambda v: v) / x.count) if center is True else float(center)
    if scale is not True:
        return Affine(middle, float(scale) or 1.0)
    if center is True and x.low == x.high:
        raise ValueError(f"its column is constant at {x.low:g}, so remove it from the model")
    unit = unit_scale(max(abs(x.high - middle), abs(x.low - middle)))
    squares = x.sum(lambda v: ((v - middle) * unit) ** 2)
    return Affine(middle, float(np.sqrt(squares / (x.count - ddof)) / unit))


def center(x: Values, /) -> Affine:
    return scale(x, scale=False)


@dataclass(frozen=True)
class Statistic:
    """A function such as mean(x), whose one number is kept as the centre of an `Affine`."""

    of: Callable[[Values], float]

    def __call__(self, x: Values, /, *, na_rm: bool = True) -> Affine:
        return Affine(self.of(x), 1.0)


@dataclass(frozen=True)
class Powers:
    degree: int

    def __call__(self, x: Floats) -> Basis:
        return Basis({k: x ** (k + 1) for k in range(self.degree)})


@dataclass(frozen=True)
class Orthonormal:
    """Polynomials from the recurrence b[k+1] p[k+1] = (z - a[k]) p[k] - b[k] p[k-1]."""

    standardize: Affine
    a: tuple[float, ...]
    b: tuple[float, ...]

    def __call__(self, x: Floats) -> Basis:
        return Basis(dict(enumerate(self._polynomials(x)[2:], start=1)))

    def _polynomials(self, x: Floats) -> list[Floats]:
        z = self.standardize(x)
        p = [np.zeros_like(z), np.full_like(z, 1 / self.b[0])]
        for k, a in enumerate(self.a):
            p.append(((z - a) * p[-1] - self.b[k] * p[-2]) / self.b[k + 1])
        return p

    def _next(self, a: float | None, x: Floats) -> Floats:
        """Return the summands of the next a or, given that, of the square of the next b."""
        z, (*_, before, p) = self.standardize(x), self._polynomials(x)
        return z * p**2 if a is None else ((z - a) * p - self.b[-1] * before) ** 2


def poly(x: Values, /, degree: int = 1, raw: bool = False) -> Powers | Orthonormal:
    _check_size("degree", degree, 1, x.rows)
    if raw:
        return Powers(degree)
    if degree >= (distinct := len(x.distinct(degree + 1))):
        raise ValueError(f"the degree must be below the number of distinct values, {distinct}")
    known = Orthonormal(scale(x), (), (float(np.sqrt(x.count)),))
    for _ in range(degree):
        a = float(x.sum(partial(known._next, None)))
        b = float(np.sqrt(x.sum(partial(known._next, a))))
        known = replace(known, a=(*known.a, a), b=(*known.b, b))
    return known


@dataclass(frozen=True)
class BSpline:
    knots: tuple[float, ...]  # the boundary knots at the ends
    degree: int
    include_intercept: bool
    extrapolation: str

    def __call__(self, x: Floats) -> Basis:
        low, *inner, high = self.knots
        outside = int(np.count_nonzero((x < low) | (x > high)))
        if outside and self.extrapolation == "raise":
            raise ValueError(f"{outside} values lie outside its bounds, {low:g} to {high:g}")
        columns = basis_spline(
            x,
            knots=inner,
            degree=self.degree,
            include_intercept=self.include_intercept,
            lower_bound=low,
            upper_bound=high,
            extrapolation=self.extrapolation,
            _state={},
        )
        extended = outside if self.extrapolation == "extend" else 0
        return Basis(dict(columns), 0 if self.include_intercept else None, extended)


def bs(
    x: Values,
    /,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
    *,
    intercept: bool = False,
    Boundary_knots: Sequence[float] | None = None,
) -> BSpline:
    include_intercept = include_intercept or intercept
    lower_bound, upper_bound = Boundary_knots or (lower_bound, upper_bound)
    _check_size("degree", degree, 0, x.rows)
    if extrapolation not in ("extend", "clip", "zero", "raise"):
        raise ValueError("extrapolation must be 'extend', 'clip', 'zero' or 'raise'")
    placed = _knots(x, df, knots, degree + bool(include_intercept), lower_bound, upper_bound)
    return BSpline(placed, degree, bool(include_intercept), extrapolation)


@dataclass(frozen=True)
class NaturalSpline:
    """Cubic B-splines, combined so as to have no curvature at the ends or beyond them."""

    knots: tuple[float, ...]

    def __call__(self, x: Floats) -> Basis:
        from scipy.interpolate import BSpline  # slow to import

        low, high = self.knots[0], self.knots[-1]
        z, knots = (x - low) / (high - low), (np.array(self.knots) - low) / (high - low)
        splines = BSpline(np.pad(knots, 3, "edge"), np.eye(len(knots) + 2)[:, 1:], 3)
        straight = np.linalg.qr(splines([0, 1], 2).T, mode="complete").Q[:, 2:]
        inside = np.clip(z, 0, 1)
        values = splines(inside) + (z - inside)[:, None] * splines(inside, 1)
        return Basis(dict(enumerate(straight.T @ values.T, start=1)))


def ns(
    x: Values,
    /,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    *,
    Boundary_knots: Sequence[float] | None = None,
) -> NaturalSpline:
    lower_bound, upper_bound = Boundary_knots or (lower_bound, upper_bound)
    return NaturalSpline(_knots(x, df, knots, 1, lower_bound, upper_bound))


@dataclass(frozen=True)
class RegressionSpline:
    """A cubic spline whose coefficients are its values at the knots."""

    knots: tuple[float, ...]
    cyclic: bool
    means: tuple[float, ...] | None = None  # of the columns, where the curve is to average zero

    def __call__(self, x: Floats) -> Basis:
        low, high = self.knots[0], self.knots[-1]
        spline = cyclic_cubic_spline if self.cyclic else natural_cubic_spline
        columns = spline(
            (x - low) / (high - low),
            knots=[(knot - low) / (high - low) for knot in self.knots[1:-1]],
            lower_bound=0.0,
            upper_bound=1.0,
            constraints=None if self.means is None else np.array([self.means]),
            _state={},
        )
        return Basis(dict(columns), len(columns) if self.means is None else None)


@dataclass(frozen=True)
class _RegressionSplines:
    cyclic: bool

    def __call__(
        self,
        x: Values,
        /,
        df: int | None = None,
        knots: Sequence[float] | None = None,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        constraints: str | None = None,
    ) -> RegressionSpline:
        if constraints not in (None, "center"):
            raise ValueError("constraints must be 'center' or left out")
        if df is None and knots is None:
            raise ValueError("give df or knots")
        most = None if x.parts.in_memory else limits.DISTINCT_VALUES + 1
        if df is not None and len(distinct := x.distinct(most)) == most:
            raise ValueError(
                f"its knots are set by the distinct values, and over {limits.DISTINCT_VALUES:,} "
                "cannot be gathered from data that are not in memory. Give knots, or use ns or bs"
            )
        basis = x if df is None else Values.of(Partitioned.of(distinct))
        plain = 2 - self.cyclic - (constraints is not None)
        placed = _knots(basis, df, knots, plain, lower_bound, upper_bound)
        spline = RegressionSpline(placed, self.cyclic)
        if constraints is None:
            return spline
        means = x.sum(lambda v: np.array([*spline(v).columns.values()])) / x.count
        return RegressionSpline(placed, self.cyclic, tuple(means.tolist()))


cr, cc = _RegressionSplines(cyclic=False), _RegressionSplines(cyclic=True)


def _knots(
    x: Values,
    df: int | None,
    knots: Sequence[float] | None,
    plain: int,
    low: float | None,
    high: float | None,
) -> tuple[float, ...]:
    """Return boundary and inner knots, for a basis of `plain` columns plus one per inner knot."""
    least, most = float(x.low if low is None else low), float(x.high if high is None else high)
    inside = x if low is high is None else x.where(lambda v: (least <= v) & (v <= most))
    low, high = least, most
    if not (low < high and inside.count):
        raise ValueError(f"it needs values spread between its bounds, {low:g} and {high:g}")
    if df is not None and knots is not None:
        raise ValueError("give df or knots, not both")
    if df is None:
        inner = np.sort(np.array([] if knots is None else knots, dtype=float).ravel())
        _check_size("the number of knots", len(inner), 0, x.rows)
        if not ((low < inner) & (inner < high)).all():
            raise ValueError(f"its knots must lie strictly between {low:g} and {high:g}")
    else:
        _check_size("df", df, max(plain, 1), x.rows)
        shares = np.linspace(0, 1, df - plain + 2)[1:-1]
        inner = inside.quantiles(shares)
        # Ties can put a quantile on a boundary, where it would leave a spike and not a curve.
        if ((inner == low) | (inner == high)).any():
            if not x.sum(lambda v: 1.0 * (least < v) * (v < most)):
                raise ValueError("its column has two values only, so use the column itself")
            inner[inner == low] += (inner[inner > low].min(initial=high) - low) / 8
            inner[inner == high] -= (high - inner[inner < high].max(initial=low)) / 8
    return (low, *inner.tolist(), high)


def _check_size(name: str, value: int, least: int, rows: int) -> None:
    most = min(limits.BASIS_COLUMNS, limits.COMPUTED_VALUES // rows)
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value}")
