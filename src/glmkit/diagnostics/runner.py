"""Run the checks: on all the rows together if they are few, and otherwise a run at a time.

On many rows a sample settles only what to ask, such as where a predictor's bins lie. Every sum that
a test rests on is then taken over all the rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.diagnostics import bootstrap
from glmkit.diagnostics.fitted import Fitted
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.hat_matrix import MixedHat
from glmkit.diagnostics.influence import INFLUENTIAL, Deletion
from glmkit.diagnostics.moment_functions import MomentFunctions
from glmkit.diagnostics.runs import TopRows, each_run, row_uniforms, summed
from glmkit.diagnostics.score_statistic import lasting_doubt
from glmkit.diagnostics.survey import Clusters
from glmkit.execution.base import Partitioned, Sums
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part
from glmkit.solver.predictor_covariance import PredictorCovariance

T = TypeVar("T")
# It yields a function of some rows, and is sent its sum over the data and then any replicates.
CheckCoroutine: TypeAlias = Generator[Callable[[MomentFunctions], Sums], list[Sums], T]

SAMPLE_ROWS = 1 << 14
WHOLE_ROWS = 50_000  # up to here all the rows are taken together
_FOR_EACH = 40  # rows of a sample, for each coefficient
SIMULATED_ROWS = 600  # up to here the p-values come from replicates
_SIMULATED_WORK = 2e7  # if one replicate also takes no more multiplications than about this
_BIAS_REPLICATES = 6
LISTED = 100_000  # rows, of those that are outliers or influential


@dataclass(frozen=True, eq=False)
class CheckContext:
    moments: MomentFunctions  # of all the rows with any replicates, or else of a sample
    influential: pd.DataFrame  # by label, with each one's number among the rows of the fit
    within_two: float | None  # the share of a normal linear fit's standardized residuals
    parts: Partitioned[Part] | None = None  # all the rows, if those are a sample
    replicates: tuple[MomentFunctions, ...] = ()  # of that sample
    designs: tuple[Clusters, ...] = ()  # by which the tests of the mean sum dependent rows
    leverage: Floats | None = None  # of each row of the part, if the rows are all at hand

    @property
    def cases(self) -> FittedRows:
        return self.moments.cases

    @property
    def share(self) -> float:
        """The share of the data's rows that a replicate has."""
        return 1.0 if self.parts is None else len(self.cases) / self.cases.nobs

    @property
    def biased(self) -> bool:
        """Whether there are a few replicates, to show a bias."""
        return bool(self.replicates) or 1 < self.moments.count < bootstrap.MANY

    def sums(self, function: Callable[[MomentFunctions], Sums]) -> list[Sums]:
        if self.parts is None:
            return [function(self.moments)]
        total = summed(self.cases.estimate, self.parts, self._on_cases(function))
        return [total, *map(function, self.replicates)]

    def results(self, function: Callable[[MomentFunctions], T]) -> list[Partitioned[list[T]]]:
        """Return a function's results on each run of each part, and then on any replicates."""
        samples = [self.moments] if self.parts is None else self.replicates
        held = [Partitioned.of([function(each)]) for each in samples]
        if self.parts is None:
            return held
        each = partial(each_run, self.cases.estimate, self._on_cases(function))
        found = self.parts.map(lambda part: list(each(part))).persist()
        return [found.where(found.collect(len)), *held]

    def _on_cases(self, function: Callable[[MomentFunctions], T]) -> Callable[[FittedRows], T]:
        phi = float(self.cases.fitted.phi[0])
        return lambda cases: function(MomentFunctions.of(cases.at(phi)))


def run_checks(context: CheckContext, coroutines: dict[str, CheckCoroutine[T]]) -> dict[str, T]:
    """Return each check's result. All that they ask for at once is summed in one pass."""
    found: dict[str, T] = {}
    answers: dict[str, list[Sums] | None] = dict.fromkeys(coroutines)
    while answers:
        asked = {}
        for name, answer in answers.items():
            try:
                asked[name] = (
                    next(coroutines[name]) if answer is None else coroutines[name].send(answer)
                )
            except StopIteration as stop:
                found[name] = stop.value
        sums = context.sums(partial(_all_of, [*asked.values()])) if asked else []
        answers = {name: [each[k] for each in sums] for k, name in enumerate(asked)}
    return {name: found[name] for name in coroutines}


def _all_of(functions: list[Callable[[MomentFunctions], Sums]], moments: MomentFunctions) -> Sums:
    return tuple(function(moments) for function in functions)


