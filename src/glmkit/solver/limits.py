"""How far a linear function a'theta can go before the least loss rises by a given amount."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature
from glmkit.solver.cholesky import Cholesky
from glmkit.solver.descent import Descent, descend
from glmkit.solver.newton import substitute
from glmkit.solver.objective import Point, Surface

_QUICK = 12  # iterations; a descent that takes more has probably run off, and is no place to start


@dataclass(frozen=True, eq=False)
class _Tethered:
    """A spring pulls a'theta towards `goal`.

    The minimum lies exactly on the profile, as under a constraint, but any point may start it.
    """

    surface: Surface
    a: Floats
    goal: float
    stiffness: float

    @property
    def longest(self) -> float:
        return self.surface.longest

    def at(self, theta: Floats, curvature: Curvature = Curvature.NONE) -> Point:
        point, a, k = self.surface.at(theta, curvature), self.a, self.stiffness
        gap, information = self.goal - float(a @ theta), point.information
        return replace(
            point,
            loss=point.loss + k * gap**2 / 2,
            score=point.score + k * gap * a,
            information=None if information is None else information + k * np.outer(a, a),
        )

    def size(self, step: Floats, theta: Floats) -> float:
        return self.surface.size(step, theta)


@dataclass(frozen=True, eq=False)
class Profile:
    surface: Surface
    starts: Sequence[Floats]  # the minimum itself, or points to descend from where it is infinite
    least: float  # the loss there
    rise: float
    barriers: Sequence[Surface] = ()  # the surface behind ever weaker ones, if it has an edge
    memory: int = 0  # see `descend`
    finite: bool = True
    # Starts that may lead to another valley, each with a surface to descend first.
    rivals: Sequence[tuple[Floats, Surface]] = ()

    def limit(self, a: Floats) -> float:
        """The largest a'theta within the rise: perhaps infinite, and NaN if it was not found."""
        size = np.abs(a).max()
        a, direct = a / size, self._by_newton(a / size) if self.finite else None
        found = self._by_search(a) if direct is None else direct
        for start, detour in self.rivals if math.isfinite(found) else ():
            stiffness = float(1e6 * self.rise / (found - a @ self._inside[0].theta) ** 2)
            theta = start + a * (found - a @ start) / (a @ a)
            for surface in (detour, self.surface):
                held = _Tethered(surface, a, found, stiffness)
                end = descend(held, theta, 1e-6 * self.rise, self.memory).point
                theta = end.theta
            if end.loss < self.least + (1 - 1e-4) * self.rise:
                further = replace(self, starts=[end.theta], finite=True)._by_search(a)
                found = float(np.fmax(found, further))
        return float(size * found)

    @cached_property
    def _inside(self) -> tuple[Point, Cholesky | None]:
        """A point well within the rise, and the factor of its information."""
        theta = self.starts[0]
        if not self.finite:
            ends = (self._descend(lambda s: s, start, 1e-2).point for start in self.starts)
            theta = min(ends, key=lambda end: np.nan_to_num(end.loss, nan=np.inf)).theta
        point = self.surface.at(theta, Curvature.OBSERVED)
        assert point.information is not None
        return point, Cholesky.of(point.information) or substitute(self.surface, point)

    def _by_newton(self, a: Floats) -> float | None:
        """Step to the limit of the quadratic model, again and again (Venzon and Moolgavkar, 1988).

        The information is renewed only when progress slows, so on large data a pass is cheap.
        """
        (point, factor), previous = self._inside, math.inf
        for _ in range(30):
            if not (factor and point.valid):
                break
            back, along = factor.solve(point.score), factor.solve(a)
            room = 2 * (self.least + self.rise - point.loss) + back @ point.score
            if not room > 0:
                break
            pull = np.sqrt(room / (a @ along))
            step = back + pull * along
            length = float(step @ (point.score + pull * a))
            if length <= 1e-9 * self.rise:
                return float(a @ (point.theta + step))
            slow, previous = length > previous / 20, length
            point = self.surface.at(
                point.theta + step, Curvature.OBSERVED if slow else Curvature.NONE
            )
            if slow and point.information is not None:
                factor = Cholesky.of(point.information)
        return None

    def _by_search(self, a: Floats) -> float:
        """Pull twice as far each time until the rise is passed, then find where it was."""
        from scipy.optimize import brentq  # slow to import

        point, factor = self._inside
        if not (factor and point.loss < self.least + self.rise):
            return math.nan
        start, first = point.theta, float(a @ point.theta)
        unit = 1 / self.surface.size(a, start)
        stride = min(math.sqrt(2 * self.rise * (a @ factor.solve(a))), unit)

        @cache
        def reach(strides: float) -> tuple[float, float]:
            """By how much the loss passes the rise, and the value of a'theta there."""
            nonlocal start
            if not strides:
                return point.loss - self.least - self.rise, first
            goal, stiffness = (
                first + strides * stride,
                100 * self.rise / (stride * max(1, strides)) ** 2,
            )
            found = self._descend(lambda s: _Tethered(s, a, goal, stiffness), start, 1e-12)
            theta = found.point.theta
            excess = self.surface.at(theta).loss - self.least - self.rise
            if excess < 0 and found.iterations <= _QUICK + 3 * self.memory:
                start = theta
            return excess if found.settled or excess < 0 else math.nan, float(a @ theta)

        near, far, jumps = 0.0, 1.0, 0
        while jumps < 3:
            (excess, value), (before, earlier) = reach(far), reach(near)
            if excess < 0:
                if near and value - earlier < 1e-7 * stride:  # at the edge of the possible means
                    return value
                if far > 1e9 or (excess - before < 1e-6 * self.rise and far * stride > 30 * unit):
                    return math.inf
            else:
                try:
                    far = brentq(
                        lambda strides: reach(strides)[0],
                        near,
                        far,
                        xtol=1e-9,
                        maxiter=40,
                        disp=False,
                    )
                except ValueError:  # a descent did not settle
                    break
                if abs(reach(far)[0]) < 1e-3 * self.rise:
                    return reach(far)[1]
                reach.cache_clear()  # a jump: the far side was on a poorer branch, so go on
                jumps += 1
                if not reach(far)[0] < 0:
                    break
            near, far = far, 2 * far
        return math.nan

    def _descend(self, wrap: Callable[[Surface], Surface], theta: Floats, share: float) -> Descent:
        for surface in self.barriers or [self.surface]:
            found = descend(wrap(surface), theta, share * self.rise, self.memory)
            theta = found.point.theta
        return found
