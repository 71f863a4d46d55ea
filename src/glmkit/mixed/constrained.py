"""Fit a mixed model under linear constraints on its fixed coefficients.

A constrained descent finds the constraints that bind. The model that is left when they hold as
equalities is then fitted as any other, so that REML integrates over only its free coefficients.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Mask, Sparse
from glmkit.errors import InputError
from glmkit.linalg.constraints import Constraints
from glmkit.linalg.covariance import Covariance
from glmkit.mixed.estimates import MixedFit, estimates
from glmkit.mixed.fit import Method, maximise
from glmkit.mixed.laplace import LaplaceMarginal
from glmkit.mixed.layout import Layout
from glmkit.mixed.start import starting_point
from glmkit.penalties.jeffreys import Jeffreys
from glmkit.solver import outer
from glmkit.solver.constrained import active_rows, finished, in_play, unmet_rows
from glmkit.solver.feasible import descend_within
from glmkit.solver.model_matrix import predictors_of
from glmkit.solver.objective import Loss, Objective
from glmkit.solver.problem import NoMaximum, Problem, Solution
from glmkit.solver.rank import NullSpace
from glmkit.solver.separation.detect import Pins
from glmkit.solver.subspace import Within
from glmkit.sources.base import Block, Rows

_NODES = 15  # of the descent, where the fit will choose its own number


@np.errstate(all="ignore")
def fit_within(problem: Problem, layout: Layout, method: Method) -> MixedFit:
    """Return the fit that meets the constraints of the problem's regressors."""
    constraints, (family, fixed) = in_play(problem.x), outer.fit(problem)
    if family.profiled and family.constant_predictor == math.inf:
        family = family.with_fixed_constant()
    binding = partial(_binding, replace(problem, family=family), fixed, layout, method)
    searched = bool((active_rows(constraints, problem.x, fixed) & ~constraints.equal).any())
    active = binding() if searched else constraints.equal
    while True:
        found = _on_face(problem, fixed, constraints.take(active), layout, method)
        if not (unmet := unmet_rows(constraints, problem.x, found.solution) & ~active).any():
            return found._replace(solution=finished(problem, found.solution, conditioned=True))
        active, searched = active | unmet if searched else binding(), True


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


def _on_face(
    problem: Problem, fixed: Solution, active: Constraints, layout: Layout, method: Method
) -> MixedFit:
    """Fit the coefficients origin + T z, where T has no column for those that are held."""
    x = problem.x
    face = active.face_holding([part.start for part in x.parts])
    origin, t = face.placed(np.zeros(len(x))), sparse.eye_array(len(x), format="lil")
    t[face.held] = 0
    t[np.ix_(face.held, face.free)] = face.slopes
    t = sparse.csr_array(t)
    if sum(t[part, part].count_nonzero() for part in x.parts) < t.count_nonzero():
        raise InputError(
            "With random effects, only the first cut point can be held at a bound. Leave out the "
            "bounds of the others."
        )
    codings = tuple(c @ t[part, part] for c, part in zip(x.codings, x.parts, strict=True))
    free = replace(x.using(np.setdiff1d(x.used, face.held)), codings=codings, constraints=None)
    offsets, penalty = x.raw_coefficients(origin), problem.penalty
    if isinstance(penalty, Jeffreys):
        penalty = _JeffreysOnFace(whole=problem.at(fixed).loss, origin=origin, t=t)
    source = problem.source.amended(partial(_offset, offsets)) if origin.any() else problem.source
    reduced = Problem(source, problem.family, free, penalty)
    family, found, effects = estimates(reduced, maximise(reduced, layout, method))

    def mapped(space: NullSpace) -> NullSpace:
        return replace(space, directions=t @ space.directions)

    if separation := found.separation:
        rounds = tuple(partial(_pins, offsets, pins) for pins in separation.rounds)
        separation = replace(separation, rounds=rounds, free=mapped(separation.free))
    assert found.basis is not None
    solution = replace(
        found,
        coefficients=origin + t @ found.coefficients,
        covariance=Covariance(t @ found.covariance.factor),
        estimable=np.union1d(found.estimable, face.held),
        aliased=found.aliased and mapped(found.aliased),
        separation=separation,
        basis=replace(found.basis, x=x.using(found.basis.columns)).including(face.held),
    )
    of_covariance, of_coefficients = effects.covariance_errors, effects.coefficient_errors
    if of_covariance is not None:
        effects = replace(effects, covariance_errors=t.toarray() @ of_covariance @ t.T.toarray())
    if of_coefficients is not None:
        effects = replace(effects, coefficient_errors=of_coefficients @ t.T)
    return MixedFit(family, solution, effects)


def _offset(raw_coefficients: list[Floats], block: Block) -> Rows:
    offsets = block.rows.plus_offsets(predictors_of(block.raw, raw_coefficients))
    return replace(block.rows, offset=offsets)


def _pins(raw_coefficients: list[Floats], pins: Pins, block: Block) -> Floats:
    return pins(replace(block, rows=_offset(raw_coefficients, block)))


@dataclass(frozen=True, eq=False, kw_only=True)
class _JeffreysOnFace(Jeffreys):
    """Firth's penalty for all the coefficients, as a function of those that are free."""

    whole: Loss
    origin: Floats
    t: Sparse

    def added_to(self, loss: Loss) -> Objective:
        directions = self.t @ loss.basis.coefficients(np.eye(len(loss.basis)))
        within = map(self.whole.basis.coordinates, (self.origin, directions))
        return Within(super().added_to(self.whole), *within)
