"""Fit a mixed model, starting from the fit that has no random effects.

That fit settles the rank and the separation of the fixed effects.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.linalg.cholesky import Cholesky
from glmkit.mixed import identifiability, search
from glmkit.mixed.laplace import LaplaceMarginal
from glmkit.mixed.layout import Layout
from glmkit.mixed.linear import LinearMarginal
from glmkit.mixed.marginal import Marginal, Point
from glmkit.mixed.parameters import Parameters
from glmkit.mixed.rows import Conditional
from glmkit.mixed.search import Peak
from glmkit.solver import outer
from glmkit.solver.newton import NewtonResult
from glmkit.solver.objective import Loss
from glmkit.solver.problem import Problem, Solution
from glmkit.solver.reparametrization import Reparametrization
from glmkit.solver.separation.detect import Margins
from glmkit.sources.base import Block, Rows

NODES = (5, 9, 15, 25, 41, 67, 101)  # tried in turn, until more would change little
_SMALL_SHIFT = 0.01  # of the estimates, in standard errors
_POISSON = 1e6  # a theta this many times the larger counts is taken to be infinite


@dataclass(frozen=True)
class Method:
    """How the random effects are integrated out."""

    reml: bool = False
    nodes: int | None = 1  # None is as many as the estimates need


class Maximum(NamedTuple):
    family: Family  # as given, with any profiled constant at its value without random effects
    fixed: Solution  # without random effects, but with any separation that they brought
    peak: Peak  # whose family has the constants as predictors


@np.errstate(all="ignore")
def maximise(problem: Problem, layout: Layout, method: Method) -> Maximum:
    family, fixed = outer.fit(problem)
    problem = replace(problem, family=family)
    if family.least_squares:
        objective, coords = search.scaled_start(
            _linear(problem, fixed, layout, method), np.empty(0)
        )
        result = search.climb(objective, coords, search.tolerance_for(objective))
        return Maximum(family, fixed, search.settle(objective, result, satterthwaite=True))
    if family.profiled and family.constant_predictor == math.inf:
        problem = replace(problem, family=family.with_fixed_constant())
    found = _generalized(problem, fixed, layout, method)
    if found is None:
        limit = family.with_constant(math.inf).with_fixed_constant()
        found = _generalized(replace(problem, family=limit), fixed, layout, method)
        family = replace(limit, estimated=True)
    assert found is not None
    return found._replace(family=family)


def is_normal(family: Family) -> bool:
    """Tell whether the response is normal with the identity link, whatever its dispersion."""
    return bool(family.pilot and family.pilot.least_squares and not family.heavy_tailed)


def _linear(problem: Problem, fixed: Solution, layout: Layout, method: Method) -> LinearMarginal:
    loss, beta = _dense(*problem.at(fixed))
    rows = Conditional(loss, layout, beta, np.zeros(layout.size))
    totals, sums = rows.totals(), rows.fixed_sums()
    if method.reml and (factor := Cholesky.of(sums.gram)):
        explained = ((factor.inverse().factor.T @ sums.cross) ** 2).sum(axis=0)
        identifiability.check_against_fixed(layout, totals.gram, explained)
    (nobs,) = loss.source.sum(lambda block: (block.rows.frequencies.sum(),))
    parameters = Parameters.suiting(layout, totals.gram)
    return LinearMarginal(loss, parameters, method.reml, nobs, beta, totals, sums)


def _generalized(
    problem: Problem, fixed: Solution, layout: Layout, method: Method
) -> Maximum | None:
    """Return the maximum, or None if it is at an infinite theta."""
    loss, beta = _joint(problem, fixed)
    gram = Conditional(loss, layout, beta, np.zeros(layout.size)).typical_gram()
    start = LaplaceMarginal(loss, Parameters.suiting(layout, gram), method.reml)
    objective, coords = search.scaled_start(start, beta)
    tolerance = search.tolerance_for(objective)
    result = search.climb(objective, coords, tolerance if method.nodes == 1 else 1e-2)
    if method.nodes != 1:
        objective, result = _with_quadrature(objective, result, method.nodes, tolerance)
    if _theta_is_infinite(problem, result):
        return None
    while not problem.family.exact_limits and (
        found := _at_limit(problem, fixed, objective, result)
    ):
        fixed, objective, result = found
    peak = search.settle(objective, result, satterthwaite=is_normal(problem.family))
    return None if _theta_is_infinite(problem, peak) else Maximum(problem.family, fixed, peak)


def _dense(loss: Loss, coords: Floats) -> tuple[Loss, Floats]:
    """Return the loss with no factor absorbed, since the random effects are eliminated instead."""
    basis = loss.basis
    return loss.in_basis(replace(basis, x=replace(basis.x, absorbed=None))), coords


def _joint(problem: Problem, fixed: Solution) -> tuple[Loss, Floats]:
    """Return the loss in which the dispersion and any constant are coefficients, and a start."""
    family, (loss, beta) = problem.family, _dense(*problem.at(fixed))
    extra = []
    if family.free_dispersion:
        (nobs,) = loss.source.sum(lambda block: (block.rows.frequencies.sum(),))
        extra.append(np.log(2 * fixed.loss / nobs))
    if family.profiled:
        extra.append(family.constant_predictor)
    joint, source = family.with_joint_constants(), loss.source
    if joint.weight_effect is not None and family.weight_effect is None:
        source = source.amended(_with_precision_weights)
    loss = replace(loss, family=joint, source=source)
    return loss.in_basis(_extended(loss.basis, len(extra))), np.append(beta, extra)


def _with_precision_weights(block: Block) -> Rows:
    return replace(block.rows, prior_weight=None, precision_weight=block.rows.prior_weight)


def _extended(basis: Reparametrization, count: int) -> Reparametrization:
    """Return the basis with this many more predictors, each a constant."""
    if not count:
        return basis
    x = basis.x
    x = replace(
        x,
        codings=(*x.codings, *[sparse.csr_array(np.ones((1, 1)))] * count),
        used=np.append(x.used, len(x) + np.arange(count)),
        origin=np.append(x.origin, np.zeros(count)),
        intercepts=(*x.intercepts, *[True] * count),
    )
    padding = [(0, count), (0, 0)]
    return Reparametrization(
        x, np.pad(basis.mixed, padding[0]), np.pad(basis.combinations, padding)
    )


def _with_quadrature(
    objective: Marginal, result: NewtonResult, nodes: int | None, tolerance: float
) -> tuple[Marginal, NewtonResult]:
    """Go on from Laplace's estimates, with the nodes given or with as many as are needed."""
    assert isinstance(objective, LaplaceMarginal)
    counts = (nodes,) if nodes else NODES
    for count, more in zip(counts, (*counts[1:], None), strict=True):
        objective = objective.with_nodes(count)
        result = search.climb(objective, result.coords, 1e-4 if more else tolerance)
        if more and (factor := result.point.information.cholesky()):
            finer = objective.with_nodes(more).at(result.point.coords)
            change = finer.score - result.point.score
            shift = math.sqrt(abs(change @ factor.solve(change)))
            if shift < _SMALL_SHIFT and abs(finer.value - result.point.value) < 1e-5 * abs(
                finer.value
            ):
                return objective, search.climb(objective, result.coords, tolerance)
    return objective, result


