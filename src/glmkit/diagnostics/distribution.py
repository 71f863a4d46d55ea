"""Tests of the distribution about the mean: its dispersion, zeros, shape and outliers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmkit.arrays import Floats, Integers
from glmkit.diagnostics.bootstrap import MANY, estimates_variance
from glmkit.diagnostics.fitted import Fitted
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.moment_functions import Aspect, MomentFunction, MomentFunctions, Strata
from glmkit.diagnostics.runner import LISTED, CheckContext, CheckCoroutine
from glmkit.diagnostics.runs import TopRows
from glmkit.diagnostics.score_statistic import Finding, ScoreStatistic, Test, from_log_p
from glmkit.diagnostics.survey import DesignSums
from glmkit.diagnostics.wording import size
from glmkit.errors import counted, listed
from glmkit.execution.base import Sums
from glmkit.families.base import Fault

_SHAPES: tuple[Aspect, ...] = ("skew", "tails")
_NO_DISTRIBUTION = "a quasi family states no distribution"
_ONLY_A_MEAN = "the probabilities of such a response fix its whole distribution"
_WITHOUT_ZEROS = {  # by whether the response is a count
    True: 'If no zero could have been recorded, add truncated={"left": 0}.',
    False: 'Try family="gamma".',
}


def dispersion(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    cases, family = context.cases, context.cases.fitted.family
    if estimates_variance(cases.fitted):
        return _ONLY_A_MEAN if family.response == "ordered" else "the fit estimates it"
    if not (part := context.moments.parts[0]).shows("width"):
        return _ONLY_A_MEAN
    width = partial(_sums, 0, "width", part.strata)
    sums = yield lambda rows: (*width(rows), _pearson(rows.cases))
    _, pearson = sums[0]

    def explain(side: int, fired: bool) -> Finding:
        ratio = pearson / max(cases.df_resid, 1)
        times = size(ratio, ".2f" if ratio < 1.5 else ".1f")
        effect = f"variance {times} times what {family.name} allows"
        fault: Fault = "wider" if side > 0 else "narrower"
        return Finding(effect, not 1 / 1.1 < ratio < 1.1, cases.remedy(fault), fault=fault)

    return _each_side(sums, explain)


def _each_side(sums: list[Sums], explain: Callable[[int, bool], Finding]) -> list[Test]:
    """Return the test for an excess, which is the commoner fault, and that for a deficit."""
    sides = ((1, 0.85), (-1, 0.15))
    return [Test(share, _statistic(sums, k), partial(explain, k)) for k, share in sides]


def _statistic(sums: list[Sums], side: int) -> ScoreStatistic:
    first = sums[0][0]
    return first.statistic(side) if isinstance(first, DesignSums) else ScoreStatistic.of(sums, side)


def _pearson(cases: FittedRows) -> Floats:
    return _squares(cases.fitted) @ cases.count


def _sums(k: int, aspect: Aspect, strata: Strata, moments: MomentFunctions) -> Sums:
    return moments.parts[k].of(aspect, strata).sums(moments.cases)


def _squares(fitted: Fitted) -> Floats:
    return np.atleast_2d(fitted.pearson**2).sum(axis=0)


def zeros(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    cases, family = context.cases, context.cases.fitted.family
    if family.quasi:
        return _NO_DISTRIBUTION
    if family.classes or not family.support.contains(np.zeros(1))[0] or family.support.low < 0:
        return "zero has no special place in this family"
    if "zeros" in cases.estimate.predictors.designs:
        return "the zeros formula fits them"
    if family.cut_at_zero:
        return "a cut point fits them"
    strata = part.strata if (part := context.moments.parts[0]).shows("zeros") else None
    if strata is None and _chance_of_zero(cases).max() > 1e-3:
        return _ONLY_A_MEAN
    sums = yield partial(_zeros, strata)
    _, seen, expected = sums[0]
    if strata is None and not seen:
        return "none are expected, and there are none"

    def explain(side: int, fired: bool) -> Finding:
        about = f"{expected:,.0f}" if expected >= 10 else f"{expected:.2g}"
        about = "almost none" if expected < 0.001 else about
        small = max(0.05 * min(expected, cases.nobs - expected), 0.001 * cases.nobs)
        effect = f"{counted(round(seen), 'zero')} where {about} are expected"
        fault: Fault = "more zeros" if side > 0 else "fewer zeros"
        advice = cases.remedy(fault) if seen else _WITHOUT_ZEROS[family.support.discrete]
        return Finding(effect, abs(seen - expected) > small, advice, fault=fault)

    return _each_side(sums, explain)


def _zeros(strata: Strata | None, moments: MomentFunctions) -> Sums:
    cases, chance = moments.cases, _chance_of_zero(moments.cases)
    plain = MomentFunction(1.0 * moments.by_sample(moments.samples.counted == 0), chance)
    sums = _sums(0, "zeros", strata, moments) if strata else plain.sums(cases)
    return *sums, (cases.fitted.counted == 0) @ cases.count, chance @ cases.count


def _chance_of_zero(cases: FittedRows) -> Floats:
    return np.exp(cases.fitted.each(lambda run: run.distribution.log_atom(np.zeros(len(run)))))


def shape(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    family = context.cases.fitted.family
    if family.quasi or family.response in ("classes", "ordered"):
        return _NO_DISTRIBUTION if family.quasi else _ONLY_A_MEAN
    faults: dict[Fault, tuple[Aspect, int, float]] = {
        "right": ("skew", 1, 0.45),
        "left": ("skew", -1, 0.25),
        "heavy": ("tails", 1, 0.2),
        "light": ("tails", -1, 0.1),
    }
    testable = [
        (k, aspect, part.strata)
        for k, part in enumerate(context.moments.parts)
        for aspect in _SHAPES
        if part.shows(aspect)
    ]
    if not testable:
        return _ONLY_A_MEAN
    sums = yield lambda rows: tuple(
        (*_sums(k, aspect, strata, rows), rows.parts[k].moments()) for k, aspect, strata in testable
    )
    tests = []
    for (_, aspect, _), *samples in zip(testable, *sums, strict=True):
        _, powers = samples[0]
        for fault, (tested, side, share) in faults.items():
            if tested == aspect:
                explain = partial(_explain_shape, context.cases, powers, fault)
                tests.append(Test(share, _statistic(samples, side), explain))
    return tests


def _explain_shape(cases: FittedRows, powers: Floats, fault: Fault, fired: bool) -> Finding:
    variance, third, fourth = powers / cases.nobs
    skewness, kurtosis = third / variance**1.5, (fourth - 3 * (variance - 1) ** 2) / variance**2
    effect = (
        f"quantile residuals have skewness {size(skewness, '.2f')} "
        f"and excess kurtosis {size(kurtosis, '.2f')}"
    )
    if fault == "heavy" and abs(skewness) > 0.5 and skewness**2 > kurtosis / 4:
        fault = "right" if skewness > 0 else "left"  # one long tail, not two
    small = abs(skewness) < 0.15 and abs(kurtosis) < 0.4
    return Finding(effect, not small, cases.remedy(fault), fault=fault)


@dataclass(frozen=True, eq=False)
class Extremes:
    """The outlier statistic: the least tail probability of a row, times the number of rows."""

    least: Floats  # of its log, in each sample
    worst: TopRows  # rows of the data

    @classmethod
    def of(cls, nobs: float, leverage: Floats | None, moments: MomentFunctions) -> Extremes:
        cases, family = moments.cases, moments.samples.family
        if family.response == "classes":
            logs = moments.by_sample(moments.samples.distribution.logpdf(moments.samples.y))
            logs = logs + math.log(len(family.classes))
        else:
            logs = np.min([part.log_extremity for part in moments.parts], axis=0)
            logs = logs + math.log(len(moments.parts))
        if family.least_squares and leverage is not None and not cases.estimate.survey:
            logs = _studentized(moments, leverage[cases.positions])
        elif not family.support.discrete:  # as the scale's maximum-likelihood estimate is too small
            logs = logs * (1 - cases.rank / nobs)
        tails = logs[0]
        if cases.estimate.survey:  # a row of little weight was that much likelier to be sampled
            logs = logs - np.log(np.minimum(cases.survey_weights, 1))
        least = (logs := logs + math.log(nobs)).min(axis=1)
        # An outlier is a row that one sample in twenty could not match.
        bar = np.quantile(least[1:], 0.05) if len(least) >= MANY else math.log(0.05)

        def more(rows: Integers) -> dict[str, Any]:
            squares, copies = _squares(cases.fitted.take(rows)), cases.count[rows]
            return {
                "copies": copies / cases.survey_weights[rows],
                "squares": squares * copies,
                "far": logs[0, rows] <= bar,
                "log_tails": tails[rows],
            }

        key = np.where(logs[0] <= max(bar, least[0]), logs[0], np.nan)
        return cls(least, TopRows.of(cases, key, LISTED, more))

    def __add__(self, other: Extremes) -> Extremes:
        return Extremes(np.minimum(self.least, other.least), self.worst + other.worst)

    @property
    def z(self) -> Floats:
        expected = np.exp(self.least)  # rows as far out, whose number is nearly Poisson
        return from_log_p(self.least + np.log(special.exprel(-expected)))

    @property
    def robust(self) -> float:
        return float(self.z[0])

    def centred(self, rank: float, rows: float, share: float) -> Extremes:
        return Extremes(self.least[:1], self.worst)

    @property
    def rows(self) -> pd.DataFrame:
        """The data's outliers, worst first, or else its farthest rows."""
        table = self.worst.table
        return table[table["far"] | (table["key"] <= self.least[0])]

    @property
    def labels(self) -> pd.Index:
        """The outliers' labels, each once, though a row may have been written out as copies."""
        return self.rows.drop_duplicates("number").index


