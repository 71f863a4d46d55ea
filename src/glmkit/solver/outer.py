"""The outer loop: parameters that are estimated between fits of the coefficients.

At the fitted coefficients, the gradient of the profile likelihood is the likelihood's own partial
derivative (the envelope theorem), so each step costs one fit from a warm start and one pass.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import InputError
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.families.totals import OuterParameter, Search
from glmkit.linalg.cholesky import Cholesky
from glmkit.solver import constrained, warm_start
from glmkit.solver.mode import find_mode, finish
from glmkit.solver.newton import ACCURACY
from glmkit.solver.objective import total_over
from glmkit.solver.penalty import NO_PENALTY
from glmkit.solver.problem import NoMaximum, Problem, Solution
from glmkit.sources.base import Source
from glmkit.threads import single_blas_thread

# At rho: the score, which is NaN if there is no fit, and an information that need only be rough.
Derivatives: TypeAlias = Callable[[Floats], tuple[Floats | float, Floats | float]]

_ROUGH_ROWS, _MOST_ROUGH_ROWS = 1 << 13, 1 << 18
_ROUGH = 1e-4  # the accuracy of the coefficients during a scan,
_FIRST = 1e-5  # and at the start of a climb, whose first step moves them by more


class Peak(NamedTuple):
    rho: Floats
    score: Floats
    information: Floats


def maximise(derivatives: Derivatives, start: Floats, search: Search) -> Peak:
    """Run Newton's method within bounds, correcting the information by the change in the score."""

    def at(rho: Floats) -> Peak:
        score, information = derivatives(rho)
        return Peak(rho, np.atleast_1d(score), np.atleast_2d(information))

    here, before, longest = at(start), None, search.longest_step
    for _ in range(200):
        rho, score = here.rho, here.score
        free = np.where(score > 0, rho < search.high, (score < 0) & (rho > search.low))
        if not free.any():
            break
        information, step = _corrected(here, before)[np.ix_(free, free)], np.zeros(len(rho))
        factor = Cholesky.of(information)
        step[free] = factor.solve(score[free]) if factor else longest * np.sign(score[free])
        step *= min(1, longest / np.abs(step).max())
        if np.abs(step).max() < search.accuracy:
            break
        there = at(np.clip(rho + step, search.low, search.high))
        # Past the peak, it is known to lie within the step just taken.
        passed = not there.score @ step >= 0
        longest = 0.7 * np.abs(step).max() if passed else longest
        if np.isfinite(there.score).all():
            here, before = there, here
    return here


def _corrected(here: Peak, before: Peak | None) -> Floats:
    """Return the information after a BFGS update, which allows for the coefficients moving too."""
    if before is None:
        return here.information
    moved = here.rho - before.rho
    fell = before.score - here.score + (here.information - before.information) @ moved / 2
    pull = here.information @ moved
    if not (moved @ fell > 0 and moved @ pull > 0):
        return 0 * here.information
    lost, gained = np.outer(pull, pull) / (moved @ pull), np.outer(fell, fell) / (moved @ fell)
    return here.information - lost + gained


@np.errstate(all="ignore")
def fit(
    problem: Problem, near: Solution | None = None, earlier_rows: int = 0
) -> tuple[Family, Solution]:
    """Return the family, with any constant estimated on its profile likelihood, and the fit."""
    if problem.x.constraints:
        return constrained.fit(problem, near, partial(fit, earlier_rows=earlier_rows))
    family, source = problem.family, problem.source
    parameter = family.profiled and family.outer_parameter(
        total_over(source, family, []), earlier_rows
    )
    if not parameter:
        return family, replace(find_mode(problem, near), factor=None)
    profile = Profile(problem, parameter, near)
    rows, starts = max(_ROUGH_ROWS, 50 * len(problem.x)), None
    scannable = problem.penalty is NO_PENALTY and rows <= _MOST_ROUGH_ROWS
    if scannable and (few := source.subsample(rows)) is not source:
        with suppress(NoMaximum, InputError):  # all the rows decide
            starts = profile.scan_of(few)
    peaks = [profile.peak_from(start) for start in starts or profile.scan()]
    peak = max(peaks, key=lambda peak: profile.loglik(peak.rho)) if peaks[1:] else peaks[0]
    return profile.estimate(peak)


