"""Is the law right about its mean? Its dispersion, its zeros, its shape and its extremes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmkit.arrays import Floats, Integers
from glmkit.diagnostics.bootstrap import MANY, has_phi
from glmkit.diagnostics.fitted import Fitted
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.moment_functions import Aspect, Cells, MomentFunction, MomentFunctions
from glmkit.diagnostics.runner import LISTED, CheckContext, CheckCoroutine
from glmkit.diagnostics.runs import Top
from glmkit.diagnostics.score_statistic import Finding, ScoreStatistic, Test, from_log_p
from glmkit.diagnostics.wording import size
from glmkit.errors import counted, listed
from glmkit.execution.base import Sums
from glmkit.families.base import Fault

_SHAPES: tuple[Aspect, ...] = ("skew", "tails")
_NO_LAW = "a quasi family states no distribution"
_ONLY_A_MEAN = "the probabilities of such a response fix its whole distribution"


def dispersion(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    study, family = context.study, context.study.fitted.family
    if (
        family.quasi
        or has_phi(study.fitted)
        or family.scale_direction(study.fitted.eta) is not None
    ):
        return _ONLY_A_MEAN if family.response == "ordered" else "the fit estimates it"
    if not (part := context.signals.parts[0]).shows("width"):
        return _ONLY_A_MEAN
    width = partial(_sums, 0, "width", part.cells)
    sums = yield lambda rows: (*width(rows), _squares(rows.study.fitted) @ rows.study.count)

    def explain(side: int, fired: bool) -> Finding:
        ratio = sums[0][1] / max(study.nobs - study.rank, 1)
        times = size(ratio, ".2f" if ratio < 1.5 else ".1f")
        effect = f"variance {times} times what {family.name} allows"
        advice = study.remedy("wider" if side > 0 else "narrower")
        return Finding(effect, not 1 / 1.1 < ratio < 1.1, advice)

    return [
        Test(share, ScoreStatistic.of(sums, side), partial(explain, side))
        for side, share in ((1, 0.85), (-1, 0.15))
    ]


def _sums(k: int, aspect: Aspect, cells: Cells, signals: MomentFunctions) -> Sums:
    return signals.parts[k].of(aspect, cells).sums(signals.study.count)


def _squares(fitted: Fitted) -> Floats:
    return np.atleast_2d(fitted.pearson**2).sum(axis=0)


def zeros(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    study, family = context.study, context.study.fitted.family
    if family.quasi:
        return _NO_LAW
    if family.classes or not family.support.contains(np.zeros(1))[0] or family.support.low < 0:
        return "zero has no special place in this family"
    if "zeros" in study.estimate.predictors.designs:
        return "the zeros formula fits them"
    cells = part.cells if (part := context.signals.parts[0]).shows("zeros") else None
    if cells is None and _chance_of_zero(study).max() > 1e-3:
        return _ONLY_A_MEAN
    sums = yield partial(_zeros, cells)
    _, seen, expected = sums[0]
    if cells is None and not seen:
        return "none are expected, and there are none"

    def explain(side: int, fired: bool) -> Finding:
        about = f"{expected:,.0f}" if expected >= 10 else f"{expected:.2g}"
        about = "almost none" if expected < 0.001 else about
        small = max(0.05 * min(expected, study.nobs - expected), 0.001 * study.nobs)
        effect = f"{counted(round(seen), 'zero')} where {about} are expected"
        advice = study.remedy("more zeros" if side > 0 else "fewer zeros")
        return Finding(effect, abs(seen - expected) > small, advice)

    return [
        Test(share, ScoreStatistic.of(sums, side), partial(explain, side))
        for side, share in ((1, 0.85), (-1, 0.15))
    ]


def _zeros(cells: Cells | None, signals: MomentFunctions) -> Sums:
    study, chance = signals.study, _chance_of_zero(signals.study)
    plain = MomentFunction(1.0 * signals.by_sample(signals.samples.y == 0), chance)
    sums = _sums(0, "zeros", cells, signals) if cells else plain.sums(study.count)
    return *sums, (study.fitted.y == 0) @ study.count, chance @ study.count


def _chance_of_zero(study: FittedRows) -> Floats:
    return np.exp(study.fitted.each(lambda run: run.law.log_atom(np.zeros(len(run)))))


def shape(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    family = context.study.fitted.family
    if family.quasi or family.response in ("classes", "ordered"):
        return _NO_LAW if family.quasi else _ONLY_A_MEAN
    faults: dict[Fault, tuple[Aspect, int, float]] = {
        "right": ("skew", 1, 0.45),
        "left": ("skew", -1, 0.25),
        "heavy": ("tails", 1, 0.2),
        "light": ("tails", -1, 0.1),
    }
    shown = [
        (k, aspect, part.cells)
        for k, part in enumerate(context.signals.parts)
        for aspect in _SHAPES
        if part.shows(aspect)
    ]
    if not shown:
        return _ONLY_A_MEAN
    sums = yield lambda rows: tuple(
        (*_sums(*own, rows), rows.parts[own[0]].moments()) for own in shown
    )
    return [
        Test(
            share,
            ScoreStatistic.of([each[j] for each in sums], side),
            partial(_shaped, context.study, sums[0][j][1], fault),
        )
        for j, (_, aspect, _) in enumerate(shown)
        for fault, (own, side, share) in faults.items()
        if own == aspect
    ]


def _shaped(study: FittedRows, moments: Floats, fault: Fault, fired: bool) -> Finding:
    variance, third, fourth = moments / study.nobs
    skewness, kurtosis = third / variance**1.5, (fourth - 3 * (variance - 1) ** 2) / variance**2
    effect = (
        f"quantile residuals have skewness {size(skewness, '.2f')} "
        f"and excess kurtosis {size(kurtosis, '.2f')}"
    )
    if fault == "heavy" and abs(skewness) > 0.5 and skewness**2 > kurtosis / 4:
        fault = "right" if skewness > 0 else "left"  # one long tail, not two
    small = abs(skewness) < 0.15 and abs(kurtosis) < 0.4
    return Finding(effect, not small, study.remedy(fault))


@dataclass(frozen=True, eq=False)
class Extremes:
    """By each row's tail probability, times the number of rows."""

    least: Floats  # of its log, in each sample
    worst: Top  # rows of the data

    @classmethod
    def of(cls, nobs: float, signals: MomentFunctions) -> Extremes:
        study, family = signals.study, signals.samples.family
        if family.response == "classes":
            logs = signals.by_sample(signals.samples.law.logpdf(signals.samples.y))
            logs = logs + math.log(len(family.classes))
        else:
            logs = np.min([part.log_extremity for part in signals.parts], axis=0)
            logs = logs + math.log(len(signals.parts))
        if not family.support.discrete:  # as the scale's maximum-likelihood estimate is too small
            logs = logs * (1 - study.rank / nobs)
        least = (logs := logs + math.log(nobs)).min(axis=1)
        # An outlier is a row that one sample in twenty could not match.
        bar = np.quantile(least[1:], 0.05) if len(least) >= MANY else math.log(0.05)

        def more(rows: Integers) -> dict[str, Any]:
            squares, copies = _squares(study.fitted.take(rows)), study.count[rows]
            return {"copies": copies, "squares": squares * copies, "far": logs[0, rows] <= bar}

        key = np.where(logs[0] <= max(bar, least[0]), logs[0], np.nan)
        return cls(least, Top.of(study, key, LISTED, more))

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
        """Each once, though a row may have been written out as copies."""
        return self.rows.drop_duplicates("number").index


def outliers(context: CheckContext) -> CheckCoroutine[list[Test] | str]:
    study, nobs = context.study, context.study.nobs
    if study.fitted.family.quasi:
        return _NO_LAW
    (extremes, squares), *_ = yield lambda rows: (
        Extremes.of(nobs, rows),
        _squares(rows.study.fitted) @ rows.study.count,
    )

    def explain(fired: bool) -> Finding:
        rows, names = extremes.rows, listed(extremes.labels.tolist(), 5)
        worst = size(float(from_log_p(extremes.least[0] - math.log(2 * nobs))), ".1f")
        if not fired:
            return Finding(f"the farthest row is like a normal value {worst} sd out", False, "")
        number, full = round(rows["copies"].sum()), len(rows) == LISTED
        effect = f"{counted(number)}{' or more' * full} too extreme (as far as {worst} sd)"
        matters = (
            full
            or number > nobs / 1000
            or rows["number"].isin(context.influential["number"]).any()
            or rows["squares"].sum() / squares > 0.005
        )
        advice = f"Check those rows for errors. {study.remedy('heavy')}"
        return Finding(f"{effect}, labelled {names}", bool(matters), advice)

    return [Test(1.0, extremes, explain)]
