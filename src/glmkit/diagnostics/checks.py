"""Run every check that suits a fit, give each a verdict, and name the leading cause."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from glmkit.diagnostics import calibration, law, mean, replicates, rivals
from glmkit.diagnostics.dependence import dependence
from glmkit.diagnostics.evidence import Evidence, Test
from glmkit.diagnostics.fitted import Fitted
from glmkit.diagnostics.influence import Deletion
from glmkit.diagnostics.retransformation import retransformation
from glmkit.diagnostics.signals import Signals
from glmkit.diagnostics.spread import spread
from glmkit.diagnostics.study import Study
from glmkit.model.estimate import Estimate, Training
from glmkit.model.prediction import require_law
from glmkit.threads import single_blas_thread

LEVEL = 0.05
# How the chance of a false alarm is shared out: most to the faults that are commonest.
SHARES = {
    "dispersion": 5,
    "zeros": 3,
    "shape": 2,
    "curvature": 4,
    "link": 1.5,
    "spread": 2,
    "outliers": 1,
    "dependence": 5,
    "retransformation": 2,
}
_OF_THE_LAW = ("dispersion", "zeros", "shape", "outliers")
SIMULATED_ROWS = 600  # up to here the p-values come from replicates
_SIMULATED_WORK = 2e7  # if one replicate also takes no more multiplications than about this
_BIAS_REPLICATES = 6
_EXPLAINED = 12  # of one check's tests, in search of a fault that matters


@dataclass(frozen=True)
class Verdict:
    effect: str
    p_value: float  # allowing for all the checks
    verdict: Literal["ok", "minor", "problem"]
    advice: str


@dataclass(frozen=True, eq=False)
class Outcome:
    verdicts: dict[str, Verdict]
    skipped: dict[str, str]  # each with the reason
    p_value: float
    diagnosis: str | None
    outliers: pd.Index
    influential: pd.Index
    within_two: float | None = None  # the share of a normal linear fit's standardized residuals

    @property
    def ok(self) -> bool:
        return bool(self.verdicts) and self.diagnosis is None


@np.errstate(all="ignore")
@single_blas_thread()
def check(
    estimate: Estimate,
    training: Training,
    time: str | None,
    group: str | None,
    rng: np.random.Generator,
) -> Outcome:
    require_law(estimate, "checks")
    study, nothing = Study.of(estimate, training), training.index[:0]
    if obstacle := _obstacle(study):
        names = [name for name in SHARES if estimate.transform or name != "retransformation"]
        return Outcome({}, dict.fromkeys(names, obstacle), math.nan, None, nothing, nothing)
    every_row = study.fitted if len(study) == len(training.z) else Fitted.of(estimate, training)
    deletion = Deletion(estimate, training, every_row)
    signals = _simulate(study, rng)
    planned = {
        "dispersion": law.dispersion(signals),
        "zeros": law.zeros(signals),
        "shape": law.shape(signals),
        "curvature": mean.curvature(signals),
        "link": mean.link(signals),
        "spread": spread(signals),
        "outliers": law.outliers(signals, deletion.cooks_distance),
        "dependence": dependence(signals, time, group),
    }
    if estimate.transform:
        planned["retransformation"] = retransformation(signals)
    tests = {name: found for name, found in planned.items() if not isinstance(found, str)}
    samples = len(signals.samples) // len(signals.study)
    if 1 < samples < replicates.MANY:
        crowding = study.rank / study.nobs
        tests = {
            k: [replace(t, scores=t.scores.centred(crowding)) for t in ts]
            for k, ts in tests.items()
        }
    ranked = _ranked(tests)
    verdicts = {name: _verdict(ordered) for name, ordered in ranked.items()}
    outliers = nothing
    if "outliers" in ranked and verdicts["outliers"].p_value < LEVEL:
        extremes = tests["outliers"][0].scores
        assert isinstance(extremes, law.Extremes)
        outliers = signals.study.labels(extremes.rows())
    influential = np.flatnonzero(deletion.cooks_distance > law.INFLUENTIAL)
    return Outcome(
        verdicts,
        {name: reason for name, reason in planned.items() if isinstance(reason, str)},
        min((verdict.p_value for verdict in verdicts.values()), default=math.nan),
        _diagnosis(
            signals.study, {k: tests[k] for k, v in verdicts.items() if v.verdict == "problem"}
        ),
        outliers,
        training.index[influential[np.argsort(-deletion.cooks_distance[influential])]],
        _within_two(study, deletion),
    )


def _obstacle(study: Study) -> str | None:
    estimate = study.estimate
    if estimate.shrinkage:
        return "shrinking biases the fit on purpose; check the model without its penalty"
    if estimate.solution.rows_at_edge:
        return "the maximum is on a boundary, where no test holds; try the default link"
    if estimate.separated and study.nobs <= study.rank + 1:
        return 'the outcomes are separated, so each row is fitted exactly; try penalty="firth"'
    if estimate.exact or study.nobs <= study.rank + 1:
        return "the model fits every row, or all but one, exactly"
    return None


def _simulate(study: Study, rng: np.random.Generator) -> Signals:
    """The data, with many replicates if they are small, or a few if the coefficients are many."""
    study = replace(study, fitted=replicates.with_best_phi(study.fitted, study.count))
    k = len(study.fitted.eta)
    work = study.nobs * k * study.rank * (study.rank + 10 * k * len(study.variables))
    small = study.nobs <= SIMULATED_ROWS and work <= _SIMULATED_WORK
    if study.fitted.family.quasi or not (small or study.rank > 0.4 * math.sqrt(study.nobs)):
        return Signals(study, study.fitted)
    study = study.expanded()
    if small:
        drawn = [replicates.many(study, 399 if len(study) <= 100 else 199, rng)]
    else:
        drawn = replicates.few(study, _BIAS_REPLICATES, rng)
    return Signals(study, Fitted.joined([study.fitted, *drawn]))


def _ranked(tests: dict[str, list[Test]]) -> dict[str, list[tuple[Test, float]]]:
    """Each check's tests, strongest first, with their p-values among all."""
    if not tests:
        return {}
    each = [(name, test) for name, ts in tests.items() for test in ts]
    shares = np.array([SHARES[k] * t.share / sum(x.share for x in tests[k]) for k, t in each])
    shares, z = shares / shares.sum(), np.array([test.scores.z for _, test in each])
    p = calibration.adjusted(z, shares)
    of_law = np.array([name in _OF_THE_LAW for name, _ in each])
    strength = np.log(shares) - special.log_ndtr(-z[:, 0])
    if (p[of_law] < LEVEL).any():  # then the model's variances would flatter the other tests
        robust = np.array([[test.scores.robust] for _, test in each])
        p = np.where(of_law, p, np.maximum(p, calibration.adjusted(robust, shares)))
    ordered: dict[str, list[tuple[Test, float]]] = {name: [] for name in tests}
    for k in np.lexsort((-strength, p)):
        ordered[each[k][0]].append((each[k][1], float(p[k])))
    return ordered


