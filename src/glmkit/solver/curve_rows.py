"""The loss of a nonlinear predictor on rows in memory, at many points at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np

from glmkit.arrays import Floats, Integers, Mask, runs
from glmkit.design.curve import RUN, Curve
from glmkit.execution.base import Sums, add
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.families.registry import resolve
from glmkit.solver.marquardt import Points
from glmkit.threads import in_order


@dataclass(frozen=True, eq=False)
class CurveRows:
    """Rows whose one predictor is the curve, plus an offset and any further linear columns."""

    curve: Curve
    family: Family
    y: Floats
    leaves: list[Floats]
    columns: Floats  # (m, rows), whose coefficients follow the parameters
    weight: Floats | None = None
    offset: Floats | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def linear(self) -> Mask:
        return np.append(self.curve.linear, np.ones(len(self.columns), bool))

    def take(self, rows: slice | Integers) -> CurveRows:
        weight, offset = (None if x is None else x[rows] for x in (self.weight, self.offset))
        leaves, columns = [x[rows] for x in self.leaves], self.columns[:, rows]
        return CurveRows(self.curve, self.family, self.y[rows], leaves, columns, weight, offset)

    def eta(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the predictor at each point, and its Jacobian."""
        p, jacobian = len(self.curve.starts), np.empty((*theta.shape, len(self)))
        eta = self.curve.evaluate(theta, self.leaves, jacobian[:, :p])
        if len(self.columns):
            eta, jacobian[:, p:] = eta + theta[:, p:] @ self.columns, self.columns
        return eta if self.offset is None else eta + self.offset, jacobian

    def sums(self, theta: Floats) -> Sums:
        """Return the loss, score and expected information at each point."""
        if len(theta) > 1 and len(theta) * len(self) > RUN:
            each = [self.sums(theta[run]) for run in runs(len(theta), RUN // len(self))]
            return tuple(map(np.concatenate, zip(*each, strict=True)))
        if len(self) > RUN:
            parts = [self.take(run) for run in runs(len(self), RUN)]
            return reduce(add, in_order(partial(CurveRows._sums, theta=theta), parts))
        return self._sums(theta)

    @np.errstate(all="ignore")
    def _sums(self, theta: Floats) -> Sums:
        (eta, jacobian), w = self.eta(theta), self.weight
        if self.family.least_squares:
            error = self.y - eta
            score = error if w is None else error * w
            loss = np.einsum("sn,sn->s", error, score) / 2
        else:
            y, flat = np.tile(self.y, len(eta)), eta.reshape(1, -1)
            terms = self.family.loss(y, flat), *self.family.derivatives(y, flat, Curvature.EXPECTED)
            each = (np.broadcast_to(np.ravel(x), eta.size).reshape(eta.shape) for x in terms)
            losses, score, w = (x if self.weight is None else x * self.weight for x in each)
            loss = losses.sum(axis=1)
        weighted = jacobian if w is None else jacobian * w[..., None, :]
        return loss, (jacobian @ score[..., None])[..., 0], weighted @ jacobian.transpose(0, 2, 1)

    @cached_property
    def working(self) -> CurveRows:
        """The least-squares problem that approximates this one where each mean is near its y."""
        family, y = self.family, self.y
        if family.least_squares:
            return self
        (low, high), mean = family.means, np.average(y, weights=self.weight)
        inside = (low < y) & (y < high)
        usual = mean if low < mean < high else np.clip(1.0, low + 0.5, high - 0.5)
        z = family.link(np.where(inside, y, 0.9 * np.clip(y, low, high) + 0.1 * usual))
        w = family.derivatives(y, z[None], Curvature.EXPECTED)[1].ravel()
        w = w * (1.0 if self.weight is None else self.weight)
        z, w = (np.where(np.isfinite(z * w), x, 0) for x in (z, w))
        return replace(self, family=resolve("gaussian", None), y=z, weight=w)

    @property
    def rounding(self) -> float:
        """The loss that rounding alone could leave in an exact fit."""
        z, w = self.working.y, self.working.weight
        return float(1e-28 * (z @ (z if w is None else z * w))) + 1e-300


def points_at(sums: Callable[[Floats], Sums], theta: Floats) -> Points:
    """Return points with their sums, which are cleared wherever any is not finite."""
    loss, score, information = sums(theta)
    bad = ~np.isfinite(loss + score.sum(axis=1) + information.sum(axis=(1, 2)))
    loss[bad], score[bad], information[bad] = np.inf, 0, 0
    return Points(theta, loss, score, information)
