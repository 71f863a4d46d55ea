"""The reference grid: one column takes chosen values, while the others are averaged over.

A number is held at its mean, and a factor's levels count equally, on the scale of the link. Each
term is averaged over its own factors alone, so the full grid, which may be huge, never exists.
"""

from __future__ import annotations

import ast
import datetime as dt
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.design.column_summary import ColumnSummary
from glmkit.design.columns import Column, Columns, Labels, Numbers
from glmkit.design.evaluate import Evaluator, State, Value
from glmkit.design.expression import Expression, is_condition
from glmkit.design.factors import Factor, categorical
from glmkit.design.groups import slope_columns
from glmkit.errors import InputError, listed, shown, unknown
from glmkit.execution.values import Extent
from glmkit.inference.cells import WEIGHT, Averaging, Cells
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.mixed_prediction import columns_read
from glmkit.model.weights import Weights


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


def inputs(estimate: Estimate, model_frame: ModelFrame) -> dict[str, Input]:
    """Describe the columns that the terms are made from, in their order."""
    designs = estimate.predictors.all_designs
    names = list(dict.fromkeys(name for d in designs for v in d.variables for name in v.columns))
    factors = {}
    for variable, factor in _factors(estimate).items():
        if len(variable.columns) == 1 and (
            found := _recoded(estimate, model_frame, variable, factor)
        ):
            factors[variable.columns[0]] = found
    return _described(model_frame, names, factors, estimate.weights)


def _factors(estimate: Estimate) -> dict[Expression, Factor]:
    designs = estimate.predictors.all_designs
    return {v: d.factors[v.text] for d in designs for v in d.variables if v.text in d.factors}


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
        level = _codes(factor.levels.tolist(), Evaluator(part.data, state).value(variable))
        column = categorical(part.data.named[name]).labels
        both = pd.DataFrame({"level": level, "value": column.levels[column.codes]})
        return both.drop_duplicates().head(count + 1)

    found = pd.concat(model_frame.parts.collect(pairs)).drop_duplicates().sort_values("level")
    return _Recoded(factor, pd.Index(found["value"])) if len(found) == count else None


def _codes(levels: Sequence[object], value: Value) -> Integers:
    """Number each row's level, with -1 for any that is not among these."""
    labels, position = categorical(value).labels, {level: k for k, level in enumerate(levels)}
    return np.array([position.get(x, -1) for x in labels.levels.tolist()], int)[labels.codes]


def _described(
    model_frame: ModelFrame, names: list[str], factors: Mapping[str, _Recoded], weights: Weights
) -> dict[str, Input]:
    summaries = model_frame.parts.sum(
        lambda p: tuple(ColumnSummary.of(k, p.data.named[k]) for k in names)
    )
    columns: dict[str, Any] = {summary.name: summary.value for summary in summaries}
    ranges = {k: (x.low, x.high) for k, x in columns.items() if isinstance(x, Numbers)}

    def moments(part: Part, name: str) -> tuple[Floats, Extent]:
        x, (low, high) = cast(Numbers, part.data.named[name]).values, ranges[name]
        u, count = (x - low) / (high - low or 1), weights.in_means(part.rows)
        sums = [count.sum(), count @ x, u.sum(), u @ u, ((low < x) & (x < high)).sum()]
        return np.array(sums), Extent.of(np.abs(x[x != 0]))

    found = {k: _labels(x, factors.get(k)) for k, x in columns.items() if k not in ranges}
    summed = model_frame.parts.sum(lambda part: tuple(moments(part, name) for name in ranges))
    for name, ((count, total, first, second, between), sizes) in zip(ranges, summed, strict=True):
        each, n = _numbers(columns[name], factors.get(name), not between), len(model_frame)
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


def named(estimate: Estimate, known: Mapping[str, Input], name: object) -> str:
    """Find an input by its name, or by that of a variable such as C(race)."""
    variables = (v for d in estimate.predictors.all_designs for v in d.variables)
    spellings = {v.text: v.columns[0] for v in variables if len(v.columns) == 1} | {
        k: k for k in known
    }
    if not isinstance(name, str) or name not in spellings:
        _refuse_group(estimate, name)
        raise unknown("predictor", str(name), known)
    return spellings[name]