def _theta_is_infinite(problem: Problem, reached: NewtonResult | Peak) -> bool:
    family, point = problem.family, reached.point
    if not (family.has_excess and isinstance(point, Point) and point.beta[-1] > math.log(_POISSON)):
        return False
    counts, squares = problem.source.sum(lambda b: (b.rows.y.sum(), b.rows.y @ b.rows.y))
    return bool(point.beta[-1] > math.log(_POISSON * squares / counts))


def _at_limit(
    problem: Problem, fixed: Solution, objective: Marginal, result: NewtonResult
) -> tuple[Solution, Marginal, NewtonResult] | None:
    """Go on at a limit that the random effects have brought, such as no excess of zeros."""
    assert isinstance(objective, LaplaceMarginal)
    loss, x, count = objective.loss, problem.x.using(fixed.estimable), len(problem.x)
    p, margins = len(loss.basis), Margins(problem.family, x, None)
    b, step = (
        loss.basis.coefficients(v[:p])[:count] for v in (result.coords, result.step.direction)
    )
    if len(loss.basis.x) > count or not (limit := margins.separate(loss.source, b, step)):
        return None
    b = limit.free.cleared(b, np.setdiff1d(x.used, limit.basis.columns))
    loss, beta = _dense(replace(loss, source=limit.source).in_basis(limit.basis), b)
    coords = np.append(limit.basis.coordinates(beta), result.coords[p:])
    moved = LaplaceMarginal(loss, objective.parameters, objective.reml, objective.nodes)
    if not moved.at(coords, Curvature.EXPECTED).value <= result.point.value + 1e-6:
        return None
    rounds = (*(fixed.separation.rounds if fixed.separation else ()), limit.pins)
    separation = margins.separation(problem.source, rounds, limit.free)
    result = search.climb(moved, coords, search.tolerance_for(moved))
    return replace(fixed, separation=separation, basis=limit.basis), moved, result
