"""Totals of the response over fitted or new rows, as a labelled frame."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit.api import predict
from glmkit.api.subgroups import Weighted, divided
from glmkit.arrays import Floats, Integers
from glmkit.design import gaps
from glmkit.design.columns import Columns
from glmkit.design.evaluate import Evaluator
from glmkit.design.expression import Expression
from glmkit.design.matrix import RawMatrix
from glmkit.errors import InputError, counted, listed, unknown
from glmkit.execution.base import Partitioned, Sums
from glmkit.inference import total_intervals, wald
from glmkit.inference.population import sampling_variance
from glmkit.inference.totals import Errors, Summands
from glmkit.model import mixed_prediction, prediction, unseen
from glmkit.model.codes import code_columns, with_codes
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part, columns_of
from glmkit.model.observations import weight
from glmkit.model.prediction import LinearPrediction, PredictOptions
from glmkit.tables.names import spelled

_INTERVALS = ("confidence", "prediction")


class _Predicted(NamedTuple):
    """One part's rows, before they are put in groups."""

    data: Columns
    linear: LinearPrediction
    copies: Floats
    raw: RawMatrix | None = None  # of fitted rows


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments of `Fit.total`."""

    estimate: Estimate
    by: list[str]
    bands: object
    interval: str | None
    level: float
    random: str
    unseen: str

    def __post_init__(self) -> None:
        mixed_prediction.check_random(self.random)
        unseen.check_unseen(self.unseen)
        wald.quantile(self.level, np.inf)
        if self.interval is not None:
            if self.interval not in _INTERVALS:
                raise unknown("interval", str(self.interval), _INTERVALS)
            self.estimate.require_inference(f"{self.interval} intervals")

    def of_fitted(self, model_frame: ModelFrame) -> pd.DataFrame:
        def column(name: str) -> Partitioned[Columns]:
            if name in self.estimate.spec.columns:
                return model_frame.parts.map(lambda part: part.data)
            return model_frame.columns([name])

        sample = model_frame if self.estimate.survey else None
        return self._table(model_frame.parts.map(self._fitted), column, sample)

    def of_new(self, data: Any) -> pd.DataFrame:
        estimate, spec = self.estimate, self.estimate.spec
        table = predict.new_table(data, spec, estimate.predictors, estimate.conventions)
        given = set(spelled(table.names, spec.columns))
        counts = self._counts(given)
        names = mixed_prediction.columns_read(estimate, self.random)
        if self.random == "marginal" and self.interval == "prediction":  # which share a level
            names = [name for name in spec.predictor_columns if name in names or name in given]
        names = [*dict.fromkeys(names + [k for each in counts.values() for k in each.columns])]
        table = with_codes(table, code_columns(spec) | set(self.by) - set(spec.columns))
        parts = columns_of(table, [*dict.fromkeys(names + self.by)], levels=bool(self.by))
        return self._table(parts.map(partial(self._new, names, counts)), lambda _: parts, None)

    @property
    def _wanted(self) -> PredictOptions:
        return PredictOptions(mean=True, random=self.random, unseen=self.unseen)

    def _counts(self, given: set[str]) -> dict[str, Expression]:
        """Return what multiplies each new row's mean, by role, of the columns that are given."""
        spec, found = self.estimate.spec, {}
        roles = {"trials": spec.trials, "weights": spec.weights, "frequency": spec.frequency}
        for role, expression in (roles | {"survey weights": spec.survey_weights}).items():
            absent = (
                [name for name in expression.columns if name not in given] if expression else []
            )
            if absent and role == "trials":
                raise InputError(
                    f"A total of successes depends on the trials, so the new rows need "
                    f"{listed(absent)} too."
                )
            if absent and role == "weights":
                predict.warn(f"The new rows lack {listed(absent)}, so each counts once in a total.")
            if expression and not absent:
                found[role] = expression
        return found

    def _fitted(self, part: Part) -> _Predicted:
        survey = self.estimate.survey  # which has put its weights, scaled, into the frequencies
        copies = part.rows.frequencies * (survey.mean_weight if survey else 1)
        linear = prediction.on_fitted_rows(self.estimate, part, self._wanted)
        return _Predicted(part.data, linear, copies, part.raw)

    def _new(self, names: list[str], counts: dict[str, Expression], given: Columns) -> _Predicted:
        estimate = self.estimate
        data = replace(given, named={k: given.named[k] for k in names}).with_units(estimate.units)
        complete, _ = gaps.complete(data, estimate.spec.optional_columns)
        found = {role: np.full(len(data), np.nan) for role in counts}
        for role, expression in counts.items() if complete.any() else ():
            evaluator = Evaluator(data.take(complete), estimate.state)
            found[role][complete] = weight(role, expression, evaluator)
        linear = prediction.on_new(estimate, data, self._wanted)
        linear = replace(linear, prior_weight=found.get("weights"), trials=found.get("trials"))
        copies = np.ones(len(data)) * found.get("frequency", 1) * found.get("survey weights", 1)
        return _Predicted(data, linear, copies)

    def _table(
        self,
        parts: Partitioned[_Predicted],
        column: Callable[[str], Partitioned[Columns]],
        sample: ModelFrame | None,
    ) -> pd.DataFrame:
        estimate, parts = self.estimate, parts.cached()

        def weighted(name: str) -> Partitioned[Weighted]:
            return column(name).zip(parts, lambda x, p: (x.named[name], np.nan_to_num(p.copies)))

        groups = divided(estimate.spec, self.by, self.bands, weighted)
        index = groups.index if groups else pd.Index(["all"])
        codes = groups.codes if groups else parts.map(lambda p: np.zeros(len(p.copies), np.intp))
        rows = parts.zip(codes, partial(_summands, estimate, len(index))).cached()
        total, size, lost, warnings, *rest = rows.zip(parts, self._sums).sum(lambda sums: sums)
        predict.warn(next(filter(None, warnings), ""))
        if lost and self.unseen != "nan":
            predict.warn(
                f"A total is NaN if it includes a row with no prediction, and there is none for "
                f"{counted(lost)}. Fill in any gaps there, or leave those rows out."
            )
        columns = {"estimate": total}
        if self.interval and len(index):
            sampling = None if sample is None else partial(_sampling, estimate, sample, rows)
            of_responses = self.interval == "prediction"
            found = total_intervals.of_totals(
                estimate, total, size, Errors(*rest), sampling, of_responses, self.level
            )
            columns |= zip(("se", "lower", "upper"), found, strict=True)
        return pd.DataFrame(columns, _by_class(estimate, index))

    def _sums(self, rows: Summands, part: _Predicted) -> Sums:
        estimate, linear = self.estimate, rows.linear
        values = np.where(rows.size == 0, 0, rows.size * rows.mean)
        known = ~np.isnan(values).any(axis=0)
        warning = predict.prediction_warnings(estimate, linear, of_means=True)
        sums = rows.summed(values), rows.summed(rows.size), int((~known).sum()), [warning]
        if not self.interval:
            return sums
        live = (
            known & (rows.size > 0) & (True if linear.unexposed is None else linear.unexposed == 0)
        )
        if not live.any():
            return *sums, *rows.no_errors()
        rows = rows.take(live)
        if part.raw is None:
            evaluator = Evaluator(rows.data, estimate.state)
            new = unseen.new_levels(estimate, evaluator) if self.unseen == "average" else {}
            model = unseen.averaged(estimate, new) if new else estimate
            raw, _ = mixed_prediction.encode(model, evaluator, self.random)
        else:
            model, raw = estimate, part.raw if live.all() else part.raw.take(live)
        return *sums, *rows.errors(model, raw, self.random, self.interval == "prediction")


def _summands(estimate: Estimate, count: int, part: _Predicted, codes: Integers) -> Summands:
    return Summands(estimate, part.data, part.linear, part.copies, codes, count)


def _sampling(
    estimate: Estimate,
    sample: ModelFrame,
    rows: Partitioned[Summands],
    run: slice,
    gradient: Floats,
) -> Floats:
    """Return what some totals' variances gain because the rows are a sample of a population."""

    def own_parts(rows: Summands) -> Floats:
        totals = run.start + np.arange(len(gradient))
        group, component = np.divmod(totals, len(rows.mean))
        return (rows.size * rows.mean)[component] * (rows.codes == group[:, None])

    return sampling_variance(estimate, sample, rows.map(own_parts), gradient)


def _by_class(estimate: Estimate, index: pd.Index) -> pd.Index:
    """Return a label for each class within each group, or for the classes alone."""
    if not (classes := estimate.family.classes):
        return index
    inner = pd.Index(list(classes) * len(index), name="class")
    if index.names == [None]:
        return inner
    outer = index.repeat(len(classes))
    return pd.MultiIndex.from_arrays([*map(outer.get_level_values, range(outer.nlevels)), inner])
