"""Intervals from the profile of a mixed model's marginal likelihood.

Each quantity is held by one linear restriction, while all the other parameters are fitted again.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.families.likelihood import Curvature
from glmkit.inference import variances, wald
from glmkit.linalg.cholesky import Cholesky
from glmkit.mixed.marginal import impossible
from glmkit.mixed.penalized import PenalizedMarginal
from glmkit.mixed.search import off_boundary
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.model.marginal import AtEstimate, marginal_of, theta_of
from glmkit.solver.feasible import descend_within
from glmkit.solver.newton import descent_factor
from glmkit.solver.objective import Evaluation, Objective
from glmkit.solver.subspace import Within
from glmkit.threads import single_blas_thread

_GAIN = 1e-7  # in the log-likelihood, below which a descent ends
_EFFORT = 120  # the evaluations in one descent
_FAILURES = 3  # descents that reach no minimum, after which a limit is given up
_NEAR = 1e-3  # of the root of the deviance to its target, after which one secant step is enough


class Least(NamedTuple):
    coords: Floats
    value: float  # infinite if the start was impossible
    reached: bool  # if not, the value only bounds the minimum


def least(objective: PenalizedMarginal, start: Floats, directions: Floats | None = None) -> Least:
    """Return the minimum over start + directions @ anything; by default, over all coordinates."""
    directions = np.eye(len(start)) if directions is None else directions
    within = Within(_Budgeted(objective), start, directions)
    constraints = within.constraints(objective.loss.basis.constraints)
    result = descend_within(constraints, within, np.zeros(directions.shape[1]), _GAIN, 10)
    if not result.point.valid:
        return Least(start, math.inf, False)
    # A mode is found only as closely as the move to it deserves, and a null move deserves most.
    end = objective.at(within.placed(result.point.coords))
    reached = end.valid and abs(float(result.step.direction @ result.point.score)) < _NEAR
    return Least(within.placed(result.coords), end.value if end.valid else math.inf, reached)


@dataclass(eq=False)
class _Budgeted:
    """An objective that ends a descent which is getting nowhere, by becoming impossible."""

    objective: Objective
    effort: int = 0
    longest_step = 1.0

    def at(self, coords: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        if self.effort > _EFFORT:
            return impossible(coords)
        point = self.objective.at(coords, curvature)
        self.effort += 1 if point.valid else 30  # a mode that is not found has taken many passes
        return point

    def size(self, step: Floats, coords: Floats) -> float:
        return self.objective.size(step, coords)


@np.errstate(all="ignore")
@single_blas_thread()
def of_coefficients(
    estimate: Estimate, model_frame: ModelFrame, level: float, which: Integers
) -> Floats:
    """Return the limits of these coefficients, by maximum likelihood even after REML."""
    predictors, critical = estimate.predictors, wald.quantile(level, math.inf)
    assert estimate.random is not None
    # A sub-model's limit may be left as another coefficient moves, but not with its own effects,
    # whose variance nothing there identifies.
    stays_infinite = len(predictors.roles) == 1 or estimate.random.layout.predictors != [0]

    @cache
    def profile(finite: bool) -> _Profile:
        if finite:
            return _Profile.around(marginal_of(estimate, model_frame), critical)
        objective, coords = marginal_of(estimate, model_frame, released=True)
        inside = least(objective, off_boundary(objective.parameters, coords))
        return replace(profile(True), objective=objective, centre=inside)

    found = np.full((len(which), 2), np.nan)
    for k, j in enumerate(which):
        if not estimate.aliased[j]:
            known = estimate.limits[j]
            each = profile(not estimate.solution.separation or (stays_infinite and known == 0))
            row = predictors.original()[predictors.shown[[j]]].toarray()
            basis = each.objective.loss.basis
            (a,) = basis.functionals(np.pad(row, [(0, 0), (0, len(basis.x) - row.size)]))
            a = np.pad(a, (0, len(each.objective.parameters)))
            if known == 0:
                each = replace(each, critical=critical_root(estimate, row, level))
            low, high = estimate.restrictions.ranges[:, predictors.shown[j]]
            found[k, 0] = -each.of_linear(-a, -low) if known >= 0 else -np.inf
            found[k, 1] = each.of_linear(a, high) if known <= 0 else np.inf
    return found


def critical_root(estimate: Estimate, functional: Floats, level: float) -> float:
    """Return the root of the deviance at the limits, which allows for there being few levels.

    If a variance with nu degrees of freedom is fitted again, the deviance is nu log(1 + t^2 / nu).
    A normal response keeps the usual chi-square, and has REML's t intervals in its table.
    """
    z = wald.quantile(level, math.inf)
    if not estimate.random or estimate.random.reml_step is None:
        return float(z)
    t = wald.quantile(level, estimate.df_of(functional)[0])
    nu = np.clip(2 / (estimate.variance_errors(functional) ** 2).sum(), 1, 1e300)
    return float(np.fmax(np.sqrt(nu * np.log1p(t**2 / nu)), z))


@np.errstate(all="ignore")
@single_blas_thread()
def of_components(estimate: Estimate, model_frame: ModelFrame, level: float) -> Floats:
    """Return the limits of each of `variances.components`, on the criterion that was fitted."""
    random, terms = estimate.random, estimate.predictors.random
    assert random is not None and terms is not None and estimate.solution.basis is not None
    critical = wald.quantile(level, math.inf)
    profile = _Profile.around(marginal_of(estimate, model_frame, random.reml), critical)
    found: dict[tuple[int | None, tuple[int, ...]], tuple[float, float]] = {}
    for _, g, effects in variances.components(estimate):
        if g is None:
            a = np.eye(len(profile.centre.coords))[len(estimate.solution.basis)] / 2
            limits = math.exp(-profile.of_linear(-a)), math.exp(profile.of_linear(a))
        elif len(effects) == 2 and not all(found[g, (a,)][0] for a in effects):
            limits = -1.0, 1.0  # beside a variance that may be zero, any correlation fits
        else:
            limits = _of_effects(profile, g, effects[0], terms.to_original(g)[list(effects)])
        found[g, effects] = limits
    return np.array(list(found.values()))


def _of_effects(profile: _Profile, g: int, column: int, rows: Floats) -> tuple[float, float]:
    """Return the limits of one effect's standard deviation, or of the correlation of two.

    The block's axes are turned so that those effects are R L u, for a lower triangle R.
    """
    parameters, coords = profile.objective.parameters, profile.centre.coords
    blocks, first = list(parameters.blocks), len(coords) - len(parameters)
    p = first
    for k, block in enumerate(blocks):
        if block.group == g and block.columns.start <= column < block.columns.stop:
            rotation, upper = np.linalg.qr((rows[:, block.columns] @ block.axes).T, "complete")
            signs = np.copysign(1, np.pad(upper.diagonal(), (0, len(upper) - len(rows))))
            blocks[k], r = block._replace(axes=block.axes @ rotation * signs), upper.T * signs
            break
        first += len(block.rows)
    if not (block.axes.any(axis=0).all() and r.diagonal().all()):  # no row informs some effect
        return math.nan, math.nan
    turned = replace(parameters, blocks=tuple(blocks))
    coords = np.append(coords[:p], theta_of(turned, parameters.roots(coords[p:])))
    profile = replace(
        profile,
        objective=replace(profile.objective, parameters=turned, known=None),
        centre=profile.centre._replace(coords=coords),
    )
    if len(rows) == 2:
        return _of_correlation(profile, slice(first, first + 3), r)
    a = r[0, 0] * np.eye(len(coords))[first]

    def held(coords: Floats, value: float) -> tuple[Floats, Floats]:
        return coords + a * (value - a @ coords) / (a @ a), a

    sd, step = float(a @ coords), min(profile.margin(a), r[0, 0] * max(coords[first], 1))
    return profile.limit(held, sd, -step, 0), profile.limit(held, sd, step, math.inf)


def _of_correlation(profile: _Profile, at: slice, r: Floats) -> tuple[float, float]:
    """Profile the angle between the two rows of R L, whose first three entries lie `at`."""
    (b, c), coords = r[1, :2], profile.centre.coords

    def second(coords: Floats) -> complex:
        return complex(b * coords[at][0] + c * coords[at][1], c * coords[at][2])

    def held(coords: Floats, angle: float) -> tuple[Floats, Floats]:
        moved, normal, length = coords.copy(), np.zeros(len(coords)), abs(second(coords))
        moved[at][0] = abs(moved[at][0])
        moved[at][1:] = (
            (length * math.cos(angle) - b * moved[at][0]) / c,
            length * math.sin(angle) / c,
        )
        normal[at] = b * math.sin(angle), c * math.sin(angle), -c * math.cos(angle)
        return moved, normal

    def is_held(coords: Floats, angle: float) -> bool:
        """The plane also has the opposite correlation, beyond a variance of zero."""
        return bool(coords[at][0] * (second(coords) * np.exp(-1j * angle)).real > 0)

    angle = abs(float(np.angle(second(coords))))
    step = min(profile.margin(held(coords, angle)[1]) / abs(second(coords)), 0.5)
    widest = profile.limit(held, angle, step, math.pi, is_held)
    return math.cos(widest), math.cos(profile.limit(held, angle, -step, 0, is_held))


@dataclass(frozen=True, eq=False)
class _Profile:
    objective: PenalizedMarginal
    centre: Least  # the minimum, or a point nearly as low where that is at infinity
    floor: float  # the least value
    critical: float  # for the root of the deviance

    @classmethod
    def around(cls, fitted: AtEstimate, critical: float) -> _Profile:
        objective, coords = fitted
        starts = coords, off_boundary(objective.parameters, coords)
        centre = min((least(objective, start) for start in starts), key=lambda end: end.value)
        return cls(objective, centre, centre.value, critical)

    @cached_property
    def factor(self) -> Cholesky | None:
        """The factor of the guide at the centre."""
        return descent_factor(
            self.objective, self.objective.at(self.centre.coords, Curvature.EXPECTED)
        )

    def margin(self, a: Floats) -> float:
        """Return about how far a'coords lies from its limits."""
        return self.critical * math.sqrt(a @ self.factor.solve(a)) if self.factor else math.nan

    def of_linear(self, a: Floats, bound: float = math.inf) -> float:
        """Return the upper limit of a'coords, a function of the coefficients or the dispersion."""
        if not self.factor:
            return math.nan
        objective, centre, along = self.objective, self.centre.coords, self.factor.solve(a)
        along[-len(objective.parameters) :] = 0
        along /= a @ along

        def held(coords: Floats, value: float) -> tuple[Floats, Floats]:
            return coords + along * (value - a @ coords), a

        step = min(self.margin(a), 1 / objective.size(along, centre))
        return self.limit(held, float(a @ centre), step, bound)

    def limit(
        self,
        held: Callable[[Floats, float], tuple[Floats, Floats]],
        value: float,
        step: float,
        bound: float,
        is_held: Callable[[Floats, float], bool] = lambda *_: True,
    ) -> float:
        """Return the limit that lies from the `value` at the centre towards the `bound`, or NaN.

        `held` moves a point to another value, and gives the normal of the plane that keeps it.
        """
        start, room = self.centre.coords, abs(bound - value) / abs(step) if step else math.nan
        latest = inside = _Trial(0.0, self._excess(self.centre.value))
        outside, steps, failures = None, min(1.0, room), 0
        for _ in range(60 if inside.excess < 0 and room >= 0 else 0):
            start_here = off_boundary(self.objective.parameters, start)
            origin, normal = held(start_here, value + steps * step)
            end = least(self.objective, origin, _plane(normal))
            reached = end.value if is_held(end.coords, value + steps * step) else math.inf
            before, latest = latest, _Trial(steps, self._excess(reached))
            if (failures := failures + (not end.reached)) > _FAILURES:
                break
            if latest.excess < 0:
                if steps == room or steps > 1e9:
                    return bound
                inside, start = latest, end.coords
            else:
                outside = latest
            slope = np.divide(latest.excess - before.excess, latest.steps - before.steps)
            steps = latest.steps - latest.excess / slope
            if end.reached and abs(latest.excess) < _NEAR and 0 < slope < math.inf:
                return value + min(steps, room) * step
            if not outside:
                steps = min(steps if slope > 0 else math.inf, 3 * inside.steps, room)
            elif not inside.steps < steps < outside.steps:
                steps = (inside.steps + outside.steps) / 2
        return math.nan

    def _excess(self, value: float) -> float:
        return math.sqrt(2 * max(value - self.floor, 0)) - self.critical


def _plane(normal: Floats) -> Floats:
    """Return directions that span a plane. They mix only the coordinates that its normal has."""
    pivot, directions = np.abs(normal).argmax(), np.eye(len(normal))
    directions[pivot] -= normal / normal[pivot]
    return np.delete(directions, pivot, axis=1)


class _Trial(NamedTuple):
    steps: float  # from the centre
    excess: float  # of the root of the deviance over its critical value
