"""Fit a model with smooths, starting from the fit in which each is a straight line."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import InputError
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.families.totals import OuterParameter, Total
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.covariance import scatter
from glmkit.linalg.information import DenseInformation, Information
from glmkit.smoothing.iteration import (
    NEAR,
    Constant,
    Proposal,
    converge,
    dispersion_df,
    tolerance_for,
)
from glmkit.smoothing.penalty import Smoothed
from glmkit.smoothing.reml import LINE, Penalties, WorkingModel
from glmkit.solver import outer, warm_start
from glmkit.solver.determinant import determinant_change, determinant_slope
from glmkit.solver.face import Reduction, of_shape
from glmkit.solver.mode import find_mode
from glmkit.solver.objective import Evaluation, Loss, total_over
from glmkit.solver.penalty import NO_PENALTY
from glmkit.solver.problem import NoMaximum, Problem, Solution
from glmkit.threads import single_blas_thread

_STILL = 0.01  # a step, with no units, over which the information of many rows hardly changes
_GUESS_ROWS = 1 << 11  # for a first guess at a family's constant
_SECOND_ROUNDS = 5  # of the search for another peak
_LEVERAGE_ROWS = 1 << 13  # in larger data, the slope of the determinant is small and is sampled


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
    penalty = Smoothed(penalties.strengths(rho), problem.penalty)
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
        again = _Expansion.at_mode(expansion.problem, expansion.penalties, rho, None)
        expansion, rho, constant = converge(again, family, constant, tolerance, thorough=False)
    family = constant.estimate(expansion.total) if constant else problem.family
    return Smoothness(family, expansion.mode_near(family, rho), expansion.penalties, rho, constant)


def _start(problem: Problem, roughness: Floats) -> tuple[_Expansion, Family, Constant | None]:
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
    first = _Expansion(problem, near, penalties, np.ones(len(penalties)), loss, point)
    if family.least_squares:
        return first, family, constant
    thorough = not family.exact_limits  # whose later rounds are not
    rho = first.working.best(first.variances, thorough).rho if first.working else first.variances
    resumed = family.exact_limits and not straight.rows_at_edge
    return _Expansion.at_mode(problem, penalties, rho, near if resumed else None), family, constant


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


def _from_rough_curves(found: _Expansion) -> _Expansion | None:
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
    problem: Problem, sample: _Expansion, rho: Floats, constant: Constant | None
) -> tuple[_Expansion, Family, Constant | None]:
    """Carry the fit to a sample over to all the rows, on which the same prior holds."""
    family = constant.parameter.at(constant.rho) if constant else problem.family
    problem, near = replace(problem, family=family), sample.mode_near(family, rho)
    if near.aliased or near.separation or near.rows_at_edge:
        return _Expansion.at_mode(problem, sample.penalties, rho, None), family, constant
    information = sample.point.information
    if isinstance(information, DenseInformation):  # which serves for the first step
        information = DenseInformation(
            information.matrix * len(problem.source) / len(sample.loss.source)
        )
        found = _Expansion.at(problem, near, sample.penalties, rho, information)
        if found.distance < NEAR:
            return replace(found, rough=True), family, constant
    return _Expansion.around(problem, near, sample.penalties, rho), family, constant


@dataclass(frozen=True, eq=False)
class _Expansion:
    """The `Expansion` of a model with no random effects. Its variance parameters are rho."""

    problem: Problem
    near: Solution  # with the basis and any separation
    penalties: Penalties
    variances: Floats
    loss: Loss
    point: Evaluation  # without the penalty
    rough: bool = False  # whether its information is only a sample's

    @classmethod
    def at_mode(
        cls, problem: Problem, penalties: Penalties, rho: Floats, near: Solution | None
    ) -> _Expansion:
        smoothed = replace(problem, penalty=Smoothed(penalties.strengths(rho)))
        return cls.at(problem, find_mode(smoothed, near), penalties, rho)

    @classmethod
    def at(
        cls,
        problem: Problem,
        near: Solution,
        penalties: Penalties,
        rho: Floats,
        information: Information | None = None,
    ) -> _Expansion:
        """Return the expansion at a solution. Any `information` from near by saves summing it."""
        loss, coords = problem.at(near)
        if information is None:
            point = loss.at(coords, Curvature.OBSERVED)
        elif problem.family.free_dispersion:
            point = replace(loss.at(coords), information=information)
        else:  # nothing then depends on the loss itself
            point = replace(loss.score(coords), loss=0.0, information=information)
        return cls(problem, near, penalties, rho, loss, point)

    @classmethod
    def around(
        cls,
        problem: Problem,
        near: Solution,
        penalties: Penalties,
        rho: Floats,
        safe: Solution | None = None,
    ) -> _Expansion:
        """Return the expansion at a predicted mode or, if that was a poor guess, at the mode."""
        found = cls.at(problem, near, penalties, rho)
        if found.point.valid and found.distance < NEAR and not near.rows_at_edge:
            return found
        return cls.at_mode(problem, penalties, rho, safe or near)

    def moved(self, family: Family, variances: Floats) -> _Expansion:
        rho = np.clip(variances, LINE, self.penalties.highest)
        problem, near = replace(self.problem, family=family), self._predicted(rho)
        coords = self.point.coords
        moved = self.loss.size(self.loss.basis.coordinates(near.coefficients) - coords, coords)
        if moved < _STILL and family is self.problem.family and self._is_large and not self.rough:
            return self.at(problem, near, self.penalties, rho, self.point.information)
        try:
            return self.around(problem, near, self.penalties, rho, self.near)
        except NoMaximum:  # a curve so free that it fits some rows exactly
            if np.abs(rho - self.variances).max() < 1:
                raise
            return self.moved(family, self.variances + (rho - self.variances) / 4)

    def rescaled(self, variances: Floats, ratio: float) -> Floats:
        return np.log1p(np.expm1(variances) * ratio)

    def is_above(self, other: _Expansion) -> bool:
        """Tell whether the restricted likelihood is clearly higher here than there."""
        return self._criterion(other._df) < other._criterion(other._df) - 1e-2

    def _criterion(self, df: float | None) -> float:
        if not (factor := self._current) or self.near.rows_at_edge:
            return np.nan
        strengths, step = self._strengths(self.variances), self._step(self.variances, factor)
        loss = (self._deviance - step @ (self.point.score - strengths * self.point.coords)) / 2
        loss = df * np.log(loss) / 2 if df else loss
        return float(loss + (factor.log_determinant - np.log(strengths[strengths > 0]).sum()) / 2)

    def mode_near(self, family: Family, rho: Floats) -> Solution:
        """Return a start for the last search for the mode, which in large data is all but there."""
        near, factor = self._predicted(rho), self._factor(rho)
        if factor and self._is_large and not family.least_squares:
            loss, coords = replace(self.problem, family=family).at(near)
            loss = Smoothed(self.penalties.strengths(rho)).within(loss)
            coords, _ = warm_start.quasi_newton_passes(loss, coords, factor)
            near = replace(near, coefficients=loss.basis.coefficients(coords))
        return near

    def proposal(self, thorough: bool) -> Proposal:
        if not (working := self.working):
            return Proposal(self.variances, 0.0)
        if self.rough or self.problem.family.least_squares:  # which is its own working model
            return Proposal(working.best(self.variances, thorough).rho, np.inf if self.rough else 0)
        if self._current:
            working = (self._working(self._determinant_slope) or working).tangent_at(self.variances)
        thorough &= self.problem.family.exact_limits  # in a mixture, the expansion holds only here
        here, best = working.at(self.variances), working.best(self.variances, thorough)
        gain = here.value - best.value if np.isfinite(here.value) else 0.0
        gain += 0 if self.near.rows_at_edge else self.distance**2
        return Proposal(best.rho, gain)

    @cached_property
    def total(self) -> Total:
        return self.problem.total(self.near, finite=True)

    @property
    def deviance(self) -> float:
        return self._deviance * (1 + self._unpenalized / self._df if self._df else 1)

    def determinant_change(self, family: Family) -> float:
        if not (factor := self._current):
            return 0.0
        loss, share = self._sampled
        adjoint = factor.solve(self._determinant_slope)
        moved = replace(self.loss, family=family).score(self.point.coords).score - self.point.score
        direct = determinant_change(loss, self.point.coords, factor, family) / share
        return direct + float(adjoint @ moved)

    @cached_property
    def working(self) -> WorkingModel | None:
        """The working model, as if the information did not move with the coefficients."""
        return self._working(np.zeros(len(self.loss.basis)))

    @cached_property
    def distance(self) -> float:
        """The length of Newton's step to the mode, with no units."""
        if not self._current:
            return np.inf
        return self.loss.size(self._step(self.variances, self._current), self.point.coords)

    def _working(self, slope: Floats) -> WorkingModel | None:
        point, penalized = self.point, self.penalties.penalized[self.loss.basis.columns]
        penalties = replace(self.penalties, penalized=penalized)
        return WorkingModel.of(
            penalties, point.coords, point.loss, point.score, point.information, slope, self._df
        )

    def _strengths(self, rho: Floats) -> Floats:
        return self.penalties.strengths(rho)[self.loss.basis.columns]

    def _factor(self, rho: Floats) -> Cholesky | None:
        return self.point.information.plus_diagonal(self._strengths(rho)).cholesky()

    @cached_property
    def _current(self) -> Cholesky | None:
        return self._factor(self.variances)

    def _step(self, rho: Floats, factor: Cholesky) -> Floats:
        return factor.solve(self.point.score - self._strengths(rho) * self.point.coords)

    def _predicted(self, rho: Floats) -> Solution:
        """Return the working model's mode."""
        if self.near.rows_at_edge or not (factor := self._factor(rho)):
            return self.near
        coords = self.point.coords + self._step(rho, factor)
        return replace(self.near, coefficients=self.loss.basis.coefficients(coords))

    @cached_property
    def _sampled(self) -> tuple[Loss, float]:
        """The loss of the rows whose leverages are found, and their share of all."""
        source = self.loss.source
        few = source.subsample(_LEVERAGE_ROWS) if self._is_large else source
        return replace(self.loss, source=few), len(few) / len(source)

    @cached_property
    def _determinant_slope(self) -> Floats:
        assert self._current is not None
        loss, share = self._sampled
        slope = determinant_slope(loss, self.point.coords, self._current, Curvature.OBSERVED)
        return np.nan_to_num(slope / share, posinf=0, neginf=0)

    @property
    def _is_large(self) -> bool:
        return self.loss.source.sample() is not None

    @property
    def _unpenalized(self) -> int:
        return len(self.loss.basis) - int(self.penalties.penalized.sum())

    @property
    def _deviance(self) -> float:
        return 2 * self.point.loss + float(self._strengths(self.variances) @ self.point.coords**2)

    @cached_property
    def _df(self) -> float | None:
        return dispersion_df(self.problem.family, self._deviance, self._unpenalized, self.total)
