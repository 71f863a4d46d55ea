"""Predictions as labelled pandas objects."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from glmkit.api.terms import by_term
from glmkit.api.warn import warn_user
from glmkit.arrays import Floats
from glmkit.design.columns import Columns
from glmkit.errors import InputError, PredictionWarning, counted, listed, shown, unknown
from glmkit.inference import intervals, recorded
from glmkit.model import prediction
from glmkit.model.averaging import near_pole
from glmkit.model.censoring import Censoring, Limits
from glmkit.model.codes import factor_levels, text_columns
from glmkit.model.estimate import Estimate
from glmkit.model.frame import Part
from glmkit.model.mixed_prediction import check_random, columns_read
from glmkit.model.prediction import LinearPrediction, PredictOptions
from glmkit.model.predictors import LinearPredictors
from glmkit.model.specification import Specification
from glmkit.model.unseen import check_unseen
from glmkit.tables.base import PartitionedTable, Table
from glmkit.tables.memory import snapshot
from glmkit.tables.names import spelled
from glmkit.tables.numerals import NA_WORDS
from glmkit.tables.opening import open_table, select
from glmkit.tables.options import Conventions

_WHAT = ("mean", "median", "link", "class", "terms")
_RETRANSFORMS = ("smearing", "normal")
_INTERVALS = ("confidence", "prediction")


def new_table(
    data: Any,
    spec: Specification,
    predictors: LinearPredictors,
    usual: Conventions | None = None,
    response: bool = False,
) -> Table | PartitionedTable:
    """Open new rows. In a file, the model's levels and conventions settle what is in doubt."""
    if isinstance(data, pd.DataFrame):
        return snapshot(data)
    absent = () if response else spec.formula.responses  # and so no guide to the header
    names = [n for n in spec.columns if all(n not in e.columns for e in absent)]
    usual = usual or Conventions()
    if usual.na is None and any(x.isin(NA_WORDS).any() for _, x in factor_levels(predictors)):
        usual = replace(usual, na="label")
    text = [*text_columns(predictors), *usual.text]
    wanted = [*spec.predictor_columns, *names]
    if isinstance(data, list | tuple) and not data:  # a batch of no records
        data = pd.DataFrame(columns=list(dict.fromkeys(wanted)), dtype=float)
    return open_table(_as_table(data), wanted, text=text, usual=usual)


def _as_table(data: Any) -> Any:
    """Return a list of records, or a row of a frame, as a frame. Other data stay as they are."""
    if isinstance(data, pd.Series) and data.index.inferred_type == "string":
        return pd.DataFrame([data.to_dict()], [0 if data.name is None else data.name])
    if isinstance(data, list | tuple) and data and all(isinstance(x, Mapping) for x in data):
        return pd.DataFrame(list(map(dict, data)))
    return data


def needed(
    estimate: Estimate, given: list[str], wanted: PredictOptions
) -> tuple[list[str], PredictOptions, tuple[str, ...]]:
    """Return the columns that a prediction reads, what it can have, and any warnings."""
    names, known = columns_read(estimate, wanted.random), spelled(given, estimate.spec.columns)
    # A transformed response's mean depends on its variance, and so on its weight.
    weights = estimate.spec.weights
    warnings: tuple[str, ...] = ()
    if wanted.mean and estimate.transform and weights and not wanted.distribution:
        if set(weights.columns) <= set(known):
            wanted = replace(wanted, distribution=True)
        else:
            warnings = (
                f"The new rows lack {listed(weights.columns)}, so each mean is that of a row "
                "of the usual weight.",
            )
    for role, expression in (
        prediction.distribution_inputs(estimate) if wanted.distribution else {}
    ).items():
        if absent := [name for name in expression.columns if name not in known]:
            raise InputError(
                f"A row's distribution depends on its {role}, so the new rows need "
                f"{listed(absent)} too."
            )
        names = list(dict.fromkeys(names + expression.columns))
    if wanted.limits:
        if absent := [name for name in wanted.limits.columns if name not in known]:
            raise InputError(
                f"A recorded response depends on its limits, so the new rows need {listed(absent)}."
            )
        names = list(dict.fromkeys(names + wanted.limits.columns))
    return names, wanted, warnings


def recorded_limits(estimate: Estimate, recorded: object) -> Limits | None:
    """Return the limits that the argument `recorded` asks for."""
    if recorded is False:
        return None
    censoring = estimate.spec.censoring or Censoring({}, {})
    if estimate.family.response != "number":
        raise InputError("Only a number can be recorded within limits. Leave recorded out.")
    return censoring.limits(estimate.spec.response, recorded)


