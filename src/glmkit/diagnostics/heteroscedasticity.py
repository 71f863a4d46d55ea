"""Tests for heteroscedasticity: variance that follows the mean or a predictor unmodelled."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.design.formula import Formula
from glmkit.diagnostics.added_variables import (
    AddedVariable,
    against_constant,
    against_predictors,
    as_tests,
)
from glmkit.diagnostics.bootstrap import has_phi
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.mean import can_bend
from glmkit.diagnostics.moment_functions import MomentFunction, MomentFunctions
from glmkit.diagnostics.runner import CheckContext, CheckCoroutine
from glmkit.diagnostics.score_statistic import Finding, ScoreStatistic, Test
from glmkit.diagnostics.variables import LEVELS, Variable
from glmkit.diagnostics.wording import literal, size
from glmkit.errors import shown
from glmkit.families.base import ROBUST, Fault

_Moment: TypeAlias = Callable[[MomentFunctions], MomentFunction]

_SMALL = 1.25  # as a ratio of variances
_ROOT_MEAN = 2 ** (1 / 3) * math.gamma(5 / 6) / math.sqrt(math.pi)  # of a chi-square on 1 df
_ROOT_VARIANCE = 2 ** (2 / 3) * math.gamma(7 / 6) / math.sqrt(math.pi) - _ROOT_MEAN**2
_MOST_TERMS, _MOST_LEVELS = 8, 30  # of a dispersion formula that follows the whole mean
_LACKING = "Look for a predictor or an interaction that the dispersion formula lacks."
_waves = partial(Variable.cosines, count=3)


def spread(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    moments, cases = context.moments, context.cases
    modelled = cases.fitted.family.scale_direction(cases.fitted.eta) is not None
    moment = None if modelled else _variance_moment(moments)
    if not (modelled or moment):
        return "the mean of such a response fixes its variance"
    candidates, by_roots = contrasts(cases, None if modelled else 0), []
    if context.parts is None and _is_continuous(moments):
        by_roots = [a for a in candidates if _is_flexible(a, modelled)]
        candidates = [a for a in candidates if a not in by_roots]
        by_roots = [replace(a, predictors=[0]) for a in by_roots]
    if moment:
        found = yield from against_constant(context, moment, candidates)
    else:
        found = yield from against_predictors(context, candidates)
    if by_roots:
        found += yield from against_constant(context, _cube_roots, by_roots)
    tests = as_tests(candidates + by_roots, found, partial(_explain, moments))
    return tests or "there is nothing left for the variance to change with"


def _is_continuous(moments: MomentFunctions) -> bool:
    support = moments.samples.family.support
    has_atoms = support.discrete or (support.closed and support.low > -math.inf)
    return len(moments.parts) == 1 and not has_atoms


def _is_flexible(candidate: AddedVariable, modelled: bool) -> bool:
    """Tell whether it lets the variance rise and fall, in a way that the model does not."""
    (x,) = candidate.xs
    return candidate.basis is _waves or (x.levels is not None and not modelled)


def _cube_roots(moments: MomentFunctions) -> MomentFunction:
    """Return the cube roots of the squared normal scores, which are nearly normal themselves.

    A square cannot fall far below its mean, so it hardly shows a variance that is much too small.
    """
    values = np.cbrt(moments.parts[0].squares) - _ROOT_MEAN
    return MomentFunction(values, np.full(values.shape[1], _ROOT_VARIANCE))


def _variance_moment(moments: MomentFunctions) -> _Moment | None:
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


def terms_for(cases: FittedRows, x: Variable, curved: bool = False) -> str | None:
    """Return a dispersion formula that lets the variance follow x, or all that makes the mean.

    It is written for the inside of a Python string, and is None if it would add nothing.
    """
    known = _summands(cases.estimate.spec.submodels.get("dispersion"))
    few = [v for v in cases.variables if v.levels is None or len(v.levels) <= _MOST_LEVELS]
    terms = known
    for v in [x] if x.formulas else few[:_MOST_TERMS]:
        present = "dispersion" in v.formulas
        if (curved or present) and can_bend(cases, v, "dispersion"):
            terms = [*(term for term in terms if term != v.name), f"s({v.name})"]
        elif not present:
            terms = [*terms, v.name]
    return None if terms == known else literal("~ " + " + ".join(terms))[1:-1]


def _summands(formula: Formula | None) -> list[str]:
    """Return the terms of a plain sum, and any other right side whole."""
    if formula is None:
        return []
    text, terms = formula.text.partition("~")[2].strip(), [t[0].code for t in formula.terms if t]
    return terms if text.replace(" ", "") == ("+".join(terms).replace(" ", "") or "1") else [text]


def _bases(x: Variable) -> Iterator[tuple[float, Callable[[Variable, Floats], Floats]]]:
    if x.levels is not None:
        yield 1.0, Variable.indicators
    elif x.distinct > 1:
        yield 0.75, partial(Variable.cosines, count=1)
        if x.distinct > 2:
            yield 0.25, _waves


def _bends(statistic: ScoreStatistic) -> bool:
    """Tell whether the later cosines, and not the first alone, make much of the statistic."""
    if statistic.axes is None:
        return False
    later = statistic.axes[1:]
    beyond = np.linalg.pinv(later) @ later @ statistic.total[0]
    return bool(beyond @ beyond > statistic.total[0] @ statistic.total[0] / 4)


def _explain(
    moments: MomentFunctions, candidate: AddedVariable, statistic: ScoreStatistic, fired: bool
) -> Finding:
    (x,), fitted, count = candidate.xs, moments.cases.fitted, moments.cases.count
    if fitted.family.variance_function:
        squares = fitted.pearson**2
    else:
        squares = np.mean([part.squares[0] for part in moments.parts], axis=0)
    level = {k: np.average(squares[at], weights=count[at]) for k, at in groups(x).items()}
    least, most = min(level, key=level.__getitem__), max(level, key=level.__getitem__)
    ratio = level[most] / level[least]
    times = size(ratio if level[most] else 1.0, ".2f")
    effect = f"along {x.name}, residual variance {times} times as large {most} as {least}"
    fault: Fault = "spread" if x.formulas else "funnel"
    terms = terms_for(moments.cases, x, curved=candidate.basis is _waves and _bends(statistic))
    advice = moments.cases.remedy(fault)
    if "{terms}" in advice:
        advice = advice.replace("{terms}", terms) if terms else f"{_LACKING} {ROBUST}"
    term = x.name if x.formulas else None
    return Finding(effect, not ratio <= _SMALL, advice, x.columns, fault, term)
