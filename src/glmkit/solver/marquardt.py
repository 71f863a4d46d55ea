"""The Levenberg-Marquardt method, from many starting points at once.

Coefficients that enter linearly are not damped, and can be solved for again after each step. That
is variable projection (Golub and Pereyra, 1973), which leaves a much easier problem in the others.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers, Mask

_RIDGE = 1e-14  # keeps a singular information solvable
_STALLED = 1e12  # the damping at which no step has helped


class Points(NamedTuple):
    """Several points, each with its loss, which is infinite where the curve is impossible."""

    theta: Floats  # (points, p)
    loss: Floats
    score: Floats
    information: Floats  # (points, p, p), the expected one

    def take(self, which: Mask | Integers | slice) -> Points:
        return Points(*(x[which] for x in self))

    def best(self, count: int) -> Points:
        return self.take(np.argsort(self.loss, kind="stable")[:count])

    def joined(self, other: Points) -> Points:
        return Points(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))

    @property
    def diagonal(self) -> Floats:
        return np.einsum("sjj->sj", self.information)


@dataclass(frozen=True, eq=False)
class Marquardt:
    at: Callable[[Floats], Points]
    linear: Mask
    low: Floats
    high: Floats
    rounding: float  # a loss so small that the fit is exact

    def step(
        self, points: Points, damping: Floats | float = 0.0, free: Mask | bool = True
    ) -> Floats:
        """Return damped Gauss-Newton steps, in which what presses on a bound stays there."""
        theta, _, score, information = points
        free = free & np.where(score > 0, theta < self.high, theta > self.low)
        scale = np.where(free & (points.diagonal > 1e-290), points.diagonal**-0.5, 0)
        system = information * scale[:, None] * scale[..., None]
        diagonal = np.einsum("sjj->sj", system)
        diagonal[:] = 1 + _RIDGE * len(self.linear) + np.minimum(damping * scale**2, 1e100)
        return np.linalg.solve(system, (score * scale)[..., None])[..., 0] * scale

    def gain(self, points: Points) -> Floats:
        """Return the share of each loss that a full step would remove."""
        gain = (self.step(points) * points.score).sum(axis=1) / 2
        return np.where(points.loss < np.inf, gain / (points.loss + self.rounding), np.inf)

    def moved(self, points: Points, step: Floats) -> Points:
        return self.at(np.clip(points.theta + step, self.low, self.high))

    def projected(self, points: Points) -> Points:
        """Take a step in the linear coefficients alone, wherever that helps."""
        if not self.linear.any():
            return points
        found = self.moved(points, self.step(points, free=self.linear))
        worse = ~(found.loss <= points.loss)
        for new, old in zip(found, points, strict=True):
            new[worse] = old[worse]
        return found

    def descend(
        self,
        points: Points,
        tolerance: float,
        limit: int,
        first: float = 1e-3,
        project: bool = True,
    ) -> Points:
        """Descend from each point until its `gain` is within the tolerance, or to the limit."""
        points = Points(*(x.copy() for x in points))
        damped = ~self.linear if project else True
        metric, strength = points.diagonal * damped, np.full(len(points.loss), first)
        active = np.flatnonzero(points.loss < np.inf)
        for _ in range(limit):
            here = points.take(active)
            going = (self.gain(here) > tolerance) & (strength[active] < _STALLED)
            if not going.any():
                break
            active, here = active[going], here.take(going)
            # A scale that fades slowly keeps a parameter from running off onto a plateau.
            metric[active] = np.maximum(metric[active] / 2, here.diagonal * damped)
            there = self.moved(here, self.step(here, strength[active, None] * metric[active]))
            there = self.projected(there) if project else there
            better = there.loss < here.loss
            for old, new in zip(points, there, strict=True):
                old[active[better]] = new[better]
            strength[active] = np.where(
                better, strength[active] / 5, np.maximum(strength[active] * 8, 1e-12)
            )
        return points