def linear(estimate: Estimate, table: Table, wanted: PredictOptions) -> LinearPrediction:
    names, wanted, warnings = needed(estimate, table.names, wanted)
    rows = prediction.on_new(estimate, Columns.of(select(table, names), names), wanted)
    return replace(rows, warnings=rows.warnings + warnings) if warnings else rows


def warn(message: str) -> None:
    if message:
        warn_user(message, PredictionWarning)


def prediction_warnings(estimate: Estimate, rows: LinearPrediction, of_means: bool) -> str:
    family, warnings = estimate.family, list(rows.warnings)
    low, high = family.eta_range
    if of_means and (count := int(((rows.eta[0] < low) | (rows.eta[0] > high)).sum())):
        warnings.append(
            f"The prediction is NaN in {counted(count)}, where the {family.link.name} link "
            f'gives no mean that the {family.name} family allows. See what="link".'
        )
    if of_means and (count := int(near_pole(family, rows.eta, rows.effects_cov).sum())):
        warnings.append(
            f"The prediction is NaN in {counted(count)}, where the random effects can take the "
            f"{family.link.name} link's mean to infinity, so that it has no average. Use "
            'random="zero", or fit with the log link.'
        )
    return " ".join(warnings)


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments of `Fit.predict`."""

    estimate: Estimate
    what: str = "mean"
    interval: str | None = None
    level: float = 0.95
    threshold: float | None = None
    retransform: str = "smearing"
    random: str = "conditional"
    recorded: object = False
    unseen: str = "error"

    def __post_init__(self) -> None:
        check_random(self.random)
        check_unseen(self.unseen)
        _check(self.estimate, self.what, self.interval, self.threshold, self.retransform)

    @property
    def wanted(self) -> PredictOptions:
        what, interval = self.what, self.interval
        if what == "terms":
            return PredictOptions(link=True, random=self.random, unseen=self.unseen)
        with_law = (what == "median" and not self.estimate.transform) or interval == "prediction"
        kinds = with_law, what == "mean", what == "link"
        wanted = PredictOptions(bool(interval), *kinds, True, self.random, unseen=self.unseen)
        limits = recorded_limits(self.estimate, self.recorded)
        if limits and what in ("mean", "median"):
            return replace(wanted, distribution=True, limits=limits)
        return wanted

    def of_fitted(self, part: Part) -> tuple[Any, str]:
        rows = prediction.on_fitted_rows(self.estimate, part, self.wanted)
        return self._terms(part.data, rows) if self.what == "terms" else self._answer(rows)

    def of_new(self, table: Table) -> tuple[Any, str]:
        rows = linear(self.estimate, table, self.wanted)
        if self.what != "terms":
            return self._answer(rows)
        names = columns_read(self.estimate, self.random)
        return self._terms(Columns.of(select(table, names), names), rows)

    def _terms(self, data: Columns, rows: LinearPrediction) -> tuple[Any, str]:
        level = self.level if self.interval else None
        return by_term(self.estimate, data, rows, self.wanted, level), " ".join(rows.warnings)

    def _answer(self, rows: LinearPrediction) -> tuple[Any, str]:
        """Return the predictions, and any warning about them."""
        options = (
            self.what,
            self.interval,
            self.level,
            self.threshold,
            self.retransform == "smearing",
        )
        return _predict(self.estimate, rows, *options), prediction_warnings(
            self.estimate, rows, self.what != "link"
        )


def _check(
    estimate: Estimate, what: str, interval: str | None, threshold: object, retransform: str
) -> None:
    family = estimate.family
    if retransform not in _RETRANSFORMS:
        raise unknown("retransform", str(retransform), _RETRANSFORMS)
    if what not in _WHAT:
        raise unknown("prediction of", str(what), _WHAT)
    if interval is not None and interval not in _INTERVALS:
        raise unknown("interval", str(interval), _INTERVALS)
    if interval:
        estimate.require_inference(f"{interval} intervals")
    if what == "class" and not _classes(estimate):
        raise InputError(f'The response of this {family.name} fit is not a class. Use what="mean".')
    of_classes = what == "class" or (what == "median" and family.classes)
    if (interval and of_classes) or (
        interval == "prediction" and (what in ("link", "terms") or family.classes)
    ):
        raise InputError(
            f"There is no {interval} interval for the {what} of this {family.name} fit. Ask for "
            'interval="confidence" with what="mean" or what="link".'
        )
    if threshold is not None and (what != "class" or len(_classes(estimate)) != 2):
        raise InputError('A threshold goes with what="class" and two classes. Leave it out.')
    if threshold is not None and not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
        raise InputError(f"threshold must be a probability, not {shown(threshold)}.")


@np.errstate(all="ignore")
def _predict(
    estimate: Estimate,
    rows: LinearPrediction,
    what: str,
    interval: str | None,
    level: float,
    threshold: float | None,
    smeared: bool,
) -> pd.Series | pd.DataFrame:
    family = estimate.family
    if what == "class":
        chosen = _class(prediction.mean(estimate, rows), threshold)
        return labelled(_classes(estimate), chosen, rows.index, what)
    if what == "median" and family.classes:
        return labelled(
            family.classes, _from_distribution(estimate, rows, _median), rows.index, what
        )
    columns = list(family.classes)
    if what == "link":
        columns = [role.name for role in estimate.predictors.roles if role.formula == "mean"]
        value = rows.eta[: len(columns)]
        if interval:
            extra = intervals.of_predictors(estimate, rows, level)[:, : len(columns)]
        columns = columns if any(columns) else []
    elif rows.limits is not None:
        value = _from_distribution(estimate, rows, _mean if what == "mean" else _median)
        if interval:
            of = recorded.of_mean if what == "mean" else recorded.of_median
            of = recorded.of_response if interval == "prediction" else of
            extra = _from_distribution(estimate, rows, partial(of, level=level))
    else:
        # The classical mean of a lognormal has s^2, while smearing needs the residuals' own scale.
        of_means = estimate.df_corrected() if estimate.transform and not smeared else estimate
        if what == "mean":
            value = prediction.mean(of_means, rows, smeared)
        elif estimate.transform:
            value = estimate.transform.curve.inverse(family.mean(rows.eta))
        else:
            value = _from_distribution(estimate, rows, _median)
        if interval == "confidence" and what == "mean":
            extra = intervals.of_mean(of_means, rows, level, smeared)
        elif interval == "prediction":
            extra = _from_distribution(
                estimate.df_corrected(), rows, partial(intervals.of_response, level=level)
            )
        elif interval:
            extra = _from_distribution(estimate, rows, partial(intervals.of_median, level=level))
    parts = {"estimate": value}
    if interval:
        parts.update(zip(("se", "lower", "upper"), extra, strict=True))
    if rows.unexposed is not None and not columns:
        at_zero = dict.fromkeys(parts, -np.inf if what == "link" else 0.0) | {"se": 0.0}
        parts = {k: np.where(rows.unexposed == 1, at_zero[k], x) for k, x in parts.items()}
    if not columns:
        flat = {name: part.reshape(len(rows.index)) for name, part in parts.items()}
        return (
            pd.DataFrame(flat, rows.index)
            if interval
            else pd.Series(flat["estimate"], rows.index, name=what)
        )
    frames = {name: pd.DataFrame(part.T, rows.index, columns) for name, part in parts.items()}
    return pd.concat(frames, axis=1) if interval else frames["estimate"]


def labelled(classes: tuple[object, ...], numbers: Floats, index: pd.Index, name: str) -> pd.Series:
    """Return classes by their labels, in the labels' type unless a gap rules that out."""
    labels = pd.Series(list(classes)).reindex(np.nan_to_num(numbers, nan=-1).astype(int))
    return labels.set_axis(index).rename(name)


