"""A term on every combination of its factors' levels and of some values of its numbers."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers, Sparse
from glmkit.design import gaps
from glmkit.design.absorbed import is_absorbed
from glmkit.design.columns import Columns, Labels, Numbers
from glmkit.design.evaluate import Evaluator, Value
from glmkit.design.expression import Expression, is_condition, unwrapped
from glmkit.design.smooth_terms import arguments, is_smooth
from glmkit.design.transforms import Basis, Orthonormal
from glmkit.errors import InputError, listed, shown
from glmkit.inference.term_parts import TermPart, Values, uses_aliased, values_of
from glmkit.model.estimate import Estimate

PER_UNIT = "per unit"
_MOST_ROWS = 2_000_000  # of one term

# Gives the values between two ends, on one of so many axes.
Spacing: TypeAlias = Callable[[float, float, int], Floats]


class Axis(NamedTuple):
    """The levels of a factor, or some values of a column or of an expression."""

    source: Expression
    labels: list[Any]
    x: Floats | None = None  # if they are values


class _Variable(NamedTuple):
    axes: list[Axis]
    value: Value  # on every combination of them


@dataclass(frozen=True, eq=False)
class TermGrid:
    part: TermPart
    axes: list[Axis]
    picks: Integers  # (axes, rows): each row's place on each axis, the last varying fastest
    functionals: Sparse
    offset: Floats | float = 0.0

    @classmethod
    def of(
        cls, part: TermPart, spacing: Spacing, spans: Mapping[str, tuple[float, float]]
    ) -> TermGrid:
        """Lay out a term. A plain number has one row, for a unit, unless `spans` has its range."""
        if part.is_curve:
            return _of_curve(part, spacing)
        each = [_variable(part, variable, spacing, spans) for variable in part.variables]
        axes = [axis for variable in each for axis in variable.axes]
        picks = _crossed([len(axis.labels) for axis in axes], part.name)
        sizes = [math.prod(len(axis.labels) for axis in variable.axes) for variable in each]
        rows = zip(part.variables, each, _crossed(sizes, part.name), strict=True)
        values = {v.text: _take(variable.value, at) for v, variable, at in rows}
        functionals = part.functionals_of(values, Columns({}, pd.RangeIndex(picks.shape[1])))
        return cls(part, axes, picks, functionals)

    def values(self, functionals: Sparse | None = None) -> Values:
        """Return the term in each row, or other functions of its coefficients. Aliased is NaN."""
        part, offset = self.part, self.offset if functionals is None else 0.0
        functionals = self.functionals if functionals is None else functionals
        found = values_of(part.estimate, functionals)
        if part.is_curve or is_smooth(part.variables) or is_absorbed(part.terms[0]):
            return found._replace(estimate=found.estimate + offset)
        unknown = uses_aliased(part.estimate, functionals)
        return found._replace(estimate=np.where(unknown, np.nan, found.estimate))

    @property
    def levels(self) -> list[Any]:
        """The label of each row."""
        if len(self.axes) == 1:
            return self.axes[0].labels
        pairs = zip(self.axes, self.picks, strict=True)
        texts = [np.array([*map(_text, axis.labels)], object)[at] for axis, at in pairs]
        return [":".join(cell) for cell in zip(*texts, strict=True)]

    @property
    def exposure(self) -> Floats | float:
        """That of all the rows for the intercept, and of each level for a term with one factor."""
        exposures = self.part.estimate.exposures
        totals = exposures.value if exposures else {}
        if not self.part.variables:
            return next((float(x.exposure.sum()) for x in totals.values()), math.nan)
        pairs = zip(self.axes, self.picks, strict=True)
        factors = [(totals[a.source.text], at) for a, at in pairs if a.source.text in totals]
        if len(factors) != 1 or self.picks.shape[1] != len(factors[0][0].exposure):
            return math.nan
        return factors[0][0].exposure[factors[0][1]]


def short_name(part: TermPart) -> str:
    """Name a term as its coefficients are named."""
    factors = part.design.factors
    if is_smooth(part.variables) or not any(v.text in factors for v in part.variables):
        return part.name
    names = (factors[v.text].label if v.text in factors else v.text for v in part.variables)
    return part.prefix + ":".join(names)


def _variable(
    part: TermPart, variable: Expression, spacing: Spacing, spans: Mapping[str, tuple[float, float]]
) -> _Variable:
    estimate, node = part.estimate, unwrapped(variable.tree)
    if factor := part.design.factors.get(variable.text):
        levels = Labels(np.arange(len(factor.levels)), factor.levels, declared=True)
        return _Variable([Axis(variable, factor.levels.tolist())], levels)
    boolean = variable.is_column and estimate.kinds.get(variable.text) == "boolean"
    tests_gap = gaps.guarded(node) and not getattr(node, "args", [])[1:]
    if boolean or tests_gap or is_condition(node):
        return _Variable([Axis(variable, [False, True])], Numbers.of(np.arange(2.0)))
    kind = Evaluator(Columns.none(), estimate.state).without_rows(variable, None)
    if isinstance(kind, Basis):
        return _of_basis(estimate, variable, spacing)
    fills_gap = gaps.guarded(node) and isinstance(gaps.guarded(node), ast.Name)
    plain = variable.is_column or fills_gap
    if not plain and (found := _along_column(estimate, variable, spacing, 1)):
        return found
    if variable.text in spans:
        return _as_it_is(estimate, variable, spacing(*spans[variable.text], 1))
    return _Variable([Axis(variable, [PER_UNIT])], Numbers.of(np.ones(1)))


def _as_it_is(estimate: Estimate, source: Expression, x: Floats) -> _Variable:
    labels = x.tolist()
    if source.is_column and (unit := estimate.units.get(source.text)):
        spans = pd.to_timedelta(x, "D").round("ms")
        labels = (spans if unit == "days" else pd.Timestamp(0) + spans).tolist()
    return _Variable([Axis(source, labels, x)], Numbers.of(x))


def _along_column(
    estimate: Estimate, variable: Expression, spacing: Spacing, count: int
) -> _Variable | None:
    """Return a variable on a grid of its column, if it has one and is defined all along that."""
    name, *others = variable.columns or [""]
    if others or name not in estimate.ranges:
        return None
    x = spacing(*estimate.ranges[name], count)
    rows = Evaluator(Columns({name: Numbers.of(x)}, pd.RangeIndex(len(x))), estimate.state)
    try:
        return _as_it_is(estimate, Expression.column(name), x)._replace(value=rows.value(variable))
    except InputError:
        return None


def _of_basis(estimate: Estimate, variable: Expression, spacing: Spacing) -> _Variable:
    """Return a basis on a grid of its column, or else of its arguments between their knots."""
    if is_smooth([variable]):
        smooth = transform = estimate.state[variable.text, ""]
        inputs, knots = arguments(variable), [margin.knots for margin in smooth.margins]
    else:
        call: Any = unwrapped(variable.tree)
        transform = estimate.state[variable.text, variable.part(call).text]
        usual = transform.standardize if isinstance(transform, Orthonormal) else None
        ends = usual.center + np.array([-2, 2]) * usual.spread if usual else [-1.0, 1.0]
        inputs, knots = [variable.part(call.args[0])], [getattr(transform, "knots", ends)]
    found = []
    for argument, each in zip(inputs, knots, strict=True):
        # It keeps the basis's text, under which anything within it was learnt.
        inner = Expression(variable.text, argument.tree, argument.aliases)
        along = _along_column(estimate, inner, spacing, len(inputs))
        x = spacing(each[0], each[-1], len(inputs))
        found.append(along or _Variable([Axis(argument, x.tolist(), x)], Numbers.of(x)))
    axes = [axis for each in found for axis in each.axes]
    picks = _crossed([len(axis.labels) for axis in axes], variable.text)
    values = (_take(each.value, at).values for each, at in zip(found, picks, strict=True))
    return _Variable(axes, transform(*values))


def _of_curve(part: TermPart, spacing: Spacing) -> TermGrid:
    """Return a curve with parameters on a grid of all its columns."""
    estimate, names = part.estimate, part.variables[0].columns
    if unknown := [column for column in names if column not in estimate.ranges]:
        raise InputError(
            f"The curve {shown(part.name)} depends on {listed(unknown)}, which is not a number, so "
            'it has no grid. Use predict(what="terms") on the rows that you want.'
        )
    grids = {k: spacing(*estimate.ranges[k], len(names)) for k in names}
    axes = [_as_it_is(estimate, Expression.column(k), x).axes[0] for k, x in grids.items()]
    picks = _crossed([*map(len, grids.values())], part.name)
    named = {k: Numbers.of(x[at]) for (k, x), at in zip(grids.items(), picks, strict=True)}
    rows = Evaluator(Columns({**named}, pd.RangeIndex(picks.shape[1])), estimate.state)
    return TermGrid(part, axes, picks, part.functionals(rows), part.offset(rows))


def _crossed(sizes: Sequence[int], name: str) -> Integers:
    """Return every combination of some axes' positions, as (axes, rows)."""
    if (count := math.prod(sizes)) > _MOST_ROWS:
        raise InputError(
            f"The table of {shown(name)} would have {count:,} rows; the limit is {_MOST_ROWS:,}. "
            'Use predict(what="terms") on the rows that you want.'
        )
    return np.indices(sizes).reshape(len(sizes), count)


def _text(label: object) -> str:
    return f"{label:.15g}" if isinstance(label, float) else str(label)


def _take(value: Any, rows: Integers) -> Any:
    if isinstance(value, Basis):
        return Basis({k: column[rows] for k, column in value.columns.items()})
    return value.take(rows)
