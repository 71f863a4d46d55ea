"""The inputs of a model: the columns that its terms are made from, with their levels and means."""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers
from glmkit.design.column_summary import ColumnSummary
from glmkit.design.columns import Column, Columns, Labels, Numbers
from glmkit.design.evaluate import Evaluator, Value
from glmkit.design.expression import Expression, is_condition
from glmkit.design.factors import Factor, categorical
from glmkit.design.regrouping import merges
from glmkit.errors import InputError, shown, unknown
from glmkit.execution.base import Sums
from glmkit.execution.values import Extent
from glmkit.model.estimate import Estimate
from glmkit.model.exposure import factors_of
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.mixed_prediction import columns_read
from glmkit.model.weights import Weights


@dataclass(frozen=True, eq=False)
class Merged:
    """The bands, lumps or gaps through which alone a column enters the model."""

    variable: Expression
    factor: Factor
    examples: Column  # a value of the column in each level

    def has(self, value: object) -> bool:
        """Tell whether a value is the name of one of the levels."""
        return isinstance(value, str) and value in self.factor.levels.tolist()


@dataclass(frozen=True, eq=False)
class Input:
    """A column of the data that the predictors are made from."""

    column: Column  # with no rows
    levels: Column | None  # its distinct values in order, if it has labels or only two numbers
    names: list[Any]  # of those levels
    factor: Factor | None  # what the formula makes of it, if that has a level for each value
    mean: float = math.nan
    spread: float = math.nan  # a standard deviation, with no regard to frequencies
    least: float = math.nan  # of the sizes that are not zero
    merged: Merged | None = None

    @property
    def is_factor(self) -> bool:
        """Whether no value lies between its levels."""
        return (
            bool(self.factor)
            or isinstance(self.column, Labels)
            or (bool(self.names) and isinstance(self.names[0], bool))
        )


@dataclass(frozen=True, eq=False)
class _Recoded:
    """A factor that has one level for each value of a column, such as C(year - 2000)."""

    factor: Factor
    values: pd.Index  # of the column, in the order of the levels


def inputs_of(estimate: Estimate, model_frame: ModelFrame) -> dict[str, Input]:
    """Describe the columns that the terms are made from, in their order."""
    designs = estimate.predictors.all_designs
    names = list(dict.fromkeys(name for d in designs for v in d.variables for name in v.columns))
    expressions = {*(v for d in designs for v in d.variables), *estimate.spec.all_offsets}
    factors, merged = {}, {}
    for variable, factor in model_factors(estimate).items():
        name, *others = variable.columns or [""]
        if others or not name:
            continue
        if not merges(variable):
            if found := _recoded(estimate, model_frame, variable, factor):
                factors[name] = found
        elif sum(name in each.columns for each in expressions) == 1:
            merged[name] = _merged(estimate, model_frame, variable, factor)
    inputs = described(model_frame, names, factors, estimate.weights)
    return inputs | {name: replace(inputs[name], merged=each) for name, each in merged.items()}


def with_offset_columns(
    estimate: Estimate, model_frame: ModelFrame, known: Mapping[str, Input]
) -> dict[str, Input]:
    """Return the inputs that are `known`, and the columns that only the offsets use."""
    others = [name for name in columns_read(estimate, "marginal") if name not in known]
    return {**known, **described(model_frame, others, {}, estimate.weights)}


def model_factors(estimate: Estimate) -> dict[Expression, Factor]:
    """Return every variable of the model that is a factor."""
    return factors_of(estimate.predictors)


def _merged(
    estimate: Estimate, model_frame: ModelFrame, variable: Expression, factor: Factor
) -> Merged:
    state, (name,) = estimate.state, variable.columns

    def firsts(data: Columns) -> Columns:
        data = Columns({name: data.named[name]}, data.index)
        codes = factor.find(categorical(Evaluator(data, state).value(variable)).labels)
        return data.take(np.unique(codes, return_index=True)[1])

    rows = Columns.joined(model_frame.parts.collect(lambda part: firsts(part.data)))
    return Merged(variable, factor, firsts(rows).named[name])