def _classes(estimate: Estimate) -> tuple[object, ...]:
    return estimate.event or (
        () if estimate.family.response == "shares" else estimate.family.classes
    )


def _class(p: Floats, threshold: float | None) -> Floats:
    """Return the likeliest class or, of two, the second where it passes the threshold."""
    p = np.array([1 - p, p]) if p.ndim == 1 else p
    chosen = p.argmax(axis=0) if threshold is None else p[1] > threshold
    return np.where(np.isnan(p).any(axis=0), np.nan, chosen)


def _mean(estimate: Estimate, rows: LinearPrediction) -> Floats:
    return prediction.distribution(estimate, rows).mean()


def _median(estimate: Estimate, rows: LinearPrediction) -> Floats:
    return prediction.distribution(estimate, rows).ppf(np.full(1, 0.5))


def _from_distribution(
    estimate: Estimate,
    rows: LinearPrediction,
    function: Callable[[Estimate, LinearPrediction], Floats],
) -> Floats:
    """Return quantiles on the scale of the mean, which with trials is a proportion."""
    known = prediction.has_distribution(estimate, rows)
    values = function(estimate, rows.take(known))
    out = np.full((*values.shape[:-1], len(known)), np.nan)
    out[..., known] = values
    return out if rows.trials is None else out / rows.trials