def _refuse_group(estimate: Estimate, name: object) -> None:
    terms = estimate.predictors.random
    for grouping in terms.design.groupings if terms else ():
        if name in (grouping.name, *(k for v in grouping.variables for k in v.columns)):
            raise InputError(
                f"{shown(name)} only groups the rows for random effects, and is not a predictor. "
                "For its levels, see random.effects, or use predict() on rows that name them."
            )


@dataclass(frozen=True, eq=False)
class Averaged:
    """The averages over the rest of the grid, at each chosen value of one input."""

    raw: Sparse  # a row of R for each value
    offsets: Floats
    exists: Mask  # false where the model has no level for some combination
    left_out: list[str]  # the cells with no finite estimate
    slopes: Floats  # the columns that have random slopes, (slopes, values)


@dataclass(frozen=True, eq=False)
class Grid:
    estimate: Estimate
    inputs: dict[str, Input]  # the columns, and by their text the factors that have their own axis
    values: dict[str, Column]  # all the levels of a factor, and the one value of a number
    factors: list[str]  # the inputs that have levels, numbered as `cells` knows them
    at: dict[str, Column]
    cells: Cells
    offsets: list[tuple[int, Expression]]  # those made from the grid's values, by predictor
    offset: Floats  # the mean of the others, in each predictor

    @classmethod
    def of(
        cls,
        estimate: Estimate,
        model_frame: ModelFrame,
        known: Mapping[str, Input],
        at: Mapping[str, object],
    ) -> Grid:
        """Make the grid for the columns that are `known`, with some held `at` given values."""
        spec = estimate.spec
        exposures = [name for name in columns_read(estimate, "marginal") if name not in known]
        computed = _computed(estimate, known)
        every = {**known, **_described(model_frame, exposures, {}, estimate.weights)}
        for variable, factor in computed.items():
            labels = Labels(np.arange(len(factor.levels)), factor.levels, declared=True)
            every[variable.text] = Input(labels, labels, factor.levels.tolist(), factor)
        for name in at.keys() - every.keys():
            _refuse_group(estimate, name)
            raise unknown("predictor", str(name), every)
        values = {
            name: each.levels
            if each.is_factor and each.levels
            else Numbers.of(np.array([each.mean]))
            for name, each in every.items()
        }
        factors = [name for name, each in every.items() if each.is_factor]
        variables = {variable.text: variable for variable in computed}
        levels = {variables.get(k) or Expression.column(k): every[k].names for k in factors}
        terms = [
            frozenset(factors.index(k) for k in _axes(term.variables, variables) if k in factors)
            for term in estimate.predictors.terms
        ]
        sizes, codes = [*map(len, levels.values())], partial(_all_codes, estimate.state, levels)
        offsets = [(k, e) for k, each in enumerate(spec.offsets_by_predictor) for e in each]
        moving = [(k, e) for k, e in offsets if not {*known, *at}.isdisjoint(e.columns)]
        still = [pair for pair in offsets if pair not in moving]
        total, count = model_frame.parts.sum(partial(_offset_total, estimate, still))
        return cls(
            estimate,
            every,
            values,
            factors,
            {name: _fixed(name, every[name], value) for name, value in at.items()},
            Cells(estimate, model_frame, sizes, terms, codes),
            moving,
            total / count,
        )

    def named(self, name: object) -> str:
        """Find an input by its name, or by that of a variable such as C(race)."""
        if isinstance(name, str) and name in self.factors:
            return name
        variables = [v for d in self.estimate.predictors.all_designs for v in d.variables]
        used = {
            k: self.inputs[k] for v in variables for k in (*v.columns, v.text) if k in self.inputs
        }
        column = named(self.estimate, used, name)
        first, *others = {v.text for v in variables if column in v.columns or column == v.text}
        return (
            first if column not in self.factors and first in self.factors and not others else column
        )

    def along(self, name: str, chosen: Column, skip_empty: bool = False) -> Averaged:
        """Average over the grid at each chosen value, which for a factor are all its levels."""
        predictors, count = replace(self.estimate.predictors, random=None), _length(chosen)
        held = {k: x for k, x in self.at.items() if k != name}
        fixed = {
            j: int(_codes(self.inputs[k].names, held[k])[0])
            for j, k in enumerate(self.factors)
            if k in held
        }
        target = self.factors.index(name) if name in self.factors else None
        averaging = self.cells.averaging(target, fixed, skip_empty)
        numbers = {k: x for k, x in held.items() if k not in self.factors}
        # A computed factor follows any of its columns that is given a value.
        given = {name, *held}
        axes = [
            v.text
            for v in _factors(self.estimate)
            if v.text in self.inputs and (v.text in given or given.isdisjoint(v.columns))
        ]
        crossing = _Crossing(self, self.values | numbers | {name: chosen}, name, axes, averaging)

        identity = sparse.eye_array(predictors.width, format="csr")
        raw_coefficients = predictors.functionals(identity, np.ones(len(predictors.roles))).tocsc()
        sharing = defaultdict(list)
        for term in predictors.terms:
            sharing[crossing.varying(term.variables)].append(term)
        average, exists = sparse.csr_array((count, predictors.width)), np.ones(count, bool)
        filled = np.zeros(predictors.width, bool)
        for varying, terms in sharing.items():
            columns = np.unique(
                raw_coefficients[:, np.concatenate([t.columns for t in terms])].indices
            )
            columns = columns[~filled[columns] & (columns > 0)]
            filled[columns] = True
            evaluator, weights = crossing.rows(varying)
            raw = predictors.encode(evaluator)[0].sparse()[:, columns]
            average += (weights @ raw)[np.arange(count) % weights.shape[0]] @ identity[columns]
            lacking = evaluator.lacking([v for term in terms for v in term.variables])
            exists &= (weights.sum(axis=1) > 0) & (weights @ lacking == 0)
        offsets = np.outer(self.offset, np.ones(count))
        for k, expression in self.offsets:
            evaluator, weights = crossing.rows(crossing.varying([expression]))
            offsets[k] += (
                weights
                @ Evaluator(evaluator.data, evaluator.state).numbers(expression, "offset").values
            )
        left_out = [self._cell_name(cell) for cell in averaging.left_out]
        slopes = [np.empty((0, count))]
        for design in self.estimate.predictors.all_designs[len(predictors.designs) :]:
            evaluator, weights = crossing.rows(crossing.varying(design.variables))
            values = (weights @ slope_columns(design, design.encode(evaluator)[0]).T).T
            slopes.append(np.broadcast_to(values, (len(values), count)))
        average += identity[np.zeros(count, int)]
        return Averaged(average, offsets, exists, left_out, np.vstack(slopes))

    def _cell_name(self, cell: Mapping[int, int]) -> str:
        names = (self.factors[k] for k in cell)
        return ":".join(
            f"{name}[{self.inputs[name].names[level]}]"
            for name, level in zip(names, cell.values(), strict=True)
        )