def check_context(
    estimate: Estimate, model_frame: ModelFrame, rng: np.random.Generator
) -> CheckContext | None:
    """Return what the checks need, or None if the model fits all rows but one exactly."""
    rank = estimate.n_free
    few_rows = len(model_frame) <= max(WHOLE_ROWS, 2 * _FOR_EACH * rank)
    if few_rows and not estimate.predictors.exceeds_dense_limit:
        cases = FittedRows.of(estimate, model_frame.gathered())
        if cases.nobs <= rank + 1:
            return None
        influential, within = _influence(cases, deletion := _deletion(cases))
        leverage = np.zeros(len(cases.part))
        leverage[cases.positions] = deletion.leverage
        within_two = within / cases.nobs if estimate.family.least_squares else None
        return CheckContext(
            _with_replicates(cases, rng), influential.table, within_two, leverage=leverage
        )
    rate = max(SAMPLE_ROWS, _FOR_EACH * rank) / len(model_frame)
    survey = partial(
        _survey, estimate.predictor_covariance(bound=True), rate, len(model_frame) / max(rank, 1)
    )
    found = summed(estimate, model_frame.parts, survey)
    if not found or found[0] <= rank + 1:
        return None
    nobs, rows, counts, influential, within = found
    cases = FittedRows.of(estimate, Part.joined(rows)).at(estimate.distribution_dispersion)
    cases = replace(cases, count=np.concatenate(counts), total=nobs)
    drawn: tuple[MomentFunctions, ...] = ()
    if _has_many_coefficients(cases):
        # A bias comes from the coefficients and not the rows, so a sample shows it with less noise.
        single = replace(cases, count=np.ones(len(cases)))
        refits = bootstrap.few(single, _bias_replicates(cases), rng)
        drawn = tuple(MomentFunctions(replace(single, fitted=x), x, True) for x in refits)
    within_two = within / nobs if estimate.family.least_squares else None
    return CheckContext(
        MomentFunctions.of(cases), influential.table, within_two, model_frame.parts, drawn
    )


def with_influence_of(
    estimate: Estimate, model_frame: ModelFrame, context: CheckContext
) -> CheckContext:
    """Return the context with the influential rows and standardized residuals of another fit."""
    covariance = MixedHat.of(estimate, model_frame) or estimate.predictor_covariance(bound=True)
    influence = partial(_influence_given, covariance)
    influential, within = summed(estimate, model_frame.parts, influence)
    within_two = within / estimate.nobs if estimate.family.least_squares else None
    return replace(context, influential=influential.table, within_two=within_two)


def _deletion(
    cases: FittedRows, covariance: PredictorCovariance | MixedHat | None = None
) -> Deletion:
    return Deletion(cases.estimate, cases.raw, cases.fitted, None, covariance, cases.survey_weights)


def _influence_given(covariance: PredictorCovariance | MixedHat, cases: FittedRows) -> Sums:
    return _influence(cases, _deletion(cases, covariance))


def _survey(
    covariance: PredictorCovariance, rate: float, rows_for_each: float, cases: FittedRows
) -> Sums:
    """Return a sample and the influential rows. Half is drawn by leverage, to show rare levels."""
    deletion = _deletion(cases, covariance)
    leverage = np.nan_to_num(np.abs(deletion.leverage)) * cases.count * rows_for_each
    chance = np.minimum(rate * (1 + leverage) / 2, 1)
    drawn = np.flatnonzero(row_uniforms(cases, 0) < chance)
    rows, counts = cases.part.take(cases.positions[drawn]), (cases.count / chance)[drawn]
    return cases.nobs, [rows], [counts], *_influence(cases, deletion)


def _influence(cases: FittedRows, deletion: Deletion) -> tuple[TopRows, float]:
    """Return the influential rows, and how many standardized residuals are within 2."""
    key = np.where(deletion.cooks_distance > INFLUENTIAL, -deletion.cooks_distance, np.nan)
    top = TopRows.of(cases, key, LISTED)
    if not cases.estimate.family.least_squares:
        return top, 0.0
    return top, float(~(np.abs(cases.fitted.pearson / deletion.residual_scale()) > 2) @ cases.count)


def _has_many_coefficients(cases: FittedRows) -> bool:
    return _can_simulate(cases) and cases.rank > 0.4 * math.sqrt(cases.nobs)


def _bias_replicates(cases: FittedRows) -> int:
    """Return enough that their noise is small beside the rest of a test's variance."""
    noise = len(cases) / cases.nobs if cases.total else 1.0
    rest = 1 + lasting_doubt(cases.rank, cases.nobs)
    return math.ceil(_BIAS_REPLICATES * min(1, 2 * noise / rest))


def _can_simulate(cases: FittedRows) -> bool:
    """Tell whether the model says how the data arose, as it does not of a survey's sampling."""
    return not (cases.fitted.family.quasi or cases.estimate.survey)


def _with_replicates(cases: FittedRows, rng: np.random.Generator) -> MomentFunctions:
    """Add many replicates if the data are small, or a few if the coefficients are many."""
    cases = cases.at(cases.estimate.distribution_dispersion)
    k = len(cases.fitted.eta)
    columns = cases.estimate.covariance.rank
    work = cases.nobs * k * columns * (columns + 10 * k * len(cases.variables))
    small = cases.nobs <= SIMULATED_ROWS and work <= _SIMULATED_WORK
    if not _can_simulate(cases) or not (small or _has_many_coefficients(cases)):
        return MomentFunctions.of(cases)
    cases = cases.expanded()
    if small:
        drawn = [bootstrap.many(cases, 399 if len(cases) <= 100 else 199, rng)]
    else:
        drawn = bootstrap.few(cases, _bias_replicates(cases), rng)
    return MomentFunctions(cases, Fitted.joined([cases.fitted, *drawn]))
