"""What the checks look at: all the rows together if they are few, and otherwise a run at a time.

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

from glmkit.diagnostics import bootstrap
from glmkit.diagnostics.fitted import Fitted
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.influence import INFLUENTIAL, Deletion
from glmkit.diagnostics.moment_functions import MomentFunctions
from glmkit.diagnostics.runs import Top, each_run, lots, summed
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
    signals: MomentFunctions  # of all the rows with any replicates, or else of a sample
    influential: pd.DataFrame  # by label, with each one's number among the rows of the fit
    within_two: float | None  # the share of a normal linear fit's standardized residuals
    parts: Partitioned[Part] | None = None  # all the rows, if those are a sample
    replicates: tuple[MomentFunctions, ...] = ()  # of that sample

    @property
    def study(self) -> FittedRows:
        return self.signals.study

    @property
    def share(self) -> float:
        """Of the data's rows, that a replicate has."""
        return 1.0 if self.parts is None else len(self.study) / self.study.nobs

    @property
    def biased(self) -> bool:
        """Whether there are a few replicates, to show a bias."""
        return bool(self.replicates) or 1 < self.signals.count < bootstrap.MANY

    def sums(self, function: Callable[[MomentFunctions], Sums]) -> list[Sums]:
        if self.parts is None:
            return [function(self.signals)]
        total = summed(self.study.estimate, self.parts, self._of_study(function))
        return [total, *map(function, self.replicates)]

    def results(self, function: Callable[[MomentFunctions], T]) -> list[Partitioned[list[T]]]:
        """Like `sums`, but for each part a list of the results of its runs."""
        held = [
            Partitioned.of([function(own)])
            for own in self.replicates or [self.signals] * (not self.parts)
        ]
        if self.parts is None:
            return held
        each = partial(each_run, self.study.estimate, self._of_study(function))
        found = self.parts.map(lambda part: list(each(part))).persist()
        return [found.where(found.collect(len)), *held]

    def _of_study(self, function: Callable[[MomentFunctions], T]) -> Callable[[FittedRows], T]:
        phi = float(self.study.fitted.phi[0])
        return lambda study: function(MomentFunctions.of(study.at(phi)))


def run_checks(context: CheckContext, asking: dict[str, CheckCoroutine[T]]) -> dict[str, T]:
    """What each returns. All that they ask for at once is summed in one pass."""
    found: dict[str, T] = {}
    answers: dict[str, list[Sums] | None] = dict.fromkeys(asking)
    while answers:
        asked = {}
        for name, answer in answers.items():
            try:
                asked[name] = next(asking[name]) if answer is None else asking[name].send(answer)
            except StopIteration as stop:
                found[name] = stop.value
        sums = context.sums(partial(_all_of, [*asked.values()])) if asked else []
        answers = {name: [each[k] for each in sums] for k, name in enumerate(asked)}
    return {name: found[name] for name in asking}


def _all_of(functions: list[Callable[[MomentFunctions], Sums]], signals: MomentFunctions) -> Sums:
    return tuple(function(signals) for function in functions)