def _computed(estimate: Estimate, known: Mapping[str, Input]) -> dict[Expression, Factor]:
    """Find the factors whose levels are not those of one column, such as C(age > 50).

    A bare condition, I(age > 50), follows its column as it does in R's emmeans.
    """
    return {
        variable: factor
        for variable, factor in _factors(estimate).items()
        if len(variable.columns) > 1 or not known[variable.columns[0]].is_factor
        if not is_condition(variable.tree)
    }


def _axes(variables: Sequence[Expression], computed: Collection[str]) -> set[str]:
    return {k for v in variables for k in ([v.text] if v.text in computed else v.columns)}


def _all_codes(state: State, levels: Mapping[Expression, list[Any]], part: Part) -> list[Integers]:
    evaluator = Evaluator(part.data, state)
    return [_codes(names, evaluator.value(variable)) for variable, names in levels.items()]


def _offset_total(
    estimate: Estimate, offsets: Sequence[tuple[int, Expression]], part: Part
) -> tuple[Floats, float]:
    w, evaluator = estimate.weights.in_means(part.rows), Evaluator(part.data, estimate.state)
    totals = np.zeros(len(estimate.predictors.roles))
    for k, expression in offsets:
        totals[k] += w @ evaluator.numbers(expression, "offset").values
    return totals, float(w.sum())


