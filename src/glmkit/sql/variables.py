"""A formula's variables in SQL. This follows `design.evaluate`, and calls the same functions."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.design import functions, gaps, recoding, regrouping
from glmkit.design.columns import Columns, Labels
from glmkit.design.curve import Curve, TangentTerm
from glmkit.design.evaluate import Evaluator, State
from glmkit.design.expression import Expression
from glmkit.design.factors import MISSING, OTHER
from glmkit.design.recoding import as_text
from glmkit.design.transforms import BSpline, NaturalSpline, RegressionSpline
from glmkit.model import codes
from glmkit.model.estimate import Estimate
from glmkit.sql import text
from glmkit.sql.expression import (
    NULL,
    Name,
    Rank,
    Sql,
    Value,
    as_condition,
    as_number,
    case,
    chain,
    compared,
    equals,
    is_constant,
    kind_of,
    looked_up,
)
from glmkit.sql.functions import HUGE, any_of
from glmkit.sql.splines import Piecewise, Tensor


def by_level(x: Value, levels: Iterable[Any], results: Iterable[Value], otherwise: Value) -> Value:
    """Return the result that goes with each level of a factor."""
    if isinstance(x, Sql) and x.form == text.NUMBER:  # as a float, a long code would lose digits
        x = Sql("({})", x.parts)
    keys = (_key(level, x) for level in levels)
    return looked_up(
        x, {k: y for k, y in zip(keys, results, strict=True) if k is not None}, otherwise
    )


def _key(level: Any, x: Value) -> Any:
    """Return a level as a value of the type that x has, or None if x cannot have that level."""
    if kind_of(x) == "text":
        return as_text(level)
    if isinstance(level, str):  # as in factor(gears, levels = c("5", "4"))
        try:
            level = float({"TRUE": 1, "FALSE": 0}.get(level, level))
        except ValueError:
            return None
    if kind_of(x) == "condition":
        return bool(level)
    if hasattr(level, "year"):
        return pd.to_datetime(level, utc=True).timestamp() / 86_400
    return int(level) if level % 1 == 0 else float(level)


def is_missing(columns: Iterable[str]) -> Value:
    return any_of([Sql("{} IS NULL", [Name(k)], "condition", Rank.COMPARISON) for k in columns])


@dataclass(frozen=True, eq=False)
class Variables:
    """The variables of a model. Each is a value, a `Basis` of values, or a spline."""

    estimate: Estimate
    _known: dict[Expression, Any] = field(default_factory=dict, init=False)

    def __getitem__(self, variable: Expression) -> Any:
        if variable not in self._known:
            if isinstance(variable, TangentTerm):
                self._known[variable] = self._slope(variable)
            else:
                self._known[variable] = _Visitor(self, variable).visit(variable.tree)
        return self._known[variable]

    def curve(self, curve: Curve, theta: Floats) -> Value:
        leaves = _Visitor(self, curve.offset, {})
        names = {f"x{k}": leaves.visit(leaf) for k, leaf in enumerate(curve.leaves)}
        names |= {f"p{j}": value for j, value in enumerate(theta)}
        return _Visitor(self, curve.offset, names).visit(curve.tree)

    def column(self, name: str) -> Sql:
        unit, kind = self.estimate.units.get(name), self._kinds.get(name)
        if unit or kind == "date":
            return Sql(text.DURATION if unit == "days" else text.DATE, [Name(name)])
        if kind == "text":
            return Sql(text.LABEL, [Name(name)], "text")
        if kind == "boolean":
            return Sql("({})", [Name(name)], "condition")
        return Sql(text.NUMBER, [Name(name)])

    @cached_property
    def _kinds(self) -> dict[str, codes.ColumnKind]:
        """The type of each column. A model file of version 1 shows only those of its factors."""
        predictors = self.estimate.predictors
        found = {
            variable.columns[0]: codes.kind_of(levels)
            for variable, levels in codes.factor_levels(predictors)
            if any(variable.text in (name, f"C({name})") for name in variable.columns)
        }
        found.update((name, "text") for name in codes.text_columns(predictors))
        return found | self.estimate.kinds

    def _slope(self, term: TangentTerm) -> Value:
        """Return a curve's derivative in one parameter, by a central difference."""
        theta = term.curve.point(self.estimate.state)
        assert theta is not None and term.number is not None
        size = 1e-5 * (abs(theta[term.number]) or 1)
        step = size * np.eye(len(theta))[term.number]
        above, below = (self.curve(term.curve, at) for at in (theta + step, theta - step))
        return (above - below) / (2 * size)


