"""Tests of whether a smooth has enough knots, by adding waves too short for it to follow."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.expression import Expression
from glmkit.design.smooth_terms import arguments
from glmkit.design.smooths import Margin
from glmkit.diagnostics.added_variables import AddedVariable, Product, against_predictors
from glmkit.diagnostics.fitted_rows import FittedRows, values_of
from glmkit.diagnostics.mean import shift
from glmkit.diagnostics.moment_functions import MOST_COMPONENTS, MomentFunctions
from glmkit.diagnostics.runner import CheckContext, CheckCoroutine
from glmkit.diagnostics.score_statistic import Finding, ScoreStatistic, Test
from glmkit.diagnostics.variables import BINS, Variable
from glmkit.model.smooths import SmoothTerm

_WAVES = 30  # in one test, at most
_CROSSED = 7  # waves along each margin of a surface, at most


def basis(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    cases = context.cases
    each = [
        (smooth, candidate)
        for smooth in cases.estimate.predictors.smooths
        if smooth.role.formula != "mean" or smooth.predictor < MOST_COMPONENTS
        for candidate in _candidates(cases, smooth)
    ]
    found = yield from against_predictors(context, [a for _, a in each], replicated=False)
    tests = [
        Test(a.share, statistic, partial(_explain, context.moments, smooth, statistic))
        for (smooth, a), statistic in zip(each, found, strict=True)
        if statistic
    ]
    return tests or "each smooth has a knot at every value"


def _candidates(cases: FittedRows, smooth: SmoothTerm) -> Iterator[AddedVariable]:
    """Yield the next waves along each margin, still shorter ones, and a surface's products."""
    call, *by = smooth.variables
    margins = {
        cases.variable(f"{e.code} in {call.code}", partial(_position, e, margin)): len(margin.knots)
        for e, margin in zip(arguments(call), smooth.basis.margins, strict=True)
    }
    multipliers = [
        cases.variable(f"{e.code} for {smooth.name}", partial(_multiplier, e, smooth)) for e in by
    ]
    of_by = [2 if smooth.level is not None else 4 for _ in by]  # bins

    def added(waves: dict[Variable, range], share: float) -> Product:
        bins = int((BINS // np.prod(of_by)) ** (1 / len(waves)))
        xs, sizes = [*waves, *multipliers], [bins] * len(waves) + of_by
        return Product(xs, [smooth.predictor], _waves(waves), share, bins=sizes)

    rough = {u: k for u, k in margins.items() if len(np.unique(u.values)) > k}
    for u, k in rough.items():
        middle = k - 1 + min(k, _WAVES)
        yield added({u: range(k - 1, middle)}, 0.7)
        if cases.nobs >= 4 * (last := middle + min(3 * k, _WAVES)):
            yield added({u: range(middle, last)}, 0.3)
    if rough and len(margins) == 2 and max(margins.values()) < _CROSSED:
        yield added({u: range(1, k + 2) for u, k in margins.items()}, 0.7)


def _waves(waves: dict[Variable, range]) -> Callable[[Variable, Floats], Floats]:
    return lambda x, values: (
        np.cos(np.pi * np.outer(waves[x], values)) if x in waves else values[None]
    )


def _position(variable: Expression, margin: Margin, cases: FittedRows) -> Floats:
    """Return each row's place from 0 to 1, on the scale on which the knots are evenly spaced."""
    x = margin.wrapped(values_of(variable, None, cases))
    return np.interp(x, margin.knots, np.linspace(0, 1, len(margin.knots)))


def _multiplier(by: Expression, smooth: SmoothTerm, cases: FittedRows) -> Floats:
    if smooth.level is None:
        return values_of(by, None, cases)
    factor = cases.estimate.predictors.designs[smooth.role.formula or ""].factors[by.text]
    return 1.0 * (values_of(by, factor, cases) == factor.levels.get_loc(smooth.level))


def _explain(
    moments: MomentFunctions, smooth: SmoothTerm, statistic: ScoreStatistic, fired: bool
) -> Finding:
    text, matters = shift(moments, statistic, smooth.role.formula)
    call, k = smooth.variables[0], max(len(margin.knots) for margin in smooth.basis.margins)
    return Finding(
        f"{text} in detail that {smooth.name} cannot follow"
        if statistic.excess
        else f"no sign that {smooth.name} needs more knots",
        matters,
        f"Give {call.code} more knots, as with k={2 * k}.",
        tuple(name for e in arguments(call) for name in e.columns),
        term=call.code,
        formula=smooth.role.formula,
    )
