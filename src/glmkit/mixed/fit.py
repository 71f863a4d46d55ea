"""Fit a mixed model, starting from the fit that has no random effects.

That fit settles the rank and the separation of the fixed effects.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import Family
from glmkit.linalg.cholesky import Cholesky
from glmkit.mixed import identifiability, search
from glmkit.mixed.laplace import LaplaceMarginal
from glmkit.mixed.layout import Layout
from glmkit.mixed.limits import at_limit, theta_is_infinite
from glmkit.mixed.linear import LinearMarginal
from glmkit.mixed.marginal import Marginal
from glmkit.mixed.nodes import with_quadrature
from glmkit.mixed.parameters import Parameters
from glmkit.mixed.penalized import NetMarginal
from glmkit.mixed.restarts import highest_climb
from glmkit.mixed.rows import Conditional
from glmkit.mixed.search import Peak
from glmkit.mixed.start import alternatives, starting_point, without_absorbing
from glmkit.solver import outer
from glmkit.solver.newton import NewtonResult
from glmkit.solver.objective import Step
from glmkit.solver.penalty import NO_PENALTY
from glmkit.solver.problem import NoMaximum, Problem, Solution

_LARGE_BLOCK = 31 << 20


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
    family, fixed = plain or _without_effects(problem)
    problem = replace(problem, family=family)
    if family.least_squares and problem.penalty is NO_PENALTY:
        linear = _linear(problem, fixed, layout, method)
        start, coords = search.scaled_start(linear, np.empty(0))
        objective, result = highest_climb(start, coords, search.tolerance_for(start))
        return Maximum(family, fixed, search.settle(objective, result, satterthwaite=True))
    if family.profiled and family.constant_predictor == math.inf:
        problem = replace(problem, family=family.with_fixed_constant())
    found = _highest(problem, fixed, layout, method)
    if found is None:
        limit = family.with_constant(math.inf).with_fixed_constant()
        found = _generalized(replace(problem, family=limit), fixed, layout, method)
        family = replace(limit, estimated=True)
    assert found is not None
    return found._replace(family=family)


def is_normal_linear(family: Family) -> bool:
    """Tell whether the response is normal with the identity link, whatever its dispersion."""
    return family.is_normal and family.link.name == "identity"


def _without_effects(problem: Problem) -> tuple[Family, Solution]:
    """Return the plain fit. A linear model needs only its rank, which a sample may settle."""
    linear = problem.family.least_squares and problem.penalty is NO_PENALTY
    if linear and (sample := problem.source.sample()):
        family, fixed = outer.fit(replace(problem, source=sample))
        if not fixed.aliased and fixed.basis and not fixed.basis.mixed.any():
            return family, fixed
    return outer.fit(problem)


def _linear(problem: Problem, fixed: Solution, layout: Layout, method: Method) -> LinearMarginal:
    loss, beta = without_absorbing(*problem.at(fixed))
    rows = Conditional(loss, layout, beta, np.zeros(layout.size))
    totals, sums = rows.totals(), rows.fixed_sums()
    if method.reml and (factor := Cholesky.of(sums.gram)):
        explained = ((factor.inverse().factor.T @ sums.cross) ** 2).sum(axis=0)
        identifiability.check_against_fixed(layout, totals.gram, explained)
    (nobs,) = loss.source.sum(lambda block: (block.rows.frequencies.sum(),))
    parameters = Parameters.suiting(layout, totals.gram)
    df = nobs - method.reml * len(beta)
    return LinearMarginal(loss, parameters, method.reml, df, beta, totals, sums)


def _highest(problem: Problem, fixed: Solution, layout: Layout, method: Method) -> Maximum | None:
    first, *others = alternatives(problem, fixed)
    best = _generalized(problem, first, layout, method)
    for start in others:
        with suppress(NoMaximum):
            found = _generalized(problem, start, layout, method)
            if best and found and found.peak.point.value < best.peak.point.value - 1e-5:
                best = found
    return best


def _generalized(
    problem: Problem, fixed: Solution, layout: Layout, method: Method
) -> Maximum | None:
    """Return the maximum, or None if it is at an infinite theta."""
    objective, coords = starting_point(problem, fixed, layout, method.reml)
    try:
        return _climbed(problem, fixed, objective, coords, method)
    except NoMaximum:
        if problem.family.canonical:
            raise
    convexified = replace(objective, convexified=True, known=None)  # type: ignore[type-var]
    found = _climbed(problem, fixed, convexified, coords, method)
    if found and problem.penalty is NO_PENALTY and method.nodes == 1:
        return found._replace(peak=_with_observed_information(found.peak))
    return found


def _climbed(
    problem: Problem, fixed: Solution, objective: Marginal, coords: Floats, method: Method
) -> Maximum | None:
    unpenalized = problem.penalty is NO_PENALTY
    # Held coefficients will get no last step by Newton's method.
    tolerance = search.tolerance_for(objective) / (1 if unpenalized else 1e4)
    first = tolerance if method.nodes == 1 else 1e4 * tolerance
    if unpenalized:
        objective, result = highest_climb(objective, coords, first)
    else:
        result = search.climb(objective, coords, first)
    if method.nodes != 1:
        objective, result = with_quadrature(objective, result, method.nodes, tolerance)
    if theta_is_infinite(problem, result):
        return None
    limits, peak = unpenalized and not problem.family.exact_limits, None
    while True:
        if limits and (found := at_limit(problem, fixed, objective, result)):
            (fixed, objective, result), peak = found, None
        elif peak:
            break
        else:  # on its way to the peak it may reach a limit
            peak = search.settle(
                objective, result, unpenalized and is_normal_linear(problem.family)
            )
            at_rest = Step(np.zeros(len(peak.point.coords)))
            objective, result = peak.objective, NewtonResult(peak.point, at_rest, 0, False)
    if isinstance(peak.objective, NetMarginal):
        peak = peak.objective.with_all_errors(peak)
    return None if theta_is_infinite(problem, peak) else Maximum(problem.family, fixed, peak)


def _with_observed_information(peak: Peak) -> Peak:
    """Return the peak of Laplace's own approximation, if it has one near that of its stand-in."""
    objective, coords = peak.objective, peak.point.coords
    assert isinstance(objective, LaplaceMarginal)
    objective = replace(objective.with_nodes(1), convexified=False)
    with suppress(NoMaximum):
        result = search.climb(objective, coords, search.tolerance_for(objective))
        if result.converged and objective.size(result.coords - coords, coords) < 0.5:
            return search.settle(objective, result, peak.schur_slopes is not None, rounds=3)
    return peak