@dataclass(frozen=True, eq=False)
class _Visitor:
    variables: Variables
    within: Expression
    of_curve: Mapping[str, Value] | None = None  # its leaves and parameters

    def visit(self, node: ast.expr) -> Any:
        within, names = self.within, self.of_curve or {}
        used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        if used.isdisjoint(within.aliases) and used.isdisjoint(names):
            return Evaluator(Columns.none(), self._state).constant(node, within)
        match node:
            case ast.Name(id=name):
                return names[name] if name in names else self.variables.column(within.aliases[name])
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [*map(self.visit, items)]
            case ast.UnaryOp(op=op, operand=operand):
                return functions.OPERATORS[type(op)](self.visit(operand))
            case ast.BinOp(left=left, op=op, right=right):
                return self._applied(functions.OPERATORS[type(op)], left, right)
            case ast.BoolOp(op=op, values=items):
                return reduce(functions.OPERATORS[type(op)], map(self.visit, items))
            case ast.Compare(left=left, ops=ops, comparators=rest):
                sides = [*map(self.visit, (left, *rest))]
                return reduce(np.logical_and, map(_compare, sides, ops, sides[1:]))
        assert isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        return self._call(node.func.id, node)

    @property
    def _state(self) -> State:
        return self.variables.estimate.state

    def _call(self, name: str, node: ast.Call) -> Any:
        if name in functions.ROW_FUNCTIONS:
            return self._applied(functions.ROW_FUNCTIONS[name][0], *node.args)
        if name in functions.SMOOTHS:
            x = [as_number(self.visit(arg)) for arg in node.args]
            return Tensor.of(self._state[self.within.text, ""], x)
        if name in functions.STATEFUL:
            learnt = self._learnt(node)
            if name in functions.STATISTICS:
                return learnt.center
            x = as_number(self.visit(node.args[0]))
            is_spline = isinstance(learnt, BSpline | NaturalSpline | RegressionSpline)
            return Piecewise.of(learnt, x) if is_spline else learnt(x)
        args = [*map(self.visit, node.args)]
        options = {str(keyword.arg): self.visit(keyword.value) for keyword in node.keywords}
        if name in functions.WITH_OPTIONS:
            named = {key: _operand(x) for key, x in options.items()}
            return self._to_limit(functions.WITH_OPTIONS[name], *map(_operand, args), **named)
        if name in functions.FACTORS:
            return self._factor(node, *args, **options)
        match name:
            case "isna" | "is.na":
                return self._lacks(node.args[0])
            case "fillna":
                fill, known = _alike(args[1], args[0])
                return case([(self._lacks(node.args[0]), fill)], known)
            case "ifelse" | "if_else":
                return _ifelse(*args, **options)
            case "cut":
                cut = recoding.bands if regrouping.unbounded(node) else recoding.cut
                return _banded(cut, *args, **options)
            case "interaction":
                texts = [x for arg in args for x in (options.get("sep", "."), _as_text(arg))]
                return chain(" || ", texts[1:], Rank.SUM, "text")
        return args if name == "c" else args[0]  # I and relevel change no value

    def _applied(self, function: Any, *nodes: ast.expr) -> Value:
        return self._to_limit(function, *(_operand(self.visit(node)) for node in nodes))

    def _to_limit(self, function: Any, x: Value, *others: Value, **options: Value) -> Value:
        """Apply a function. Within a curve it may be infinite, as the log of a zero dose is."""
        if function is np.log1p and self.of_curve is None:
            x = case([(x > -1, x)])
        if self.of_curve is None or all(map(is_constant, (x, *others))):
            return function(x, *others, **options)
        if function in (functions.log, np.log2, np.log10):
            return case([(x == 0, -HUGE)], function(x, *others, **options))
        if function is np.divide:
            return case([(others[0] == 0, np.sign(x) * HUGE)], x / others[0])
        if function is np.power and not is_constant(x) and not _is_natural(k := others[0]):
            ends = [(x == 0, np.exp(-HUGE * k)), (x >= HUGE, np.exp(HUGE * k))]
            return case([(test, np.minimum(end, HUGE)) for test, end in ends], x**k)
        return function(x, *others, **options)

    def _learnt(self, node: ast.Call) -> Any:
        return self._state[self.within.text, self.within.part(node).text]

    def _lacks(self, node: ast.expr) -> Value:
        part = self.within.part(node)
        return is_missing(name for name in part.columns if name not in gaps.optional(part))

    def _factor(self, node: ast.Call, x: Value, second: Any = None, **options: Any) -> Value:
        if labels := options.get("labels"):
            x = by_level(x, options.get("levels", second), map(as_text, labels), NULL)
        if not regrouping.regroups(node):
            return x
        learnt = self._learnt(node)
        other = OTHER if learnt.lumped else NULL
        x = by_level(x, learnt.levels, map(as_text, learnt.levels), other)
        gap = MISSING if MISSING in learnt.levels else other
        return case([(self._lacks(node.args[0]), gap)], x) if "missing" in options else x


