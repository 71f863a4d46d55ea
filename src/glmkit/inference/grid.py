"""The reference grid: one column takes chosen values, while the others are averaged over.

A number is held at its mean, and a factor's levels count equally, on the scale of the link. Each
term is averaged over its own factors alone, so the full grid, which may be huge, never exists.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.design.columns import Column, Columns, Labels, Numbers
from glmkit.design.evaluate import Evaluator, State, Value
from glmkit.design.expression import Expression, is_condition
from glmkit.design.factors import Factor
from glmkit.design.groups import slope_columns
from glmkit.errors import unknown
from glmkit.inference.cells import WEIGHT, Averaging, Cells
from glmkit.inference.conditions import Condition, held_value
from glmkit.inference.inputs import (
    Input,
    input_named,
    level_codes,
    model_factors,
    refuse_group,
    with_offset_columns,
)
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part


@dataclass(frozen=True, eq=False)
class Averaged:
    """The averages over the rest of the grid, at each chosen value of one input."""

    raw: Sparse  # a row of R for each value
    offsets: Floats
    exists: Mask  # false where the model has no level for some combination
    left_out: list[str]  # the cells with no finite estimate
    slopes: Floats  # the columns that have random slopes, (slopes, values)

    def take(self, values: Integers) -> Averaged:
        raw, offsets, slopes = self.raw[values], self.offsets[:, values], self.slopes[:, values]
        return Averaged(raw, offsets, self.exists[values], self.left_out, slopes)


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
        held: Collection[str] = (),
    ) -> Grid:
        """Make the grid for the columns that are `known`, of which some will be `held`."""
        spec, computed = estimate.spec, _computed(estimate, known)
        every = with_offset_columns(estimate, model_frame, known)
        for variable, factor in computed.items():
            labels = Labels(np.arange(len(factor.levels)), factor.levels, declared=True)
            every[variable.text] = Input(labels, labels, factor.levels.tolist(), factor)
        for name in set(held) - every.keys():
            refuse_group(estimate, name)
            raise unknown("predictor", str(name), every)
        values = {
            name: each.levels
            if each.is_factor and each.levels
            else Numbers.of(np.array([each.mean]))
            for name, each in every.items()
        }
        factors = [name for name, each in every.items() if each.is_factor and not each.merged]
        variables = {variable.text: variable for variable in computed}
        levels = {variables.get(k) or Expression.column(k): every[k].names for k in factors}
        terms = [
            frozenset(factors.index(k) for k in _axes(term.variables, variables) if k in factors)
            for term in estimate.predictors.terms
        ]
        sizes, codes = [*map(len, levels.values())], partial(_all_codes, estimate.state, levels)
        offsets = [(k, e) for k, each in enumerate(spec.offsets_by_predictor) for e in each]
        moving = [(k, e) for k, e in offsets if not {*known, *held}.isdisjoint(e.columns)]
        still = [pair for pair in offsets if pair not in moving]
        total, count = model_frame.parts.sum(partial(_offset_total, estimate, still))
        return cls(
            estimate,
            every,
            values,
            factors,
            {},
            Cells(estimate, model_frame, sizes, terms, codes),
            moving,
            total / count,
        )

    def holding(self, condition: Condition) -> Grid:
        """Return the grid with some more of its inputs held at these values."""
        at = {_holder(name, self.inputs[name], value): value for name, value in condition.items()}
        held = {name: held_value(name, self.inputs[name], value) for name, value in at.items()}
        return replace(self, at=self.at | held)

    def title(self, name: str) -> str:
        """Return what to call an input: the bands or lumps of a column are named after it."""
        merging = (k for k, x in self.inputs.items() if x.merged and x.merged.variable.text == name)
        return next(merging, name)

    def named(self, name: object) -> str:
        """Find an input by its name, or by that of a variable such as C(race)."""
        if isinstance(name, str) and name in self.factors:
            return name
        variables = [v for d in self.estimate.predictors.all_designs for v in d.variables]
        used = {
            k: self.inputs[k] for v in variables for k in (*v.columns, v.text) if k in self.inputs
        }
        column = input_named(self.estimate, used, name)
        first, *others = {v.text for v in variables if column in v.columns or column == v.text}
        return (
            first if column not in self.factors and first in self.factors and not others else column
        )

    def along(self, name: str, chosen: Column, skip_empty: bool = False) -> Averaged:
        """Average over the grid at each chosen value, which for a factor are all its levels."""
        predictors, count = replace(self.estimate.predictors, random=None), _length(chosen)
        held = {k: x for k, x in self.at.items() if k != name}
        fixed = {
            j: int(level_codes(self.inputs[k].names, held[k])[0])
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
            for v in model_factors(self.estimate)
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
        for variable, factor in model_factors(estimate).items()
        if len(variable.columns) > 1 or not (x := known[variable.columns[0]]).is_factor or x.merged
        if not is_condition(variable.tree)
    }


def _holder(name: str, given: Input, value: object) -> str:
    """Return the input that takes a value: a column's bands or lumps, if it names one of those."""
    return given.merged.variable.text if given.merged and given.merged.has(value) else name


def _axes(variables: Sequence[Expression], computed: Collection[str]) -> set[str]:
    return {k for v in variables for k in ([v.text] if v.text in computed else v.columns)}


def _all_codes(state: State, levels: Mapping[Expression, list[Any]], part: Part) -> list[Integers]:
    evaluator = Evaluator(part.data, state)
    return [level_codes(names, evaluator.value(variable)) for variable, names in levels.items()]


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
        for variable, factor in model_factors(estimate).items():
            if variable.text in self.axes:
                value: Value = data.named[variable.text]
            else:
                value = Evaluator(data, estimate.state).value(variable)
            codes = level_codes(factor.levels.tolist(), value)
            levels[variable.text] = Labels(codes, factor.levels, declared=True)
        return _WithLevels(data, estimate.state, levels=levels)


def _length(column: Column) -> int:
    return len(column.codes if isinstance(column, Labels) else column.values)
