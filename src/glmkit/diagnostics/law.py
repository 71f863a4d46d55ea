"""Is the law right about its mean? Its dispersion, its zeros, its shape and its extremes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Integers
from glmkit.diagnostics.evidence import Evidence, Finding, Test, from_log_p
from glmkit.diagnostics.replicates import MANY, has_phi
from glmkit.diagnostics.signals import Aspect, LawSignals, Signal, Signals
from glmkit.diagnostics.study import Study
from glmkit.errors import counted, listed
from glmkit.families.base import Fault

INFLUENTIAL = 0.5  # Cook's distance
_NO_LAW = "a quasi family states no distribution"
_ONLY_A_MEAN = "the probabilities of such a response fix its whole distribution"


def dispersion(signals: Signals) -> list[Test] | str:
    study, family = signals.study, signals.samples.family
    if family.quasi or has_phi(study.fitted) or family.spreading(study.fitted.eta) is not None:
        return _ONLY_A_MEAN if family.response == "ordered" else "the fit estimates it"
    if not (signal := signals.parts[0].of("width")):
        return _ONLY_A_MEAN

    def explain(side: int, fired: bool) -> Finding:
        ratio = study.fitted.pearson**2 @ study.count / max(study.nobs - study.rank, 1)
        effect = f"variance {ratio:,.{2 if ratio < 1.5 else 1}f} times what {family.name} allows"
        advice = study.remedy("wider" if side > 0 else "narrower")
        return Finding(effect, not 1 / 1.1 < ratio < 1.1, advice)

    return [
        Test(share, Evidence.of(signal, study.count, side), partial(explain, side))
        for side, share in ((1, 0.85), (-1, 0.15))
    ]


def zeros(signals: Signals) -> list[Test] | str:
    study, fitted, family = signals.study, signals.study.fitted, signals.samples.family
    if family.quasi:
        return _NO_LAW
    if family.classes or not family.support.contains(np.zeros(1))[0] or family.support.low < 0:
        return "zero has no special place in this family"
    if "zeros" in study.estimate.predictors.designs:
        return "the zeros formula fits them"
    chance = np.exp(fitted.each(lambda run: run.law.log_atom(np.zeros(len(run)))))
    seen, expected = (fitted.y == 0) @ study.count, chance @ study.count
    if not (signal := signals.parts[0].of("zeros")):
        if not seen or chance.max() > 1e-3:
            return _ONLY_A_MEAN if chance.max() > 1e-3 else "none are expected, and there are none"
        signal = Signal(1.0 * signals.by_sample(signals.samples.y == 0), chance)

    def explain(side: int, fired: bool) -> Finding:
        about = f"{expected:,.0f}" if expected >= 10 else f"{expected:.2g}"
        small = max(0.05 * min(expected, study.nobs - expected), 0.001 * study.nobs)
        effect = f"{counted(round(seen), 'zero')} where {about} are expected"
        advice = study.remedy("more zeros" if side > 0 else "fewer zeros")
        return Finding(effect, abs(seen - expected) > small, advice)

    return [
        Test(share, Evidence.of(signal, study.count, side), partial(explain, side))
        for side, share in ((1, 0.85), (-1, 0.15))
    ]


def shape(signals: Signals) -> list[Test] | str:
    family = signals.samples.family
    if family.quasi or family.response in ("classes", "ordered"):
        return _NO_LAW if family.quasi else _ONLY_A_MEAN
    faults: dict[Fault, tuple[Aspect, int, float]] = {
        "right": ("skew", 1, 0.45),
        "left": ("skew", -1, 0.25),
        "heavy": ("tails", 1, 0.2),
        "light": ("tails", -1, 0.1),
    }
    return [
        Test(
            share,
            Evidence.of(signal, part.study.count, side),
            partial(_shaped, signals, part, fault),
        )
        for part in signals.parts
        for fault, (aspect, side, share) in faults.items()
        if (signal := part.of(aspect))
    ] or _ONLY_A_MEAN


def _shaped(signals: Signals, part: LawSignals, fault: Fault, fired: bool) -> Finding:
    skewness, kurtosis = part.skewness_and_kurtosis()
    effect = f"quantile residuals have skewness {skewness:.2f} and excess kurtosis {kurtosis:.2f}"
    if fault == "heavy" and abs(skewness) > 0.5 and skewness**2 > kurtosis / 4:
        fault = "right" if skewness > 0 else "left"  # one long tail, not two
    small = abs(skewness) < 0.15 and abs(kurtosis) < 0.4
    return Finding(effect, not small, signals.study.remedy(fault))


@dataclass(frozen=True, eq=False)
class Extremes:
    """Each row's tail probability, times the number of rows."""

    log_p: Floats  # (samples, rows)

    @classmethod
    def of(cls, signals: Signals) -> Extremes:
        study, family = signals.study, signals.samples.family
        if family.response == "classes":
            logs = signals.by_sample(signals.samples.law.logpdf(signals.samples.y))
            logs = logs + math.log(len(family.classes))
        else:
            logs = np.min([part.log_extremity for part in signals.parts], axis=0)
            logs = logs + math.log(len(signals.parts))
        if not family.support.discrete:  # as the scale's maximum-likelihood estimate is too small
            logs = logs * (1 - study.rank / study.nobs)
        return cls(logs + math.log(study.nobs))

    @property
    def z(self) -> Floats:
        expected = np.exp(self._least)  # rows as far out, whose number is nearly Poisson
        return from_log_p(self._least + np.log(special.exprel(-expected)))

    @property
    def robust(self) -> float:
        return float(self.z[0])

    def centred(self, crowding: float) -> Extremes:
        return Extremes(self.log_p[:1])

    def rows(self) -> Integers:
        """The data's outliers, worst first: those that one sample in twenty could not match."""
        bar = np.quantile(self._least[1:], 0.05) if len(self.log_p) >= MANY else math.log(0.05)
        found = np.flatnonzero(self.log_p[0] <= max(bar, self._least[0]))
        return found[np.argsort(self.log_p[0, found], kind="stable")]

    @property
    def _least(self) -> Floats:
        return self.log_p.min(axis=1)


def outliers(signals: Signals, cooks_distance: Floats) -> list[Test] | str:
    study = signals.study
    if study.fitted.family.quasi:
        return _NO_LAW
    extremes = Extremes.of(signals)

    def explain(fired: bool) -> Finding:
        rows = extremes.rows()
        names = listed(study.labels(rows).tolist(), 5)
        worst = float(from_log_p(extremes.log_p[0, rows[0]] - math.log(2 * study.nobs)))
        if not fired:
            return Finding(f"the farthest row is like a normal value {worst:.1f} sd out", False, "")
        number = round(study.count[rows].sum())
        effect = f"{counted(number)} too extreme (as far as {worst:.1f} sd), labelled {names}"
        matters = (
            number > study.nobs / 1000
            or (study.on_rows(cooks_distance)[rows] > INFLUENTIAL).any()
            or _share_of_squares(study, rows) > 0.005
        )
        advice = study.remedy("heavy")
        return Finding(effect, bool(matters), f"Check those rows for errors. {advice}")

    return [Test(1.0, extremes, explain)]


def _share_of_squares(study: Study, rows: Integers) -> float:
    squares = np.atleast_2d(study.fitted.pearson**2).sum(axis=0) * study.count
    return float(squares[rows].sum() / squares.sum())
