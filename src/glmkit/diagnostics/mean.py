"""Is the mean right? The curvature of each numeric predictor, and the link."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from glmkit.arrays import Floats
from glmkit.diagnostics import alternative_models
from glmkit.diagnostics.added_variables import AddedVariable, against_predictors
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.moment_functions import MOST_COMPONENTS, MomentFunctions
from glmkit.diagnostics.runner import CheckContext, CheckCoroutine
from glmkit.diagnostics.score_statistic import Finding, ScoreStatistic, Test
from glmkit.diagnostics.variables import Variable
from glmkit.diagnostics.wording import size

_SQUARE = 0.65  # its share; a richer basis alone has far less power against a gentle bend
_WAVES = 6
_SMALL = 0.05  # in standard deviations of the response, and in the log of its mean or odds


def curvature(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    study, roles = context.study, context.study.estimate.predictors.roles
    probes = [
        (share, probe, partial(_bent, study, x, formula), which)
        for x in study.variables
        if x.levels is None and x.distinct > 2
        for formula in x.formulas
        if (which := [k for k, role in enumerate(roles) if role.formula == formula])
        for share, probe in _bends([x] * len(which), which)
    ]
    return (yield from _tests(context, probes)) or "no numeric predictor could bend any further"


def link(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    study, roles = context.study, context.study.estimate.predictors.roles
    which = [k for k, role in enumerate(roles) if role.formula == "mean"][:MOST_COMPONENTS]
    etas = [study.variable(f"predictor {k}", partial(_eta, k)) for k in which]
    explain = partial(_linked, study)
    probes = [(share, probe, explain, which) for share, probe in _bends(etas, which)]
    return (
        yield from _tests(context, probes)
    ) or "the terms leave each fitted mean free, whatever the link"


def _eta(k: int, study: FittedRows) -> Floats:
    return study.fitted.eta[k]


def _bends(xs: list[Variable], which: list[int]) -> Iterator[tuple[float, AddedVariable]]:
    """The square of a variable, and its waves, in each of some predictors."""
    placed = xs[:MOST_COMPONENTS], which[:MOST_COMPONENTS]
    yield _SQUARE, AddedVariable(*placed, Variable.square)
    yield 1 - _SQUARE, AddedVariable(*placed, partial(Variable.waves, count=_WAVES))


def _tests(
    context: CheckContext,
    probes: Sequence[tuple[float, AddedVariable, Callable[..., Finding], list[int]]],
) -> CheckCoroutine[list[Test]]:
    signals = context.signals
    found = yield from against_predictors(context, [probe for _, probe, _, _ in probes])
    return [
        Test(share, evidence, partial(explain, partial(_shift, signals, evidence, which)))
        for (share, _, explain, which), evidence in zip(probes, found, strict=True)
        if evidence
    ]


def _shift(
    signals: MomentFunctions, evidence: ScoreStatistic, which: list[int]
) -> tuple[str, bool]:
    """How far the probe would move the fit, as a root mean square."""
    study, link = signals.study, signals.samples.family.link
    trials = study.trials.sum() / study.count.sum()  # in a row, so that grouping changes nothing
    information = sum(study.average(signals.slopes[1][k, k, 0]) for k in which) / trials
    if not (deviations := math.sqrt(evidence.excess / (study.nobs * trials))):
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


def _bent(
    study: FittedRows,
    x: Variable,
    formula: str | None,
    shift: Callable[[], tuple[str, bool]],
    fired: bool,
) -> Finding:
    text, matters = shift()
    term = f"C({x.name})" if x.distinct <= 5 else f"bs({x.name}, df={x.terms + 3})"
    where = "" if formula == "mean" else f" in the {formula} formula"
    return Finding(f"{text} along {x.name}", matters, f"Let {x.name} enter as {term}{where}.")


def _linked(study: FittedRows, shift: Callable[[], tuple[str, bool]], fired: bool) -> Finding:
    advice = "Look for a missing interaction or curve."
    if fired and (better := alternative_models.better_link(study)):
        advice = f'Try link="{better[0]}", or look for a missing interaction.'
    return Finding(*shift(), advice)
