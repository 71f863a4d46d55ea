"""Run every check that suits a fit, give each a verdict, and name the leading cause."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from glmkit.design.matrix import RawMatrix
from glmkit.diagnostics import distribution, mean, min_p
from glmkit.diagnostics.alternative_models import better_link, wider_or_zeros, without_ridge
from glmkit.diagnostics.dependence import dependence
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.heteroscedasticity import spread
from glmkit.diagnostics.imputation import completed, completed_fit, is_censored
from glmkit.diagnostics.posterior import at_drawn_effects
from glmkit.diagnostics.random_effects import CHECKS, RandomChecks, conditional_model
from glmkit.diagnostics.retransformation import retransformation
from glmkit.diagnostics.runner import CheckContext, check_context, run_checks, with_influence_of
from glmkit.diagnostics.score_statistic import ScoreStatistic, Test
from glmkit.diagnostics.survey import with_few_clusters
from glmkit.errors import ConvergenceError
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.model.groups import keyed
from glmkit.model.prediction import require_distribution
from glmkit.model.weights import Weights, models_rates
from glmkit.sources.base import Rows
from glmkit.sources.partitioned import EncodedRows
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
    "normality": 3,
    "slopes": 3,
    "confounding": 1.5,
}
_DISTRIBUTIONAL = ("dispersion", "zeros", "shape", "outliers")
_SEPARATED = 'the outcomes are separated, so each row is fitted exactly; try penalty="firth"'
_SHRUNK = "with so many coefficients, what the penalty shrinks away would pass for extra variance"
_EXACT = "the model fits every row, or all but one, exactly"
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
    model_frame: ModelFrame,
    time: str | None,
    group: str | None,
    rng: np.random.Generator,
) -> Outcome:
    require_distribution(estimate, "checks")
    nothing = model_frame.parts.first(lambda part: part.index[:0])
    smeared = estimate.transform and not estimate.spec.censoring
    needs = {"retransformation": smeared} | dict.fromkeys(CHECKS, estimate.random)
    names = [name for name in SHARES if needs.get(name, True)]
    context, drawn, reason = None, estimate, _obstacle(estimate)
    if not reason:
        model_frame = keyed(model_frame, group=group, time=time)
        estimate, model_frame = with_few_clusters(estimate, model_frame)
        try:
            if estimate.random:
                context, drawn = _mixed_context(estimate, model_frame, rng)
            else:
                context = _context(*_as_counts(estimate, model_frame), rng)
        except ConvergenceError:
            reason = "given its random effects, the model's likelihood has no maximum within reach"
    if not context:
        reason = reason or (_SEPARATED if estimate.separated else _EXACT)
        return Outcome({}, dict.fromkeys(names, reason), math.nan, None, nothing, nothing)
    coroutines = {
        "dispersion": distribution.dispersion(context),
        "zeros": distribution.zeros(context),
        "shape": distribution.shape(context),
        "curvature": mean.curvature(context),
        "link": mean.link(context),
        "spread": spread(context),
        "outliers": distribution.outliers(context),
    }
    if smeared:
        coroutines["retransformation"] = retransformation(context)
    if random := estimate.random and RandomChecks(drawn, context, rng):
        coroutines["slopes"] = random.slopes()
    shrunk = context.cases.estimate.shrinkage and not estimate.family.free_dispersion
    skipped = dict.fromkeys((*_DISTRIBUTIONAL, "spread") if shrunk else (), _SHRUNK)
    results = run_checks(context, {k: run for k, run in coroutines.items() if k not in skipped})
    found = {**results, **skipped, "dependence": dependence(context, time, group)}
    if random:
        found |= {"normality": random.normality(), "confounding": random.confounding()}
        if between_levels := random.curvature():
            within = found["curvature"]
            found["curvature"] = between_levels + ([] if isinstance(within, str) else within)
    cases, planned = context.cases, {name: found[name] for name in names}
    tests = {name: each for name, each in planned.items() if not isinstance(each, str)}
    if context.biased:
        sizes = cases.rank, cases.nobs, context.share
        tests = {
            k: [replace(t, scores=t.scores.centred(*sizes)) for t in ts] for k, ts in tests.items()
        }
    ranked = _ranked(tests)
    verdicts = {name: _verdict(ordered) for name, ordered in ranked.items()}
    outliers = nothing
    if "outliers" in ranked and verdicts["outliers"].p_value < LEVEL:
        extremes = tests["outliers"][0].scores
        assert isinstance(extremes, distribution.Extremes)
        outliers = extremes.labels
    return Outcome(
        verdicts,
        {name: reason for name, reason in planned.items() if isinstance(reason, str)},
        min((verdict.p_value for verdict in verdicts.values()), default=math.nan),
        _diagnosis(cases, {k: tests[k] for k, v in verdicts.items() if v.verdict == "problem"}),
        outliers,
        context.influential.index,
        context.within_two,
    )


def _mixed_context(
    estimate: Estimate, model_frame: ModelFrame, rng: np.random.Generator
) -> tuple[CheckContext | None, Estimate]:
    """Return the context of the model given a draw of the effects, and the fit with that draw."""
    plain = without_ridge(estimate, model_frame) if estimate.shrinkage else None
    checked, rows = plain or (estimate, model_frame)
    drawn = at_drawn_effects(checked, rows, rng)
    rows = completed(drawn, rows, rng)
    context = check_context(*_as_counts(*conditional_model(drawn, rows)), rng)
    return context and with_influence_of(estimate, model_frame, context), drawn


def _context(
    estimate: Estimate, model_frame: ModelFrame, rng: np.random.Generator
) -> CheckContext | None:
    plain = without_ridge(estimate, model_frame) if estimate.shrinkage else None
    if is_censored(estimate):
        plain = completed_fit(*(plain or (estimate, model_frame)), rng)
        context = check_context(*plain, rng)
        return context and with_influence_of(estimate, model_frame, context)
    if plain and (context := check_context(*plain, rng)):
        return with_influence_of(estimate, model_frame, context)
    return check_context(estimate, model_frame, rng)


def _as_counts(estimate: Estimate, model_frame: ModelFrame) -> tuple[Estimate, ModelFrame]:
    """Write a log-linear fit of rates as the same fit of their counts, with an offset."""
    family = estimate.family
    log_linear = family.response == "number" and family.link.name == "log"
    if not (log_linear and models_rates(family, model_frame)):
        return estimate, model_frame

    def counts(raw: RawMatrix, rows: Rows) -> EncodedRows:
        assert rows.prior_weight is not None
        offset = rows.plus_offsets(np.log(rows.prior_weight)[None])
        y = np.rint(rows.y * rows.prior_weight)
        return raw, replace(rows, y=y, offset=offset, prior_weight=None)

    return replace(estimate, weights=Weights()), model_frame.changed(counts)


def _obstacle(estimate: Estimate) -> str | None:
    if estimate.shrinkage and not estimate.covariance.available:
        return "shrinking biases the fit on purpose; check the model without its penalty"
    if estimate.solution.rows_at_edge:
        return "the maximum is on a boundary, where no test holds; try the default link"
    return _EXACT if estimate.exact else None


def _ranked(tests: dict[str, list[Test]]) -> dict[str, list[tuple[Test, float]]]:
    """Return each check's tests, strongest first, with their p-values among all."""
    if not tests:
        return {}
    each = [(name, test) for name, ts in tests.items() for test in ts]
    shares = np.array([SHARES[k] * t.share / sum(x.share for x in tests[k]) for k, t in each])
    shares, z = shares / shares.sum(), np.array([test.scores.z for _, test in each])
    p = min_p.adjusted(z, shares)
    distributional = np.array([name in _DISTRIBUTIONAL for name, _ in each])
    strength = np.log(shares) - special.log_ndtr(-z[:, 0])
    if (
        p[distributional] < LEVEL
    ).any():  # then the model's variances would flatter the other tests
        robust = np.array([[test.scores.robust] for _, test in each])
        p = np.where(distributional, p, np.maximum(p, min_p.adjusted(robust, shares)))
    ordered: dict[str, list[tuple[Test, float]]] = {name: [] for name in tests}
    for k in np.lexsort((-strength, p)):
        ordered[each[k][0]].append((each[k][1], float(p[k])))
    return ordered


