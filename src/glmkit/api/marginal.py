"""Marginal means and average effects as labelled frames, with the reasons for any gaps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit.api.subgroups import By, Weighted, divided, names_in
from glmkit.api.warn import warn_user
from glmkit.design import limits
from glmkit.design.columns import Column, Labels
from glmkit.design.evaluate import Evaluator, State
from glmkit.design.expression import Expression
from glmkit.design.factors import Factor, categorical
from glmkit.design.regrouping import merges
from glmkit.errors import InputError, listed
from glmkit.execution.base import Partitioned
from glmkit.inference import conditions, means
from glmkit.inference import effects as marginal
from glmkit.inference.inputs import model_factors
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.mixed_prediction import RANDOM, check_random


def effects(
    estimate: Estimate,
    model_frame: ModelFrame,
    names: Sequence[str],
    by: By,
    bands: object,
    at: Mapping[str, object] | None,
    scale: str,
    level: float,
    random: str,
) -> pd.DataFrame:
    check_random(random)
    column = partial(_grouping_column, estimate, model_frame, bands is None)
    subgroups = divided(estimate.spec, names_in(by), bands, column)
    if subgroups and len(subgroups.index) > limits.COEFFICIENTS:
        raise InputError(
            f"{listed(names_in(by))} would make {len(subgroups.index):,} subgroups, and the limit "
            f"is {limits.COEFFICIENTS:,}. Merge some levels, or name fewer columns in by."
        )
    found = marginal.effects(estimate, model_frame, names, subgroups, at, scale, level, random)
    if found.negative:
        warn_user(
            f"The ratio for {listed(found.negative)} is NaN, since an average mean is negative. "
            'Use scale="response".'
        )
    if found.inestimable:
        warn_user(f"The effect of {listed(found.inestimable)} is NaN: {_why_open(estimate)}")
    _warn_untested(estimate, found.table)
    if found.slopeless:
        warn_user(
            f"The effect of {listed(found.slopeless)} is NaN: it is constant, enters only by "
            "steps, or has no slope at some of its values. Compare predictions at chosen values "
            "instead."
        )
    return _with_random(found.table, estimate, random)


def marginal_means(
    estimate: Estimate,
    model_frame: ModelFrame,
    factor: str,
    by: By,
    pairwise: bool,
    adjust: str,
    scale: str,
    at: Mapping[str, object] | None,
    level: float,
    random: str | None,
) -> pd.DataFrame:
    if random is None:  # a ratio is then that of the coefficients, wherever they give one
        of_means = scale == "response" or (
            scale == "ratio" and "zeros" in estimate.predictors.designs
        )
        random = "marginal" if of_means else "zero"
    if random == "conditional":
        raise InputError(
            'These means belong to no one level. Use random="marginal" or random="zero", or '
            "predict() on rows that name the levels."
        )
    check_random(random)
    blocks, found = zip(
        *means.by_condition(estimate, model_frame, factor, names_in(by), at, random), strict=True
    )
    tables = [x.pairs(scale, adjust, level) if pairwise else x.table(scale, level) for x in found]
    table = conditions.stacked(blocks, tables)
    if left_out := [*dict.fromkeys(cell for each in found for cell in each.averaged.left_out)]:
        warn_user(
            "The means are averaged over the levels with finite estimates, which leaves out "
            f"{listed(left_out)}."
        )
    if open_ := _labels(estimate, table, table["estimate"].isna()):
        warn_user(
            f"The {'comparison' if pairwise else 'mean of'} {listed(open_)} is NaN: "
            f"{_why_open(estimate)} Use at to hold other columns at values that the data cover."
        )
    _warn_untested(estimate, table)
    return _with_random(table, estimate, random)


def _with_random(table: pd.DataFrame, estimate: Estimate, random: str) -> pd.DataFrame:
    """Say how a mixed fit's effects were treated, in `attrs` and in the printed heading."""
    if estimate.random:
        heading = filter(None, [table.columns.name, RANDOM[random]])
        table = table.rename_axis(columns=", ".join(map(str, heading)))
        table.attrs["random"] = random
    return table


def _labels(estimate: Estimate, table: pd.DataFrame, rows: pd.Series) -> list[Any]:
    """Name some rows of a table, with no regard to their classes."""
    index: Any = table.index[rows]
    by_class = estimate.family.classes and index.nlevels > 1 and index.names[-1] == "class"
    return (index.droplevel(-1) if by_class else index).unique().tolist()


def _why_open(estimate: Estimate) -> str:
    """Say why a mean or an effect of this fit can be NaN."""
    causes = []
    if estimate.solution.separation:
        causes.append("coefficients with no finite estimate")
    pole = estimate.random and getattr(estimate.family.link, "exponent", 1) < 0
    if estimate.family.has_edge or pole or not estimate.has_mean:
        causes.append("values at which the model has no mean")
    if estimate.solution.aliased or not causes:
        causes.insert(
            0, "combinations of values that no row has (an empty cell or an aliased term)"
        )
    return f"the data do not determine it, since it rests on {', or on '.join(causes)}."


def _warn_untested(estimate: Estimate, table: pd.DataFrame) -> None:
    if not estimate.robust:
        return
    if untested := _labels(estimate, table, np.isfinite(table["estimate"]) & table["se"].isna()):
        limit = ", or it rests on an infinite coefficient" if estimate.separated else ""
        warn_user(
            f"There is no standard error for {listed(untested)}: its robust variance is zero but "
            f"for rounding{limit}."
        )


def _grouping_column(
    estimate: Estimate, model_frame: ModelFrame, as_modelled: bool, name: str
) -> Partitioned[Weighted]:
    """Return a column with its rows' weights, in any bands or lumps that the model gives it."""
    for variable, factor in model_factors(estimate).items() if as_modelled else ():
        if variable.columns == [name] and merges(variable):
            found = model_frame.parts.map(partial(_levels, estimate.state, variable, factor))
            break
    else:
        found = model_frame.columns([name], codes=False).map(lambda data: data.named[name])
    weights = estimate.weights
    return found.zip(model_frame.parts, lambda x, part: (x, weights.in_effects(part.rows)))


def _levels(state: State, variable: Expression, factor: Factor, part: Part) -> Column:
    codes = factor.find(categorical(Evaluator(part.data, state).value(variable)).labels)
    return Labels(codes, factor.levels, declared=True)