def _is_natural(k: Value) -> bool:
    return is_constant(k) and k > 0 and k % 1 == 0


def _operand(x: Value) -> Value:
    return np.float64(x) if is_constant(x) else x


def _as_text(x: Value) -> Value:
    """Spell a value as `as_text` does."""
    if is_constant(x):
        return x if equals(x, NULL) else as_text(x)
    if x.kind != "number":
        return x if x.kind == "text" else looked_up(x, {True: "TRUE", False: "FALSE"})
    whole = Sql("CAST({} AS BIGINT)", x.parts if x.form == text.NUMBER else [x])
    digits, decimals = (Sql(text.TEXT, [each], "text") for each in (whole, x))
    return case([(x == np.floor(x), digits)], decimals)


def _alike(a: Value, b: Value) -> Sequence[Value]:
    """Return two values as text if either is, and otherwise as numbers."""
    return [*map(_as_text if "text" in (kind_of(a), kind_of(b)) else as_number, (a, b))]


def _ifelse(test: Value, yes: Value, no: Value) -> Value:
    return looked_up(as_condition(test), dict(zip((True, False), _alike(yes, no), strict=True)))


def _compare(left: Value, op: ast.cmpop, right: Value) -> Value:
    if isinstance(op, ast.In | ast.NotIn):
        values = right if isinstance(right, list) else [right]
        found = any_of([_compare(left, ast.Eq(), value) for value in values])
        return found if isinstance(op, ast.In) else np.logical_not(found)
    if "text" not in (kind_of(left), kind_of(right)):
        return functions.OPERATORS[type(op)](_operand(left), _operand(right))
    left, right = (
        Sql(text.LABEL, x.parts) if getattr(x, "form", "") == text.NUMBER else x
        for x in (left, right)
    )
    return compared(left, "=" if isinstance(op, ast.Eq) else "<>", right)


def _banded(cut: Any, x: Value, /, breaks: Any, *args: Any, **options: Any) -> Value:
    """Return the band of x, found by asking `cut` for that of each edge and of what lies below."""
    edges = sorted(edge for edge in breaks if np.isfinite(edge))
    below = [np.nextafter(edge, -np.inf) for edge in edges]
    points = [*(at for pair in zip(below, edges, strict=True) for at in pair), 1e308]
    found = cut(np.array(points), breaks, *args, **options)
    if isinstance(found, Labels):
        found = np.array([*found.levels.tolist(), NULL], object)[found.codes]
    x = as_number(x)
    tests = [test for edge in edges for test in (x < edge, x <= edge)]
    kept = [k for k in range(len(tests)) if not equals(found[k], found[k + 1])]
    opposites = [test for edge in edges for test in (x >= edge, x > edge)]
    last = opposites[kept[-1]] if kept else True
    return case([*((tests[k], found[k]) for k in kept), (last, found[-1])])
