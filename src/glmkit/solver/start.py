"""Starting values, which the user is never asked for."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import InputError
from glmkit.families.likelihood import Curvature, Derivatives, Likelihood
from glmkit.families.variance import VarianceFamily
from glmkit.parts.values import Extent
from glmkit.solver.cholesky import Cholesky
from glmkit.solver.newton import newton
from glmkit.solver.objective import Objective
from glmkit.sources.base import Block, Source


@dataclass(frozen=True)
class Typical:
    """What one pass shows of the rows."""

    mean: float  # of the response, moved inside the possible means if need be
    unit: float  # of eta
    offsets: tuple[float, ...]  # if any: the log of their mean exponential, their least and most


def typical(source: Source, family: VarianceFamily) -> Typical:
    def sums(block: Block) -> tuple[float, float, float, _Offsets]:
        y = block.rows.y
        total = len(y) if block.weight is None else block.weight.sum()
        return total, block.weighted(y).sum(), block.weighted(np.abs(y)).sum(), _Offsets.of(block)

    total, signed, absolute, offsets = source.sum(sums)
    mean, size = signed / total, absolute / total or 1.0
    low, high = family.means
    with np.errstate(all="ignore"):
        if not (low < mean < high and np.isfinite(family.link(np.array(mean)))):
            mean = size if size < high else high / 2
    levels = offsets.log_total - np.log(len(source)), offsets.extent.low, offsets.extent.high
    return Typical(mean, family.link.unit(size), levels if offsets.extent != Extent() else ())


def cold_start(
    objective: Objective, family: VarianceFamily, rows: Typical, intercept: bool
) -> Floats:
    """The best of a few fits with a constant mean, not mu = y, which is often impossible."""
    eta, (basis,) = float(family.link(np.array(rows.mean))), objective.bases
    # The first level is exact for a Poisson rate; the others keep every row on one side of eta.
    first, levels = basis.coordinates(np.eye(1, basis.coding.shape[1])[0]), rows.offsets or (0.0,)
    candidates = [(eta - level) * first for level in levels] if intercept else [0 * first]
    if (
        intercept
        and max(levels) - min(levels) < 10 * objective.unit
        and not (family.has_edge and rows.offsets)
    ):
        return candidates[0]
    candidates.append(constant_fit(objective, eta))
    if points := [point for point in map(objective.at, candidates) if point.valid]:
        return min(points, key=lambda point: point.loss).theta
    return _possible_start(objective, family, candidates[-1])


@dataclass(frozen=True)
class _Offsets:
    extent: Extent
    log_total: float  # of their exponentials

    @classmethod
    def of(cls, block: Block) -> _Offsets:
        if (offset := block.rows.offset) is None:
            return cls(Extent(), -np.inf)
        extent = Extent.of(offset)
        return cls(extent, extent.high + np.log(np.exp(offset - extent.high).sum()))

    def __add__(self, other: _Offsets) -> _Offsets:
        return _Offsets(self.extent + other.extent, np.logaddexp(self.log_total, other.log_total))


def constant_fit(objective: Objective, eta: float) -> Floats:
    """The coordinates that bring the predictor nearest to a constant."""
    return _least_squares(objective, _Outside(eta, eta, inside_weight=1.0))


def data_start(objective: Objective, family: VarianceFamily, mean: float) -> Floats:
    """The textbook start, from mu = y. It may be impossible, but it can lie under another peak."""
    return _least_squares(objective, _Linearised(family, mean))


@dataclass(frozen=True)
class _Linearised:
    """The likelihood's quadratic approximation about mu = y."""

    family: VarianceFamily
    mean: float

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return np.zeros_like(y)

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        low, high = self.family.means
        inside = (low < y) & (y < high) & np.isfinite(self.family.link(y))
        mu = np.where(inside, y, 0.8 * np.clip(y, low, high) + 0.2 * self.mean)
        target = self.family.link(mu)[None]
        _, weight = self.family.derivatives(y, target, Curvature.EXPECTED)
        assert weight is not None
        return weight[0] * (target - eta), weight


def _least_squares(objective: Objective, quadratic: Likelihood) -> Floats:
    toward = replace(objective, likelihood=quadratic)
    point = toward.at(np.zeros(len(objective.bases[0])), Curvature.OBSERVED)
    factor = None if point.information is None else Cholesky.of(point.information)
    return factor.solve(point.score) if factor else point.theta


@dataclass(frozen=True)
class _Outside:
    """The squared distance from eta to an interval."""

    low: float
    high: float
    inside_weight: float = 1e-8

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return (np.clip(eta[0], self.low, self.high) - eta[0]) ** 2 / 2

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        gap = np.clip(eta, self.low, self.high) - eta
        return gap, np.where(gap == 0, self.inside_weight, 1.0)[None]


def _possible_start(objective: Objective, family: VarianceFamily, theta: Floats) -> Floats:
    low, high = np.clip(family.eta_range, -200 * objective.unit, 200 * objective.unit)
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