def _verdict(tests: list[tuple[Test, float]]) -> Verdict:
    """Return the verdict of the strongest test whose fault is large enough to matter."""
    strongest, p = tests[0]
    if p >= LEVEL:
        found = strongest.explain(False)
        return Verdict(found.effect + (" (within chance)" if found.matters else ""), p, "ok", "")
    findings = []
    for test in [test for test, adjusted in tests if adjusted < LEVEL][:_EXPLAINED]:
        findings.append(found := test.explain(True))
        if found.matters:
            return Verdict(found.effect, p, "problem", found.advice)
    return Verdict(findings[0].effect, p, "minor", findings[0].advice)


def _diagnosis(cases: FittedRows, problems: dict[str, list[Test]]) -> str | None:
    """Return the fault that explains most, judged by sandwich variances."""
    strength = {name: max(t.scores.robust for t in tests) for name, tests in problems.items()}
    if "outliers" in strength:
        strength["outliers"] = 2.0  # what a few rows cause has less than this behind it
    for name in strength.keys() & {"shape", "normality"}:
        strength[name] *= 0.8  # nearly any other fault bends a shape as well
    lead = max(strength, key=strength.__getitem__, default=None)
    # The first test of each is for an excess.
    both = all(k in problems and problems[k][0].scores.z[0] > 0 for k in ("dispersion", "zeros"))
    if both and lead in ("dispersion", "zeros", "shape"):
        return wider_or_zeros(cases) or lead
    if lead == "curvature" and "link" in problems and (link := better_link(cases)):
        gains = (t.scores.excess for t in problems[lead] if isinstance(t.scores, ScoreStatistic))
        return "link" if link.gain > max(gains, default=0) else lead
    return lead
