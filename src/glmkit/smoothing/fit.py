"""Fit a model with smooths, starting from the fit in which each is a straight line."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import InputError
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.families.totals import OuterParameter
from glmkit.linalg.covariance import scatter
from glmkit.linalg.information import DenseInformation
from glmkit.smoothing.expansion import LossExpansion
from glmkit.smoothing.iteration import (
    NEAR,
    Constant,
    converge,
    tolerance_for,
)
from glmkit.smoothing.penalty import Smoothed
from glmkit.smoothing.reml import LINE, Penalties
from glmkit.solver import outer
from glmkit.solver.face import Reduction, of_shape
from glmkit.solver.mode import find_mode
from glmkit.solver.objective import total_over
from glmkit.solver.penalty import NO_PENALTY
from glmkit.solver.problem import NoMaximum, Problem, Solution
from glmkit.threads import single_blas_thread

_GUESS_ROWS = 1 << 11  # for a first guess at a family's constant
_SECOND_ROUNDS = 5  # of the search for another peak


class Smoothness(NamedTuple):
    """What REML chose."""

    family: Family
    near: Solution  # all but the mode
    penalties: Penalties  # on the coefficients
    rho: Floats
    constant: Constant | None


def fit(problem: Problem, roughness: Floats) -> tuple[Family, Solution]:
    """Return the family and the fit at the smoothness that REML chooses.

    Each row of `roughness` is a penalty. The problem's own penalty, and any monotone shapes, come
    in once the smoothness has been chosen without them. Other constraints that bind are known.
    """
    if not roughness[:, problem.x.used].any():
        return outer.fit(problem)
    family, solution = _with_smoothness(problem, choose(problem, roughness))
    if active := solution.active:
        active = active.take(~of_shape(active, problem.x, roughness))
        if active and (reduction := Reduction.of(problem, active)):
            return _with_smoothness(problem, choose(reduction.problem(), roughness))
    return family, solution


def _with_smoothness(problem: Problem, chosen: Smoothness) -> tuple[Family, Solution]:
    family, near, penalties, rho, _ = chosen
    penalty = Smoothed(penalties.reported(rho), problem.penalty)
    held = replace(problem, family=family.with_fixed_constant(), penalty=penalty)
    alone = problem.penalty is NO_PENALTY and not problem.x.constraints
    return family, outer.fit(held, near if alone else None)[1]


@np.errstate(all="ignore")
@single_blas_thread()
def choose(problem: Problem, roughness: Floats) -> Smoothness:
    """Return the smoothness that REML chooses with no other penalty or constraint."""
    problem = replace(problem, x=replace(problem.x, constraints=None), penalty=NO_PENALTY)
    roughness = roughness * np.isin(np.arange(len(problem.x)), problem.x.used, kind="table")
    roughness = roughness[roughness.any(axis=1)]
    tolerance, found = tolerance_for(problem.source), None
    if sample := problem.source.sample():
        with suppress(NoMaximum, InputError):  # all the rows decide
            rough = converge(*_start(replace(problem, source=sample), roughness), 1.0)
            found = _on_all_rows(problem, *rough)
    expansion, rho, constant = converge(*(found or _start(problem, roughness)), tolerance)
    if not sample and (other := _from_rough_curves(expansion)):
        expansion, rho, constant = converge(other, other.problem.family, constant, tolerance, False)
    if expansion.near.separation and not problem.family.exact_limits:
        # A limit, such as infinite degrees of freedom, may have held only for a stiffer curve.
        family = expansion.problem.family
        again = LossExpansion.at_mode(expansion.problem, expansion.penalties, rho, None)
        expansion, rho, constant = converge(again, family, constant, tolerance, thorough=False)
    family = constant.estimate(expansion.total) if constant else problem.family
    return Smoothness(family, expansion.mode_near(family, rho), expansion.penalties, rho, constant)


def _start(problem: Problem, roughness: Floats) -> tuple[LossExpansion, Family, Constant | None]:
    """Return an expansion about the mode for a first guess at the smoothness."""
    family, x, constant = problem.family, problem.x, None
    curved = np.flatnonzero(roughness.any(axis=0))
    lines = replace(problem, x=x.using(np.setdiff1d(x.used, curved, assume_unique=True)))
    rows = total_over(problem.source, family, [])
    if parameter := family.profiled and family.outer_parameter(rows, 0):
        constant = Constant(parameter, _first_guess(lines, parameter))
        family = parameter.at(constant.rho)
    problem = replace(problem, family=family)
    straight = find_mode(replace(lines, family=family))
    assert straight.basis is not None
    near = replace(
        straight,
        basis=straight.basis.including(curved),
        estimable=np.union1d(straight.estimable, curved),
    )
    loss, coords = problem.at(near)
    point = loss.at(coords, Curvature.EXPECTED)
    diagonal = scatter(point.information.diagonal(), loss.basis.columns, len(x))
    penalties = Penalties.suiting(roughness, diagonal)
    first = LossExpansion(problem, near, penalties, np.ones(len(penalties)), loss, point)
    if family.least_squares:
        return first, family, constant
    thorough = not family.exact_limits  # whose later rounds are not
    rho = first.variances
    rho = first.working.best(rho, thorough).rho if first.working else rho
    resumed = not straight.rows_at_edge and (family.exact_limits or not straight.separation)
    for share in (1, 1 / 2, 1 / 8):  # a curve may be so free that it fits some rows exactly
        with suppress(NoMaximum):
            stiffer = np.maximum(share * rho, LINE)
            found = LossExpansion.at_mode(problem, penalties, stiffer, near if resumed else None)
            return found, family, constant
    return (
        LossExpansion.at_mode(problem, penalties, np.full(len(rho), LINE), near),
        family,
        constant,
    )


def _first_guess(lines: Problem, parameter: OuterParameter[Family]) -> float:
    """Return the family's constant for straight lines, from a few of the rows if those will do."""
    few = lines.source.subsample(max(_GUESS_ROWS, 50 * len(lines.x.used)))
    if few is not lines.source:
        with suppress(NoMaximum, InputError):  # all the rows decide
            return _first_guess_on(replace(lines, source=few), parameter)
    return _first_guess_on(lines, parameter)


