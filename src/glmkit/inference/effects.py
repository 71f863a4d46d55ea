"""Average marginal effects: what each column of the data does to the mean, over the rows.

The formula is evaluated afresh on changed data, so an effect passes through every interaction,
spline and transform. The weights stay as they were, and so does an offset unless it is made from
that column. A ratio is one of two averages, and is found as its log.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.design import gaps, limits
from glmkit.design.columns import Column
from glmkit.design.factors import MISSING
from glmkit.errors import InputError, shown, unknown
from glmkit.inference import conditions, wald
from glmkit.inference.changed_rows import Average, ChangedRows, Undefined
from glmkit.inference.conditions import Condition, held_value
from glmkit.inference.inputs import Input, input_named, inputs_of, with_offset_columns
from glmkit.inference.intervals import with_variance_errors
from glmkit.inference.population import Population, Subgroups
from glmkit.model import mixed_prediction
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.threads import single_blas_thread

_SCALES = ("response", "ratio")


def smearing_error(estimate: Estimate) -> float:
    """Return the relative error of a log's smearing factor, which all differences share."""
    transform = estimate.transform
    if not transform or transform.power or not estimate.family.free_dispersion:
        return 0.0
    errors = estimate.errors(estimate.family.link(np.ones((1, 1))), None)
    mean = transform.mean(errors, smeared=True) - transform.curve.low
    rows = estimate.nobs / estimate.design_effect
    return float(np.sqrt(transform.smearing_variance(errors, rows))[0] / mean[0])


@dataclass(frozen=True, eq=False)
class Effects:
    """The table, and the labels of the effects that are NaN in it, by the reason."""

    table: pd.DataFrame
    slopeless: list[str]  # numbers that enter by steps, or stop short where they are
    negative: list[str]  # ratios of means that are below zero
    inestimable: list[str]  # the effects that the data do not determine


class _Quantity(NamedTuple):
    """An average over the rows, or a function of such averages."""

    average: Average
    each: Callable[[ChangedRows], Floats]  # the rows' parts in it, whose average it is
    smeared: Floats  # its derivative in the log of any smearing factor


class _Effect(NamedTuple):
    label: str
    quantity: _Quantity | None
    population: Population
    is_slope: bool = False
    negative: bool = False


@np.errstate(all="ignore")
@single_blas_thread()
def effects(
    estimate: Estimate,
    model_frame: ModelFrame,
    names: Sequence[str],
    by: Subgroups | None,
    at: Mapping[str, object] | None,
    scale: str,
    level: float,
    random: str,
) -> Effects:
    """Find a slope for each number, and each level's contrast with the reference."""
    if scale not in _SCALES:
        raise unknown("scale", str(scale), _SCALES)
    known, (single, several) = inputs_of(estimate, model_frame), conditions.split(at)
    # Each level takes a pass over the rows.
    inputs = {name for term in estimate.predictors.shown_terms for name in term.inputs}
    usual = [k for k in known if k in inputs and len(known[k].names) <= limits.COEFFICIENTS]
    wanted = dict.fromkeys(input_named(estimate, known, name) for name in names) or usual
    holdable = with_offset_columns(estimate, model_frame, known) if at else {}
    if both := several.keys() & set(by.index.names if by else ()):
        raise InputError(f"{shown(both.pop())} is in by, and has a list in at. Choose one of them.")
    blocks, tables = [], []
    lost: dict[str, dict[str, None]] = {"slopeless": {}, "negative": {}, "inestimable": {}}
    for group, population in Population.each(estimate, model_frame, list(known), random, by):
        for condition in conditions.crossed(several):
            held = _held(estimate, holdable, population, single | condition)
            contrasts, found = _Contrasts(held, scale == "ratio"), {}
            for effect in (each for name in wanted for each in contrasts.of(name, known[name])):
                found[effect.label] = _judged(estimate, effect, random)
                if np.isnan(found[effect.label][0]).any():
                    slopeless = effect.is_slope and not effect.quantity
                    reason = "negative" if effect.negative else "inestimable"
                    lost["slopeless" if slopeless else reason][effect.label] = None
            blocks.append(group | condition)
            tables.append(_table(estimate, found, level, "effect" if blocks[-1] else None))
    table = conditions.stacked(blocks, tables)
    if scale == "ratio":
        table = wald.exponentiated(table, _ratio_name(estimate))
    return Effects(table, *map(list, lost.values()))


