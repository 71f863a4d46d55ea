"""The elastic net along a path of penalties, by Newton's method with a penalized model step.

The loss is divided by the total weight. A Hessian is kept from one penalty to the next for as
long as it serves, so most passes over the rows sum only the score.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.families.likelihood import Curvature
from glmkit.solver.objective import Objective, Point
from glmkit.solver.quadratic import Hessian, convex, minimise
from glmkit.sources.base import Block, collect

PATH, EXACT = 1e-9, 1e-20  # the gain, beside the loss, below which one more step is the last
_STALE = 1e-2  # a Hessian is renewed when a step gains more than this share of the one before
_LIMIT = 200  # iterations for one penalty


@dataclass(frozen=True, eq=False)
class Net:
    """The penalty is alpha (l1_ratio |s theta|_1 + (1 - l1_ratio) |s theta|^2 / 2)."""

    objective: Objective  # in plain bases
    s: Floats  # 0 for a free coefficient
    constant: Mask  # the columns that only repeat an intercept, and so stay at zero
    l1_ratio: float
    total: float  # of the weights

    def alphas(self, null: Floats, count: int) -> Floats:
        """From one that leaves next to nothing to one that removes next to nothing."""
        point, penalized = self.objective.at(null), (self.s > 0) & ~self.constant
        s, l1 = self.s[penalized], np.float64(self.l1_ratio)
        slope = (np.abs(point.score[penalized]) / s).max(initial=0) / self.total
        bend = self._hessian(point).diagonal[penalized] / s**2 / self.total
        zeroing = slope / l1 if l1 else np.inf
        top = min(zeroing, 1e3 * bend.max(initial=0) / (1 - l1))
        bottom = min(zeroing, bend[bend > 0].min(initial=np.inf) / (1 - l1))
        if not 0 < top < np.inf:  # no penalty changes anything
            return np.ones(1)
        return np.geomspace(top, bottom * (1e-2 if self._wide else 1e-4), count)

    def path(self, alphas: Iterable[float], theta: Floats, tolerance: float) -> Iterator[Floats]:
        """The minimum for each penalty in turn. It ends early if one cannot be reached."""
        point = self.objective.at(theta)
        hessian, floor = self._hessian(point), 1e-6 * point.magnitude
        for alpha in alphas:
            lasso, ridge = self._strengths(alpha)
            previous, goal = np.inf, tolerance * max(point.magnitude, floor)
            for count in range(_LIMIT):
                theta = minimise(hessian, point.theta, point.score, lasso, ridge, theta)
                step = theta - point.theta
                gain = float(step @ (hessian.times(step) + ridge * step))
                if (count and gain <= goal) or self.objective.size(step, theta) <= 1e-13:
                    break
                stale = gain > _STALE * previous
                if (moved := self._advance(point, theta, lasso, ridge, stale)) is None:
                    return
                if stale or moved.theta is not theta:
                    hessian = self._hessian(moved)
                point, theta, previous = moved, moved.theta, gain
            else:
                return
            yield theta

    def step(self, alpha: float, theta: Floats) -> Floats:
        point = self.objective.at(theta)
        return (
            minimise(self._hessian(point), theta, point.score, *self._strengths(alpha), theta)
            - theta
        )

    def df(self, alpha: float, point: Point) -> float:
        """The trace of the hat matrix, which for the lasso counts what is not zero."""
        active, (_, ridge) = (
            (point.theta != 0) | (self.s == 0) & ~self.constant,
            self._strengths(alpha),
        )
        if not ridge.any():
            return int(active.sum())
        lost = self._hessian(point).solver(active, ridge)(np.diag(ridge[active]))
        return float(active.sum() - np.trace(lost))

    def _strengths(self, alpha: float) -> tuple[Floats, Floats]:
        weight = alpha * self.total * self.s
        lasso = np.where(self.constant, 1e300, weight * self.l1_ratio)
        return lasso, weight * self.s * (1 - self.l1_ratio)

    def _advance(
        self, point: Point, theta: Floats, lasso: Floats, ridge: Floats, curved: bool
    ) -> Point | None:
        """Go to `theta`, or as near as keeps the means possible and the penalized loss down."""

        def penalized(at: Point) -> float:
            return float(at.loss + lasso @ np.abs(at.theta) + ridge @ at.theta**2 / 2)

        bound, step = penalized(point), theta - point.theta
        share = min(1.0, self.objective.longest / self.objective.size(step, point.theta))
        wanted = Curvature.EXPECTED if curved and not self._wide else Curvature.NONE
        for _ in range(40):
            trial = self.objective.at(theta if share == 1 else point.theta + share * step, wanted)
            if trial.valid and penalized(trial) <= bound + 1e-12 * (point.magnitude + abs(bound)):
                return trial
            share, wanted = share / 2, Curvature.NONE
        return None

    @cached_property
    def _wide(self) -> bool:
        return len(self.objective.source) * len(self.objective.bases) < len(self.s)

    def _hessian(self, point: Point) -> Hessian:
        if self._wide:
            rows = collect(self.objective.source, lambda block: self._rows(block, point.theta))
            return Hessian(np.vstack(rows), as_rows=True)
        if point.information is None:
            point = self.objective.at(point.theta, Curvature.EXPECTED, loss=False)
        assert point.information is not None
        if len(self.objective.bases) == 1:  # the expected information of one predictor is convex
            return Hessian(point.information, as_rows=False)
        return Hessian(convex(point.information, (point.theta != 0) | (self.s == 0)), as_rows=False)

    def _rows(self, block: Block, theta: Floats) -> Floats:
        """W^(1/2) X, with the size of a row's information in place of any negative part."""
        objective, z = self.objective, block.z.sparse()
        _, weight = objective.likelihood.derivatives(
            block.rows.y, objective.eta(block, theta), Curvature.EXPECTED
        )
        assert weight is not None
        values, vectors = np.linalg.eigh(block.weighted(weight).T)
        roots = (vectors * np.sqrt(np.abs(values))[:, None]).T
        xs = [
            (z[:, : b.coding.shape[0]] @ b.coding)[:, b.columns].toarray() for b in objective.bases
        ]
        return np.block(
            [[by[:, None] * x for by, x in zip(root, xs, strict=True)] for root in roots]
        )
