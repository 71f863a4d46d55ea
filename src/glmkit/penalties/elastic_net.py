"""The elastic net, by proximal Newton steps: each minimises a quadratic model plus the penalty.

A Hessian is kept from one step, and from one penalty along a path, to the next for as long as it
serves, so most passes over the rows sum only the score.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.families.likelihood import Curvature
from glmkit.linalg.constraints import Constraints
from glmkit.linalg.covariance import Covariance, Unavailable
from glmkit.penalties.active_set import Hessian, RowHessian, SummedHessian, convex, minimise
from glmkit.solver.newton import NewtonResult, newton
from glmkit.solver.objective import Evaluation, Loss, Step, eta_of
from glmkit.solver.penalty import Penalty
from glmkit.solver.regressors import Regressors
from glmkit.sources.base import Block, collect

PATH, EXACT = 1e-9, 1e-20  # the gain, beside the loss, below which one more step is the last
_STALE = 1e-2  # a Hessian is renewed when a step gains more than this share of the one before

SELECTED = (
    "An elastic-net fit has no {wanted}: its coefficients are biased by design and were chosen on "
    'these rows. For inference, fit with no penalty, with l1_ratio=0 or with penalty="firth".'
)


@dataclass(frozen=True, eq=False)
class LassoAndRidge(Penalty):
    """The penalty sum(lasso |b| + ridge b^2 / 2). Its basis must mix no columns."""

    lasso: Floats
    ridge: Floats

    def added_to(self, loss: Loss) -> _Penalized:
        return _Penalized(loss, self.lasso[loss.basis.columns], self.ridge[loss.basis.columns])

    def start(self, loss: Loss, coords: Floats) -> Evaluation:
        return self.added_to(loss).at(coords)

    def steps(self, loss: Loss) -> ProximalSteps:
        return ProximalSteps(self.added_to(loss), EXACT)

    def steps_within(self, loss: Loss, constraints: Constraints) -> ProximalSteps:
        return ProximalSteps(self.added_to(loss), EXACT, constraints=constraints)

    def free_columns(self, x: Regressors) -> Integers:
        return x.used[(self.lasso + self.ridge)[x.used] == 0]

    def covariance(self, loss: Loss, result: NewtonResult) -> Covariance:
        return Unavailable.of(len(self.lasso), SELECTED)

    def effective_df(self, loss: Loss, coords: Floats, face: Constraints | None = None) -> float:
        """Return the trace of the hat matrix, which for the lasso counts what is not zero."""
        penalized = self.added_to(loss)
        active, ridge = (coords != 0) | (penalized.lasso == 0), penalized.ridge
        rows = np.empty((0, active.sum()))
        if face:
            face = face.with_rows(loss.basis.functionals(face.rows)).among(active)
            rows = face.rows[np.ix_(face.face.independent, active)]
        if not ridge.any():
            return int(active.sum()) - len(rows)
        hessian = penalized.hessian(loss.at(coords))
        variances = hessian.inverse_diagonal(active, ridge)
        if len(rows):
            pulled = hessian.solver(active, ridge)(rows.T)
            variances = variances - (pulled * np.linalg.solve(rows @ pulled, pulled.T).T).sum(
                axis=1
            )
        return float(active.sum() - len(rows) - ridge[active] @ variances)


def path(
    loss: Loss, penalties: Iterable[LassoAndRidge], coords: Floats, tolerance: float
) -> Iterator[Floats]:
    """Yield the minimum under each penalty in turn, and end early if one cannot be reached."""
    if constraints := loss.basis.constraints:
        coords = constraints.nearest(coords).point
    point, hessian = loss.at(coords), None
    floor = 1e-6 * point.magnitude
    for penalty in penalties:
        objective = penalty.added_to(loss)
        rule = ProximalSteps(objective, tolerance, floor, hessian, coords, constraints)
        result = newton(objective, objective.of(point), rule, 200)
        if not result.converged:
            return
        point, hessian, coords = result.point, rule.hessian, result.coords
        yield coords


def is_wide(loss: Loss) -> bool:
    """Whether the Hessian is smaller as the rows of its root than as itself."""
    return len(loss.source) * len(loss.basis.x.parts) < len(loss.basis)


@dataclass(frozen=True, eq=False)
class _Penalized:
    """The penalty is in the value alone, since the steps treat it exactly."""

    loss: Loss
    lasso: Floats
    ridge: Floats

    @property
    def longest_step(self) -> float:
        return self.loss.longest_step

    def at(self, coords: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        return self.of(self.loss.at(coords, curvature))

    def of(self, point: Evaluation) -> Evaluation:
        coords = point.coords
        return replace(
            point, penalty=float(self.lasso @ np.abs(coords) + self.ridge @ coords**2 / 2)
        )

    def size(self, step: Floats, coords: Floats) -> float:
        return self.loss.size(step, coords)

    def hessian(self, point: Evaluation) -> Hessian:
        loss = self.loss
        if is_wide(loss):
            return RowHessian(
                np.vstack(collect(loss.source, lambda b: _root(loss, b, point.coords)))
            )
        if point.curvature is not Curvature.EXPECTED:
            point = loss.at(point.coords, Curvature.EXPECTED, with_loss=False)
        if len(loss.basis.x.parts) == 1:  # the expected information of one predictor is convex
            return SummedHessian(point.information)
        unpenalized = self.lasso + self.ridge == 0
        return SummedHessian(convex(point.information, (point.coords != 0) | unpenalized))


@dataclass(eq=False)
class ProximalSteps:
    objective: _Penalized
    tolerance: float
    floor: float = 0.0  # under the loss, beside which a gain is judged
    hessian: Hessian | None = None
    guess: Floats | None = None  # at the minimum, whose signs start the active set
    constraints: Constraints | None = None
    _gain: float = np.inf  # of the last step
    _stale: bool = False

    def __call__(self, point: Evaluation) -> Step:
        objective, first = self.objective, self._gain == np.inf
        cut_short = not (first or np.array_equal(point.coords, self.guess))  # type: ignore[arg-type]
        if self.hessian is None or self._stale or cut_short:
            self.hessian = objective.hessian(point)
        guess = point.coords if self.guess is None or cut_short else self.guess
        strengths = objective.lasso, objective.ridge
        least = minimise(
            self.hessian, point.coords, point.score, *strengths, guess, self.constraints
        )
        step = least - point.coords
        gain = float(step @ (self.hessian.times(step) + objective.ridge * step))
        small = not first and gain <= self.tolerance * max(point.magnitude, self.floor)
        self.guess, self._stale, self._gain = point.coords + step, gain > _STALE * self._gain, gain
        summed = self._stale and not is_wide(objective.loss)
        return Step(
            step,
            converged=small or objective.size(step, self.guess) <= 1e-13,
            curvature=Curvature.EXPECTED if summed else Curvature.NONE,
        )


def _root(loss: Loss, block: Block, coords: Floats) -> Floats:
    """Return W^(1/2) X, with the size of a row's information in place of any negative part."""
    basis, raw = loss.basis, block.raw.sparse()
    eta = eta_of(loss.family, block, basis.x.raw_coefficients(basis.coefficients(coords)))
    _, weight = (loss.stand_in or loss.family).derivatives(block.rows.y, eta, Curvature.EXPECTED)
    values, vectors = np.linalg.eigh(block.weighted(weight).T)
    roots = (vectors * np.sqrt(np.abs(values))[:, None]).T
    x = basis.x.functionals(raw, np.ones(len(eta))).toarray()[:, basis.columns]
    owner = np.searchsorted([part.stop for part in basis.x.parts], basis.columns, "right")
    return np.vstack([root[owner].T * x for root in roots])
