"""Fit a mixed model under linear constraints on its fixed coefficients.

A constrained descent finds the constraints that bind. The model that is left when they hold as
equalities is then fitted as any other, so that REML integrates over only its free coefficients.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.errors import InputError
from glmkit.linalg.constraints import Constraints
from glmkit.mixed import smoothed
from glmkit.mixed.estimates import MixedFit, estimates
from glmkit.mixed.fit import Method, maximise
from glmkit.mixed.laplace import LaplaceMarginal
from glmkit.mixed.layout import Layout
from glmkit.mixed.shapes import with_mapped_errors
from glmkit.mixed.start import starting_point
from glmkit.penalties.jeffreys import Jeffreys
from glmkit.smoothing.penalty import Smoothed
from glmkit.solver import outer
from glmkit.solver.constrained import active_rows, finished, in_play, unmet_rows
from glmkit.solver.face import Reduction, of_shape
from glmkit.solver.feasible import descend_within
from glmkit.solver.objective import Loss, Objective
from glmkit.solver.problem import NoMaximum, Problem, Solution
from glmkit.solver.subspace import Within

_NODES = 15  # of the descent, where the fit will choose its own number


@np.errstate(all="ignore")
def fit_within(problem: Problem, layout: Layout, method: Method) -> MixedFit:
    """Return the fit that meets the constraints of the problem's regressors."""
    if isinstance(problem.penalty, Smoothed):  # a ridge, whose steps keep to the constraints
        found = estimates(problem, maximise(problem, layout, method))
        return found._replace(solution=finished(problem.x, found.solution))
    constraints, (family, fixed) = in_play(problem.x), outer.fit(problem)
    if family.profiled and family.constant_predictor == math.inf:
        family = family.with_fixed_constant()

    def solve(reduction: Reduction) -> MixedFit:
        reduced = reduction.problem()
        if isinstance(problem.penalty, Jeffreys):
            firth = _JeffreysOnFace(whole=problem.at(fixed).loss, reduction=reduction)
            reduced = replace(reduced, penalty=firth)
        found = estimates(reduced, maximise(reduced, layout, method))
        return found._replace(solution=replace(found.solution, penalty=problem.penalty))

    if not (active_rows(constraints, problem.x, fixed) & ~constraints.equal).any():
        found = _on_face(problem, constraints.take(constraints.equal), solve)
        if not (unmet_rows(constraints, problem.x, found.solution) & ~constraints.equal).any():
            return _finished(problem, found)
    binding = _binding(replace(problem, family=family), fixed, layout, method)
    return _feasible(problem, binding, np.ones(len(constraints), bool), solve)


@np.errstate(all="ignore")
def smoothed_within(problem: Problem, layout: Layout, roughness: Floats) -> MixedFit:
    """Return the fit with smooths. Their own shapes come in once the variances are chosen."""
    constraints = in_play(problem.x)
    shapes = of_shape(constraints, problem.x, roughness)

    def solve(reduction: Reduction) -> MixedFit:
        return smoothed.fit(reduction.problem(constraints.take(shapes)), layout, roughness)

    found = _on_face(problem, constraints.take(constraints.equal), solve)
    unmet = unmet_rows(constraints, problem.x, found.solution) & ~(constraints.equal | shapes)
    if not unmet.any():
        return _finished(problem, found)
    family, penalty = found.family.with_fixed_constant(), found.solution.penalty
    held = replace(problem, family=family, penalty=penalty)
    return _feasible(problem, _binding(held, outer.fit(held)[1], layout, Method()), ~shapes, solve)


def _binding(problem: Problem, fixed: Solution, layout: Layout, method: Method) -> Mask:
    """Return the rows that hold as equalities at the constrained maximum."""
    with suppress(NoMaximum):  # those of the fit with no random effects are then the best guess
        objective, coords = starting_point(problem, fixed, layout, method.reml)
        assert isinstance(objective, LaplaceMarginal)
        basis, objective = objective.loss.basis, objective.with_nodes(method.nodes or _NODES)
        within = basis.constraints and basis.constraints.padded(len(coords))
        result = descend_within(within, objective, coords, 1e-8, 10, 100)
        if result.point.valid:
            b = basis.coefficients(result.coords[: len(basis)])[: len(problem.x)]
            fixed = replace(fixed, coefficients=b)
    return active_rows(in_play(problem.x), problem.x, fixed)


def _feasible(
    problem: Problem, active: Mask, candidates: Mask, solve: Callable[[Reduction], MixedFit]
) -> MixedFit:
    """Fit on the face of the `active` rows, joined by any `candidates` that the fit violates."""
    constraints = in_play(problem.x)
    while True:
        found = _on_face(problem, constraints.take(active & candidates), solve)
        unmet = unmet_rows(constraints, problem.x, found.solution) & candidates & ~active
        if not unmet.any():
            return _finished(problem, found)
        active = active | unmet


def _finished(problem: Problem, found: MixedFit) -> MixedFit:
    return found._replace(solution=finished(problem.x, found.solution, conditioned=True))


def _on_face(
    problem: Problem, active: Constraints, solve: Callable[[Reduction], MixedFit]
) -> MixedFit:
    if not (reduction := Reduction.of(problem, active)):
        raise InputError(
            "With random effects, only the first cut point can be held at a bound. Leave out the "
            "bounds of the others."
        )
    family, solution, effects = solve(reduction)
    return MixedFit(
        family, reduction.restored(solution), with_mapped_errors(effects, reduction.t.toarray())
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class _JeffreysOnFace(Jeffreys):
    """Firth's penalty for all the coefficients, as a function of those that are free."""

    whole: Loss
    reduction: Reduction

    def added_to(self, loss: Loss) -> Objective:
        directions = self.reduction.t @ loss.basis.coefficients(np.eye(len(loss.basis)))
        within = map(self.whole.basis.coordinates, (self.reduction.origin, directions))
        return Within(super().added_to(self.whole), *within)
