"""Tests for heteroscedasticity: variance that follows the mean or a predictor unmodelled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.diagnostics.added_variables import (
    AddedVariable,
    against_constant,
    against_predictors,
    as_tests,
)
from glmkit.diagnostics.bootstrap import has_phi
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.moment_functions import MomentFunction, MomentFunctions
from glmkit.diagnostics.runner import CheckContext, CheckCoroutine
from glmkit.diagnostics.score_statistic import Finding, ScoreStatistic, Test
from glmkit.diagnostics.variables import LEVELS, Variable
from glmkit.diagnostics.wording import size
from glmkit.errors import shown
from glmkit.families.base import Fault

_SMALL = 1.25  # as a ratio of variances


def spread(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    moments, cases = context.moments, context.cases
    if cases.fitted.family.scale_direction(cases.fitted.eta) is not None:
        candidates = contrasts(cases, None)
        found = yield from against_predictors(context, candidates)
    elif moment := _variance_moment(moments):
        candidates = contrasts(cases, 0)
        found = yield from against_constant(context, moment, candidates)
    else:
        return "the mean of such a response fixes its variance"
    tests = as_tests(candidates, found, partial(_explain, moments))
    return tests or "there is nothing left for the variance to change with"


def _variance_moment(
    moments: MomentFunctions,
) -> Callable[[MomentFunctions], MomentFunction] | None:
    cases = moments.cases
    if cases.fitted.family.quasi:
        y, single = cases.fitted.y, (cases.fitted.weight == 1).all()
        if cases.fitted.family.response == "binary" and single and np.isin(y, (0, 1)).all():
            return None
        size = moments.error_sizes[0]
        squares = partial(_squared_errors, size)
        return squares if squares(moments).varies(cases) else None
    (part, *_), estimated = moments.parts, has_phi(cases.fitted)
    if not (estimated or part.shows("width")):
        return None
    strata = part.strata
    return lambda rows: (
        rows.parts[0].phi(strata) if estimated else rows.parts[0].of("width", strata)
    )


def _squared_errors(size: float, moments: MomentFunctions) -> MomentFunction:
    return MomentFunction((moments.errors[0] / size) ** 2, None)


def contrasts(cases: FittedRows, predictor: int | None) -> list[AddedVariable]:
    """Return contrasts along the fitted values, with half the share, and along each predictor."""
    fitted = cases.variable("the fitted mean", _centre)
    return [
        AddedVariable([x], [predictor], basis, share / (1 if x is fitted else len(cases.variables)))
        for x in (fitted, *cases.variables)
        for share, basis in _bases(x)
    ]


def _centre(cases: FittedRows) -> Floats:
    return cases.fitted.eta[0] if cases.fitted.family.classes else cases.fitted.mean


def groups(x: Variable) -> dict[str, Mask]:
    """Return the rows at each level or in each third, keyed by the words for that."""
    if x.levels is not None:
        return {f"at {shown(x.levels[k])}": x.values == k for k in x.commonest(LEVELS)}
    if x.distinct <= 3:
        return {f"at {value:.4g}": x.values == value for value in np.unique(x.values)[:LEVELS]}
    rank = x.rank(x.values)
    thirds = np.minimum((3 * (rank - rank.min()) / np.ptp(rank)).astype(int), 2)
    words = ("low", "middling", "high")
    return {f"where it is {words[k]}": thirds == k for k in np.flatnonzero(np.bincount(thirds))}


def terms_for(cases: FittedRows, x: Variable) -> str:
    """Return a dispersion formula that lets the variance follow x."""
    terms = x.name if x.formulas else " + ".join(v.name for v in cases.variables[:8])
    if x.levels is None and "dispersion" in x.formulas:
        terms = f"bs({x.name}, df={x.terms + 3})"
    known = cases.estimate.spec.submodels.get("dispersion")
    return f"{known.text.strip() + ' +' if known else '~'} {terms or 1}".replace('"', "'")


def _bases(x: Variable) -> Iterator[tuple[float, Callable[[Variable, Floats], Floats]]]:
    if x.levels is not None:
        yield 1.0, Variable.indicators
    elif x.distinct > 1:
        yield 0.75, partial(Variable.cosines, count=1)
        if x.distinct > 2:
            yield 0.25, partial(Variable.cosines, count=3)


def _explain(
    moments: MomentFunctions, candidate: AddedVariable, _: ScoreStatistic, fired: bool
) -> Finding:
    (x,), fitted, count = candidate.xs, moments.cases.fitted, moments.cases.count
    if fitted.family.variance_function:
        squares = fitted.pearson**2
    else:
        squares = np.mean([part.squares for part in moments.parts], axis=0)
    level = {k: np.average(squares[at], weights=count[at]) for k, at in groups(x).items()}
    least, most = min(level, key=level.__getitem__), max(level, key=level.__getitem__)
    ratio = level[most] / level[least]
    times = size(ratio if level[most] else 1.0, ".2f")
    effect = f"along {x.name}, residual variance {times} times as large {most} as {least}"
    fault: Fault = "spread" if x.formulas else "funnel"
    advice = moments.cases.remedy(fault).replace("{terms}", terms_for(moments.cases, x))
    term = x.name if x.formulas else None
    return Finding(effect, not ratio <= _SMALL, advice, x.columns, fault, term)
