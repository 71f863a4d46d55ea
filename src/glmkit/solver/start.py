"""Starting values, which the user is never asked for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from glmkit.arrays import Floats
from glmkit.errors import InputError
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature, Derivatives
from glmkit.solver.basis import Working
from glmkit.solver.cholesky import Cholesky
from glmkit.solver.newton import newton
from glmkit.solver.objective import Objective
from glmkit.sources.base import Block, Source


def typical_mean(source: Source, family: Family) -> tuple[float, float]:
    """The mean response, moved inside the possible means if need be, and the unit of eta."""

    def sums(block: Block) -> tuple[float, ...]:
        y = block.rows.y
        total = len(y) if block.weight is None else block.weight.sum()
        return total, block.weighted(y).sum(), block.weighted(np.abs(y)).sum()

    total, signed, absolute = source.sum(sums)
    mean, size = signed / total, absolute / total or 1.0
    low, high = family.means
    with np.errstate(all="ignore"):
        if not (low < mean < high and np.isfinite(family.link(np.array(mean)))):
            mean = size if size < high else high / 2
    return mean, family.link.unit(size)


def cold_start(objective: Objective, family: Family, mean: float, intercept: bool) -> Floats:
    """The best of a few fits with a constant mean, not mu = y, which is often impossible."""
    eta = float(family.link(np.array(mean)))
    candidates = list(_candidates(objective, eta, intercept))
    if len(candidates) == 1 and intercept:
        return candidates[0]
    points = [point for point in map(objective.at, candidates) if point.valid]
    if points:
        return min(points, key=lambda point: point.loss).theta
    return _possible_start(objective, family, candidates[-1])


def _candidates(objective: Objective, eta: float, intercept: bool) -> Iterator[Floats]:
    (basis,) = objective.bases

    def summary(block: Block) -> tuple[float, float, float] | None:
        offset = block.rows.offset
        return None if offset is None else (offset.min(), offset.max(), logsumexp(offset))

    offsets = np.array([s for s in objective.source.collect(summary) if s is not None])
    if intercept:
        first = np.eye(1, len(basis))[0]
        if not len(offsets):
            yield eta * first
            return
        # The first is exact for a Poisson rate; the others keep every row on one side of eta.
        pooled = logsumexp(offsets[:, 2]) - np.log(len(objective.source))
        for level in (pooled, offsets[:, 0].min(), offsets[:, 1].max()):
            yield (eta - level) * first
        if (
            np.ptp(offsets[:, :2]) < 10 * objective.unit
            and objective.at((eta - pooled) * first).valid
        ):
            return
    yield np.zeros(len(basis))

    def sums(block: Block) -> tuple[Floats, Floats]:
        x, ones = Working(block.z, basis), np.ones(len(block))
        return x.cross(x, ones), x.transposed(eta - block.plus_offset(0 * ones))

    gram, dots = objective.source.sum(sums)
    if factor := Cholesky.of(basis.gather(basis.gather(gram).T)):
        yield factor.solve(basis.gather(dots))  # the columns come as near to eta as they can


@dataclass(frozen=True)
class _Outside:
    """The squared distance from eta to an interval."""

    low: float
    high: float

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return (np.clip(eta[0], self.low, self.high) - eta[0]) ** 2 / 2

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        gap = np.clip(eta, self.low, self.high) - eta
        return gap, np.where(gap == 0, 1e-8, 1.0)[None]


def _possible_start(objective: Objective, family: Family, theta: Floats) -> Floats:
    low, high = np.clip(family.predictors, -200 * objective.unit, 200 * objective.unit)
    for margin in min(objective.unit, high - low) * np.logspace(-1, -7, 4):
        inward = replace(objective, likelihood=_Outside(low + margin, high - margin))
        theta = newton(inward, inward.at(theta, Curvature.OBSERVED), limit=30).theta
        if objective.at(theta).valid:
            return theta
    raise InputError(
        f"With the {family.link.name} link, no coefficients give every row a mean that the "
        f"{family.name} family allows. Add an intercept, check that any offset is on the scale "
        f"of the link (such as log(exposure)), or use the {family.default_link} link."
    )
