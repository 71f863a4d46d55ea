"""A model as a rating table: a base value, and what each level or value of each term does to it."""

from __future__ import annotations

import ast
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats, Integers
from glmkit.design import gaps
from glmkit.design.absorbed import is_absorbed
from glmkit.design.columns import Columns, Labels, Numbers
from glmkit.design.evaluate import Evaluator, Value
from glmkit.design.expression import Expression, is_condition, unwrapped
from glmkit.design.smooth_terms import arguments, is_smooth
from glmkit.design.transforms import Basis, Orthonormal
from glmkit.errors import InputError, listed, shown
from glmkit.inference.term_parts import (
    TermPart,
    Values,
    term_parts,
    uses_aliased,
    values_of,
)
from glmkit.inference.wald import SUBMODEL_RATIOS, main_ratio_name, ratio_name
from glmkit.model.estimate import Estimate

BASE, PER_UNIT = "base", "per unit"
_STEPS = 20  # the most in a curve's grid; a surface has half as many each way
_WHOLE_STEPS = 100  # or else one for each whole number, as there is for each age
_MOST_ROWS = 2_000_000  # of one term


class _Axis(NamedTuple):
    """The values of a variable that get rows."""

    labels: list[Any]
    value: Value


class _Rows(NamedTuple):
    term: str
    predictor: int
    levels: list[Any]
    values: Values
    exposure: Floats | float = math.nan


def relativities(estimate: Estimate, level: float) -> pd.DataFrame:
    """Return the columns term, level, exposure, estimate, lower and upper."""
    parts = list(term_parts(estimate))
    short = Counter(map(_short_name, parts))
    found = [_of_term(p, _short_name(p) if short[_short_name(p)] == 1 else p.name) for p in parts]
    found += [*_of_cuts(estimate), *_of_groups(estimate)]
    as_ratios = main_ratio_name(estimate) != "exp(coefficient)"
    if as_ratios and estimate.transform and (factor := estimate.transform.smearing_factor):
        values = Values(np.log([factor]), np.full(1, np.nan), np.inf)
        found.append(_Rows("smearing", 0, [BASE], values))
    frames = [pd.DataFrame(columns=["term", "level", "exposure", "estimate", "lower", "upper"])]
    for term, k, levels, values, exposure in found:
        numbers = np.array([values.estimate, *values.limits(level)])
        if as_ratios or estimate.predictors.roles[k].formula in SUBMODEL_RATIOS:
            with np.errstate(over="ignore"):
                numbers = np.exp(numbers)
        columns = term, pd.Series(levels, dtype=object), exposure, *numbers
        frames.append(pd.DataFrame(dict(zip(frames[0], columns, strict=True))))
    scale = ratio_name(estimate).replace("exp(coefficient)", "difference")
    return pd.concat(frames[1:] or frames, ignore_index=True).rename_axis(columns=scale)


def _short_name(part: TermPart) -> str:
    """Name a term as its coefficients are named."""
    factors = part.design.factors
    if is_smooth(part.variables) or not any(v.text in factors for v in part.variables):
        return part.name
    names = (factors[v.text].label if v.text in factors else v.text for v in part.variables)
    return part.prefix + ":".join(names)


def _of_term(part: TermPart, name: str) -> _Rows:
    estimate, variables = part.estimate, part.variables
    if part.is_curve:
        return _of_curve(part, name)
    axes = [_axis(part, variable) for variable in variables]
    picks = _crossed([len(axis.labels) for axis in axes], name)
    values = {v.text: _take(x.value, at) for v, x, at in zip(variables, axes, picks, strict=True)}
    functionals = part.functionals_of(values, Columns({}, pd.RangeIndex(picks.shape[1])))
    found = values_of(estimate, functionals)
    if not (is_smooth(variables) or is_absorbed(part.terms[0])):
        found = found._replace(
            estimate=np.where(uses_aliased(estimate, functionals), np.nan, found.estimate)
        )
    levels = _joined([axis.labels for axis in axes], picks) if axes else [BASE]
    return _Rows(name, part.predictor, levels, found, _exposure(part, picks))


def _exposure(part: TermPart, picks: Integers) -> Floats | float:
    """Return that of all the rows for the base, and of each level for a term with one factor."""
    totals = part.estimate.exposures.value if part.estimate.exposures else {}
    if not part.variables:
        return next((float(x.exposure.sum()) for x in totals.values()), math.nan)
    factors = [
        (v.text, at) for v, at in zip(part.variables, picks, strict=True) if v.text in totals
    ]
    if len(factors) != 1 or picks.shape[1] != len(totals[factors[0][0]].exposure):
        return math.nan
    return totals[factors[0][0]].exposure[factors[0][1]]


def _axis(part: TermPart, variable: Expression) -> _Axis:
    estimate, node = part.estimate, unwrapped(variable.tree)
    if factor := part.design.factors.get(variable.text):
        levels = Labels(np.arange(len(factor.levels)), factor.levels, declared=True)
        return _Axis(factor.levels.tolist(), levels)
    boolean = variable.is_column and estimate.kinds.get(variable.text) == "boolean"
    tests_gap = gaps.guarded(node) and not getattr(node, "args", [])[1:]
    if boolean or tests_gap or is_condition(node):
        return _Axis([False, True], Numbers.of(np.arange(2.0)))
    kind = Evaluator(Columns.none(), estimate.state).without_rows(variable, None)
    if isinstance(kind, Basis):
        return _of_basis(estimate, variable)
    fills_gap = gaps.guarded(node) and isinstance(gaps.guarded(node), ast.Name)
    if not (variable.is_column or fills_gap) and (found := _along_column(estimate, variable)):
        return found
    return _Axis([PER_UNIT], Numbers.of(np.ones(1)))


