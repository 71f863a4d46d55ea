"""Run every check that suits a fit, give each a verdict, and name the leading cause."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from glmkit.design.matrix import RawMatrix
from glmkit.diagnostics import allowances, distribution, mean, min_p, transformation
from glmkit.diagnostics.alternative_models import better_link, wider_or_zeros, without_ridge
from glmkit.diagnostics.basis import basis
from glmkit.diagnostics.dependence import dependence
from glmkit.diagnostics.heteroscedasticity import spread
from glmkit.diagnostics.imputation import completed, completed_fit, is_censored
from glmkit.diagnostics.interaction import interaction
from glmkit.diagnostics.leverage import leverage
from glmkit.diagnostics.moment_functions import MomentFunctions
from glmkit.diagnostics.posterior import at_drawn_effects
from glmkit.diagnostics.random_effects import CHECKS, RandomChecks, conditional_model
from glmkit.diagnostics.retransformation import retransformation
from glmkit.diagnostics.runner import CheckContext, check_context, run_checks, with_influence_of
from glmkit.diagnostics.score_statistic import Finding, ScoreStatistic, Test
from glmkit.diagnostics.survey import with_few_clusters
from glmkit.diagnostics.wording import without_robust
from glmkit.errors import ConvergenceError
from glmkit.families.base import Fault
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
    "basis": 2,
    "interaction": 2,
    "link": 1.5,
    "offset": 1.5,
    "spread": 2,
    "transform": 1,
    "outliers": 1,
    "leverage": 0.2,
    "dependence": 5,
    "retransformation": 2,
    "normality": 3,
    "slopes": 3,
    "confounding": 1.5,
}
_DISTRIBUTIONAL = ("dispersion", "zeros", "shape", "outliers")
_OF_MEAN = ("curvature", "basis", "interaction", "link", "offset")
_SEPARATED = 'the outcomes are separated, so each row is fitted exactly; try penalty="firth"'
_SHRUNK = "with so many coefficients, what the penalty shrinks away would pass for extra variance"
_EXACT = "the model fits every row, or all but one, exactly"
_CLEAR = 0.01  # a p-value that no other seed would take above the level
_EXPLAINED = 12  # of one check's tests, in search of a fault that matters


@dataclass(frozen=True)
class Verdict:
    effect: str
    p_value: float  # allowing for all the checks
    verdict: Literal["ok", "minor", "problem"]
    advice: str
    # The rest are those of the finding, which for "ok" is that of the check's strongest test.
    columns: tuple[str, ...] = ()
    fault: Fault | None = None
    term: str | None = None
    formula: str | None = None
    allowed: bool = False  # whether it is minor because robust errors allow for it

    @classmethod
    def of(
        cls, found: Finding, p_value: float, verdict: Literal["ok", "minor", "problem"]
    ) -> Verdict:
        place = found.columns, found.fault, found.term, found.formula
        return cls(found.effect, p_value, verdict, found.advice, *place)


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
    needs |= {"basis": estimate.predictors.smooths, "offset": estimate.spec.offsets}
    needs["transform"] = False  # until the rows prove to be few
    context, drawn, reason = None, estimate, _obstacle(estimate)
    if not reason:
        model_frame = keyed(model_frame, group=group, time=time)
        model_frame = allowances.with_robust_keys(estimate, model_frame)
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
        skipped = {name: reason for name in SHARES if needs.get(name, True)}
        return Outcome({}, skipped, math.nan, None, nothing, nothing)
    context = replace(context, designs=allowances.designs(estimate, model_frame, context.cases))
    robust = allowances.has_robust_errors(estimate)
    coroutines = {
        "dispersion": distribution.dispersion(context),
        "zeros": distribution.zeros(context),
        "shape": distribution.shape(context),
        "curvature": mean.curvature(context),
        "basis": basis(context),
        "interaction": interaction(context),
        "link": mean.link(context),
        "offset": mean.offset(context),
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
    covered = (
        allowances.covers_time(estimate, time),
        allowances.covers_group(estimate, model_frame, group),
    )
    found = {**results, **skipped, "dependence": dependence(context, time, group, *covered)}
    if transformation.applies(context) and not robust:
        needs["transform"], found["transform"] = True, transformation.transform(context)
    found["leverage"] = leverage(context.cases)
    if random:
        found |= {"normality": random.normality(), "confounding": random.confounding()}
        if between_levels := random.curvature():
            within = found["curvature"]
            found["curvature"] = between_levels + ([] if isinstance(within, str) else within)
    cases, planned = context.cases, {name: found[name] for name in SHARES if needs.get(name, True)}
    tests = {name: each for name, each in planned.items() if not isinstance(each, str)}
    if context.biased:
        sizes = cases.rank, cases.nobs, context.share
        tests = {
            k: [replace(t, scores=t.scores.centred(*sizes)) for t in ts] for k, ts in tests.items()
        }
    ranked = _ranked(tests, robust)
    allowed = allowances.allowed(estimate, [k for k, each in ranked.items() if each[0][1] < LEVEL])
    verdicts = {name: _verdict(ordered, name in allowed) for name, ordered in ranked.items()}
    if estimate.robust:
        verdicts = {k: replace(v, advice=without_robust(v.advice)) for k, v in verdicts.items()}
    outliers = nothing
    if "outliers" in ranked and verdicts["outliers"].p_value < LEVEL:
        extremes = tests["outliers"][0].scores
        assert isinstance(extremes, distribution.Extremes)
        outliers = extremes.labels
    return Outcome(
        verdicts,
        {name: reason for name, reason in planned.items() if isinstance(reason, str)},
        min((verdict.p_value for verdict in verdicts.values()), default=math.nan),
        _diagnosis(context.moments, tests, verdicts),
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


def _ranked(tests: dict[str, list[Test]], sandwich: bool) -> dict[str, list[tuple[Test, float]]]:
    """Return each check's tests, strongest first, with their p-values among all.

    With `sandwich` errors, the tests of the mean never rely on the model's variances.
    """
    if not tests:
        return {}
    each = [(name, test) for name, ts in tests.items() for test in ts]
    shares = np.array([SHARES[k] * t.share / sum(x.share for x in tests[k]) for k, t in each])
    shares, z = shares / shares.sum(), [test.scores.z for _, test in each]
    searched = np.array([test.searched for _, test in each])
    p = min_p.combined(z, shares, searched)
    strength = np.log(shares) - special.log_ndtr([-scores[0] for scores in z])
    distributional = np.array([name in _DISTRIBUTIONAL for name, _ in each])
    of_mean = np.array([name in _OF_MEAN for name, _ in each])
    spreads = np.array([name == "spread" for name, _ in each])
    # Where the model's variances are wrong, they would flatter the other tests.
    fired = p < LEVEL
    doubted = (~distributional & fired[distributional].any()) | (
        of_mean & (sandwich or fired[spreads].any())
    )
    if doubted.any():
        robust = [np.array([test.scores.robust]) for _, test in each]
        p = np.where(doubted, np.maximum(p, min_p.combined(robust, shares, searched)), p)
    ordered: dict[str, list[tuple[Test, float]]] = {name: [] for name in tests}
    for k in np.lexsort((-strength, p)):
        ordered[each[k][0]].append((each[k][1], float(p[k])))
    return ordered


def _verdict(tests: list[tuple[Test, float]], allowed: bool) -> Verdict:
    """Return the verdict of the strongest test whose fault is large enough to matter."""
    strongest, p = tests[0]
    if p >= LEVEL:
        found = strongest.explain(False)
        effect = found.effect + (" (within chance)" if found.matters else "")
        return Verdict.of(found._replace(effect=effect, advice="", fault=None), p, "ok")
    findings = []
    fired = [test for test, adjusted in tests if adjusted < LEVEL and not (allowed or test.allowed)]
    if not fired:
        found = strongest.explain(True)
        found = found._replace(effect=f"{found.effect}; the robust errors allow for it", advice="")
        return replace(Verdict.of(found, p, "minor"), allowed=True)
    for test in fired[:_EXPLAINED]:
        findings.append(found := test.explain(True))
        if found.matters:
            return Verdict.of(found, p, "problem")
    return Verdict.of(findings[0], p, "minor")


def _diagnosis(
    moments: MomentFunctions, tests: dict[str, list[Test]], verdicts: dict[str, Verdict]
) -> str | None:
    """Return the fault that explains most, judged by sandwich variances."""
    problems = {k: tests[k] for k, v in verdicts.items() if v.verdict == "problem"}
    strength = {k: max(t.scores.robust for t in ts if not t.allowed) for k, ts in problems.items()}
    if "outliers" in strength:
        strength["outliers"] = 2.0  # what a few rows cause has less than this behind it
    if strength.pop("transform", None) is not None:
        # It adds up other faults, so it leads only where none of them is clear by itself.
        least = _CLEAR if verdicts["transform"].p_value < _CLEAR else LEVEL
        if all(verdicts[name].p_value >= least for name in strength):
            return "transform"
    for name in strength.keys() & {"shape", "normality"}:
        strength[name] *= 0.8  # nearly any other fault bends a shape as well
    lead = max(strength, key=strength.__getitem__, default=None)
    # The first test of each is for an excess.
    both = all(k in problems and problems[k][0].scores.z[0] > 0 for k in ("dispersion", "zeros"))
    if both and lead in ("dispersion", "zeros", "shape"):
        return wider_or_zeros(moments.cases) or lead
    if "slopes" in problems and lead == "link":
        return (
            "slopes"  # a slope that goes with its level's intercept bends the fit, as a link does
        )
    terms = [name for name in ("curvature", "basis", "interaction") if name in problems]
    if terms and "link" in problems and lead in (*terms, "link"):
        # A missing term bends the link too, so the link is blamed only if another does better.
        term, link = max(terms, key=strength.__getitem__), better_link(moments)
        gains = (t.scores.excess for t in problems[term] if isinstance(t.scores, ScoreStatistic))
        gains_more = link and term != "basis" and link.gain > max(gains, default=0)
        return "link" if gains_more else term
    return lead