def _held(
    estimate: Estimate, inputs: Mapping[str, Input], population: Population, condition: Condition
) -> Population:
    """Return the population with some columns at one value in every row."""
    values = {}
    for spelling, value in condition.items():
        given = inputs[name := input_named(estimate, inputs, spelling)]
        if given.merged and given.merged.has(value):
            given = _by_level(given)
        values[name] = held_value(name, given, value)
    if not values:
        return population
    try:
        held = population.map(methodcaller("at", values))
        held.sum(lambda _: ())  # rows that are not in memory are encoded only when they are used
    except Undefined as error:
        raise InputError(f"The model has no value at {shown(condition)}. {error}") from None
    return held


def _by_level(given: Input) -> Input:
    """Return an input whose levels are its bands or lumps, if it has any."""
    if not (merged := given.merged):
        return given
    names = merged.factor.levels.tolist()
    return replace(given, levels=merged.examples, names=names, factor=merged.factor)


def _table(
    estimate: Estimate, found: Mapping[str, Floats], level: float, title: str | None
) -> pd.DataFrame:
    classes = estimate.family.classes
    parts = np.reshape(list(found.values()), (-1, 3, len(classes) or 1))
    value, se, df = parts.swapaxes(0, 1).reshape(3, -1)
    table = wald.z_table(estimate, value, se, level, df if estimate.shows_df else None)
    if classes:
        both = pd.MultiIndex.from_product([list(found), classes], names=[title, "class"])
        return table.set_axis(both)
    return table.set_axis(pd.Index(list(found), name=title))


def _ratio_name(estimate: Estimate) -> str:
    family = estimate.family
    if family.response in ("binary", "classes", "ordered"):
        return "risk ratio"
    return "rate ratio" if family.of_counts else "mean ratio"


@dataclass(frozen=True, eq=False)
class _Contrasts:
    """The effects in one population, as differences or as the logs of ratios."""

    population: Population
    ratio: bool

    def of(self, name: str, given: Input) -> Iterator[_Effect]:
        having = None if given.merged else _having(self.population, name)
        rows, given = replace(self, population=having) if having else self, _by_level(given)
        if given.is_factor or given.names == [0, 1]:
            yield from rows._of_levels(name, given)
        else:
            yield rows._of_slope(name, given)
        if having:
            label, lacking = f"{name}[T.{MISSING}]", rows._mean(partial(_without, name))
            yield rows._contrast(label, lacking, rows._as_observed)

    def _of_levels(self, name: str, given: Input) -> Iterator[_Effect]:
        """Yield each level's contrast with the reference, named as under treatment coding."""
        levels, factor = given.levels, given.factor
        assert levels is not None

        def at(k: int) -> _Quantity | None:
            return self._mean(methodcaller("at", {name: levels.take(np.array([k]))}))

        base = int(factor.coding(reduced=True).row_of_level.argmin()) if factor else 0
        reference, plain = at(base), not factor and given.names == [0, 1]
        for k, level in enumerate(factor.levels.tolist() if factor else given.names):
            if k != base:
                label = name if plain else f"{factor.label if factor else name}[T.{level}]"
                yield self._contrast(label, reference and at(k), reference)

    def _of_slope(self, name: str, given: Input) -> _Effect:
        """Return the slope of the average mean, or for a ratio that of its log."""
        effect = _Effect(name, None, self.population, is_slope=True)
        if not given.spread > 0:
            return effect
        try:
            value, *rest = self.population.sum(methodcaller("slope", name, given))
        except Undefined:
            return effect
        if not any(part.any() for part in rest):
            return effect
        slope = _Quantity((value, *rest), methodcaller("each_slope", name, given), value)
        if not (self.ratio and (mean := self._as_observed)):
            return effect._replace(quantity=slope)
        size = np.where(negative := mean.average[0] < 0, np.nan, mean.average[0])
        terms = [(1 / size, slope), (-value / size**2, mean)]
        relative = _function(value / size, terms, slope.average[2])
        return effect._replace(quantity=relative, negative=bool(negative.any()))

    def _contrast(self, label: str, new: _Quantity | None, old: _Quantity | None) -> _Effect:
        if not (new and old):
            return _Effect(label, None, self.population)
        a, b, change = new.average[0], old.average[0], new.average[2] - old.average[2]
        if not self.ratio:
            ones = np.ones(len(a))
            difference = _function(a - b, [(ones, new), (-ones, old)], change)
            return _Effect(label, difference, self.population)
        ratio = _function(np.log(a) - np.log(b), [(1 / a, new), (-1 / b, old)], change)
        return _Effect(label, ratio, self.population, negative=bool((np.fmin(a, b) < 0).any()))

    def _mean(self, change: Callable[[ChangedRows], ChangedRows]) -> _Quantity | None:
        """Return the average mean of the rows once they are changed."""
        try:
            value, *rest = self.population.sum(lambda rows: change(rows).average(rows.finite))
        except Undefined:
            return None
        transform = self.population.estimate.transform
        smeared = value - (transform.curve.low if transform and not transform.power else 0)
        return _Quantity((value, *rest), lambda rows: change(rows).each_mean(), smeared)

    @cached_property
    def _as_observed(self) -> _Quantity | None:
        return self._mean(lambda rows: rows)


