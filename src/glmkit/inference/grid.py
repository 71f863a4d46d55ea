"""The reference grid: one column takes chosen values, while the others are averaged over.

A number is held at its mean, and a factor's levels count equally, on the scale of the link. Each
term is averaged over its own factors alone, so the full grid, which may be vast, never exists.
"""

from __future__ import annotations

import ast
import datetime as dt
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats, Integers
from glmkit.design.columns import Column, Columns, Labels, Numbers
from glmkit.design.evaluate import Evaluator
from glmkit.design.factors import Factor
from glmkit.design.matrix import Encoded
from glmkit.design.outline import Outline
from glmkit.errors import InputError, listed, shown, unknown
from glmkit.model.estimate import Estimate
from glmkit.model.observations import offset
from glmkit.model.training import Part, Training
from glmkit.parts.values import Extent
from glmkit.solver.rank import NullSpace


@dataclass(frozen=True, eq=False)
class Input:
    """A column of the data that the predictors are made from."""

    column: Column  # with no rows
    levels: Column | None  # its distinct values in order, if it has labels or only two numbers
    names: list[Any]  # of those levels
    factor: Factor | None  # what the formula makes of it, if that is a factor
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


def inputs(estimate: Estimate, training: Training) -> dict[str, Input]:
    """Those of the terms, in their order."""
    designs = estimate.predictors.designs.values()
    names = list(dict.fromkeys(name for d in designs for v in d.variables for name in v.columns))
    factors = {
        v.columns[0]: d.factors[v.text]
        for d in designs
        for v in d.variables
        if v.text in d.factors and (v.is_column or _wraps_a_column(v.tree))
    }
    return _described(training, names, factors)


def _described(
    training: Training, names: list[str], factors: dict[str, Factor]
) -> dict[str, Input]:
    outlines = training.parts.sum(lambda p: tuple(Outline.of(k, p.data.named[k]) for k in names))
    columns: dict[str, Any] = {outline.name: outline.value for outline in outlines}
    ranges = {k: (x.low, x.high) for k, x in columns.items() if isinstance(x, Numbers)}

    def moments(part: Part, name: str) -> tuple[Floats, Extent]:
        x, (low, high) = cast(Numbers, part.data.named[name]).values, ranges[name]
        u, count = (x - low) / (high - low or 1), part.rows.count
        sums = [count.sum(), count @ x, u.sum(), u @ u, ((low < x) & (x < high)).sum()]
        return np.array(sums), Extent.of(np.abs(x[x != 0]))

    found = {k: _labels(x, factors.get(k)) for k, x in columns.items() if k not in ranges}
    summed = training.parts.sum(lambda part: tuple(moments(part, name) for name in ranges))
    for name, ((count, total, first, second, between), sizes) in zip(ranges, summed, strict=True):
        own, n = _numbers(columns[name], factors.get(name), not between), len(training)
        spread = np.ptp(ranges[name]) * math.sqrt(max(second / n - (first / n) ** 2, 0))
        found[name] = replace(own, mean=total / count, spread=spread, least=sizes.low)
    return {name: found[name] for name in names}


def _wraps_a_column(tree: ast.expr) -> bool:
    return isinstance(tree, ast.Call) and isinstance(tree.args[0], ast.Name)


def _labels(column: Labels, factor: Factor | None) -> Input:
    levels = column.levels if column.declared else column.levels.sort_values()
    levels = factor.levels if factor else levels
    each = replace(column, codes=column.levels.get_indexer(levels))
    return Input(column, each, levels.tolist(), factor)


def _numbers(column: Numbers, factor: Factor | None, only_its_ends: bool) -> Input:
    if not (factor or only_its_ends):
        return Input(column, None, [], None)
    values = factor.levels.to_numpy() if factor else np.unique([column.low, column.high])
    exact = None if column.exact is None else values.astype(column.exact.dtype)
    levels = replace(Numbers.of(values.astype(float)), exact=exact, unit=column.unit)
    return Input(column, levels, (levels.values if exact is None else exact).tolist(), factor)