@dataclass(frozen=True, eq=False)
class _WithLevels(Evaluator):
    """Rows of the grid, whose factors have their levels set beforehand."""

    levels: dict[str, Labels] = field(default_factory=dict)  # -1 for a level that the model lacks

    def value(self, expression: Expression) -> Value:
        if (labels := self.levels.get(expression.text)) is None:
            return super().value(expression)
        return replace(labels, codes=np.maximum(labels.codes, 0))

    def lacking(self, variables: Sequence[Expression]) -> Floats:
        """Count, in each row, those of these variables that have a level the model lacks."""
        codes = [self.levels[v.text].codes for v in variables if v.text in self.levels]
        return np.sum([np.zeros(len(self.data)), *(each < 0 for each in codes)], axis=0)


@dataclass(frozen=True, eq=False)
class _Crossing:
    """The maker of the grid's rows over the few inputs that a term depends on."""

    grid: Grid
    values: dict[str, Column]
    name: str  # the input whose means are wanted
    axes: list[str]  # the factors that take their levels from the grid, and not from their columns
    averaging: Averaging

    def varying(self, variables: Sequence[Expression]) -> frozenset[str]:
        names = _axes(variables, self.axes)
        return frozenset(k for k in names if k == self.name or k in self.grid.factors)

    def rows(self, varying: Collection[str]) -> tuple[_WithLevels, sparse.csr_array]:
        """Return the rows, and their weights for each chosen value or for all values at once."""
        factors, name = self.grid.factors, self.name
        tables = []
        for table in self.averaging.tables:
            names = {k: factors[k] for k in table if isinstance(k, int)}
            if any(each in varying for each in names.values()):
                kept = [k for k, each in names.items() if each in varying or each == name]
                if len(kept) < len(names):
                    table = table.groupby(kept)[WEIGHT].sum().reset_index()
                tables.append(
                    ({names[k]: table[k].to_numpy() for k in kept}, table[WEIGHT].to_numpy())
                )
        count = _length(self.values[name])
        if name in varying and name not in factors:
            tables.append(({name: np.arange(count)}, np.ones(count)))

        shape = [len(weights) for _, weights in tables]
        n = math.prod(shape)
        picks: dict[str, Integers] = {}
        weight = np.ones(n)
        for (levels, weights), at in zip(
            tables, np.indices(shape).reshape(len(shape), n), strict=True
        ):
            picks |= {k: each[at] for k, each in levels.items()}
            weight *= weights[at]
        first = np.zeros(n, int)
        columns = {k: column.take(picks.get(k, first)) for k, column in self.values.items()}
        groups = count if name in picks else 1
        matrix = sparse.csr_array((weight, (picks.get(name, first), np.arange(n))), (groups, n))
        return self._evaluator(Columns(columns, pd.RangeIndex(n))), matrix

    def _evaluator(self, data: Columns) -> _WithLevels:
        estimate, levels = self.grid.estimate, {}
        for variable, factor in _factors(estimate).items():
            if variable.text in self.axes:
                value: Value = data.named[variable.text]
            else:
                value = Evaluator(data, estimate.state).value(variable)
            codes = _codes(factor.levels.tolist(), value)
            levels[variable.text] = Labels(codes, factor.levels, declared=True)
        return _WithLevels(data, estimate.state, levels=levels)


def _length(column: Column) -> int:
    return len(column.codes if isinstance(column, Labels) else column.values)


def _fixed(name: str, given: Input, value: object) -> Column:
    if given.levels and pd.api.types.is_scalar(value) and value in given.names:
        return given.levels.take(np.array([given.names.index(value)]))
    if isinstance(given.column, Numbers) and isinstance(value, dt.date | dt.timedelta):
        dated = Columns.of(pd.DataFrame({name: [value]}), [name]).named[name]
        if isinstance(dated, Numbers) and dated.finite and dated.unit == given.column.unit:
            return dated
    if given.is_factor or not (isinstance(value, Real) and math.isfinite(value)):
        wanted = f"one of {listed(given.names)}" if given.is_factor else "one finite number"
        raise InputError(f"In at, {shown(name)} must be {wanted}, not {shown(value)}.")
    return Numbers.of(np.array([float(value)]))
