"""Firth's penalty: half the log-determinant of the information, added to the log-likelihood.

It is Jeffreys' prior. It keeps every estimate finite and, with a canonical link, removes the
leading term of the bias (Firth, 1993; Kosmidis and Firth, 2021).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Floats, slices
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.solver.cholesky import Cholesky
from glmkit.solver.descent import descend
from glmkit.solver.objective import Objective, Point
from glmkit.solver.problem import from_scratch
from glmkit.solver.rank import Regressors
from glmkit.solver.solve import NoMaximum, Solution
from glmkit.solver.spread import Spread
from glmkit.sources.base import Block, Source
from glmkit.threads import single_blas_thread

MEMORY = 12  # the penalty's own curvature would take a sum over pairs of rows, so BFGS learns it
_STEP = 1e-5  # in eta, for the slope of a row's information


@dataclass(frozen=True, eq=False)
class Penalized:
    objective: Objective
    strength: float = 1.0
    longest: float = 1.0

    def at(self, theta: Floats, curvature: Curvature = Curvature.NONE) -> Point:
        point = self.objective.at(theta, Curvature.EXPECTED)
        assert point.information is not None
        if not (point.valid and (factor := Cholesky.of(point.information))):
            return replace(point, loss=np.inf)
        spread = Spread(self.objective.in_z(factor.inverse_root()))

        def push(block: Block, eta: Floats) -> tuple[list[float], Floats, None]:
            """The slope of the penalty in each row's eta: tr(Cov(eta) dW) / 2."""
            cov = spread(block.z)

            def trace(moved: Floats) -> Floats:
                _, w = self.objective.likelihood.derivatives(block.rows.y, moved, point.curvature)
                assert w is not None
                return (cov * w).sum(axis=(0, 1))

            steps = _STEP * np.eye(len(eta))[..., None]
            return (
                [],
                np.array([trace(eta + h) - trace(eta - h) for h in steps]) / (4 * _STEP),
                None,
            )

        penalty = self.strength * np.log(factor.lower.diagonal() * factor.norms).sum()
        score = point.score + self.strength * self.objective.sums(theta, push)[1]
        return replace(
            point, loss=point.loss - penalty, magnitude=point.magnitude + abs(penalty), score=score
        )

    def size(self, step: Floats, theta: Floats) -> float:
        return self.objective.size(step, theta)


@dataclass(frozen=True, eq=False)
class _Within:
    """A surface on the points origin + directions @ theta."""

    surface: Penalized
    origin: Floats
    directions: Floats
    longest: float = 1.0

    def at(self, theta: Floats, curvature: Curvature = Curvature.NONE) -> Point:
        point, n = self.surface.at(self.origin + self.directions @ theta), self.directions
        assert point.information is not None
        return replace(
            point, theta=theta, score=point.score @ n, information=n.T @ point.information @ n
        )

    def size(self, step: Floats, theta: Floats) -> float:
        return self.surface.size(self.directions @ step, self.origin + self.directions @ theta)


@np.errstate(all="ignore")
@single_blas_thread()
def solve_firth(source: Source, family: Family, xs: Sequence[Regressors]) -> Solution:
    """The loss and the covariance are the ordinary ones, at the penalized estimate."""
    objective, (start, *_), aliased = from_scratch(source, family, xs)
    found = descend(Penalized(objective), start, 1e-17, MEMORY)
    point = objective.at(found.point.theta, Curvature.EXPECTED)
    b, bases = objective.coefficients(point.theta), objective.bases
    assert point.information is not None
    if not (found.settled and (factor := Cholesky.of(point.information))):
        raise NoMaximum(int(np.abs(b).argmax()))
    parts = zip(bases, slices(len(x.origin) for x in xs), strict=True)
    used = np.concatenate([basis.columns + part.start for basis, part in parts])
    root = objective.coefficients(factor.inverse_root())
    return Solution(b, root, point.loss, np.nan, used, aliased, bases=bases)


@np.errstate(all="ignore")
@single_blas_thread()
def rise_within(objective: Objective, theta: Floats, origin: Floats, directions: Floats) -> float:
    """How far the penalized loss must rise from `theta` to reach a smaller model. NaN if unknown.

    Both models take the larger one's penalty, without which their likelihoods would not compare.
    """
    surface, (directions, _) = Penalized(objective), np.linalg.qr(directions)
    within = _Within(surface, origin, directions)
    starts = (np.zeros(directions.shape[1]), (theta - origin) @ directions)
    ends = (descend(within, start, 1e-14, MEMORY) for start in starts)
    least = min((end.point.loss for end in ends if end.settled), default=np.nan)
    return least - surface.at(theta).loss