def named(estimate: Estimate, known: Mapping[str, Input], name: object) -> str:
    """An input, by its own name or by that of a variable such as C(race)."""
    variables = (v for d in estimate.predictors.designs.values() for v in d.variables)
    spellings = {v.text: v.columns[0] for v in variables if len(v.columns) == 1} | {
        k: k for k in known
    }
    if not isinstance(name, str) or name not in spellings:
        raise unknown("predictor", str(name), known)
    return spellings[name]


def concerning(estimate: Estimate, name: str) -> Estimate:
    """With only the aliasing of this column's own terms. Any other is dropped, as in the table."""
    solution, predictors = estimate.solution, estimate.predictors
    if not (null := solution.aliased):
        return estimate
    own = ~predictors.without(term for term in predictors.terms if name in term.inputs)
    own[solution.estimable] = False
    kept = np.unique(null.directions[own].indices)
    aliased = NullSpace(null.directions[:, kept], null.slack[kept]) if len(kept) else None
    return replace(estimate, solution=replace(solution, aliased=aliased))


@dataclass(frozen=True, eq=False)
class Grid:
    estimate: Estimate
    values: dict[str, Column]  # what each column is averaged over
    offset: float

    @classmethod
    def of(
        cls,
        estimate: Estimate,
        training: Training,
        known: Mapping[str, Input],
        at: Mapping[str, object],
    ) -> Grid:
        """`at` fixes some columns. The offset is at its mean, unless it is made from those."""
        estimate.predictors.refuse_if_vast("A marginal mean", "Use effects(), or predict().")
        values = {}
        exposures = [name for name in estimate.spec.predictor_columns if name not in known]
        every = {**known, **_described(training, exposures, {})}
        for name in at.keys() - every.keys():
            raise unknown("predictor", str(name), every)
        for name, each in every.items():
            if name in at:
                values[name] = _fixed(name, each, at[name])
            elif each.is_factor and each.levels:
                values[name] = each.levels
            else:
                values[name] = Numbers.of(np.array([each.mean]))
        (total,) = training.parts.sum(
            lambda part: (0.0 if part.rows.offset is None else part.rows.offset @ part.rows.count,)
        )
        grid = cls(estimate, values, float(total / estimate.nobs))
        sources = [name for e in estimate.spec.offsets for name in e.columns]
        if at.keys() & sources:
            offsets = offset(estimate.spec, grid._crossed(values, sources))
            assert offsets is not None
            return replace(grid, offset=offsets.mean())
        return grid

    def along(self, name: str, chosen: Column) -> tuple[Encoded, Floats]:
        """For each chosen value of one column, the average row of Z, and the offset."""
        predictors, values = self.estimate.predictors, self.values | {name: chosen}
        width, count = predictors.width, _length(chosen)
        every = predictors.functionals(
            sparse.eye_array(width, format="csr"), np.ones(len(predictors.roles))
        )
        in_z = every.tocsc()  # which columns of Z each coefficient multiplies
        sharing = defaultdict(list)
        for term in predictors.terms:
            varying = frozenset(k for k in term.inputs if k == name or _length(values[k]) > 1)
            sharing[varying].extend(in_z[:, term.columns].indices)
        average = np.zeros((width, count))
        for varying, own in sharing.items():
            order = sorted(varying, key=lambda k: (k != name, k))
            z = predictors.encode(self._crossed(values, order))[0].sparse()[:, np.unique(own)]
            groups = count if name in varying else 1
            size = z.shape[0] // groups
            average[np.unique(own)] = (
                sparse.kron(sparse.eye_array(groups), np.ones((1, size)), "csr") @ z
            ).toarray().T / size
        return Encoded.of(average[1:]), np.full(count, self.offset)

    def _crossed(self, values: Mapping[str, Column], names: list[str]) -> Evaluator:
        """Every combination of these columns, the first varying slowest; the rest are constant."""
        shape = [_length(values[name]) for name in dict.fromkeys(names)]
        rows = math.prod(shape)
        picks: dict[str, Integers] = dict(
            zip(dict.fromkeys(names), np.indices(shape).reshape(len(shape), rows), strict=True)
        )
        columns = {
            k: column.take(picks.get(k, np.zeros(rows, int))) for k, column in values.items()
        }
        return Evaluator(Columns(columns, pd.RangeIndex(rows)), self.estimate.state)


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
