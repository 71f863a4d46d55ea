"""The conditional mode of the random effects, by Newton's method."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.mixed.layout import Layout
from glmkit.mixed.rows import Conditional, Totals
from glmkit.mixed.system import System
from glmkit.solver.objective import Loss

_LONGEST = 2.0  # change in one level's effect, beyond which an exponential mean would overshoot
_RIDGES = (0, *10.0 ** np.arange(0, 13))  # tried in turn, where the loss is not convex


class Mode(NamedTuple):
    """A point so near the mode that one more Newton step would reach it."""

    u: Floats
    rows: Conditional
    totals: Totals
    system: System
    score: Floats  # of u
    step: Floats

    @property
    def value(self) -> float:
        """The loss plus |u|^2 / 2."""
        return self.totals.loss + float(self.u @ self.u) / 2

    @property
    def decrement(self) -> float:
        return float(self.score @ self.step)


def find_effects(
    loss: Loss, layout: Layout, coords: Floats, roots: list[Floats], u: Floats, tolerance: float
) -> Mode | None:
    """Climb from u until the Newton decrement is within the tolerance. None means failure."""
    before: Mode | None = None
    step = u  # so that an impossible start is drawn towards zero
    for _ in range(100):
        rows = Conditional(loss, layout, coords, layout.times(roots, u))
        totals = rows.totals()
        value = totals.loss + u @ u / 2
        ceiling = before.value + 1e-11 * totals.magnitude if before else math.inf
        if not (math.isfinite(value + totals.gram.sum()) and value <= ceiling):
            step = step / 2
            u = u - step
            if not np.abs(step).max() > (1e-12 if before else 1e-2):
                return None
            continue
        for ridge in _RIDGES:
            if system := System.of(layout, roots, totals.gram, ridge):
                break
        else:
            return None
        score = system.spherical(totals.score) - u
        mode = Mode(u, rows, totals, system, score, system.solve(score, rough=True))
        stalled = before and before.decrement / 2 < mode.decrement < 1e-10
        if not ridge and (mode.decrement <= tolerance or stalled):
            return mode
        before, step = mode, _shortened(mode, _LONGEST * max(loss.unit, 1))
        u = u + step
    return None


def _shortened(mode: Mode, longest: float) -> Floats:
    """Return the step with each level's part kept short, if that still leads uphill."""
    layout, step = mode.system.layout, mode.step.copy()
    moves = np.abs(mode.system.effects(step)) / longest
    if moves.max() <= 1:
        return step
    for part, move in zip(layout.by_group(step), layout.by_group(moves), strict=True):
        part /= 1 + np.maximum(move.max(axis=0) - 1, 0) ** 2 / np.maximum(move.max(axis=0), 1)
    return step if step @ mode.score > 0.01 * mode.decrement else mode.step / moves.max()
