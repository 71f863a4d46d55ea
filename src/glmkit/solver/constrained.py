"""Fit a problem whose coefficients are under linear constraints, whatever its penalty.

A row that is enforced counts as data would: it identifies the coefficients, and is never
separated. So the problem is first solved with its equalities alone. That shows which inequalities
aliasing can meet, and which ones separation leaves infinitely far behind.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.families.base import Family
from glmkit.linalg.constraints import Constraints
from glmkit.linalg.covariance import Covariance, Unavailable
from glmkit.linalg.implicit import ImplicitCovariance
from glmkit.solver.feasible import feasible_start
from glmkit.solver.newton import NewtonResult
from glmkit.solver.objective import Evaluation, Loss, Objective, Step, StepRule
from glmkit.solver.penalty import Penalty
from glmkit.solver.problem import NoMaximum, Problem, Solution
from glmkit.solver.rank import NullSpace
from glmkit.solver.regressors import Regressors
from glmkit.solver.separation import cone

Solve = Callable[[Problem, Solution | None], tuple[Family, Solution]]


@dataclass(frozen=True, eq=False)
class Constrained(Penalty):
    """Another penalty, with the coefficients kept within some constraints."""

    inner: Penalty
    constraints: Constraints
    keeps_finite: bool
    reached: list[Solution] = field(default_factory=list)  # the last point, even of a failed search

    def added_to(self, loss: Loss) -> Objective:
        return self.inner.added_to(loss)

    def start(self, loss: Loss, coords: Floats) -> Evaluation:
        point = self.inner.start(loss, coords)
        return feasible_start(self.added_to(loss), self._on(loss), point)

    def steps(self, loss: Loss) -> StepRule:
        rule, basis = self.inner.steps_within(loss, self._on(loss)), loss.basis

        def recorded(point: Evaluation) -> Step | None:
            b, none = basis.coefficients(point.coords), Unavailable.of(0, "")
            self.reached[:] = [Solution(b, none, point.loss, 0, basis.columns, unit=loss.unit)]
            return rule(point)

        return recorded

    def free_columns(self, x: Regressors) -> Integers:
        return self.inner.free_columns(x)

    def prior_rows(self, weighted: bool) -> Sparse:
        both = self.inner.prior_rows(weighted), self.constraints.rows
        return sparse.vstack([sparse.csr_array(rows) for rows in both if rows is not None], "csr")

    def covariance(self, loss: Loss, result: NewtonResult) -> Covariance:
        """Return the inner penalty's covariance, which `finished` conditions on the face."""
        return self.inner.covariance(loss, result)

    def _on(self, loss: Loss) -> Constraints:
        return self.constraints.with_rows(loss.basis.functionals(self.constraints.rows))


def fit(problem: Problem, near: Solution | None, solve: Solve) -> tuple[Family, Solution]:
    """Return the family and the constrained minimum, given how to `solve` any other problem."""
    x, constraints = problem.x, in_play(problem.x)
    under = _Relaxations(replace(problem, x=replace(x, constraints=None)), constraints, solve).under
    try:
        family, solution = under(enforced := constraints.equal, near)
    except NoMaximum:
        family, solution = under(enforced := np.ones(len(constraints), bool), near)
    aliased = _moves(solution.aliased, constraints)
    for _ in range(2 * len(constraints) + 2):
        unmet = unmet_rows(constraints, x, solution) & ~enforced
        idle = enforced & aliased & (_slack(constraints, x, solution) > 0)  # it settles nothing
        if not (unmet | idle).any():
            return family, replace(finished(x, solution), penalty=problem.penalty)
        enforced = (enforced | unmet | ~(_released(constraints, solution) | aliased)) & ~idle
        at_limit = solution.rows_at_edge or (solution.separation and not aliased.any())
        warm = None if at_limit else replace(solution, basis=None, separation=None)
        family, solution = under(enforced, near if near and near.basis else warm)
    raise NoMaximum(int(np.abs(constraints.rows[unmet | idle][0]).argmax()))