def _recoded(
    estimate: Estimate, model_frame: ModelFrame, variable: Expression, factor: Factor
) -> _Recoded | None:
    match variable.tree:
        case ast.Name() | ast.Call(func=ast.Name("C" | "factor"), args=[ast.Name()], keywords=[]):
            return _Recoded(factor, factor.levels)
        case tree if is_condition(tree):
            return None
    state, (name,), count = estimate.state, variable.columns, len(factor.levels)

    def pairs(part: Part) -> pd.DataFrame:
        level = level_codes(factor.levels.tolist(), Evaluator(part.data, state).value(variable))
        column = categorical(part.data.named[name]).labels
        both = pd.DataFrame({"level": level, "value": column.levels[column.codes]})
        return both.drop_duplicates().head(count + 1)

    found = pd.concat(model_frame.parts.collect(pairs)).drop_duplicates().sort_values("level")
    return _Recoded(factor, pd.Index(found["value"])) if len(found) == count else None


def level_codes(levels: Sequence[object], value: Value) -> Integers:
    """Number each row's level, with -1 for any that is not among these."""
    labels, position = categorical(value).labels, {level: k for k, level in enumerate(levels)}
    return np.array([position.get(x, -1) for x in labels.levels.tolist()], int)[labels.codes]


def described(
    model_frame: ModelFrame, names: list[str], factors: Mapping[str, _Recoded], weights: Weights
) -> dict[str, Input]:
    """Describe these columns of the fitted rows."""
    summaries = model_frame.parts.sum(
        lambda p: tuple(ColumnSummary.of(k, p.data.named[k]) for k in names)
    )
    columns: dict[str, Any] = {summary.name: summary.value for summary in summaries}
    ranges = {k: (x.low, x.high) for k, x in columns.items() if isinstance(x, Numbers)}

    def moments(part: Part, count: Floats, name: str) -> tuple[Floats, Extent]:
        x, (low, high) = cast(Numbers, part.data.named[name]).values, ranges[name]
        if (missing := part.data.named[name].missing()) is not None:
            x, count = x[~missing], count[~missing]
        between = np.count_nonzero((low < x) & (x < high))
        u = x - low
        u /= high - low or 1
        sums = [count.sum(), count @ x, u.sum(), u @ u, between, len(x)]
        least = np.abs(x, out=u).min(initial=math.inf) or u[u > 0].min(initial=math.inf)
        return np.array(sums), Extent(least, least)

    def all_moments(part: Part) -> Sums:
        count = weights.in_means(part.rows)
        return tuple(moments(part, count, name) for name in ranges)

    found = {k: _labels(x, factors.get(k)) for k, x in columns.items() if k not in ranges}
    summed = model_frame.parts.sum(all_moments)
    for name, (sums, sizes) in zip(ranges, summed, strict=True):
        count, total, first, second, between, n = sums
        each = _numbers(columns[name], factors.get(name), not between)
        spread = np.ptp(ranges[name]) * math.sqrt(max(second / n - (first / n) ** 2, 0))
        found[name] = replace(each, mean=total / count, spread=spread, least=sizes.low)
    return {name: found[name] for name in names}


def _labels(column: Labels, recoded: _Recoded | None) -> Input:
    levels = column.levels if column.declared else column.levels.sort_values()
    levels = recoded.values if recoded else levels
    each = replace(column, codes=column.levels.get_indexer(levels))
    return Input(column, each, levels.tolist(), recoded.factor if recoded else None)


def _numbers(column: Numbers, recoded: _Recoded | None, only_its_ends: bool) -> Input:
    if not (recoded or only_its_ends):
        return Input(column, None, [], None)
    values = recoded.values.to_numpy() if recoded else np.unique([column.low, column.high])
    exact = None if column.exact is None else values.astype(column.exact.dtype)
    levels = replace(Numbers.of(values.astype(float)), exact=exact, unit=column.unit)
    names = (levels.values if exact is None else exact).tolist()
    return Input(column, levels, names, recoded.factor if recoded else None)


def input_named(estimate: Estimate, known: Mapping[str, Input], name: object) -> str:
    """Find an input by its name, or by that of a variable such as C(race)."""
    variables = (v for d in estimate.predictors.all_designs for v in d.variables)
    spellings = {v.text: v.columns[0] for v in variables if len(v.columns) == 1} | {
        k: k for k in known
    }
    if not isinstance(name, str) or name not in spellings:
        refuse_group(estimate, name)
        raise unknown("predictor", str(name), known)
    return spellings[name]


def refuse_group(estimate: Estimate, name: object) -> None:
    """Raise an error if the name is that of a random effect's group."""
    terms = estimate.predictors.random
    for grouping in terms.design.groupings if terms else ():
        if name in (grouping.name, *(k for v in grouping.variables for k in v.columns)):
            raise InputError(
                f"{shown(name)} only groups the rows for random effects, and is not a predictor. "
                "For its levels, see random.effects, or use predict() on rows that name them."
            )
