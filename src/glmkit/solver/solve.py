"""Maximise a likelihood: decide the rank, start, climb, and deal with what stops the climb."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from glmkit.arrays import Floats, Integers, Mask
from glmkit.families.likelihood import Curvature
from glmkit.families.variance import VarianceFamily
from glmkit.solver import boundary
from glmkit.solver.approach import approach, resume
from glmkit.solver.basis import Basis
from glmkit.solver.cholesky import Cholesky, Eliminated
from glmkit.solver.newton import Outcome, newton
from glmkit.solver.objective import Objective, Point
from glmkit.solver.rank import NullSpace, Regressors, identify, reweighted
from glmkit.solver.separation import Pins, Separation, separated_rows, separation
from glmkit.solver.start import Typical, cold_start, data_start, typical
from glmkit.sources.base import Block, Source
from glmkit.threads import single_blas_thread

_BOUTS = (12, 24, 48, 96, 192, 384)  # Newton iterations between looks at why it has not converged
_EARLY = 7  # before the first, where a factor has so many levels that some are likely separated


@dataclass(frozen=True, eq=False)
class Solution:
    """In working units. Under separation, the fit to the other rows."""

    coefficients: Floats
    root: Floats | None  # F with F F' the inverse information; None on the boundary, or if shrunk
    loss: float
    pearson: float  # NaN where the family fixes the dispersion
    estimable: Integers  # the columns that are not aliased
    aliased: NullSpace | None = None
    separation: Separation | None = None
    rows_at_edge: int = 0
    unit: float = 1.0  # what counts as a change of 1 in eta
    bases: tuple[Basis, ...] = ()  # in which it was found
    # With a factor kept apart, the inverse information is F F' and these squares on its diagonal.
    own: Floats | None = None
    factor: Cholesky | None = None  # of the information in those bases, to start a like fit with

    def written_out(self) -> Solution:
        """With all of the covariance in the root, and no factor kept apart."""
        bases = tuple(replace(basis, apart=None) for basis in self.bases)
        if self.own is None or self.root is None:
            return replace(self, bases=bases)
        root = np.hstack([np.diag(self.own)[:, self.own > 0], self.root])
        return replace(self, root=root, own=None, bases=bases)


class NoMaximum(Exception):
    def __init__(self, column: int) -> None:
        self.column = column  # the coefficient that ran furthest


@np.errstate(all="ignore")
@single_blas_thread()  # idle BLAS threads spin, and would take a core from the passes
def solve(
    source: Source, family: VarianceFamily, x: Regressors, near: Solution | None = None
) -> Solution:
    """`near` is a fit to the same rows and columns that differs only a little."""
    sample = source.sample()
    if near and near.bases:
        (basis,), aliased = near.bases, near.aliased
    else:
        # Columns that are independent in some of the rows are independent in all of them.
        basis, aliased = identify(sample or source, x)
        if sample and aliased:
            basis, aliased = identify(source, x)
    x = replace(x, used=basis.columns)

    rest, free = source, None
    rounds: tuple[Pins, ...] = ()
    while not isinstance(found := _maximise(rest, sample, family, x, basis, near), Solution):
        pins, b = found
        rest, rounds = rest.take(partial(_unpinned, pins)), (*rounds, pins)
        sample, (basis, free) = rest.sample(), identify(rest, x)
        # Among many levels some are always separated, and losing those leaves the rest in place.
        alone = x.apart and free and free.directions.nnz == len(free.slack)
        near = Solution(b, None, np.nan, np.nan, x.used) if alone else None
    if free is not None:
        count = len(source) - len(rest)
        found = replace(found, separation=separation(source, family, x, free, rounds, count))
    return replace(found, estimable=x.used, aliased=aliased)


def _unpinned(pins: Pins, block: Block) -> Mask:
    return pins(block)[0] == 0


def _maximise(
    source: Source,
    sample: Source | None,
    family: VarianceFamily,
    x: Regressors,
    basis: Basis,
    near: Solution | None,
) -> Solution | tuple[Pins, Floats]:
    """The maximum, or rows that are separated and must be set aside, and where it had got to."""
    x = replace(x, used=basis.columns)
    if not len(source):
        b, root = np.zeros(len(x.origin)), np.zeros((len(x.origin), 0))
        return Solution(b, root, 0.0, 0.0, x.used, bases=(basis,))
    rows = typical(sample or source, family)
    mean, unit = rows.mean, rows.unit
    pearson = family.pearson if family.free_dispersion else None
    objective = Objective(source, family, (basis,), unit, pearson)
    point = None
    if near and sample:
        point = resume(objective, basis.coordinates(near.coefficients), near.factor)
    elif near:
        point = objective.at(basis.coordinates(near.coefficients), Curvature.OBSERVED)
    if point is None or not point.valid:
        point = _start(objective, sample, family, rows, x.intercept)
    first = basis.coefficients(point.theta)
    for limit in (_EARLY, *_BOUTS) if x.apart and not family.has_edge else _BOUTS:
        outcome = newton(objective, point, limit)
        (basis,) = objective.bases
        b, step = basis.coefficients(outcome.theta), basis.coefficients(outcome.step)
        at_edge = family.has_edge and (
            outcome.blocked or boundary.rows_at_edge(source, family, unit, x.coding @ b, None)
        )
        if outcome.sound and not at_edge:
            solution = _solution(objective, outcome)
            if sample or family.canonical or _concave(source, family, x.coding @ b):
                return solution
            other = _from_data(objective, family, mean)
            return other if other and other.loss < solution.loss * (1 - 1e-9) else solution
        if pins := separated_rows(source, family, x, b, None if family.has_edge else step):
            return pins, b
        if at_edge:
            return _through_barrier(objective, family, first)
        objective, point = _reconditioned(objective, basis.coefficients(outcome.point.theta))
    if (other := _from_data(objective, family, mean)) and other.loss <= outcome.point.loss:
        return other
    raise NoMaximum(int(np.abs(b - first).argmax()))


def _concave(source: Source, family: VarianceFamily, in_z: Floats) -> bool:
    def convex_rows(block: Block) -> tuple[int]:
        eta = block.plus_offset(block.z.times(in_z))
        _, weight = family.slopes(block.rows.y, eta, Curvature.OBSERVED)
        return (int(np.count_nonzero(np.asarray(weight) < 0)),)

    return not source.sum(convex_rows)[0]


def _from_data(objective: Objective, family: VarianceFamily, mean: float) -> Solution | None:
    """A second climb, since a likelihood that is not concave can have more than one peak."""
    theta = data_start(objective, family, mean)
    if not objective.at(theta).valid:
        return None
    objective, outcome = _climb(objective, objective.bases[0].coefficients(theta))
    return _solution(objective, outcome) if outcome.sound and not outcome.blocked else None


def _start(
    objective: Objective,
    sample: Source | None,
    family: VarianceFamily,
    rows: Typical,
    intercept: bool,
) -> Point:
    if sample:
        theta = cold_start(replace(objective, source=sample), family, rows, intercept)
        if (point := approach(objective, sample, theta)).valid:
            return point
        rows = replace(typical(objective.source, family), mean=rows.mean)
    return objective.at(cold_start(objective, family, rows, intercept), Curvature.OBSERVED)


def _solution(objective: Objective, outcome: Outcome) -> Solution:
    (basis,), point = objective.bases, outcome.point
    assert outcome.factor is not None
    root = basis.coefficients(outcome.factor.inverse_root())
    b = basis.coefficients(outcome.theta)
    found = Solution(b, root, point.loss, point.statistic, basis.columns, bases=(basis,))
    own = None
    if isinstance(factor := outcome.factor, Eliminated):
        own = np.zeros(len(b))
        own[basis.columns[factor.apart]] = factor.own**-0.5
    return replace(found, unit=objective.unit, own=own, factor=factor)


def _reconditioned(objective: Objective, b: Floats) -> tuple[Objective, Point]:
    """The same problem, in a basis that suits the weights at `b`."""
    (basis,) = objective.bases
    in_z = basis.coding @ b

    def weights(block: Block) -> Floats:
        eta = block.plus_offset(block.z.times(in_z))
        _, weight = objective.likelihood.derivatives(block.rows.y, eta[None], Curvature.EXPECTED)
        assert weight is not None
        return block.weighted(weight[0, 0])

    basis = reweighted(objective.source, basis, weights)
    objective = replace(objective, bases=(basis,))
    return objective, objective.at(basis.coordinates(b), Curvature.OBSERVED)


def _climb(objective: Objective, b: Floats) -> tuple[Objective, Outcome]:
    for limit in _BOUTS[1:4]:
        objective, point = _reconditioned(objective, b)
        outcome = newton(objective, point, limit)
        if outcome.sound:
            break
        b = objective.bases[0].coefficients(outcome.point.theta)
    return objective, outcome


def _through_barrier(objective: Objective, family: VarianceFamily, b: Floats) -> Solution:
    source, unit, (basis,) = objective.source, objective.unit, objective.bases
    (total,) = source.sum(lambda block: (block.weighted(np.ones(len(block))).sum(),))
    typical = objective.at(basis.coordinates(b)).loss / total or 1.0
    path = []
    for strength in typical * boundary.STRENGTHS:
        barred = replace(objective, likelihood=boundary.Barrier(family, unit, strength))
        barred, outcome = _climb(barred, b)
        b = barred.bases[0].coefficients(outcome.point.theta)
        path.append(basis.coding @ b)
    if not (pinned := boundary.rows_at_edge(source, family, unit, path[-1], path[-4])):
        objective, outcome = _climb(objective, b)
        if outcome.sound:
            return _solution(objective, outcome)
    if outcome.factor is None or not pinned:
        raise NoMaximum(int(np.abs(basis.coefficients(outcome.step)).argmax()))
    point = objective.at(basis.coordinates(b), Curvature.EXPECTED)
    return Solution(b, None, point.loss, point.statistic, basis.columns, rows_at_edge=pinned)