@dataclass(frozen=True, eq=False)
class _Relaxations:
    """A problem that can be solved under any subset of its constraints."""

    bare: Problem
    constraints: Constraints
    solve: Solve

    def under(self, enforced: Mask, start: Solution | None) -> tuple[Family, Solution]:
        problem, inner = self.bare, self.bare.penalty
        if not enforced.any():
            return self.solve(problem, start)
        penalty = Constrained(inner, self.constraints.take(enforced), inner.keeps_finite)
        try:
            found = self.solve(replace(problem, penalty=penalty), start)
        except NoMaximum:
            if penalty.reached and (limit := self._at_limit(enforced, penalty.reached[0])):
                return limit
            raise
        return self._at_limit(enforced, found[1]) or found

    def _at_limit(self, enforced: Mask, reached: Solution) -> tuple[Family, Solution] | None:
        """Go on without the rows that have room, in case they hide a limit that is not exact.

        Such a limit, like no excess of zeros, may arise only under the other rows.
        """
        x, constraints = self.bare.x, self.constraints
        idle = enforced & (_slack(constraints, x, reached) > 0)
        if idle.any() and not self.bare.family.exact_limits:
            with suppress(NoMaximum):
                start = replace(reached, basis=None, separation=None)
                family, found = self.under(enforced & ~idle, start)
                if found.separation and not (unmet_rows(constraints, x, found) & idle).any():
                    return family, found
        return None


def in_play(x: Regressors) -> Constraints:
    """Return the constraints of the regressors, without those on columns that are left out."""
    assert x.constraints is not None
    return x.constraints.among(np.isin(np.arange(len(x)), x.used))


def unmet_rows(constraints: Constraints, x: Regressors, solution: Solution) -> Mask:
    """Tell which rows a solution violates, or only just meets."""
    slack, separation = _slack(constraints, x, solution), solution.separation
    unmet = np.where(_moves(solution.aliased, constraints), slack < 0, slack <= 0)
    unmet |= _moves(separation.free if separation else None, constraints)
    return unmet & ~_released(constraints, solution)


def _slack(constraints: Constraints, x: Regressors, solution: Solution) -> Floats:
    """Return A b - c, with exact zeros where that is only rounding."""
    b, units = solution.coefficients, [solution.unit] + [1.0] * len(x.parts)
    sizes = np.empty(len(b))
    for part, unit in zip(x.parts, units, strict=False):
        sizes[part] = np.abs(b[part]).max(initial=unit)
    slack = constraints.slack(b)
    tight = np.abs(slack) <= 1e-13 * (np.abs(constraints.rows) @ sizes)
    return np.where(constraints.equal | tight, 0, slack)


def active_rows(constraints: Constraints, x: Regressors, solution: Solution) -> Mask:
    """Tell which rows hold as equalities at a solution."""
    spaces = solution.aliased, solution.separation.free if solution.separation else None
    undetermined = np.any([_moves(space, constraints) for space in spaces], axis=0)
    return (_slack(constraints, x, solution) <= 0) & ~undetermined


def finished(x: Regressors, solution: Solution, conditioned: bool = False) -> Solution:
    """Return the solution exactly on its face, with the covariance and the limits that hold there.

    If `conditioned`, its covariance is that of the face already.
    """
    assert solution.basis is not None
    constraints, separation = in_play(x), solution.separation
    active = constraints.take(active_rows(constraints, x, solution))
    if separation:
        moved = separation.free.project(sparse.csr_array(constraints.rows))
        rows = sparse.vstack([separation.constraints, moved[np.diff(moved.indptr) > 0]], "csr")
        separation = replace(separation, constraints=rows)
        constraints = constraints.take(np.diff(moved.indptr) == 0)  # those that bind what is finite
    covariance = solution.covariance
    if not conditioned:
        covariance = active.among(np.count_nonzero(covariance.shared, axis=1) > 0).conditioned(
            covariance
        )
    return replace(
        solution,
        coefficients=active.face.placed(solution.coefficients),
        covariance=covariance,
        separation=separation,
        basis=replace(solution.basis, x=replace(solution.basis.x, constraints=constraints)),
        active=active,
    )


def with_active_rows(solution: Solution, x: Regressors) -> Solution:
    """Return a solution that was loaded, with the record of any constraints that hold it."""
    if not x.constraints:
        return solution
    active = (constraints := in_play(x)).take(active_rows(constraints, x, solution))
    if isinstance(covariance := solution.covariance, ImplicitCovariance):
        covariance = ImplicitCovariance(
            covariance.shared, covariance.rank - active.rank, covariance.deferred
        )
    return replace(solution, active=active, covariance=covariance)


def _moves(space: NullSpace | None, constraints: Constraints) -> Mask:
    if not space:
        return np.zeros(len(constraints), bool)
    return space.moves(sparse.csr_array(constraints.rows))


def _released(constraints: Constraints, solution: Solution) -> Mask:
    """Tell which rows can run to +inf under separation, while no row runs to -inf."""
    separation = solution.separation
    if not (separation and _moves(separation.free, constraints).any()):
        return np.zeros(len(constraints), bool)
    moved = separation.free.project(sparse.csr_array(constraints.rows))
    both = sparse.vstack([separation.constraints, moved], "csr")
    return cone.span(both, np.zeros(both.shape[1])).moves(moved)
