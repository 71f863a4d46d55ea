"""Tests of the mean: the curvature of each numeric predictor, and the link."""

from __future__ import annotations

import math
from functools import partial

from glmkit.arrays import Floats
from glmkit.diagnostics import alternative_models
from glmkit.diagnostics.added_variables import AddedVariable, against_predictors, as_tests
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.moment_functions import MOST_COMPONENTS, MomentFunctions
from glmkit.diagnostics.runner import CheckContext, CheckCoroutine
from glmkit.diagnostics.score_statistic import Finding, ScoreStatistic, Test
from glmkit.diagnostics.variables import Variable
from glmkit.diagnostics.wording import size

_SQUARE = 0.65  # its share; a richer basis alone has far less power against a gentle curve
_COSINES = 6
_SMALL = 0.05  # in standard deviations of the response, and in the log of its mean or odds


def curvature(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    cases, roles = context.cases, context.cases.estimate.predictors.roles
    candidates = [
        candidate
        for x in cases.variables
        if x.levels is None and x.distinct > 2
        for formula in x.formulas
        if (which := [k for k, role in enumerate(roles) if role.formula == formula])
        for candidate in _curves([x] * len(which), which)
    ]
    found = yield from against_predictors(context, candidates)
    tests = as_tests(candidates, found, partial(_explain_curvature, context.moments))
    return tests or "no numeric predictor could bend any further"


def link(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    cases, roles = context.cases, context.cases.estimate.predictors.roles
    which = [k for k, role in enumerate(roles) if role.formula == "mean"][:MOST_COMPONENTS]
    etas = [cases.variable(f"predictor {k}", partial(_eta, k)) for k in which]
    candidates = _curves(etas, which)
    found = yield from against_predictors(context, candidates)
    tests = as_tests(candidates, found, partial(_explain_link, context.moments))
    return tests or "the terms leave each fitted mean free, whatever the link"


def _eta(k: int, cases: FittedRows) -> Floats:
    return cases.fitted.eta[k]


def _curves(xs: list[Variable], which: list[int]) -> list[AddedVariable]:
    """Return the square of a variable, and its cosine basis, in each of some predictors."""
    added = partial(AddedVariable, xs[:MOST_COMPONENTS], which[:MOST_COMPONENTS])
    cosines = partial(Variable.cosines, count=_COSINES)
    return [added(Variable.square, _SQUARE), added(cosines, 1 - _SQUARE)]


def _shift(
    moments: MomentFunctions, statistic: ScoreStatistic, which: list[int]
) -> tuple[str, bool]:
    """Return in words how far an added variable would move the fit, and whether that matters."""
    cases, link = moments.cases, moments.samples.family.link
    trials = cases.trials.sum() / cases.count.sum()  # in a row, so that grouping changes nothing
    _, w = moments.derivatives
    information = sum(cases.average(w[k, k, 0]) for k in which) / trials
    if not (deviations := math.sqrt(statistic.excess / (cases.nobs * trials))):
        return "no more of a trend than chance gives", False
    if which[0] == 0 and link.means[0] == 0 and link.unit(2.0) == 1 and information > 0:
        shift = deviations / math.sqrt(information)
        if what := {"log": "means", "logit": "odds"}.get(link.name):
            percent = size(math.expm1(min(shift, 9)), ".0%" if shift > 0.1 else ".1%", about=True)
            return f"fitted {what} off by {percent}", max(shift, deviations) > _SMALL
        effect = f"off by {size(shift, '.2f', about=True)} on the {link.name} scale"
        return effect, max(shift, deviations) > _SMALL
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
    text, matters = _shift(moments, statistic, [k for k, f in enumerate(formulas) if f == formula])
    where = "" if formula == "mean" else f" in the {formula} formula"
    advice = f"Let {x.name} enter as {x.freer_term}{where}."
    if formula == "mean" and moments.cases.estimate.spec.curve:
        advice = f"Try a curve of another shape in {x.name}."
    return Finding(f"{text} along {x.name}", matters, advice)


def _explain_link(
    moments: MomentFunctions, candidate: AddedVariable, statistic: ScoreStatistic, fired: bool
) -> Finding:
    advice = "Look for a missing interaction or curve."
    if fired and (better := alternative_models.better_link(moments.cases)):
        advice = f'Try link="{better.name}", or look for a missing interaction.'
    return Finding(*_shift(moments, statistic, [k or 0 for k in candidate.predictors]), advice)