def check_context(
    estimate: Estimate, model_frame: ModelFrame, rng: np.random.Generator
) -> CheckContext | None:
    """None if the model fits every row, or all but one, exactly."""
    rank = estimate.n_free
    if (
        len(model_frame) <= max(WHOLE_ROWS, 2 * _FOR_EACH * rank)
        and not estimate.predictors.exceeds_dense_limit
    ):
        study = FittedRows.of(estimate, model_frame.gathered())
        if study.nobs <= rank + 1:
            return None
        influential, within = _influence(study, Deletion(estimate, study.raw, study.fitted))
        within_two = within / study.nobs if estimate.family.least_squares else None
        return CheckContext(_with_replicates(study, rng), influential.table, within_two)
    rate = max(SAMPLE_ROWS, _FOR_EACH * rank) / len(model_frame)
    found = summed(
        estimate,
        model_frame.parts,
        partial(_survey, estimate.predictor_covariance(), rate, len(model_frame) / max(rank, 1)),
    )
    if not found or found[0] <= rank + 1:
        return None
    nobs, rows, counts, influential, within = found
    study = replace(
        FittedRows.of(estimate, Part.joined(rows)), count=np.concatenate(counts), total=nobs
    )
    study = study.at(estimate.distribution_dispersion)
    drawn: list[MomentFunctions] = []
    if _is_crowded(study):
        # A bias comes from the coefficients and not the rows, so a sample shows it with less noise.
        single = replace(study, count=np.ones(len(study)))
        count = math.ceil(_BIAS_REPLICATES * min(1, 2 * len(study) / nobs))
        drawn = [
            MomentFunctions.of(replace(single, fitted=f)) for f in bootstrap.few(single, count, rng)
        ]
    within_two = within / nobs if estimate.family.least_squares else None
    return CheckContext(
        MomentFunctions.of(study), influential.table, within_two, model_frame.parts, tuple(drawn)
    )


def with_influence_of(
    estimate: Estimate, model_frame: ModelFrame, context: CheckContext
) -> CheckContext:
    """Return the context with the influential rows and standardized residuals of another fit."""
    covariance = estimate.predictor_covariance()
    influential, within = summed(
        estimate,
        model_frame.parts,
        lambda study: _influence(
            study, Deletion(estimate, study.raw, study.fitted, spread=covariance)
        ),
    )
    within_two = within / estimate.nobs if estimate.family.least_squares else None
    return replace(context, influential=influential.table, within_two=within_two)


def _survey(
    spread: PredictorCovariance, rate: float, rows_for_each: float, study: FittedRows
) -> Sums:
    """Half the sample is drawn by leverage, so that the rarest level is as well shown as any."""
    deletion = Deletion(study.estimate, study.raw, study.fitted, spread=spread)
    leverage = np.nan_to_num(np.abs(deletion.leverage)) * study.count * rows_for_each
    chance = np.minimum(rate * (1 + leverage) / 2, 1)
    drawn = np.flatnonzero(lots(study, 0) < chance)
    rows, counts = study.part.take(study.positions[drawn]), (study.count / chance)[drawn]
    return study.nobs, [rows], [counts], *_influence(study, deletion)


def _influence(study: FittedRows, deletion: Deletion) -> tuple[Top, float]:
    """The influential rows, and how many standardized residuals are within 2."""
    key = np.where(deletion.cooks_distance > INFLUENTIAL, -deletion.cooks_distance, np.nan)
    top = Top.of(study, key, LISTED)
    if not study.estimate.family.least_squares:
        return top, 0.0
    return top, float(~(np.abs(study.fitted.pearson / deletion.residual_scale()) > 2) @ study.count)


def _is_crowded(study: FittedRows) -> bool:
    return not study.fitted.family.quasi and study.rank > 0.4 * math.sqrt(study.nobs)


def _with_replicates(study: FittedRows, rng: np.random.Generator) -> MomentFunctions:
    """Many if the data are small, or a few if the coefficients are many."""
    study = study.at(study.estimate.distribution_dispersion)
    k = len(study.fitted.eta)
    columns = study.estimate.covariance.rank
    work = study.nobs * k * columns * (columns + 10 * k * len(study.variables))
    small = study.nobs <= SIMULATED_ROWS and work <= _SIMULATED_WORK
    if study.fitted.family.quasi or not (small or _is_crowded(study)):
        return MomentFunctions.of(study)
    study = study.expanded()
    if small:
        drawn = [bootstrap.many(study, 399 if len(study) <= 100 else 199, rng)]
    else:
        drawn = bootstrap.few(study, _BIAS_REPLICATES, rng)
    return MomentFunctions(study, Fitted.joined([study.fitted, *drawn]))