@dataclass(eq=False)
class Profile:
    """The likelihood of a family's constant, with the coefficients refitted at each value."""

    problem: Problem
    parameter: OuterParameter[Family]
    near: Solution | None = None
    _fits: dict[float, Solution] = field(default_factory=dict)
    _approached: dict[float, Solution] = field(default_factory=dict)  # of the coefficients alone

    def derivatives(self, rho: Floats, accuracy: float = ACCURACY) -> tuple[float, float]:
        if near := self._approach(float(rho[0]), accuracy):
            return self.parameter.derivatives(float(rho[0]), np.nan, self.problem.total(near))
        problem, solution = self._refit(rho)
        # Rows that are fitted perfectly say nothing of the constant.
        total = problem.total(solution, finite=True)
        return self.parameter.derivatives(float(rho[0]), 2 * solution.loss, total)

    def peak_from(self, start: Floats) -> Peak:
        def derivatives(rho: Floats) -> tuple[float, float]:
            return self.derivatives(rho, _FIRST if rho is start else ACCURACY)

        return maximise(derivatives, start, self.parameter.search)

    def loglik(self, rho: Floats) -> float:
        problem, solution = self._refit(rho)
        return problem.family.loglik(2 * solution.loss, problem.total(solution, finite=True))

    def scan(self) -> list[Floats]:
        """Return a point near each peak that could be the highest."""
        search = self.parameter.search
        grid, roughly = search.grid[:, None], cache(self._roughly)
        rising = np.array([roughly(rho)[0] > 0 for rho in search.grid])
        turns = ~rising & np.append(True, rising[:-1])
        turns[-1] |= rising[-1]
        rough = search._replace(accuracy=1e-2 * search.longest_step)
        peaks = [maximise(lambda rho: roughly(rho[0]), rho, rough).rho for rho in grid[turns]]
        heights = np.array([self.loglik(rho) for rho in peaks] if peaks[1:] else [0])
        return [
            rho
            for rho, height in zip(peaks, heights, strict=True)
            if not height < heights.max() - 10
        ]

    def scan_of(self, few: Source) -> list[Floats]:
        """Scan on a few of the rows, and keep their fit to start from if it can stand for all."""
        smaller = Profile(replace(self.problem, source=few), self.parameter)
        starts, near, source = smaller.scan(), smaller.near, self.problem.source
        if self.near or not (near and _is_regular(near)) or near.aliased or len(starts) > 1:
            return starts
        if (sample := source.sample()) and len(sample) > len(few):
            few, family = sample, self.parameter.at(float(starts[0][0]))
            loss, coords = replace(self.problem, source=few, family=family).at(near)
            point = loss.at(coords, Curvature.OBSERVED, with_loss=False)
            if not (factor := point.information.cholesky()):
                return starts
            b = loss.basis.coefficients(coords + factor.solve(point.score))
            near = replace(near, coefficients=b, factor=factor)
        assert near.factor is not None
        self.near = replace(near, factor=near.factor.times(len(source) / len(few)))
        return starts

    def estimate(self, peak: Peak) -> tuple[Family, Solution]:
        problem, solution = self._refit(peak.rho)
        found = float(peak.rho[0]), float(peak.information[0, 0]), problem.total(solution)
        family = self.parameter.estimate(*found)
        if peak.rho[0] <= self.parameter.search.low:  # a bound may stand for a limit beyond it
            solution = find_mode(replace(problem, family=family), self.near)
        return family, replace(solution, factor=None)

    def _roughly(self, rho: float) -> tuple[float, float]:
        return self.derivatives(np.array([rho]), _ROUGH)

    def _refit(self, rho: Floats) -> tuple[Problem, Solution]:
        key = float(rho[0])
        problem = replace(self.problem, family=self.parameter.at(key))
        if key not in self._fits:
            near = self._approached.get(key)
            solution = finish(problem, near) if near else find_mode(problem, self.near)
            self._fits[key] = solution
            self.near = self.near if solution.rows_at_edge else solution
        return problem, self._fits[key]

    def _approach(self, rho: float, accuracy: float) -> Solution | None:
        """Return the coefficients at rho, if on many rows the score alone leads to them."""
        problem, near = replace(self.problem, family=self.parameter.at(rho)), self.near
        family, many = problem.family, len(problem.source) >= warm_start.MANY_ROWS
        plain = problem.penalty is NO_PENALTY and family.exact_limits and not family.has_edge
        if rho in self._fits or not (many and plain and near and _is_regular(near)):
            return None
        loss, coords = problem.at(near)
        with single_blas_thread():
            coords, arrived = warm_start.quasi_newton_passes(loss, coords, near.factor, accuracy)
        if not arrived:
            return None
        self.near = replace(near, coefficients=loss.basis.coefficients(coords))
        if accuracy <= ACCURACY:
            self._approached[rho] = self.near
        return self.near


def _is_regular(solution: Solution) -> bool:
    """Tell whether a fit is finite and off any edge, and has the factor of its information."""
    return bool(solution.factor and not (solution.separation or solution.rows_at_edge))
