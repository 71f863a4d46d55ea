"""Find the best parameters of a curve on a few rows, with starting values or without."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import combinations

import numpy as np

from glmkit.arrays import Floats, Integers, Mask
from glmkit.solver.curve_rows import CurveRows, points_at
from glmkit.solver.marquardt import Marquardt, Points

ROUGH, FINE = 1e-8, 1e-15  # shares of the loss that are left to gain
_NEIGHBOURS = 11  # further starts around the user's
_DRAWS, _KEPT = 150, 6  # tried and followed in a round, for each parameter that is searched over
_ROUNDS = 30
_LIMIT, _POLE = 4.0, 20.0  # the handicaps of a fit at infinity, and of one with a pole
_MOST_RELABELLINGS = 2000


@dataclass(eq=False)
class CurveSearch:
    """A seeded search, so that the same rows always give the same result."""

    rows: CurveRows
    start: Floats  # NaN where there is none
    low: Floats
    high: Floats
    _rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    @cached_property
    def method(self) -> Marquardt:
        rows = self.rows
        return Marquardt(
            partial(points_at, rows.sums), rows.linear, self.low, self.high, rows.rounding
        )

    def continued(self, theta: Floats) -> Points:
        """Return the best minimum near some points that were found on fewer rows."""
        return self.method.descend(self.method.at(theta), ROUGH, 50, 1e-6).best(1)

    def minima(self) -> Points:
        """Return the ends of the best descents, from the best to the worst."""
        missing = np.isnan(self.start) & ~self.rows.linear
        found = self._widely(missing) if missing.any() else self._from_start()
        if not missing.all() and not self.settled(found)[0] and not self.rows.linear.all():
            found = found.joined(self._widely(~self.rows.linear))
        # A proper minimum is preferred to a limit at infinity that is better only by chance.
        at_limit = ~(self.settled(found) | self.rows.curve.kinked.any())
        return self._ranked(found, np.where(at_limit, _LIMIT, 0.0))

    def settled(self, points: Points) -> Mask:
        """Tell which points are minima, and are not on a plateau or on the way to infinity."""
        nonlinear, size = ~self.rows.linear, np.abs(points.theta)
        moves = np.abs(self.method.step(points))
        inside = (self.low < points.theta) & (points.theta < self.high)
        felt = np.sqrt(points.diagonal) * size > 1e-6 * np.sqrt(points.loss)[:, None]
        near = (self.method.gain(points) < 100 * ROUGH) | (points.loss < self.method.rounding)
        return np.asarray(
            near & (~inside | (felt & (moves < 0.1 * size)))[:, nonlinear].all(axis=1)
        )

    def _from_start(self) -> Points:
        """Descend from the user's start and from some points around it."""
        method, nonlinear = self.method, ~self.rows.linear
        spread = np.linspace(0, 0.7, 1 + _NEIGHBOURS * nonlinear.any())[:, None]
        noise = spread * self._rng.normal(size=(len(spread), len(nonlinear)))
        near = np.where(self.start == 0, noise, self.start * np.exp(noise))
        found = self.solved(near)
        if self.rows.curve.linear.any() and None not in self.rows.curve.starts.values():
            # The linear parameters' own starts can lead to another valley.
            given = method.at(np.clip(np.nan_to_num(self.start), self.low, self.high)[None])
            found = method.descend(given, 0.1, 20, 1.0, project=False).joined(found)
        return self._followed(found)

    def _widely(self, open_: Mask) -> Points:
        """Try values on the data's scales, and then keep redrawing a few in the best points."""
        count, shape = open_.sum(), (_DRAWS * open_.sum(), len(open_))
        tried = np.where(open_, self._plausible(shape), self.start)
        found, idle = self._followed(self._varied(self.solved(tried), _KEPT * count)), 0
        for _ in range(_ROUNDS):
            if idle >= 2 * (count - 1) + (not self.settled(found)[0]):
                break
            parents = distinct(found, 3).theta
            parents = parents[self._rng.integers(len(parents), size=shape[0])]
            order = self._rng.random(shape) + ~open_
            few = order.argsort(axis=1).argsort(axis=1) < self._rng.integers(1, 3, (shape[0], 1))
            tried = np.where(few & open_, self._plausible(shape), parents)
            tried[::8] = np.where(open_, self._plausible(shape), self.start)[::8]
            more = self._followed(self._varied(self.solved(tried), _KEPT * count))
            idle = (
                0 if more.loss[0] < (1 - 1e-4) * found.loss[0] - self.method.rounding else idle + 1
            )
            found = self._ranked(found.joined(more)).take(slice(4 * _KEPT * count))
        return found

    def _varied(self, points: Points, count: int) -> Points:
        """Return the best points, and others that are ever further down the ranking."""
        possible = max(int((points.loss < np.inf).sum()), 1)
        ranks = np.geomspace(1, max(possible / 2, 1), count) + np.arange(count)
        return points.best(possible).take(np.unique(np.minimum(ranks.astype(int), possible) - 1))

    def _followed(self, points: Points) -> Points:
        """Descend a little from all these points, and to the end from the best."""
        points = self.method.descend(points, ROUGH, 15)
        points = self._ranked(points)
        best = self.method.descend(points.take(slice(4)), ROUGH, 150, 1e-6)
        return self._ranked(best.joined(points.take(slice(4, None))))

    def _ranked(self, points: Points, excess: Floats | float = 0.0) -> Points:
        """Sort points by their losses, after adding an `excess` in units of chi-square.

        A pole can fit the rows beside it by chance, and so must gain much to be chosen.
        """
        excess = excess + _POLE * self.rows.curve.has_pole(points.theta, self.rows.leaves)
        return points.take(np.argsort(points.loss * (1 + excess / len(self.rows)), kind="stable"))

    def solved(self, theta: Floats) -> Points:
        """Return these points with their linear coefficients solved for."""
        linear, working = self.rows.linear, self.rows.working
        theta = np.clip(np.where(linear, 0, theta), self.low, self.high)
        if not linear.any():
            return self.method.at(theta)
        squares = replace(self.method, at=partial(points_at, working.sums))
        points = squares.at(theta)
        points = self.method.moved(points, squares.step(points, free=linear))
        return points if working is self.rows else self.method.projected(points)

    def _plausible(self, shape: tuple[int, int]) -> Floats:
        """Draw values that could be a pure number, or a place, width, rate or base for a column."""
        rng, z = self._rng, self.rows.working.y
        columns = [x[np.isfinite(x)] for x in (*self.rows.leaves, z)]
        size = 10 ** rng.uniform(-1.7, 0.7, shape)
        sign = rng.choice([1.0, -1.0], shape, p=[0.7, 0.3])
        kinds = [sign * size * 3] * 2
        for k, x in enumerate(columns):
            if len(x) and (spread := np.ptp(x) or abs(x[0])):
                place = np.quantile(x, rng.random(shape)) + 0.05 * spread * rng.normal(size=shape)
                width, rate = sign * size * spread, sign / (size * spread)
                is_leaf = k < len(self.rows.leaves)
                kinds += [place, width, rate, rate, np.exp(-rate)] if is_leaf else [width, rate]
        drawn = np.array(kinds)[rng.integers(len(kinds), size=shape), *np.indices(shape)]
        for j, (k, direction) in self.rows.curve.origins.items():
            if len(columns[k]):
                place = direction * np.quantile(columns[k], rng.random(shape[0]))
                drawn[:, j] = np.where(rng.random(shape[0]) < 0.6, place, drawn[:, j])
        between = self.low + rng.random(shape) * (self.high - self.low)
        outside = (drawn < self.low) | (drawn > self.high)
        return np.where(outside & np.isfinite(between), between, drawn)

    def labelled(self, theta: Floats, others: Floats) -> Floats:
        """Return, of the points that give the same curve as `theta`, the nearest to the start.

        They are sought by swapping parameters and changing signs, by descending again with one
        parameter at its start, as finds another period of a phase, and among some `others`.
        """
        nonlinear = np.flatnonzero(~self.rows.linear)
        (eta,), _ = self.rows.eta(theta[None])
        exact = replace(self.rows.working, y=eta, weight=None)
        same = replace(self, rows=exact)
        tolerance = 1e-14 * len(eta) * eta.var() + 1e4 * exact.rounding
        others = others[~np.isclose(others, theta, 0.1, 0).all(axis=1)]
        for _ in range(_ROUNDS if len(nonlinear) else 0):
            found = same.solved(_relabelled(theta, nonlinear))
            found = found.take(found.loss < 1e6 * tolerance)
            if self.rows.curve.is_periodic:
                each = np.eye(len(theta), dtype=bool)[nonlinear]
                others = np.vstack([others, np.where(each, np.nan_to_num(self.start), theta)])
            found = found.joined(same.solved(others)) if len(others) else found
            if not len(found.loss):
                break
            found, others = same.method.descend(found, 1e-3, 12, 1e-6), others[:0]
            nearest = self._nearest(np.vstack([theta, found.theta[found.loss < tolerance]]))
            if np.array_equal(nearest, theta):
                break
            theta = nearest
        return theta

    def _nearest(self, points: Floats) -> Floats:
        """Return the point nearest the start, or the first of those that are as near.

        With no start, the least sensitive curve has no needless turns between the rows. After
        that, positive and increasing parameters are preferred.
        """
        p = len(self.rows.curve.starts)
        theta, (_, jacobian) = points[:, :p], self.rows.eta(points)
        distance = np.nansum((theta - self.start[:p]) ** 2, axis=1)
        sensitivity = np.linalg.norm(jacobian[:, :p] * theta[..., None], axis=2).sum(axis=1)
        order = np.where(self.rows.curve.linear, 1e-3, 1.0) * (1 + np.arange(p) / p)
        kept = np.arange(len(points))
        for key in (distance, sensitivity, -np.arcsinh(theta) @ order):
            least = key[kept].min()
            kept = kept[key[kept] <= least + 1e-6 * abs(least)]
        return np.asarray(points[kept[0] if len(kept) else 0])


def distinct(points: Points, count: int) -> Points:
    """Return the best few points whose losses differ, and which so lie in different valleys."""
    points = points.best(len(points.loss))
    gaps = np.diff(points.loss)
    new = np.append(True, (1e-5 * points.loss[:-1] < gaps) & (gaps < np.inf))
    return points.take(np.flatnonzero(new)[:count])


def _relabelled(theta: Floats, which: Integers) -> Floats:
    """Return the point with a few signs changed, and with a few pairs of parameters swapped."""
    found, pairs = [], list(combinations(which, 2))
    for count in (1, 2, 3):
        if count > 1 and len(pairs) ** count > 20 * _MOST_RELABELLINGS:
            break
        for signs in combinations(which, count):
            found.append(theta.copy())
            found[-1][list(signs)] *= -1
        for swaps in combinations(pairs, count):
            left, right = map(list, zip(*swaps, strict=True))
            if len({*left, *right}) == 2 * count:
                found.append(theta.copy())
                found[-1][left + right] = theta[right + left]
    return np.array(found[:_MOST_RELABELLINGS])
