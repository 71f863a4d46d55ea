"""Tests of the mean: the curvature of each numeric predictor, the link, and the offsets."""

from __future__ import annotations

import math
from functools import partial

from glmkit.arrays import Floats
from glmkit.design.smooth_terms import arguments
from glmkit.diagnostics import alternative_models
from glmkit.diagnostics.added_variables import AddedVariable, against_predictors, as_tests
from glmkit.diagnostics.fitted_rows import FittedRows, values_of
from glmkit.diagnostics.moment_functions import MOST_COMPONENTS, MomentFunctions
from glmkit.diagnostics.runner import CheckContext, CheckCoroutine
from glmkit.diagnostics.score_statistic import Finding, ScoreStatistic, Test
from glmkit.diagnostics.variables import Variable
from glmkit.diagnostics.wording import size

_SQUARE = 0.65  # its share; a richer basis alone has far less power against a gentle curve
_COSINES = 6
_SMALL = 0.05  # in standard deviations of the response, and in the log of its mean or odds


def curvature(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    cases = context.cases
    candidates = [
        candidate
        for x in cases.variables
        for formula in x.formulas
        if can_bend(cases, x, formula) and (which := predictors_of(cases, formula))
        for candidate in _curves(cases, [x] * len(which), which)
    ]
    found = yield from against_predictors(context, candidates)
    tests = as_tests(candidates, found, partial(_explain_curvature, context.moments))
    return tests or "no numeric predictor could bend any further"


def can_bend(cases: FittedRows, x: Variable, formula: str | None) -> bool:
    """Tell whether a variable could take a curve that no smooth of it already has."""
    free = (
        e.code
        for smooth in cases.estimate.predictors.smooths
        if smooth.role.formula == formula and not smooth.basis.monotone
        if len(smooth.variables) == 1 or smooth.level is not None
        for e, margin in zip(arguments(smooth.variables[0]), smooth.basis.margins, strict=True)
        if not margin.cyclic
    )
    return x.levels is None and x.distinct > 2 and x.name not in free


def predictors_of(cases: FittedRows, formula: str | None) -> list[int]:
    """Return the numbers of a formula's linear predictors, as far as they are examined."""
    roles = cases.estimate.predictors.roles
    return [k for k, role in enumerate(roles) if role.formula == formula][:MOST_COMPONENTS]


def link(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    cases = context.cases
    which = predictors_of(cases, "mean")
    etas = [cases.variable(f"predictor {k}", partial(_eta, k)) for k in which]
    # Smoothing leaves residuals that rise with the fit, and the first cosine would let the basis
    # make that line.
    candidates = _curves(cases, etas, which, skipped=int(bool(cases.estimate.predictors.smooths)))
    found = yield from against_predictors(context, candidates)
    tests = as_tests(candidates, found, partial(_explain_link, context.moments))
    return tests or "the terms leave each fitted mean free, whatever the link"


def offset(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    """Test that each offset's coefficient is 1, unless a term of the same columns frees it."""
    cases = context.cases
    used = {name for x in cases.variables if "mean" in x.formulas for name in x.columns}
    offsets = [
        cases.variable(e.code, partial(values_of, e, None), columns=tuple(e.columns))
        for e in cases.estimate.spec.offsets
        if not used.issuperset(e.columns)
    ]
    candidates = [AddedVariable([x], [0], _itself, 1.0) for x in offsets if x.distinct > 1]
    found = yield from against_predictors(context, candidates)
    tests = as_tests(candidates, found, partial(_explain_offset, context.moments))
    return tests or "it is constant, or the terms leave its coefficient free"


def _itself(x: Variable, values: Floats) -> Floats:
    return values[None]


def _eta(k: int, cases: FittedRows) -> Floats:
    return cases.fitted.eta[k]


def _curves(
    cases: FittedRows, xs: list[Variable], which: list[int], skipped: int = 0
) -> list[AddedVariable]:
    """Return the square of a variable, and its cosine basis, in each of some predictors."""
    added = partial(AddedVariable, xs, which)
    count = int(min(_COSINES, max(cases.df_resid // 2, 1 + skipped)))

    def cosines(x: Variable, values: Floats) -> Floats:
        return x.cosines(values, count)[skipped:]

    return [added(Variable.square, _SQUARE), added(cosines, 1 - _SQUARE)]


def shift(
    moments: MomentFunctions, statistic: ScoreStatistic, formula: str | None
) -> tuple[str, bool]:
    """Return in words how far an added variable would move the fit, and whether that matters."""
    cases, link = moments.cases, moments.samples.family.link
    trials = cases.trials.sum() / cases.count.sum()  # in a row, so that grouping changes nothing
    which, (_, w) = predictors_of(cases, formula), moments.derivatives
    information = sum(cases.average(w[k, k, 0]) for k in which) / trials
    if not (deviations := math.sqrt(statistic.excess / (cases.nobs * trials))):
        return "no more of a trend than chance gives", False
    if which[0] == 0 and link.means[0] == 0 and link.unit(2.0) == 1 and information > 0:
        moved = deviations / math.sqrt(information)
        if what := {"log": "means", "logit": "odds"}.get(link.name):
            percent = size(math.expm1(min(moved, 9)), ".0%" if moved > 0.1 else ".1%", about=True)
            return f"fitted {what} off by {percent}", max(moved, deviations) > _SMALL
        effect = f"off by {size(moved, '.2f', about=True)} on the {link.name} scale"
        return effect, max(moved, deviations) > _SMALL
    effect = f"fit off by {size(deviations, '.2f', about=True)} standard deviations"
    return effect, deviations > _SMALL


def _explain_curvature(
    moments: MomentFunctions, candidate: AddedVariable, statistic: ScoreStatistic, fired: bool
) -> Finding:
    x, formulas = (
        candidate.xs[0],
        [role.formula for role in moments.cases.estimate.predictors.roles],
    )
    formula = formulas[candidate.predictors[0] or 0]
    text, matters = shift(moments, statistic, formula)
    advice = curve_advice(moments.cases, x, formula)
    return Finding(f"{text} along {x.name}", matters, advice, x.columns, None, x.name, formula)


def curve_advice(cases: FittedRows, x: Variable, formula: str | None) -> str:
    if formula == "mean" and cases.estimate.spec.curve:
        return f"Try a curve of another shape in {x.name}."
    where = "" if formula == "mean" else f" in the {formula} formula"
    for smooth in cases.estimate.predictors.smooths:
        call = smooth.variables[0]
        cyclic = any(margin.cyclic for margin in smooth.basis.margins)
        shape = "monotone" if smooth.basis.monotone else "cyclic" if cyclic else None
        if shape and smooth.role.formula == formula and x.name in (e.code for e in arguments(call)):
            return f"The curve is not {shape}. Leave that out of {call.code}{where}."
    log = f"log({x.name}) or " if x.suits_log else ""
    bound = ", and drop its bound" if not where and x.name in cases.estimate.spec.bounds else ""
    return f"Let {x.name} enter as {log}s({x.name}){where}{bound}."


def _explain_link(
    moments: MomentFunctions, candidate: AddedVariable, statistic: ScoreStatistic, fired: bool
) -> Finding:
    advice = "Look for a missing interaction or curve."
    if fired and (better := alternative_models.better_link(moments)):
        advice = f'Try link="{better.name}", or look for a missing interaction.'
    return Finding(*shift(moments, statistic, "mean"), advice)


def _explain_offset(
    moments: MomentFunctions, candidate: AddedVariable, statistic: ScoreStatistic, fired: bool
) -> Finding:
    (x,), (_, matters) = candidate.xs, shift(moments, statistic, "mean")
    coefficient = size(1 + float(statistic.step[0]), ".2f", about=True)
    effect = f"{x.name} has a coefficient of {coefficient}, where an offset has 1"
    return Finding(effect, matters, f"Add {x.name} as a term too.", x.columns, term=x.name)
