"""Each row's response beside what a fit predicts for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from glmkit.arrays import Floats, Mask, is_whole
from glmkit.design.columns import Column, Columns
from glmkit.design.evaluate import Evaluator
from glmkit.distributions.base import ROUNDED_COUNT
from glmkit.errors import InputError
from glmkit.families.base import Family
from glmkit.families.censored import Record
from glmkit.families.registry import resolve
from glmkit.model import prediction
from glmkit.model.averaging import near_pole
from glmkit.model.censoring import Limits
from glmkit.model.estimate import Estimate
from glmkit.model.frame import Part
from glmkit.model.log_score import log_scores, scored_distribution
from glmkit.model.observations import Dropped, rows_of, usable
from glmkit.model.prediction import LinearPrediction, PredictOptions
from glmkit.model.response import Encoding
from glmkit.model.weights import averaging_weights
from glmkit.sources.base import Rows

# What `actual` and `expected` add up. Of a censored response, only bounds may be known.
Totalled = Literal["responses", "recorded", "events", "nothing"]


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Some rows that a fit can predict. The last axis runs over them."""

    y: Floats  # (components, rows): a class is its indicators, and successes are a proportion
    mean: Floats
    variance: Floats  # of `weight` times y, if it was asked for and is known; otherwise NaN
    copies: Floats
    weight: Floats  # the copies times any trials and weights
    exposure: Floats
    offset: Floats | None
    risk: Floats | None  # what orders the rows, where their means depend on their responses
    deviance: Floats  # of all a row's copies, as is
    mean_deviance: Floats  # that of its mean alone, under `Scorer.variance_family`
    log_score: Floats
    score_weight: Floats
    by: dict[str, Column]  # the columns by which they may be grouped

    @property
    def size(self) -> Floats:
        return self.weight * self.exposure

    def of_class(self, k: int | None) -> tuple[Floats, Floats]:
        """Return one component and its mean; by default, whichever has a row's greatest mean."""
        if k is not None:
            return self.y[k], self.mean[k]
        likeliest = self.mean.argmax(axis=0), np.arange(len(self.weight))
        return self.y[likeliest], self.mean[likeliest]