def _first_guess_on(lines: Problem, parameter: OuterParameter[Family]) -> float:
    starts = (profile := outer.Profile(lines, parameter)).scan()
    return float((max(starts, key=profile.loglik) if starts[1:] else starts[0])[0])


def _from_rough_curves(found: LossExpansion) -> LossExpansion | None:
    """Return an expansion on a higher peak of REML, if one lies downhill of rougher curves.

    The working model is exact for least squares, and has then shown every peak already.
    """
    family = found.problem.family
    if family.least_squares or not family.exact_limits or found.near.separation:
        return None
    with suppress(NoMaximum):
        other = found.moved(family, np.maximum(found.variances, found.penalties.middle))
        for _ in range(_SECOND_ROUNDS):
            if other.is_above(found):
                return other
            rho, gain = other.proposal(thorough=False)
            if gain < 1e-3 or np.abs(rho - found.variances).max() < 1:
                break
            other = other.moved(family, rho)
    return None


def _on_all_rows(
    problem: Problem, sample: LossExpansion, rho: Floats, constant: Constant | None
) -> tuple[LossExpansion, Family, Constant | None]:
    """Carry the fit to a sample over to all the rows, on which the same prior holds."""
    family = constant.parameter.at(constant.rho) if constant else problem.family
    problem, near = replace(problem, family=family), sample.mode_near(family, rho)
    if near.aliased or near.separation or near.rows_at_edge:
        return LossExpansion.at_mode(problem, sample.penalties, rho, None), family, constant
    information = sample.point.information
    if isinstance(information, DenseInformation):  # which serves for the first step
        information = DenseInformation(
            information.matrix * len(problem.source) / len(sample.loss.source)
        )
        found = LossExpansion.at(problem, near, sample.penalties, rho, information)
        if found.distance < NEAR:
            return replace(found, rough=True), family, constant
    return LossExpansion.around(problem, near, sample.penalties, rho), family, constant
