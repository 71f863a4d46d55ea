"""Maximise a likelihood with several predictors: climb from each start, and keep the highest."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.families.base import Family
from glmkit.families.joint import JointFamily
from glmkit.families.likelihood import Curvature
from glmkit.solver.approach import approach
from glmkit.solver.basis import Basis
from glmkit.solver.escape import Forms, pinned
from glmkit.solver.joint_start import starts
from glmkit.solver.newton import Outcome, newton
from glmkit.solver.objective import Objective, Point
from glmkit.solver.rank import NullSpace, Regressors, identify
from glmkit.solver.separation import Pins
from glmkit.solver.solve import NoMaximum, Solution
from glmkit.sources.base import Block, Source
from glmkit.threads import single_blas_thread

_BOUTS = (16, 16, 32, 32, 64, 64)  # Newton iterations between looks for an infinite estimate
_LONGEST = 1.0  # a longer step could leap past the peak, onto a plateau with no slope back


@np.errstate(all="ignore")
@single_blas_thread()
def solve_joint(source: Source, family: JointFamily, xs: Sequence[Regressors]) -> Solution:
    """Coefficients are those of each predictor in turn."""
    bases, aliased = identify_each(source, family, xs)
    xs = [replace(x, used=basis.columns) for x, basis in zip(xs, bases, strict=True)]
    forms, solution = Forms(family, tuple(xs)), None
    objective = joint_objective(source, family, bases, 1.0)
    if sample := source.sample():
        unit, thetas = starts(sample, family, xs, bases)
        with suppress(NoMaximum):  # the sample may lack a class; all the rows decide
            solution = _from_sample(replace(objective, unit=unit), forms, sample, thetas)
    if solution is None:
        unit, thetas = starts(source, family, xs, bases)
        solution = _highest(replace(objective, unit=unit), forms, thetas)
    return replace(solution, estimable=forms.regressors.used, aliased=aliased)


def joint_objective(
    source: Source, family: JointFamily, bases: tuple[Basis, ...], unit: float
) -> Objective:
    return Objective(source, family, bases, unit, shift=partial(_shift, family), longest=_LONGEST)


def _from_sample(
    objective: Objective, forms: Forms, sample: Source, thetas: list[Floats]
) -> Solution | None:
    small, limit = replace(objective, source=sample), 10 * (len(thetas) > 1)
    points = [point for theta in thetas if (point := small.at(theta, Curvature.OBSERVED)).valid]
    if not points:
        return None
    best = min((newton(small, point, limit).point for point in points), key=lambda end: end.loss)
    point = approach(objective, sample, best.theta)
    return _climb(objective, forms, point) if point.valid else None


def _highest(objective: Objective, forms: Forms, thetas: list[Floats]) -> Solution:
    solutions, failure = [], NoMaximum(forms.parts[-1].start)
    for theta in thetas:
        try:
            if (point := objective.at(theta, Curvature.OBSERVED)).valid:
                solutions.append(_climb(objective, forms, point))
        except NoMaximum as error:
            failure = error
    if not solutions:
        raise failure
    lowest = min(solution.loss for solution in solutions)
    return next(s for s in solutions if s.loss <= lowest + 1e-10 * abs(lowest))


def identify_each(
    source: Source, family: JointFamily, xs: Sequence[Regressors]
) -> tuple[tuple[Basis, ...], NullSpace | None]:
    found: list[tuple[Basis, NullSpace | None]] = []
    for k, x in enumerate(xs):
        same = k and x is xs[k - 1]  # as for every class of a softmax
        found.append(found[-1] if same else identify(source, x, partial(informing, family, k)))
    return joined(xs, found)


def informing(family: Family, k: int, block: Block) -> Floats:
    """1 for each row that says anything of predictor k."""
    informs = family.informs(block.rows.y) if isinstance(family, JointFamily) else None
    return np.ones(len(block)) if informs is None else informs[k].astype(float)


def joined(
    xs: Sequence[Regressors], found: Sequence[tuple[Basis, NullSpace | None]]
) -> tuple[tuple[Basis, ...], NullSpace | None]:
    """What `identify` found for each predictor, as one."""
    bases = tuple(basis for basis, _ in found)
    if not any(null for _, null in found):
        return bases, None
    nulls = [
        null or NullSpace(sparse.csr_array((len(x.origin), 0)), np.empty(0))
        for x, (_, null) in zip(xs, found, strict=True)
    ]
    directions = sparse.block_diag([null.directions for null in nulls], "csr")
    return bases, NullSpace(directions, np.concatenate([null.slack for null in nulls]))


def _shift(family: JointFamily, block: Block) -> Floats | float:
    rows, shift = block.rows, np.zeros(1)
    if rows.precision is not None and family.weight_effect is not None:
        shift = shift + np.outer(family.weight_effect, np.log(rows.precision))
    return shift if rows.pinned is None else shift + family.pinned(rows.y, rows.pinned)


def _climb(objective: Objective, forms: Forms, point: Point) -> Solution:
    first, free = objective.coefficients(point.theta), None
    rounds: tuple[Pins, ...] = ()
    for limit in _BOUTS:
        outcome = newton(objective, point, limit)
        point = outcome.point
        b = objective.coefficients(point.theta)
        if at_limit := _to_the_limit(objective, forms, outcome):
            objective, point, free, pins = at_limit
            rounds += (pins,)
        elif outcome.factor:
            root = objective.coefficients(outcome.factor.inverse_root())
            separation = forms.separation(objective.source, free, rounds) if free else None
            b, used = objective.coefficients(outcome.theta), forms.regressors.used
            found = Solution(b, root, point.loss, np.nan, used, separation=separation)
            return replace(found, unit=objective.unit, bases=objective.bases)
    raise NoMaximum(int(np.abs(b - first).argmax()))


def _to_the_limit(
    objective: Objective, forms: Forms, outcome: Outcome
) -> tuple[Objective, Point, NullSpace, Pins] | None:
    """Pin whatever is running to infinity, and drop the coefficients that this leaves free."""
    b, step = map(objective.coefficients, (outcome.point.theta, outcome.step))
    if (pins := forms.escaping(objective.source, b, step)) is None:
        return None
    source = pinned(objective.source, pins)
    kept, free = forms.still_identified(source)
    if free is None:
        return None
    b = free.cleared(b, np.setdiff1d(forms.regressors.used, kept))
    bases, theta = [], []
    for x, part in zip(forms.xs, forms.parts, strict=True):
        used = kept[(part.start <= kept) & (kept < part.stop)] - part.start
        basis, _ = identify(source, replace(x, used=used, intercept=x.intercept and 0 in used))
        bases.append(basis)
        theta.append(basis.coordinates(b[part]))
    objective = replace(objective, source=source, bases=tuple(bases))
    point = objective.at(np.concatenate(theta), Curvature.OBSERVED)
    no_worse = point.loss <= outcome.point.loss + 1e-11 * outcome.point.magnitude
    return (objective, point, free, pins) if point.valid and no_worse else None
