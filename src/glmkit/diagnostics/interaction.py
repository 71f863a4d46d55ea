"""Tests of whether one predictor's effect depends on another."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import TypeAlias

import numpy as np

from glmkit.diagnostics.added_variables import AddedVariable, Product, against_predictors, as_tests
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.mean import predictors_of, shift
from glmkit.diagnostics.moment_functions import MomentFunctions
from glmkit.diagnostics.runner import CheckContext, CheckCoroutine
from glmkit.diagnostics.score_statistic import Finding, ScoreStatistic, Test
from glmkit.diagnostics.variables import Variable

Pair: TypeAlias = tuple[Variable, Variable]

_BINS = 8  # of each variable; a factor's commonest levels have all but one
_LEVELS_OF_TWO = 5  # of each, where both are factors with more
_COVERED = 0.2  # the least share of the rows that those levels must hold
_ALL_PAIRS, _SCREENED, _SCREENED_LARGE = 10, 4, 3
_SCREEN_COLUMNS, _SCREEN_ROWS = 160, 20_000


def interaction(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    """Test each pair, or of many the most promising, with p-values that allow for all."""
    cases = context.cases
    if cases.estimate.spec.curve:
        return "the curve says how its columns act together"
    which, variables = predictors_of(cases, "mean"), _variables(cases)
    formula = cases.estimate.spec.formula
    terms = [{k for e in term for k in e.columns} for term in (*formula.terms, *formula.absorbed)]
    terms = [names for names in terms if len(names) > 1]
    pairs = [
        (x, z)
        for x, z in combinations(variables, 2)
        if not set(x.columns) & set(z.columns)
        and not any(names.issuperset(x.columns + z.columns) for names in terms)
    ]
    count, large = len(pairs), context.parts is not None
    if count > (_SCREENED_LARGE if large else _ALL_PAIRS):
        pairs = _by_promise(context.moments, variables, pairs, which)
        pairs = pairs[: _SCREENED_LARGE if large else _SCREENED]
    candidates = [Product(pair, which, _basis(pair), 1.0, bins=(_BINS, _BINS)) for pair in pairs]
    found = yield from against_predictors(context, candidates)
    tests = as_tests(candidates, found, partial(_explain, context.moments))
    tests = [replace(test, searched=count / len(pairs)) for test in tests]
    if pairs and not tests:
        return "too few rows tell how the predictors act together"
    return tests or "no two predictors lack a term together"


def _basis(pair: Pair) -> partial[np.ndarray]:
    wide = all(x.levels is not None and len(x.levels) > _LEVELS_OF_TWO for x in pair)
    return partial(Variable.centred, levels=_LEVELS_OF_TWO if wide else _BINS - 1)


def _variables(cases: FittedRows) -> list[Variable]:
    """Return the mean's variables, or of very many those that move the fit most."""
    found = [
        x
        for x in cases.variables
        if "mean" in x.formulas
        and x.distinct > 1
        and (x.levels is None or x.shares[x.commonest(_BINS - 1)].sum() >= _COVERED)
    ]
    widths = np.array([1 if x.levels is None else min(len(x.levels), _BINS) - 1 for x in found])
    if widths.sum() <= _SCREEN_COLUMNS:
        return found
    eta = cases.fitted.eta[0] - cases.fitted.eta[0].mean()
    bases = (x.centred(x.values, _BINS - 1) for x in found)
    order = np.argsort([-((b @ eta) ** 2 / (b * b).sum(axis=1)).sum() for b in bases])
    return [found[k] for k in np.sort(order[widths[order].cumsum() <= _SCREEN_COLUMNS])]


def _by_promise(
    moments: MomentFunctions, variables: list[Variable], pairs: list[Pair], which: list[int]
) -> list[Pair]:
    """Order the pairs by a rough score test, which three matrix products give for all."""
    cases, (s, w) = moments.cases, moments.derivatives
    rows = slice(None, None, 1 + len(cases) // _SCREEN_ROWS)
    count = cases.count[rows] if cases.total is None else 1.0
    bases = [x.centred(x.values[rows], _BINS - 1) for x in variables]
    b, widths = np.vstack(bases), np.array([len(basis) for basis in bases])
    squares = np.zeros((len(b), len(b)))
    for k in which:
        score, variance = s[k, 0, rows], (2 * np.abs(w[k, k, 0, rows]) + s[k, 0, rows] ** 2) / 3
        squares += ((b * score * count) @ b.T) ** 2 / ((b**2 * variance * count) @ b.T**2 + 1e-300)
    starts, df = widths.cumsum() - widths, np.outer(widths, widths) * len(which)
    chi_square = np.add.reduceat(np.add.reduceat(squares, starts, 0), starts, 1)
    z = (np.cbrt(chi_square / df) - 1 + 2 / (9 * df)) * np.sqrt(df)  # Wilson and Hilferty's
    place = {x: k for k, x in enumerate(variables)}
    return sorted(pairs, key=lambda pair: -z[place[pair[0]], place[pair[1]]])


def _explain(
    moments: MomentFunctions, candidate: AddedVariable, statistic: ScoreStatistic, fired: bool
) -> Finding:
    (x, z), (text, matters) = candidate.xs, shift(moments, statistic, "mean")
    text = f"{text} where" if statistic.excess else "no sign that"
    return Finding(
        f"{text} {x.name} and {z.name} act together",
        matters,
        f"Let them interact, as in {x.name} * {z.name}.",
        x.columns + z.columns,
        term=f"{x.name}:{z.name}",
    )
