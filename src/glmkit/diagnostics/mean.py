"""Is the mean right? The curvature of each numeric predictor, and the link."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from glmkit.arrays import Floats, unit_scale
from glmkit.diagnostics import rivals
from glmkit.diagnostics.evidence import Evidence, Finding, Probe, Test, against_predictors, waves
from glmkit.diagnostics.signals import MOST_COMPONENTS, Signals
from glmkit.diagnostics.study import Study, Variable

_SQUARE = 0.65  # its share; a richer basis alone has far less power against a gentle bend
_WAVES = 6
_SMALL = 0.05  # in standard deviations of the response, and in the log of its mean or odds


def curvature(signals: Signals) -> list[Test] | str:
    study, roles = signals.study, signals.study.estimate.predictors.roles
    probes = [
        (share, probe, partial(_bent, study, x, formula), which)
        for x in study.variables
        if x.levels is None and x.distinct > 2
        for formula in x.formulas
        if (which := [k for k, role in enumerate(roles) if role.formula == formula])
        for share, probe in _bends([x] * len(which), which, len(roles))
    ]
    return _tests(signals, probes) or "no numeric predictor could bend any further"


def link(signals: Signals) -> list[Test] | str:
    study, roles = signals.study, signals.study.estimate.predictors.roles
    which = [k for k, role in enumerate(roles) if role.formula == "mean"][:MOST_COMPONENTS]
    etas = [Variable("", study.fitted.eta[k], study.count) for k in which]
    explain = partial(_linked, study)
    probes = [(share, probe, explain, which) for share, probe in _bends(etas, which, len(roles))]
    return _tests(signals, probes) or "the terms leave each fitted mean free, whatever the link"


def _bends(xs: list[Variable], which: list[int], predictors: int) -> Iterator[tuple[float, Probe]]:
    """The square of a variable, and its waves, in each of some predictors."""
    placed = list(zip(which, xs, strict=False))[:MOST_COMPONENTS]
    middles = [x.values.mean() for _, x in placed]
    units = [unit_scale(np.ptp(x.values)) for _, x in placed]

    def probe(basis: Callable[[int, slice], Floats], rows: slice) -> Floats:
        bases = [basis(j, rows) for j in range(len(placed))]
        out = np.zeros((predictors, len(bases), *bases[0].shape))
        for j, (k, _) in enumerate(placed):
            out[k, j] = bases[j]
        return out.reshape(predictors, -1, out.shape[-1])

    def square(j: int, rows: slice) -> Floats:
        return ((xs[j].values[None, rows] - middles[j]) * units[j]) ** 2

    yield _SQUARE, partial(probe, square)
    yield 1 - _SQUARE, partial(probe, lambda j, rows: waves(xs[j].rank(rows), _WAVES))


def _tests(
    signals: Signals, probes: Sequence[tuple[float, Probe, Callable[..., Finding], list[int]]]
) -> list[Test]:
    found = against_predictors(signals, [probe for _, probe, _, _ in probes])
    return [
        Test(share, evidence, partial(explain, partial(_shift, signals, evidence, which)))
        for (share, _, explain, which), evidence in zip(probes, found, strict=True)
        if evidence
    ]


def _shift(signals: Signals, evidence: Evidence, which: list[int]) -> tuple[str, bool]:
    """How far the probe would move the fit, as a root mean square."""
    study, link = signals.study, signals.samples.family.link
    information = sum(study.average(signals.slopes[1][k, k, 0]) for k in which)
    if not (deviations := math.sqrt(evidence.excess / study.nobs)):
        return "no more of a trend than chance gives", False
    if which[0] == 0 and link.means[0] == 0 and link.unit(2.0) == 1 and information > 0:
        shift = deviations / math.sqrt(information)
        if what := {"log": "means", "logit": "odds"}.get(link.name):
            percent = f"{math.expm1(min(shift, 9)):,.{0 if shift > 0.1 else 1}%}"
            return f"fitted {what} off by about {percent}", max(shift, deviations) > _SMALL
        return f"off by about {shift:.2f} on the {link.name} scale", max(shift, deviations) > _SMALL
    return f"fit off by about {deviations:.2f} standard deviations", deviations > _SMALL


def _bent(
    study: Study,
    x: Variable,
    formula: str | None,
    shift: Callable[[], tuple[str, bool]],
    fired: bool,
) -> Finding:
    text, matters = shift()
    term = f"C({x.name})" if x.distinct <= 5 else f"bs({x.name}, df={x.terms + 3})"
    where = "" if formula == "mean" else f" in the {formula} formula"
    return Finding(f"{text} along {x.name}", matters, f"Let {x.name} enter as {term}{where}.")


def _linked(study: Study, shift: Callable[[], tuple[str, bool]], fired: bool) -> Finding:
    advice = "Look for a missing interaction or curve."
    if fired and (better := rivals.better_link(study)):
        advice = f'Try link="{better[0]}", or look for a missing interaction.'
    return Finding(*shift(), advice)
