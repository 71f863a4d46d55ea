"""Fit random effects beside smooths. All are quadratic penalties, whose strengths REML chooses."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.families.totals import Total
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.constraints import Constraints
from glmkit.mixed import identifiability, search, shapes
from glmkit.mixed.convex import Convexified
from glmkit.mixed.estimates import MixedFit, estimates
from glmkit.mixed.fit import Maximum, is_normal_linear
from glmkit.mixed.layout import Layout
from glmkit.mixed.marginal import Elimination, Point
from glmkit.mixed.parameters import Parameters
from glmkit.mixed.products import RandomMatrix
from glmkit.mixed.restarts import highest_climb
from glmkit.mixed.rows import Conditional, Direction, FixedSums, RowState, Totals
from glmkit.mixed.start import without_absorbing
from glmkit.mixed.system import System
from glmkit.mixed.working import DeterminantSlope, WorkingMarginal, about_zero
from glmkit.smoothing.fit import choose
from glmkit.smoothing.iteration import (
    NEAR,
    Proposal,
    converge,
    dispersion_df,
    least_loss,
    tolerance_for,
)
from glmkit.smoothing.penalty import Smoothed
from glmkit.smoothing.reml import LINE, Penalties
from glmkit.solver.objective import Loss, total_over
from glmkit.solver.problem import NoMaximum, Problem
from glmkit.sources.base import Block, Rows

_LONGEST = 2.0  # step towards the mode, with no units


@np.errstate(all="ignore")
def fit(problem: Problem, layout: Layout, roughness: Floats) -> MixedFit:
    """Return the fit, starting from the one with no random effects. It takes no other penalty."""
    family, fixed, penalties, rho, constant = choose(problem, roughness)
    family = constant.parameter.at(constant.rho) if constant else family
    loss, beta = without_absorbing(*replace(problem, family=family).at(fixed))
    of_coords = replace(penalties, penalized=penalties.penalized[loss.basis.columns])
    none = np.zeros(layout.size)
    parameters = Parameters.suiting(layout, Conditional(loss, layout, beta, none).typical_gram())
    start = _Expansion(
        loss, parameters, of_coords, np.append(parameters.identity(), rho), beta, none
    )
    start.check_identified()
    tolerance = tolerance_for(problem.source)
    try:
        found, variances, constant = converge(start.near_mode(), family, constant, tolerance)
    except NoMaximum:
        start = replace(start, convexified=True)
        found, variances, constant = converge(start.near_mode(), family, constant, tolerance)
        if family.exact_limits:  # whose information is seldom negative so near the mode
            with suppress(NoMaximum):
                exact = replace(found, convexified=False).near_mode()
                found, variances, constant = converge(
                    exact, exact.loss.family, constant, tolerance, thorough=False
                )
    family = constant.estimate(found.total) if constant else problem.family
    found = found.moved(family, variances).near_mode(1e-7)
    peak, rho = found.peak()
    within = (given := problem.x.constraints) and given.with_rows(
        loss.basis.functionals(given.rows)
    )
    if binds := within and not within.allow(peak.point.beta):
        found, peak = found.within(within, peak, rho)
    held = replace(problem, family=family.with_fixed_constant())
    penalty = Smoothed(penalties.strengths(rho))
    _, solution, effects = shapes.conditioned(
        held, estimates(held, Maximum(held.family, fixed, peak))
    )
    if family.free_dispersion and (
        binds or not family.least_squares
    ):  # standard errors take Pearson's
        edf = len(beta) - solution.held - penalty.strengths @ solution.covariance.errors() ** 2
        edf += sum(effects.edf(solution.covariance.times(effects.dispersion)))
        phi, point = solution.pearson / (found.total(lambda row: 1.0) - edf), peak.point
        point = replace(point, dispersion=phi, u=point.u * math.sqrt(point.dispersion / phi))
        peak = peak._replace(point=point)
        _, solution, effects = shapes.conditioned(
            held, estimates(held, Maximum(held.family, fixed, peak))
        )
    value = float(penalty.strengths @ solution.coefficients**2) / 2
    solution = replace(solution, penalty=penalty, penalty_value=value)
    effects = replace(effects, loglik=found.loglik, reml=False, convexified=found.convexified)
    if not is_normal_linear(family):  # the variances are REML's, and so have no bias to allow for
        effects = replace(effects, reml_step=np.zeros(len(effects.log_dispersion_errors)))
    return MixedFit(family, solution, effects)


@dataclass(frozen=True, eq=False)
class _Expansion:
    """The `Expansion` of a mixed model. Its variance parameters are theta and then rho."""

    loss: Loss
    parameters: Parameters
    penalties: Penalties
    variances: Floats
    beta: Floats
    u: Floats
    convexified: bool = False
    constraints: Constraints | None = None  # on the mode, once the variances are held

    def near_mode(self, distance: float = NEAR) -> _Expansion:
        """Take Newton's steps in the coefficients and the effects together until they are short."""
        here = self
        for count in range(100):
            # A convexified working model would take many rounds to go the rest of the way.
            short = min(distance, 1e-4) if self.convexified and count < 20 else distance
            mode = (replace(here, convexified=False) if here.convexified else here)._mode
            mode = mode or (here if here.convexified else replace(here, convexified=True))._mode
            if not (mode and math.isfinite(here._penalized_loss)):
                break
            beta, u = mode.beta, mode.u * math.sqrt(mode.dispersion)
            if (size := here._size(beta, u)) < short and here._mode:
                return here
            for share in min(1, _LONGEST / size) * 0.5 ** np.arange(30):
                towards = here.beta + share * (beta - here.beta), here.u + share * (u - here.u)
                there = replace(here, beta=towards[0], u=towards[1])
                if there._penalized_loss <= here._penalized_loss + 1e-11 * here._totals.magnitude:
                    break
            else:
                break
            here = there
        raise NoMaximum(len(self.beta))

    def moved(self, family: Family, variances: Floats) -> _Expansion:
        theta, rho = np.split(variances, [len(self.parameters)])
        rho = np.clip(rho, LINE, self.penalties.highest)
        found = replace(
            self, loss=replace(self.loss, family=family), variances=np.append(theta, rho)
        )
        if isinstance(mode := self._working.given(theta, rho, Curvature.NONE), Point):
            predicted = replace(found, beta=mode.beta, u=mode.u * math.sqrt(mode.dispersion))
            if self._size(mode.beta, predicted.u, mode.system) < _LONGEST:
                found = predicted if math.isfinite(predicted._penalized_loss) else found
        return found.near_mode()

    def rescaled(self, variances: Floats, ratio: float) -> Floats:
        theta, rho = np.split(variances, [len(self.parameters)])
        return np.append(theta * math.sqrt(ratio), np.log1p(np.expm1(rho) * ratio))

    def proposal(self, thorough: bool) -> Proposal:
        working = replace(self._with_slope, thorough=thorough)
        start, tolerance = search.off_boundary(self.parameters, self._theta), 1e-11
        if thorough:
            result = highest_climb(*search.scaled_start(working, np.empty(0)), tolerance)[1]
        else:
            result = search.climb(working, start, tolerance)
        if getattr(result.point, "singular", False):
            raise NoMaximum(len(self.beta))
        theta, mode = result.coords, self._mode
        assert mode is not None
        gain = working.given(self._theta, self._rho, Curvature.NONE).value - result.point.value
        distance = self._size(mode.beta, mode.u * math.sqrt(mode.dispersion))
        return Proposal(np.append(theta, working.best_rho(theta)), abs(gain) + distance**2)

    @cached_property
    def total(self) -> Total:
        layout, effects, loss = self.parameters.layout, self._effects, self.loss
        raw_coefficients = loss.basis.x.raw_coefficients(loss.basis.coefficients(self.beta))

        def with_effects(block: Block) -> Rows:
            z = RandomMatrix(layout, block.groups)  # type: ignore[arg-type]
            offsets = block.rows.plus_offsets(z.matvec(effects, len(raw_coefficients)))
            return replace(block.rows, offset=offsets)

        return total_over(loss.source.amended(with_effects), loss.family, raw_coefficients)

    @property
    def deviance(self) -> float:
        return 2 * self._penalized_loss * (1 + self._unpenalized / self._df if self._df else 1)

    def determinant_change(self, family: Family) -> float:
        other = replace(self, loss=replace(self.loss, family=family))
        return other._half_log_determinant(self._slope) - self._half_log_determinant(self._slope)

    def check_identified(self) -> None:
        """Raise if the coefficients that have no penalty fit each level of some group."""
        fixed, free = self._rows.fixed_sums(), ~self.penalties.penalized
        if factor := Cholesky.of(fixed.gram[np.ix_(free, free)]):
            explained = ((factor.inverse().factor.T @ fixed.cross[free]) ** 2).sum(axis=0)
            identifiability.check_against_fixed(
                self.parameters.layout, self._totals.gram, explained
            )

    def peak(self) -> tuple[search.Peak, Floats]:
        """Return the working model's peak, with the expected information, and its smoothness."""
        result = search.climb(self._with_slope, self._theta, 1e-11)
        peak = search.settle(self._with_slope, result, satterthwaite=True)
        assert isinstance(peak.objective, WorkingMarginal)
        rho = peak.objective.best_rho(peak.point.coords)
        return peak._replace(point=self._as_reported(peak.point, rho)), rho

    def within(
        self, constraints: Constraints, peak: search.Peak, rho: Floats
    ) -> tuple[_Expansion, search.Peak]:
        """Move the mode within some constraints, with the variances held at the peak's."""
        point, parameters = peak.point, peak.objective.parameters
        found = replace(self, parameters=parameters, variances=np.append(point.coords, rho))
        found = replace(found._at(point), constraints=constraints)
        if not (start := found._mode):
            raise NoMaximum(len(self.beta))
        found = found._at(start).near_mode(1e-7)
        assert found._mode is not None
        return found, peak._replace(point=found._as_reported(found._mode, rho))

    def _at(self, point: Point) -> _Expansion:
        return replace(self, beta=point.beta, u=point.u * math.sqrt(point.dispersion))

    def _as_reported(self, point: Point, rho: Floats) -> Point:
        """Return the point with the expected information."""
        family = self.loss.family
        if not (family.canonical or family.least_squares or self.convexified):

            def expected(rows: RowState) -> Floats:
                return family.derivatives(rows.block.rows.y, rows.eta, Curvature.EXPECTED)[1]

            sums, gram = self._rows.weighted_sums(expected, with_gram=True)
            sums = sums._replace(gram=sums.gram + np.diag(self.penalties.strengths(rho)))
            if system := System.of(point.system.layout, point.system.roots, gram):
                point = replace(point, system=system, elimination=Elimination.of(system, sums))
        return point

    @property
    def loglik(self) -> float:
        """Laplace's approximation with the effects integrated out, but not the coefficients."""
        assert self._mode is not None
        deviance = 2 * self._totals.loss + float(self.u @ self.u)
        determinant = self._mode.system.factor.log_determinant
        return self.loss.family.loglik(deviance, self.total) - determinant / 2

    @property
    def _theta(self) -> Floats:
        return self.variances[: len(self.parameters)]

    @property
    def _rho(self) -> Floats:
        return self.variances[len(self.parameters) :]

    @cached_property
    def _effects(self) -> Floats:
        return self.parameters.layout.times(self.parameters.roots(self._theta), self.u)

    @cached_property
    def _rows(self) -> Conditional:
        loss, family = self.loss, self.loss.family
        loss = replace(loss, family=Convexified(family.link, family)) if self.convexified else loss
        return Conditional(loss, self.parameters.layout, self.beta, self._effects)

    @cached_property
    def _totals(self) -> Totals:
        return self._rows.totals()

    @cached_property
    def _penalized_loss(self) -> float:
        squares = self.penalties.strengths(self._rho) @ self.beta**2 + self.u @ self.u
        return self._totals.loss + float(squares) / 2

    @property
    def _unpenalized(self) -> int:
        return int((~self.penalties.penalized).sum())

    @cached_property
    def _df(self) -> float | None:
        if not (family := self.loss.family).free_dispersion:
            return None
        return dispersion_df(family, 2 * self._penalized_loss, self._unpenalized, self.total)

    @cached_property
    def _working(self) -> WorkingMarginal:
        """The working model, as if the information did not move with the point."""
        layout, totals = self.parameters.layout, self._totals
        pulled = layout.pattern.multiply(totals.gram, self._effects)
        sums: tuple[Totals, FixedSums] = about_zero(
            totals, self._rows.fixed_sums(), self._effects, pulled
        )
        return WorkingMarginal(
            self.loss,
            self.parameters,
            True,
            self._df,
            self.beta,
            *sums,
            least_loss(self.loss.family, self._penalized_loss),
            penalties=self.penalties,
            slope=DeterminantSlope(np.zeros(layout.size), np.zeros(len(self.beta))),
            rho=self._rho,
        )

    @cached_property
    def _with_slope(self) -> WorkingMarginal:
        return replace(self._working, slope=self._slope, _found={})

    @cached_property
    def _mode(self) -> Point | None:
        """The end of Newton's step, unless the information is not positive definite."""
        found = self._working.given(self._theta, self._rho, Curvature.NONE)
        if not isinstance(found, Point):
            return None
        return shapes.projected(found, self.constraints) if self.constraints else found

    @cached_property
    def _slope(self) -> DeterminantSlope:
        mode, basis = self._mode, self.loss.basis
        if self.loss.family.least_squares or not (mode and mode.elimination):
            return self._working.slope
        system = mode.system
        if not (restriction := mode.elimination.restricted(system, len(basis))):
            return self._working.slope
        each = (basis.x.raw_coefficients(basis.coefficients(x)) for x in restriction.root.T)
        directions = list(map(Direction, each, system.effects(restriction.moves)))
        covariance = system.layout.sandwiched(system.roots, system.inverse)
        of_effects, of_beta = self._rows.determinant_sums(
            covariance, directions, lambda rows: 0 * rows.score, observed=False
        )
        return DeterminantSlope(of_effects, -of_beta)

    def _half_log_determinant(self, slope: DeterminantSlope) -> float:
        """Return that of the joint information, carried along the slope to the mode."""
        mode = self._mode
        if not (mode and mode.elimination and (factor := Cholesky.of(mode.elimination.schur))):
            raise NoMaximum(len(self.beta))
        effects = mode.system.effects(mode.u) * math.sqrt(mode.dispersion)
        moved = float(slope.in_beta @ mode.beta + slope.in_effects @ effects)
        return (mode.system.factor.log_determinant + factor.log_determinant) / 2 + moved

    def _size(self, beta: Floats, u: Floats, system: System | None = None) -> float:
        """Return the distance to another point, with no units."""
        roots = system.roots if system else self.parameters.roots(self._theta)
        change = self.parameters.layout.times(roots, u) - self._effects
        scale = np.abs(self.beta).max(initial=self.loss.unit)
        return max(self.loss.size(beta - self.beta, self.beta), np.abs(change).max() / scale)
