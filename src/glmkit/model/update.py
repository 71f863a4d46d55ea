"""Fit new rows together with what an earlier fit remembers of its own.

The earlier rows' loss is replaced by its quadratic about their estimate b0, |A (b - b0)|^2 / 2,
where A'A is their information. For the normal linear model that is the loss itself. The rows of A
stand in for the earlier rows wherever the solver looks at the design, so that rank and conditioning
are decided as in any fit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.design.matrix import Dense, Encoded
from glmkit.errors import ConvergenceError, shown
from glmkit.families.likelihood import Curvature
from glmkit.families.variance import VarianceFamily
from glmkit.model.estimate import Estimate
from glmkit.parts.base import Sums
from glmkit.solver.basis import Basis
from glmkit.solver.cholesky import Cholesky
from glmkit.solver.joint import informing, joined
from glmkit.solver.newton import newton
from glmkit.solver.objective import Objective, Point
from glmkit.solver.problem import objective_of
from glmkit.solver.rank import NullSpace, Regressors, identify, reweighted
from glmkit.solver.solve import Solution
from glmkit.solver.start import cold_start, typical
from glmkit.sources.base import Block, Rows, Source
from glmkit.sources.memory import Memory
from glmkit.threads import single_blas_thread

_BOUTS = (12, 48, 384)  # Newton iterations between changes to a basis that suits the weights
_VANISHED = 1e-12  # of a new coefficient's information, as its rows come to be fitted perfectly


@np.errstate(all="ignore")
@single_blas_thread()
def solve_update(estimate: Estimate, z: Encoded, rows: Rows) -> Solution:
    """The estimate must be finite, and off the boundary."""
    old, family, predictors = estimate.solution, estimate.family, estimate.predictors
    xs, a = predictors.regressors(), _information_root(estimate)
    memory = Memory(z, rows, predictors=len(xs))
    earlier = [_Earlier.of(a[:, part], x) for x, part in zip(xs, predictors.parts, strict=True)]
    bases, aliased = _identify(estimate, memory, earlier)
    estimable = np.concatenate(
        [part.start + basis.columns for basis, part in zip(bases, predictors.parts, strict=True)]
    )

    b, new = old.coefficients, objective_of(memory, family, bases, old.unit)
    if not new.at(_coordinates(estimate, bases, b)).valid:
        b = _possible_start(new, xs[0])
    for limit in _BOUTS:
        new = replace(new, bases=tuple(_conditioned(estimate, new, earlier, b)))
        theta = _coordinates(estimate, new.bases, b)
        both = _Anchored.of(new, a, old, theta)
        start = both.at(theta, Curvature.OBSERVED)
        outcome = newton(both, start, limit)
        b, end = new.coefficients(outcome.theta), outcome.point
        assert start.information is not None and end.information is not None
        faded = np.abs(end.information.diagonal() / start.information.diagonal()) < _VANISHED
        if (faded & ~np.isin(estimable, old.estimable)).any():
            break
        if outcome.factor and outcome.sound:
            root = new.coefficients(outcome.factor.inverse_root())
            fitted = replace(old, coefficients=b, root=root, loss=end.loss, pearson=end.statistic)
            return replace(fitted, estimable=estimable, aliased=aliased)
    name = predictors.names[int(np.abs(b - old.coefficients).argmax())]
    raise ConvergenceError(
        f"With the new rows, the coefficient of {shown(name)} runs to infinity or to the edge of "
        "the possible means. Hold them back for a larger batch, or fit all the rows with gk.glm."
    )


def _information_root(estimate: Estimate) -> Floats:
    """A, with each aliased column filled in as the combination of the others that it was."""
    old = estimate.solution
    assert old.root is not None
    a = np.zeros((len(old.estimable), len(old.coefficients)))
    a[:, old.estimable] = np.linalg.inv(old.root[old.estimable])
    if old.aliased:
        null, dropped = old.aliased.directions.toarray(), _dropped(estimate)
        a[:, dropped] = -a @ np.linalg.solve(null[dropped].T, null.T).T
    return a


def _dropped(estimate: Estimate) -> Integers:
    pairs = zip(estimate.predictors.regressors(), estimate.predictors.parts, strict=True)
    used = np.concatenate([part.start + x.used for x, part in pairs])
    return np.setdiff1d(used, estimate.solution.estimable)


@dataclass(frozen=True, eq=False)
class _Earlier:
    """Rows of Z, of the usual size, whose weighted X'X is one predictor's earlier information."""

    z: Dense
    weight: float

    @classmethod
    def of(cls, a: Floats, x: Regressors) -> _Earlier:
        mean_squares = (a**2).sum(axis=0) / max(len(a), 1)
        weight = (mean_squares[0] if x.intercept else mean_squares.max(initial=0)) or 1.0
        gram = (x.coding.T @ x.coding).toarray()
        factor = Cholesky.of(gram) or Cholesky.modified(gram)
        assert factor is not None
        return cls(Dense(x.coding @ factor.solve(a.T) / np.sqrt(weight)), weight)

    def __len__(self) -> int:
        return self.z.columns.shape[1]


@dataclass(frozen=True, eq=False)
class _Stacked:
    """The earlier rows and the new, for sums in which each row counts by its `_weight`."""

    earlier: _Earlier
    weight: float
    new: Source
    weights: Callable[[Block], Floats]

    def __len__(self) -> int:
        return len(self.earlier) + len(self.new)

    def sum(self, function: Callable[[Block], Sums]) -> Sums:
        w = np.full(len(self.earlier), self.weight)
        first = function(Block(self.earlier.z, Rows(w), w))
        rest = self.new.sum(lambda block: function(replace(block, weight=self.weights(block))))
        return tuple(x + y for x, y in zip(first, rest, strict=True))


def _weight(block: Block) -> Floats:
    return block.weighted(np.ones(len(block)))


def _identify(
    estimate: Estimate, new: Source, earlier: list[_Earlier]
) -> tuple[tuple[Basis, ...], NullSpace | None]:
    family, xs = estimate.family, estimate.predictors.regressors()
    if not estimate.solution.aliased:  # more rows cannot make columns dependent
        return tuple(Basis.plain(x.coding, x.used) for x in xs), None

    found = []
    for k, (x, before) in enumerate(zip(xs, earlier, strict=True)):
        each = estimate.nobs / max(len(before), 1)
        stacked = _Stacked(before, each, new, partial(informing, family, k))
        found.append(identify(stacked, x, _weight))
    return joined(xs, found)


def _conditioned(
    estimate: Estimate, new: Objective, earlier: list[_Earlier], b: Floats
) -> Iterator[Basis]:
    in_z = estimate.predictors.in_z(b)

    def information(k: int, block: Block) -> Floats:
        eta = np.array([block.z.times(each) for each in in_z])
        eta[0] = block.plus_offset(eta[0])
        eta = eta + new.shift(block) if new.shift else eta
        _, weight = new.likelihood.derivatives(block.rows.y, eta, Curvature.EXPECTED)
        assert weight is not None
        return block.weighted(np.abs(weight[k, k]))

    for k, (basis, before) in enumerate(zip(new.bases, earlier, strict=True)):
        stacked = _Stacked(before, before.weight, new.source, partial(information, k))
        yield reweighted(cast(Source, stacked), basis, _weight)


def _coordinates(estimate: Estimate, bases: tuple[Basis, ...], b: Floats) -> Floats:
    pairs = zip(bases, estimate.predictors.parts, strict=True)
    return np.concatenate([basis.coordinates(b[part]) for basis, part in pairs])


def _possible_start(new: Objective, x: Regressors) -> Floats:
    """For new rows to which the earlier coefficients give means that the family does not allow."""
    if isinstance(family := new.likelihood, VarianceFamily):
        theta = cold_start(new, family, typical(new.source, family), x.intercept)
        if new.at(theta).valid:
            return new.coefficients(theta)
    raise ConvergenceError(
        "The fit gives some of the new rows no possible distribution, so it cannot be updated with "
        "them. Check those rows, or fit all the rows with gk.glm."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class _Anchored(Objective):
    """The new rows' loss plus the earlier rows' quadratic."""

    old: Solution
    a: Floats  # in the coordinates of the bases
    origin: Floats  # a theta nearby, from which to measure without cancellation
    at_origin: Floats  # A (b - b0) there
    information: Floats

    @classmethod
    def of(cls, new: Objective, a: Floats, old: Solution, origin: Floats) -> _Anchored:
        moved = a @ (new.coefficients(origin) - old.coefficients)
        a = a @ new.coefficients(np.eye(len(origin)))
        return cls(**vars(new), old=old, a=a, origin=origin, at_origin=moved, information=a.T @ a)

    def at(self, theta: Floats, curvature: Curvature = Curvature.NONE, loss: bool = True) -> Point:
        point = super().at(theta, curvature, loss)
        moved = self.at_origin + self.a @ (theta - self.origin)
        squared = float(moved @ moved)
        return replace(
            point,
            loss=point.loss + self.old.loss + squared / 2,
            magnitude=point.magnitude + abs(self.old.loss) + squared / 2,
            score=point.score - moved @ self.a,
            information=None if point.information is None else point.information + self.information,
            statistic=point.statistic + self.old.pearson + squared,
        )
