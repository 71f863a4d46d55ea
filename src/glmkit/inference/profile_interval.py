"""How far a linear function of the coordinates can go before the least loss rises by a bound."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.constraints import Constraints
from glmkit.penalties.quadratic import WithQuadratic
from glmkit.solver.feasible import descend_within
from glmkit.solver.newton import NewtonResult, descent_factor
from glmkit.solver.objective import Evaluation, Objective

_QUICK = 12  # iterations; a descent that takes more has probably run off, and is no place to start


def _pulled(objective: Objective, a: Floats, goal: float, stiffness: float) -> Objective:
    """Return the objective with a quadratic penalty that pulls a'coords towards `goal`.

    The minimum lies exactly on the profile, as under a constraint, but any point may start it.
    """
    root = math.sqrt(stiffness)
    return WithQuadratic(objective, root * a[None], np.zeros(len(a)), np.array([-root * goal]))


@dataclass(frozen=True, eq=False)
class ProfileInterval:
    objective: Objective
    starts: Sequence[Floats]  # the minimum itself, or points to descend from where it is infinite
    least: float  # the loss there
    rise: float
    barriers: Sequence[Objective] = ()  # the objective behind ever weaker ones, if it has an edge
    memory: int = 0  # see `SecantSteps`
    finite: bool = True
    # Starts that may lead to another valley, each with an objective to descend first.
    other_starts: Sequence[tuple[Floats, Objective]] = ()
    constraints: Constraints | None = None

    def limit(self, a: Floats) -> float:
        """Return the largest a'coords within the rise: perhaps infinite, or NaN if not found."""
        size = np.abs(a).max()
        a, direct = a / size, self._by_newton(a / size) if self.finite else None
        found = self._by_search(a) if direct is None else direct
        for start, detour in self.other_starts if math.isfinite(found) else ():
            stiffness = float(1e6 * self.rise / (found - a @ self._inside[0].coords) ** 2)
            coords = start + a * (found - a @ start) / (a @ a)
            for objective in (detour, self.objective):
                held = _pulled(objective, a, found, stiffness)
                end = descend_within(
                    self.constraints, held, coords, 1e-6 * self.rise, self.memory
                ).point
                coords = end.coords
            if end.value < self.least + (1 - 1e-4) * self.rise:
                further = replace(self, starts=[end.coords], finite=True)._by_search(a)
                found = float(np.fmax(found, further))
        return float(size * found)

    @cached_property
    def _inside(self) -> tuple[Evaluation, Cholesky | None]:
        """A point well within the rise, and the factor of its information."""
        coords = self.starts[0]
        if not self.finite:
            ends = (self._descend(lambda s: s, start, 1e-2).point for start in self.starts)
            coords = min(ends, key=lambda end: np.nan_to_num(end.value, nan=np.inf)).coords
        point = self.objective.at(coords, Curvature.OBSERVED)
        return point, point.information.cholesky() or descent_factor(self.objective, point)

    def _by_newton(self, a: Floats) -> float | None:
        """Step to the limit of the quadratic model, again and again (Venzon and Moolgavkar, 1988).

        The information is renewed only when progress slows, so on large data a pass is cheap.
        """
        (point, factor), previous = self._inside, math.inf
        for _ in range(30):
            if not (factor and point.valid):
                break
            back, along = factor.solve(point.score), factor.solve(a)
            room = 2 * (self.least + self.rise - point.value) + back @ point.score
            if not room > 0:
                break
            pull = np.sqrt(room / (a @ along))
            step = back + pull * along
            length = float(step @ (point.score + pull * a))
            if length <= 1e-9 * self.rise:
                end = point.coords + step
                return (
                    None if self.constraints and not self.constraints.allow(end) else float(a @ end)
                )
            slow, previous = length > previous / 20, length
            point = self.objective.at(
                point.coords + step, Curvature.OBSERVED if slow else Curvature.NONE
            )
            if slow:
                factor = point.information.cholesky()
        return None

    def _by_search(self, a: Floats) -> float:
        """Pull twice as far each time until the rise is passed, then find where it was."""
        from scipy.optimize import brentq  # slow to import

        point, factor = self._inside
        if not (factor and point.value < self.least + self.rise):
            return math.nan
        start, first = point.coords, float(a @ point.coords)
        unit = 1 / self.objective.size(a, start)
        stride = min(math.sqrt(2 * self.rise * (a @ factor.solve(a))), unit)

        @cache
        def reach(strides: float) -> tuple[float, float]:
            """Return how far the loss passes the rise, and the value of a'coords there."""
            nonlocal start
            if not strides:
                return point.value - self.least - self.rise, first
            goal, stiffness = (
                first + strides * stride,
                100 * self.rise / (stride * max(1, strides)) ** 2,
            )
            found = self._descend(lambda s: _pulled(s, a, goal, stiffness), start, 1e-12)
            coords = found.point.coords
            excess = self.objective.at(coords).value - self.least - self.rise
            if excess < 0 and found.iterations <= _QUICK + 3 * self.memory:
                start = coords
            return excess if found.converged or excess < 0 else math.nan, float(a @ coords)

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

    def _descend(
        self, wrap: Callable[[Objective], Objective], coords: Floats, share: float
    ) -> NewtonResult:
        for objective in self.barriers or [self.objective]:
            found = descend_within(
                self.constraints, wrap(objective), coords, share * self.rise, self.memory
            )
            coords = found.point.coords
        return found