def _verdict(tests: list[tuple[Test, float]]) -> Verdict:
    """The surest fault need not be the largest, so the first one that matters speaks."""
    strongest, p = tests[0]
    if p >= LEVEL:
        found = strongest.explain(False)
        return Verdict(found.effect + (" (within chance)" if found.matters else ""), p, "ok", "")
    findings = []
    for test in [test for test, own in tests if own < LEVEL][:_EXPLAINED]:
        findings.append(found := test.explain(True))
        if found.matters:
            return Verdict(found.effect, p, "problem", found.advice)
    return Verdict(findings[0].effect, p, "minor", findings[0].advice)


def _diagnosis(study: Study, problems: dict[str, list[Test]]) -> str | None:
    """The fault that explains most, by variances that do not trust the model."""
    evidence = {name: max(t.scores.robust for t in tests) for name, tests in problems.items()}
    if "outliers" in evidence:
        evidence["outliers"] = 2.0  # what a few rows cause has less than this behind it
    if "shape" in evidence:
        evidence["shape"] *= 0.8  # nearly any other fault bends the shape as well
    lead = max(evidence, key=evidence.__getitem__, default=None)
    # The first test of each is for an excess.
    both = all(k in problems and problems[k][0].scores.z[0] > 0 for k in ("dispersion", "zeros"))
    if both and lead in ("dispersion", "zeros", "shape"):
        return rivals.wider_or_zeros(study) or lead
    if lead == "curvature" and "link" in problems and (better := rivals.better_link(study)):
        bend = max(t.scores.excess for t in problems[lead] if isinstance(t.scores, Evidence))
        return "link" if better[1] > bend else lead
    return lead


def _within_two(study: Study, deletion: Deletion) -> float | None:
    if not study.estimate.family.least_squares:
        return None
    return study.average(
        np.where(np.abs(study.fitted.pearson / deletion.residual_scale()) > 2, 0.0, 1.0)
    )
