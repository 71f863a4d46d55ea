"""The outer loop: parameters that are estimated between fits of the coefficients.

At the fitted coefficients, the gradient of the profile likelihood is the likelihood's own partial
derivative (the envelope theorem), so each step costs one fit from a warm start and one pass.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import InputError
from glmkit.families.base import Family
from glmkit.families.totals import OuterParameter, Search
from glmkit.linalg.cholesky import Cholesky
from glmkit.solver import constrained
from glmkit.solver.mode import find_mode
from glmkit.solver.objective import total_over
from glmkit.solver.penalty import NO_PENALTY
from glmkit.solver.problem import NoMaximum, Problem, Solution

# At rho: the score, which is NaN if there is no fit, and an information that need only be rough.
Derivatives: TypeAlias = Callable[[Floats], tuple[Floats | float, Floats | float]]

_ROUGH_ROWS, _MOST_ROUGH_ROWS = 1 << 14, 1 << 18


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
    search, profile = parameter.search, Profile(problem, parameter, near)
    rows, starts = max(_ROUGH_ROWS, 50 * len(problem.x)), None
    if problem.penalty is NO_PENALTY and rows <= _MOST_ROUGH_ROWS:
        few = source.subsample(rows)
        with suppress(NoMaximum, InputError):  # all the rows decide
            starts = (
                None if few is source else Profile(replace(problem, source=few), parameter).scan()
            )
    peaks = [maximise(profile.derivatives, start, search) for start in starts or profile.scan()]
    peak = max(peaks, key=lambda peak: profile.loglik(peak.rho)) if peaks[1:] else peaks[0]
    return profile.estimate(peak)


@dataclass(eq=False)
class Profile:
    """The likelihood of a family's constant, with the coefficients refitted at each value."""

    problem: Problem
    parameter: OuterParameter[Family]
    near: Solution | None = None
    _fits: dict[float, Solution] = field(default_factory=dict)

    def derivatives(self, rho: Floats) -> tuple[float, float]:
        problem, solution = self._refit(rho)
        # Rows that are fitted perfectly say nothing of the constant.
        total = problem.total(solution, finite=True)
        return self.parameter.derivatives(float(rho[0]), 2 * solution.loss, total)

    def loglik(self, rho: Floats) -> float:
        problem, solution = self._refit(rho)
        return problem.family.loglik(2 * solution.loss, problem.total(solution, finite=True))

    def scan(self) -> list[Floats]:
        """Return a point near each peak that could be the highest."""
        search = self.parameter.search
        grid = search.grid[:, None]
        rising = np.array([self.derivatives(rho)[0] > 0 for rho in grid])
        turns = ~rising & np.append(True, rising[:-1])
        turns[-1] |= rising[-1]
        rough = search._replace(accuracy=1e-2 * search.longest_step)
        peaks = [maximise(self.derivatives, rho, rough).rho for rho in grid[turns]]
        heights = np.array([self.loglik(rho) for rho in peaks] if peaks[1:] else [0])
        return [
            rho
            for rho, height in zip(peaks, heights, strict=True)
            if not height < heights.max() - 10
        ]

    def estimate(self, peak: Peak) -> tuple[Family, Solution]:
        problem, solution = self._refit(peak.rho)
        found = float(peak.rho[0]), float(peak.information[0, 0]), problem.total(solution)
        family = self.parameter.estimate(*found)
        if peak.rho[0] <= self.parameter.search.low:  # a bound may stand for a limit beyond it
            solution = find_mode(replace(problem, family=family), self.near)
        return family, replace(solution, factor=None)

    def _refit(self, rho: Floats) -> tuple[Problem, Solution]:
        key = float(rho[0])
        problem = replace(self.problem, family=self.parameter.at(key))
        if key not in self._fits:
            self._fits[key] = solution = find_mode(problem, self.near)
            self.near = self.near if solution.rows_at_edge else solution
        return problem, self._fits[key]