def _function(
    value: Floats, terms: Sequence[tuple[Floats, _Quantity]], change: Floats
) -> _Quantity:
    """Return a function of some averages, given its value and its derivative in each of them."""

    def each(rows: ChangedRows) -> Floats:
        parts = [slope[:, None] * (x.each(rows) - x.average[0][:, None]) for slope, x in terms]
        return value[:, None] + np.sum(parts, axis=0)

    gradients, of_random = (
        np.sum([slope[:, None] * x.average[k] for slope, x in terms], axis=0) for k in (1, 3)
    )
    smeared = np.sum([slope * x.smeared for slope, x in terms], axis=0)
    return _Quantity((value, gradients, change, of_random), each, smeared)


def _having(population: Population, name: str) -> Population | None:
    """Return the rows with all their weight on those that have a column, unless all have it."""

    def lacking(rows: ChangedRows) -> Floats:
        missing = rows.data.named[name].missing()
        return np.zeros(1) if missing is None else rows.share * missing

    (share,) = population.sum(lambda rows: (lacking(rows).sum(),))
    if not share:
        return None
    rest = 1 - share if share < 1 - 1e-12 else np.nan
    return population.map(lambda rows: replace(rows, share=(rows.share - lacking(rows)) / rest))


def _without(name: str, rows: ChangedRows) -> ChangedRows:
    """Return the rows as they would be if this column were missing."""
    none: Column = rows.data.named[name].take(slice(0))
    return rows.with_columns({name: gaps.spread(none, np.zeros(len(rows.raw), bool))})


def _judged(estimate: Estimate, effect: _Effect, random: str) -> Floats:
    """Return the effect, its standard error and its df, each NaN where the data leave it open."""
    predictors, has_limit = estimate.predictors, not effect.is_slope
    unknown = np.full(len(estimate.family.classes) or 1, np.nan)
    if effect.quantity is None or np.isnan(effect.quantity.average[0]).all():
        return np.array([unknown] * 3)
    (value, gradients, change, of_random), each, smeared = effect.quantity
    if not (smooth := np.isfinite(gradients).all()):  # as on the boundary; R still shows aliasing
        gradients = np.broadcast_to(change[:, None], gradients.shape)
    gradient = np.hstack(_in_coefficients(estimate, gradients))
    # What is left of rows at their limits is not an exact zero.
    gradient[np.abs(gradient) < 1e-14 * np.abs(gradient).max(initial=0)] = 0
    if wald.is_aliased(estimate, gradient):
        return np.array([unknown] * 3)
    if estimate.solution.separation:
        # The mean may not depend on a dispersion, whose limits are then of no account.
        roles = zip(change, np.eye(len(change)), gradients, predictors.roles, strict=True)
        moved = [
            predictors.functionals(sparse.csr_array(row[None]), k).toarray()
            for row, k, g, role in roles
            if has_limit and (role.formula != "dispersion" or g.any())
        ]
        if not gradient.any() or wald.is_infinite(estimate, np.vstack([gradient, *moved])):
            # A difference has its limit, but no error.
            return np.array([value if has_limit else unknown, unknown, unknown])
    fitted = estimate.random
    if fitted and random == "conditional":  # the modes move with the coefficients
        gradient = gradient + of_random @ fitted.sensitivity.T
    se = wald.standard_errors(estimate, gradient) if smooth else unknown
    if fitted and random == "conditional":
        se = np.sqrt(se**2 + fitted.conditional_variance_of(of_random))
    elif fitted and random == "marginal":
        indirect = mixed_prediction.coefficient_errors(estimate) @ gradient.T
        se = np.sqrt(with_variance_errors(se**2, of_random.T, indirect))
    if estimate.survey and np.isfinite(se).any():
        se = np.sqrt(np.maximum(se**2 + effect.population.variance(each, value, gradient), 0))
    df = np.where(np.isnan(se), np.nan, np.fmin(estimate.df_of(gradient), np.inf))
    return np.array([value, np.hypot(se, smeared * smearing_error(estimate)), df])


def _in_coefficients(estimate: Estimate, gradients: Floats) -> list[Floats]:
    """Take each predictor's gradients from the coefficients of R to its working ones."""
    predictors = estimate.predictors
    codings = (predictors.codings[role.formula] for role in predictors.roles)
    return [g[:, : c.shape[0]] @ c for g, c in zip(gradients, codings, strict=True)]