def _along_column(estimate: Estimate, variable: Expression, steps: int = _STEPS) -> _Axis | None:
    """Return a variable on a grid of its column, if it has one and is defined all along that."""
    name, *others = variable.columns or [""]
    if others or name not in estimate.ranges:
        return None
    x = _grid(*estimate.ranges[name], steps)
    rows = Evaluator(Columns({name: Numbers.of(x)}, pd.RangeIndex(len(x))), estimate.state)
    try:
        return _Axis(_labels(estimate, name, x), rows.value(variable))
    except InputError:
        return None


def _of_basis(estimate: Estimate, variable: Expression) -> _Axis:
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
    steps, axes = _STEPS // len(inputs), []
    for argument, each in zip(inputs, knots, strict=True):
        # It keeps the basis's text, under which anything within it was learnt.
        inner = Expression(variable.text, argument.tree, argument.aliases)
        x = _grid(each[0], each[-1], steps)
        axes.append(_along_column(estimate, inner, steps) or _Axis(x.tolist(), Numbers.of(x)))
    picks = _crossed([len(axis.labels) for axis in axes], variable.text)
    values = (_take(axis.value, at).values for axis, at in zip(axes, picks, strict=True))
    return _Axis(_joined([axis.labels for axis in axes], picks), transform(*values))


def _of_curve(part: TermPart, name: str) -> _Rows:
    """Return a curve with parameters on a grid of all its columns."""
    estimate, names = part.estimate, part.variables[0].columns
    if unknown := [column for column in names if column not in estimate.ranges]:
        raise InputError(
            f"The curve {shown(name)} depends on {listed(unknown)}, which is not a number, so it "
            'has no grid. Use predict(what="terms") on the rows that you want.'
        )
    grids = [_grid(*estimate.ranges[k], max(_STEPS // len(names), 2)) for k in names]
    picks = _crossed([*map(len, grids)], name)
    named = {k: Numbers.of(x[at]) for k, x, at in zip(names, grids, picks, strict=True)}
    values = part.at(Evaluator(Columns(named, pd.RangeIndex(picks.shape[1])), estimate.state))
    labels = [_labels(estimate, k, x) for k, x in zip(names, grids, strict=True)]
    return _Rows(name, part.predictor, _joined(labels, picks) if names else [BASE], values)


def _of_cuts(estimate: Estimate) -> Iterator[_Rows]:
    predictors = estimate.predictors
    for k, (role, part) in enumerate(zip(predictors.roles, predictors.parts, strict=True)):
        if role.formula is None and not role.hidden:
            functionals = sparse.csr_array(predictors.original())[part]
            yield _Rows(role.name, k, [BASE], values_of(estimate, functionals))


def _of_groups(estimate: Estimate) -> Iterator[_Rows]:
    """Yield each random effect in every level of its group. A slope's is for one unit."""
    terms, fitted = estimate.predictors.random, estimate.random
    if not (terms and fitted):
        return
    for g, (grouping, group) in enumerate(
        zip(terms.design.groupings, terms.layout.groups, strict=True)
    ):
        t, names = terms.to_original(g), terms.names(g)
        modes = t @ fitted.layout.by_group(fitted.modes)[g]
        se = np.sqrt(np.abs(np.einsum("ab,bcq,ac->aq", t, fitted.level_covariances[g], t)))
        for column, name, *values in zip(group.columns, names, modes, se, strict=True):
            role = terms.roles[column.predictor].name
            prefix = f"{role}:" if role else ""
            effect = "1" if column.slope < 0 else name.removeprefix(prefix)
            term = f"{prefix}({effect}|{grouping.name})"
            yield _Rows(term, column.predictor, grouping.labels.tolist(), Values(*values, np.inf))


def _grid(low: float, high: float, steps: int) -> Floats:
    """Return both ends of a range, and round numbers between them."""
    if not low < high:
        return np.array([low])
    whole = low % 1 == high % 1 == 0 and _STEPS == steps <= high - low <= _WHOLE_STEPS
    digits = 0 if whole else math.floor(math.log10((high - low) / steps))
    sizes = np.array([1, 2, 5, 10]) * 10.0**digits
    step = 1.0 if whole else sizes[np.argmax(sizes * steps >= (high - low) * (1 - 1e-9))]
    inner = np.round(np.arange(math.ceil(low / step), high / step) * step, -digits) + 0.0
    return np.unique(np.clip([low, *inner, high], low, high))


def _labels(estimate: Estimate, name: str, x: Floats) -> list[Any]:
    if name not in estimate.units:
        return x.tolist()
    spans = pd.to_timedelta(x, "D").round("ms")
    return (spans if estimate.units[name] == "days" else pd.Timestamp(0) + spans).tolist()


def _crossed(sizes: Sequence[int], name: str) -> Integers:
    """Return every combination of some axes' positions, as (axes, rows)."""
    if (count := math.prod(sizes)) > _MOST_ROWS:
        raise InputError(
            f"The table of {shown(name)} would have {count:,} rows; the limit is {_MOST_ROWS:,}. "
            'Use predict(what="terms") on the rows that you want.'
        )
    return np.indices(sizes).reshape(len(sizes), count)


def _joined(labels: Sequence[list[Any]], picks: Integers) -> list[Any]:
    if len(labels) == 1:
        return labels[0]
    texts = [
        np.array([*map(_text, each)], object)[at] for each, at in zip(labels, picks, strict=True)
    ]
    return [":".join(cell) for cell in zip(*texts, strict=True)]


def _text(label: object) -> str:
    return f"{label:.15g}" if isinstance(label, float) else str(label)


def _take(value: Any, rows: Integers) -> Any:
    if isinstance(value, Basis):
        return Basis({k: column[rows] for k, column in value.columns.items()})
    return value.take(rows)
