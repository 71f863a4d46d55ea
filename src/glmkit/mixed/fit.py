"""Fit a mixed model, starting from the fit that has no random effects.

That fit settles the rank and the separation of the fixed effects.
"""

from __future__ import annotations

import math
from contextlib import suppress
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
from glmkit.mixed.penalized import NetMarginal, penalized
from glmkit.mixed.rows import Conditional
from glmkit.mixed.search import Peak
from glmkit.solver import outer
from glmkit.solver.newton import NewtonResult
from glmkit.solver.objective import Evaluation, Loss
from glmkit.solver.penalty import NO_PENALTY
from glmkit.solver.problem import NoMaximum, Problem, Solution
from glmkit.solver.reparametrization import Reparametrization
from glmkit.solver.separation.detect import Margins
from glmkit.sources.base import Block, Rows

NODES = (5, 7, 11, 17, 25, 41, 67, 101)  # tried in turn, until more would change little
_SMALL_SHIFT, _SMALL_STEP = 0.03, 3e-4  # of the estimates, in standard errors and with no units
_SAMPLE_SHARE, _SAMPLE_LEVELS, _SAMPLE_ROWS = 12, 100, 5000  # the last two at the least
_LARGE_BLOCK = 31 << 20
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
def maximise(
    problem: Problem, layout: Layout, method: Method, plain: tuple[Family, Solution] | None = None
) -> Maximum:
    """Return the maximum. `plain` is the fit with no random effects, if that is known."""
    # Freeing a large block makes glibc keep the rows' arrays between passes, and not unmap them.
    np.empty(_LARGE_BLOCK, np.uint8)
    family, fixed = plain or outer.fit(problem)
    problem = replace(problem, family=family)
    if family.least_squares and problem.penalty is NO_PENALTY:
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
    objective, coords = starting_point(problem, fixed, layout, method)
    unpenalized = problem.penalty is NO_PENALTY
    # Held coefficients will get no last step by Newton's method.
    tolerance = search.tolerance_for(objective) / (1 if unpenalized else 1e4)
    result = search.climb(objective, coords, tolerance if method.nodes == 1 else 1e6 * tolerance)
    if method.nodes != 1:
        objective, result = _with_quadrature(objective, result, method.nodes, tolerance)
    if _theta_is_infinite(problem, result):
        return None
    while (
        unpenalized
        and not problem.family.exact_limits
        and (found := _at_limit(problem, fixed, objective, result))
    ):
        fixed, objective, result = found
    peak = search.settle(objective, result, satterthwaite=unpenalized and is_normal(problem.family))
    if isinstance(peak.objective, NetMarginal):
        peak = peak.objective.with_all_errors(peak)
    return None if _theta_is_infinite(problem, peak) else Maximum(problem.family, fixed, peak)


def starting_point(
    problem: Problem, fixed: Solution, layout: Layout, method: Method
) -> tuple[Marginal, Floats]:
    loss, beta = joint(problem, fixed)
    if problem.penalty is NO_PENALTY:
        return _start(loss, beta, layout, method.reml)
    gram = Conditional(loss, layout, beta, np.zeros(layout.size)).typical_gram()
    start = LaplaceMarginal(loss, Parameters.suiting(layout, gram))
    coords = np.append(beta, start.parameters.identity())
    return search.scaled_start(penalized(start, problem, coords), beta)


def _start(loss: Loss, beta: Floats, layout: Layout, reml: bool) -> tuple[Marginal, Floats]:
    """Return the objective and a start, which for many rows is the fit to some of the levels."""
    largest, source = layout.order[0], loss.source
    levels, rows = (n // _SAMPLE_SHARE for n in (layout.groups[largest].levels, len(source)))
    if levels >= _SAMPLE_LEVELS and rows >= _SAMPLE_ROWS and layout.pattern.corner_size < 300:
        source = source.take(lambda block: block.groups.codes[largest] % _SAMPLE_SHARE == 0)  # type: ignore[union-attr]
    first = replace(loss, source=source)
    gram = Conditional(first, layout, beta, np.zeros(layout.size)).typical_gram()
    parameters = Parameters.suiting(layout, gram * (len(loss.source) / max(len(source), 1)))
    objective, coords = search.scaled_start(LaplaceMarginal(first, parameters, reml), beta)
    if source is loss.source:
        return objective, coords
    whole = LaplaceMarginal(loss, parameters, reml)
    with suppress(NoMaximum):
        result = search.climb(objective, coords, 1.0)
        # A rare level may be separated in the sample, or a variance be zero there.
        near = result.converged and loss.size(result.coords[: len(beta)] - beta, beta) < 1
        if near and (np.abs(result.coords[len(beta) :][parameters.on_diagonal]) > 0.1).all():
            return whole, result.coords
    return search.scaled_start(whole, beta)


def _dense(loss: Loss, coords: Floats) -> tuple[Loss, Floats]:
    """Return the loss with no factor absorbed, since the random effects are eliminated instead."""
    basis = loss.basis
    return loss.in_basis(replace(basis, x=replace(basis.x, absorbed=None))), coords


def joint(problem: Problem, fixed: Solution) -> tuple[Loss, Floats]:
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
    if nodes:
        objective = objective.with_nodes(nodes)
        return objective, search.climb(objective, result.coords, tolerance)
    coords, counts = result.coords, list(NODES)
    while True:
        objective = objective.with_nodes(counts[0])
        point = objective.at(coords, Curvature.OBSERVED)
        while counts[1:]:
            finer = objective.with_nodes(counts[1])
            if _agree(objective, point, other := finer.at(coords, Curvature.OBSERVED)):
                break
            objective, point, counts = finer, other, counts[1:]
        result = search.climb(objective, point, tolerance)
        if objective.size(result.coords - coords, coords) < 0.05 or not counts[1:]:
            return objective, result
        coords, counts = result.coords, counts if result.converged else counts[1:]


def _agree(objective: Marginal, point: Evaluation, finer: Evaluation) -> bool:
    """Tell whether more nodes would leave the estimates and the likelihood all but the same."""
    if not (factor := point.information.cholesky()):
        return False
    step = factor.solve(change := finer.score - point.score)
    small = step @ change < _SMALL_SHIFT**2 and objective.size(step, point.coords) < _SMALL_STEP
    return bool(small and abs(finer.value - point.value) < 1e-5 * abs(finer.value))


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