class Scored(NamedTuple):
    outcomes: Outcomes | None  # None if no row could be predicted
    dropped: Dropped
    unpredicted: int
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Scorer:
    """The functions that set some rows beside a fit's predictions, on the response's own scale."""

    estimate: Estimate
    random: str = "conditional"
    unseen: str = "error"
    with_variance: bool = False

    @property
    def two_classes(self) -> bool:
        family = self.estimate.family
        of_two = len(family.classes) == 2 and family.response != "shares"
        return of_two or (family.response == "binary" and not self.estimate.spec.censoring)

    @cached_property
    def totalled(self) -> Totalled:
        estimate, censoring = self.estimate, self.estimate.spec.censoring
        if not censoring or self._limits:
            kind: Totalled = "recorded" if censoring else "responses"
            return kind if estimate.has_mean else "nothing"
        support = estimate.family.support
        has_atoms = support.discrete or (support.closed and support.low == 0)
        return "events" if list(censoring.censored) == ["right"] and not has_atoms else "nothing"

    @cached_property
    def variance_family(self) -> Family:
        """The family whose deviance judges the means: the fit's own, if it has such a deviance."""
        family = self.estimate.family
        if self._has_own_deviance:
            return family
        support = family.support
        if family.classes:  # whose Poisson deviances add up to the multinomial one
            return resolve("quasipoisson", None)
        if self.estimate.transform or support.low < 0:
            return resolve("gaussian", "log" if self._logs_an_offset else None)
        if support.high == 1:
            return resolve("quasibinomial", None)
        return resolve("quasipoisson" if support.contains(np.zeros(1))[0] else "gamma", None)

    def of_fitted(self, by: list[str], part: Part, more: Columns) -> Scored:
        """Score rows of the fit, given any `more` columns of theirs that it did not keep."""
        estimate, rows = self.estimate, replace(part.rows, y=self.estimate.responses(part.rows))
        if survey := estimate.survey:  # which has put its weights, scaled, into the frequencies
            copies, weights = rows.frequencies / rows.survey_weights, rows.survey_weights
            rows = replace(rows, frequency=copies, survey_weight=weights * survey.mean_weight)
        predict = partial(prediction.on_fitted_rows, estimate, part)
        columns = {name: (more.named | part.data.named)[name] for name in by}
        return self._scored(part.data, rows, predict, columns, Dropped(0, {}, {}))

    def of_new(self, by: list[str], given: Columns) -> Scored:
        """Score rows that hold the model's columns, and those `by`, which may have gaps."""
        estimate, spec, state = self.estimate, self.estimate.spec, self.estimate.state
        given = given.with_units(estimate.units)
        found = usable(spec, replace(given, named={k: given.named[k] for k in spec.columns}), state)
        if not len(found.data):
            return Scored(None, found.dropped, 0, ())
        rows = rows_of(
            spec, Encoding(estimate.family, estimate.event), state, bool(spec.weights), found
        )
        columns = replace(given, named={k: given.named[k] for k in by}).take(found.used).named
        predict = partial(prediction.on_new, estimate, found.data)
        return self._scored(found.data, rows, predict, columns, found.dropped)

    @np.errstate(all="ignore")
    def _scored(
        self,
        data: Columns,
        rows: Rows,
        predict: Callable[[PredictOptions], LinearPrediction],
        by: dict[str, Column],
        dropped: Dropped,
    ) -> Scored:
        estimate = self.estimate
        wanted = PredictOptions(random=self.random, unseen=self.unseen, limits=self._limits)
        linear = for_mean = predict(wanted)
        if estimate.transform and estimate.random:  # as in `predict`
            for_mean = predict(replace(wanted, mean=True))
        linear, for_mean = (
            replace(x, prior_weight=rows.given_weights, trials=rows.trials, unexposed=None)
            for x in (linear, for_mean)
        )
        known = self._predictable(linear)
        if unpredicted := int(np.count_nonzero(~known)):
            if not known.any():
                return Scored(None, dropped, unpredicted, linear.warnings)
            data, rows = data.take(known), rows.take(known)
            by = {name: column.take(known) for name, column in by.items()}
            linear, for_mean = linear.take(known), for_mean.take(known)
        outcomes = self._outcomes(data, rows, linear, for_mean, by)
        return Scored(outcomes, dropped, unpredicted, linear.warnings)

    def _predictable(self, linear: LinearPrediction) -> Mask:
        family, eta = self.estimate.family, linear.eta
        (low, high), known = family.eta_range, ~np.isnan(eta).any(axis=0)
        return (
            known & (low <= eta[0]) & (eta[0] <= high) & ~near_pole(family, eta, linear.effects_cov)
        )

    def _outcomes(
        self,
        data: Columns,
        rows: Rows,
        linear: LinearPrediction,
        for_mean: LinearPrediction,
        by: dict[str, Column],
    ) -> Outcomes:
        estimate, family, spec = self.estimate, self.estimate.family, self.estimate.spec
        ones, evaluator = np.broadcast_to(1.0, len(data)), Evaluator(data, estimate.state)
        copies = ones if rows.frequency is None else rows.frequency
        people = copies if rows.survey_weight is None else copies * rows.survey_weight
        weight = averaging_weights(replace(rows, frequency=people))
        given = None if estimate.weights.in_distribution else rows.given_weights
        score_weight = people if given is None else people * given
        log_score = score_weight * self._log_scores(rows, linear)
        y, mean = map(np.atleast_2d, self._beside_mean(rows, for_mean))
        mean_deviance = weight * self._mean_deviances(y, mean, for_mean)
        of_mean = family.variance_function and not spec.censoring
        variance = np.broadcast_to(np.nan, y.shape)
        if self.with_variance and not linear.is_averaged:  # or the rows would share their errors
            variance = weight**2 / copies * self._variances(rows, linear, mean)
        offsets = [evaluator.numbers(each, "offset").values for each in spec.offsets]
        return Outcomes(
            y=y,
            mean=mean,
            variance=variance,
            copies=copies,
            weight=weight,
            exposure=evaluator.numbers(spec.exposure, "exposure").values if spec.exposure else ones,
            offset=sum(offsets[1:], offsets[0]) if offsets and self._offset_applies else None,
            risk=-family.mean(linear.eta) if self.totalled == "events" else None,
            deviance=mean_deviance if of_mean else -2 * log_score,
            mean_deviance=mean_deviance,
            log_score=log_score,
            score_weight=score_weight,
            by=by,
        )

    def _log_scores(self, rows: Rows, linear: LinearPrediction) -> Floats:
        estimate, family = self.estimate, self.estimate.family
        if family.quasi:
            return np.full(linear.eta.shape[1], np.nan)
        y = family.values(rows.y) if rows.trials is None else family.values(rows.y) * rows.trials
        record = Record(*rows.y) if estimate.spec.censoring else None
        found = log_scores(scored_distribution(estimate, linear, record), y, record)
        if not family.support.discrete or rows.given_weights is None:
            return found
        count = y * rows.given_weights if estimate.weights.are_exposure else y
        return np.where(is_whole(count, ROUNDED_COUNT), found, np.nan)  # or it has no probability

    def _beside_mean(self, rows: Rows, linear: LinearPrediction) -> tuple[Floats, Floats]:
        """Return what is totalled, and its mean."""
        estimate, family = self.estimate, self.estimate.family
        y, nothing = family.values(rows.y), np.full(linear.eta.shape[1], np.nan)
        if self.totalled == "nothing":
            return nothing if estimate.spec.censoring else y, nothing
        if self.totalled == "events":  # whose expected number is the cumulative hazard
            record = Record(*rows.y)
            survival = scored_distribution(estimate, linear, record).log_tails(record.lower)[1]
            return np.where(record.censored, 0.0, 1.0), -survival
        if linear.limits is not None:
            trials = 1 if rows.trials is None else rows.trials
            mean = scored_distribution(estimate, linear).mean()
            return np.clip(y * trials, *linear.limits[2:]) / trials, mean / trials
        if family.response in ("classes", "ordered"):
            y = 1.0 * (y == np.arange(len(family.classes))[:, None])
        return y, prediction.mean(estimate, linear)

    def _mean_deviances(self, y: Floats, mean: Floats, linear: LinearPrediction) -> Floats:
        if self.totalled in ("events", "nothing"):
            return np.full(y.shape[1], np.nan)
        family = self.variance_family
        exact = self._has_own_deviance and not linear.is_averaged  # which keeps the far tails
        return deviances(family, y, linear.eta[:1] if exact else family.link(mean))

    def _variances(self, rows: Rows, linear: LinearPrediction, mean: Floats) -> Floats:
        """Return the variance of one copy of each row's y."""
        estimate, family = self.estimate, self.estimate.family
        if self.totalled == "events":
            return mean
        if self.totalled == "nothing":
            return np.full(mean.shape, np.nan)
        trials = 1 if rows.trials is None else rows.trials
        if self._has_own_deviance and family.variance_function:
            divides = family.quasi or estimate.weights.in_distribution
            weights = rows.given_weights if divides and rows.given_weights is not None else 1
            return estimate.scale * family.variance_function(mean) / (trials * weights)
        try:
            return np.atleast_2d(scored_distribution(estimate, linear).var() / trials**2)
        except InputError:  # a transformed response may have a mean but no variance
            return np.full(mean.shape, np.nan)

    @property
    def _has_own_deviance(self) -> bool:
        return bool(self.estimate.family.variance_function and not self.estimate.transform)

    @property
    def _logs_an_offset(self) -> bool:
        """Whether there is an offset whose exponential multiplies the mean."""
        estimate, transform = self.estimate, self.estimate.transform
        link = estimate.family.link.name
        if transform:
            on_logs = link == "identity" and not (transform.power or transform.curve.shift)
        else:
            on_logs = link == "log"
        return bool(estimate.spec.offsets and on_logs)

    @property
    def _offset_applies(self) -> bool:
        """Whether the offset is on the scale of the link of `variance_family`."""
        link = self.variance_family.link.name
        if self._logs_an_offset:
            return link == "log"
        return link == self.estimate.family.link.name and not self.estimate.transform

    @cached_property
    def _limits(self) -> Limits | None:
        """The limits within which each response was recorded, if the model states them."""
        spec = self.estimate.spec
        try:
            return spec.censoring.limits(spec.response, True) if spec.censoring else None
        except InputError:
            return None


def deviances(family: Family, y: Floats, eta: Floats) -> Floats:
    """Return each row's deviance, added over the components on the first axis."""
    total = np.zeros(y.shape[1])
    for values, predictor in zip(y, eta, strict=True):
        half = family.excess_loss(values, predictor[None])
        if (limit := np.isinf(predictor)).any():  # where a mean is certain, and is right or not
            half[limit] = np.where(
                values[limit] == family.link.inverse(predictor[limit]), 0, np.inf
            )
        total += 2 * half
    return total
