"""The loss of a model with no random effects, expanded to a quadratic about its penalized mode."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.families.totals import Total
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.information import Information
from glmkit.smoothing.iteration import (
    NEAR,
    Proposal,
    dispersion_df,
    least_loss,
)
from glmkit.smoothing.penalty import Smoothed
from glmkit.smoothing.reml import LINE, Penalties, WorkingModel
from glmkit.solver import warm_start
from glmkit.solver.determinant import determinant_change, determinant_slope
from glmkit.solver.mode import find_mode
from glmkit.solver.newton import SecantSteps, newton
from glmkit.solver.objective import Evaluation, Loss
from glmkit.solver.problem import NoMaximum, Problem, Solution

_STILL = 0.01  # a step, with no units, over which the information of many rows hardly changes
_PATIENCE = 40  # Newton steps towards the mode for a new smoothness
_LEVERAGE_ROWS = 1 << 13  # in larger data, the slope of the determinant is small and is sampled


@dataclass(frozen=True, eq=False)
class LossExpansion:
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
    ) -> LossExpansion:
        smoothed = replace(problem, penalty=Smoothed(penalties.strengths(rho)))
        if near and not (problem.family.exact_limits or problem.family.has_edge):
            near = _approached(smoothed, near)
        return cls.at(problem, find_mode(smoothed, near), penalties, rho)

    @classmethod
    def at(
        cls,
        problem: Problem,
        near: Solution,
        penalties: Penalties,
        rho: Floats,
        information: Information | None = None,
    ) -> LossExpansion:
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
    ) -> LossExpansion:
        """Return the expansion at a predicted mode or, if that was a poor guess, at the mode."""
        found = cls.at(problem, near, penalties, rho)
        if found.point.valid and found.distance < NEAR and not near.rows_at_edge:
            return found
        return cls.at_mode(problem, penalties, rho, safe or near)

    def moved(self, family: Family, variances: Floats) -> LossExpansion:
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

    def is_above(self, other: LossExpansion) -> bool:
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
        given = point.coords, point.loss, point.score, point.information, slope, self._df
        return WorkingModel.of(penalties, *given, least_loss(self.loss.family, self._deviance / 2))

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


def _approached(problem: Problem, near: Solution) -> Solution:
    """Return a start next to the mode, or give up soon, since the likelihood may have no bound."""
    loss, coords = problem.at(near)
    objective = problem.penalty.added_to(loss)
    if not (start := objective.at(coords, Curvature.OBSERVED)).valid:
        return near
    result = newton(objective, start, SecantSteps(objective, 1e-2), _PATIENCE)
    b = loss.basis.coefficients(result.point.coords)
    if result.iterations == _PATIENCE:
        raise NoMaximum(int(np.abs(b - near.coefficients).argmax()))
    return replace(near, coefficients=b)
