"""Starting values, which the user is never asked for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import InputError
from glmkit.execution.values import Extent
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature, Derivatives, Likelihood
from glmkit.families.totals import Average
from glmkit.solver.model_matrix import predictors_of
from glmkit.solver.newton import NewtonSteps, newton
from glmkit.solver.objective import Loss, shifted
from glmkit.sources.base import Block, Source


class Typical(NamedTuple):
    """What one pass shows of the rows."""

    mean: float  # of the response, moved inside the possible means if need be
    unit: float  # of eta
    offsets: tuple[float, ...]  # if any: the log of their mean exponential, their least and most


def typical(source: Source, family: Family) -> Typical:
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


def cold_start(loss: Loss, rows: Typical) -> Floats:
    """Return the best of a few fits of one predictor with a constant mean.

    The textbook start, mu = y, is often impossible.
    """
    family, basis, intercept = loss.family, loss.basis, loss.basis.x.has_intercept(0)
    eta, first = float(family.link(np.array(rows.mean))), np.eye(1, len(basis))[0]
    # The first level is exact for a Poisson rate; the others keep every row on one side of eta.
    levels = rows.offsets or (0.0,)
    candidates = [(eta - level) * first for level in levels] if intercept else [0 * first]
    near = max(levels) - min(levels) < 10 * loss.unit and not (family.has_edge and rows.offsets)
    if intercept and near:
        return candidates[0]
    candidates.append(least_squares(loss, _Outside(eta, eta, inside_weight=1.0)))
    if points := [point for point in map(loss.at, candidates) if point.valid]:
        return min(points, key=lambda point: point.loss).coords
    return _possible_start(loss, candidates[-1])


def completed(loss: Loss, first: Floats | None) -> list[Floats]:
    """Return the family's starts for all its predictors, given any coordinates for the first."""
    family, basis, x = loss.family, loss.basis, loss.basis.x

    def shifts(block: Block) -> tuple[Floats]:
        return (shifted(family, block.rows, np.zeros((len(x.parts), len(block)))).sum(axis=1),)

    shift, starts = loss.source.sum(shifts)[0] / len(loss.source), []
    bare = any(len(x.only(k).used) and not x.has_intercept(k) for k in range(len(x.parts)))
    for values in family.starts(_average(loss, first)):
        if bare:
            coords = least_squares(loss, _Outside(values[:, None], values[:, None], 1.0))
        else:
            b = np.zeros(len(x))
            for part, value in zip(x.parts, values - shift, strict=True):
                b[part][:1] = value  # a predictor may have no coefficients
            coords = basis.coordinates(b)
        starts.append(coords if first is None else np.append(first, coords[len(first) :]))
    return starts


def least_squares(loss: Loss, quadratic: Likelihood) -> Floats:
    """Return the coordinates that minimise a loss that is quadratic in eta."""
    point = replace(loss, stand_in=quadratic).at(np.zeros(len(loss.basis)), Curvature.OBSERVED)
    factor = point.information.cholesky()
    return factor.solve(point.score) if factor else point.coords


@dataclass(frozen=True)
class _Offsets:
    extent: Extent
    log_total: float  # of their exponentials

    @classmethod
    def of(cls, block: Block) -> _Offsets:
        if block.rows.offset is None:
            return cls(Extent(), -np.inf)
        extent = Extent.of(offset := block.rows.offset[0])
        return cls(extent, extent.high + np.log(np.exp(offset - extent.high).sum()))

    def __add__(self, other: _Offsets) -> _Offsets:
        return _Offsets(self.extent + other.extent, np.logaddexp(self.log_total, other.log_total))


@dataclass(frozen=True)
class _Outside(Likelihood):
    """The squared distance from eta to an interval."""

    low: Floats | float
    high: Floats | float
    inside_weight: float = 1e-8

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return ((np.clip(eta, self.low, self.high) - eta) ** 2).sum(axis=0) / 2

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        gap = np.clip(eta, self.low, self.high) - eta
        return gap, np.where(gap == 0, self.inside_weight, 1.0)


def _possible_start(loss: Loss, coords: Floats) -> Floats:
    family = loss.family
    low, high = np.clip(family.eta_range, -200 * loss.unit, 200 * loss.unit)
    for margin in min(loss.unit, high - low) * np.logspace(-1, -7, 4):
        inward = replace(loss, stand_in=_Outside(low + margin, high - margin))
        start = inward.at(coords, Curvature.OBSERVED)
        coords = newton(inward, start, NewtonSteps(inward), 30).coords
        if loss.at(coords).valid:
            return coords
    raise InputError(
        f"With the {family.link.name} link, no coefficients give every row a mean that the "
        f"{family.name} family allows. Add an intercept, check that any offset is on the scale "
        f"of the link (such as log(exposure)), or use the {family.default_link} link."
    )


def _average(loss: Loss, first: Floats | None) -> Average:
    basis, link = loss.basis.first(), loss.family.link
    raw_coefficients = basis.x.raw_coefficients(
        basis.coefficients(np.zeros(len(basis)) if first is None else first)
    )

    def average(function: Callable[[Floats, Floats], Floats]) -> Floats:
        def sums(block: Block) -> tuple[Floats, float]:
            mu = link.inverse(
                block.rows.plus_offsets(predictors_of(block.raw, raw_coefficients))[0]
            )
            weight = block.weighted(np.ones(len(block)))
            return function(block.rows.y, mu) @ weight, weight.sum()

        total, weight = loss.source.sum(sums)
        return total / weight

    return average