def _studentized(moments: MomentFunctions, leverage: Floats) -> Floats:
    """Return the log of both tails beyond each residual, in the fit that leaves its row out.

    In the fit itself an outlier hides, by inflating the variance and drawing the line towards it.
    """
    cases, squares = moments.cases, moments.errors[0] ** 2
    rest = np.where(leverage < 1 - 1e-8, 1 - leverage, np.inf)
    share = np.minimum(squares / rest / (squares @ cases.count)[:, None], 1 - 1e-15)
    df = max(cases.df_resid - 1, 1)
    z = np.sqrt(-(df - 0.5) * np.log1p(-share))  # Wallace's normal score for Student's t
    return math.log(2) + special.log_ndtr(-z)


def outliers(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    cases, nobs, leverage = context.cases, context.cases.nobs, context.leverage
    if cases.fitted.family.quasi:
        return _NO_DISTRIBUTION
    (extremes, squares), *_ = yield lambda rows: (
        Extremes.of(nobs, leverage, rows),
        _pearson(rows.cases),
    )

    def explain(fired: bool) -> Finding:
        least = extremes.worst.columns["log_tails"].min()
        worst = size(float(from_log_p(least - math.log(2))), ".1f")
        if not fired:
            return Finding(f"the farthest row is like a normal value {worst} sd out", False, "")
        rows, names = extremes.rows, listed(extremes.labels.tolist(), 5)
        number, full = round(rows["copies"].sum()), len(rows) == LISTED
        effect = f"{counted(number)}{' or more' if full else ''} too extreme (as far as {worst} sd)"
        matters = (
            full
            or number > nobs / 1000
            or rows["number"].isin(context.influential["number"]).any()
            or rows["squares"].sum() / squares > 0.005
        )
        advice = f"Check those rows for errors. {cases.remedy('heavy')}"
        return Finding(f"{effect}, labelled {names}", bool(matters), advice, fault="heavy")

    return [Test(1.0, extremes, explain)]
