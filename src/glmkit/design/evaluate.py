"""Evaluate checked expressions on columns."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask
from glmkit.design import functions, gaps, limits, recoding, regrouping
from glmkit.design.columns import Columns, Labels, Numbers
from glmkit.design.curve import Curve, Plane, TangentTerm
from glmkit.design.expression import Expression, is_condition, unwrapped
from glmkit.design.factors import Categorical
from glmkit.design.functions import (
    CONSTANTS,
    CONTRASTS,
    FACTORS,
    OPERATORS,
    ROW_FUNCTIONS,
    SMOOTHS,
    STATEFUL,
)
from glmkit.design.smooths import Smooth
from glmkit.design.transforms import Affine, Basis
from glmkit.errors import InputError, shown

Value: TypeAlias = Numbers | Labels | Categorical | Basis
State: TypeAlias = dict[tuple[str, str], Any]  # a Transform or Regrouping, by expression and call
Orders: TypeAlias = dict[tuple[str, str], list[Any]]  # by expression, and a factor within it

_CAUSES = {
    "cut": "The breaks must cover every value, unless they are in [brackets]: correct",
    "log": "A log needs positive values: correct",
}


@dataclass(frozen=True, eq=False)
class Evaluator:
    """An evaluator of expressions on rows that lack no value, except where `gaps` allows it."""

    data: Columns
    state: State = field(default_factory=dict)
    orders: Orders = field(default_factory=dict)  # known only while a model is being learnt
    _planes: dict[Curve, Plane] = field(default_factory=dict, init=False)

    def value(self, expression: Expression) -> Value:
        self.data.require_finite(expression.columns)
        if isinstance(expression, TangentTerm):
            if expression.curve.point(self.state) is None:  # it holds a place until it is fitted
                return Numbers(np.broadcast_to(0.0, len(self.data)), 0.0, 0.0)
            plane, j = self.plane(expression.curve), expression.number
            return Numbers.of(plane.offset if j is None else plane.jacobian[j])
        if expression.is_column:
            return self.data.named[expression.columns[0]]
        with computing(expression):
            value = self._visit(expression.tree, expression)
            if isinstance(value, Basis):
                for column in () if value.smooth else value.columns.values():
                    self._finite(column, expression)
                return value
            return self._defined(value, expression, expression.tree)

    def leaves(self, curve: Curve) -> list[Floats]:
        """Return the parts of a curve with no parameters. They may be infinite, as log(0) is."""
        with computing(within := curve.offset):
            return [self._on_rows(self._visit(node, within)) for node in curve.leaves]

    def plane(self, curve: Curve) -> Plane:
        """Return a curve's tangent plane at the point that the state holds."""
        if curve not in self._planes:
            theta = curve.point(self.state)
            assert theta is not None
            plane = curve.plane(theta, self.leaves(curve), len(self.data))
            if not np.isfinite(plane.offset).all():
                raise self._undefined(~np.isfinite(plane.offset), curve.offset)
            self._planes[curve] = plane
        return self._planes[curve]

    def argument(self, node: ast.expr, within: Expression) -> Floats:
        """Return the values to which a stateful transform is fitted."""
        self.data.require_finite(within.columns)
        with computing(within):
            return self._finite(self._visit(node, within), within).values

    def labels(self, node: ast.expr, within: Expression) -> Labels:
        """Evaluate part of an expression as a factor."""
        self.data.require_finite(within.columns)
        with computing(within):
            labels = recoding.labels_of(self._defined(self._visit(node, within), within, node))
        order = self.orders.get((within.text, within.part(node).text))
        return recoding.reordered(labels, order) if order else labels

    def options(self, call: ast.Call, within: Expression) -> tuple[list[Any], dict[str, Any]]:
        """Return a call's positional arguments after the first, and its named ones."""
        rest = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
        learnt = any(_calls(part, STATEFUL) for node in rest for part in ast.walk(node))
        if learnt or any(within.part(node).columns for node in rest):
            raise ValueError("only its first argument can be made from columns")
        args = [self._visit(arg, within) for arg in call.args[1:]]
        return args, {str(k.arg): self._visit(k.value, within) for k in call.keywords}

    def constant(self, node: ast.expr, within: Expression) -> Any:
        """Return a part of an expression that reads no column."""
        return self._visit(node, within)

    def numbers(self, expression: Expression, role: str) -> Numbers:
        value = self.value(expression)
        if isinstance(value, Numbers):
            return value
        found = f"holds labels ({_example(value)})" if isinstance(value, Labels) else "is not"
        raise InputError(
            f"The {role} must be one column of numbers, but {shown(expression.text)} {found}. "
            "Convert it to numbers, leaving missing values empty."
        )

    def without_rows(self, expression: Expression, levels: pd.Index | None) -> Value:
        """Return a variable's kind and columns, from `state` and any `levels` alone."""
        node, labels = unwrapped(expression.tree), None
        if levels is not None:
            labels = Labels(np.empty(0, int), levels, declared=True)
        if isinstance(node, ast.Call) and _calls(node, FACTORS):
            args, options = self.options(node, expression)
            made = FACTORS[node.func.id](labels, *args, **options)  # type: ignore[attr-defined]
            if regrouping.regroups(node):
                return self.state[expression.text, expression.part(node).text](made)
            return made
        if _calls(node, SMOOTHS):
            smooth = self.smooth(expression)
            return smooth(*(margin.knots[:1] for margin in smooth.margins))
        if _calls(node, STATEFUL):
            transform = self.state[expression.text, expression.part(node).text]
            # Any value shows the columns, but a spline may refuse one beyond its knots.
            if isinstance(value := transform(np.array(getattr(transform, "knots", [0.0]))), Basis):
                return value
        return labels or Numbers.of(np.empty(0))

    def smooth(self, expression: Expression) -> Smooth:
        if not isinstance(found := self.state.get((expression.text, "")), Smooth):
            raise ValueError("a smooth can only be a term of a formula")
        return found

    def _defined(
        self, value: object, within: Expression, node: ast.expr
    ) -> Numbers | Labels | Categorical:
        if not isinstance(value, Labels | Categorical):
            return self._finite(value, within, node)
        labels = value if isinstance(value, Labels) else value.labels
        if not isinstance(node, ast.Name) and (undefined := labels.missing()) is not None:
            raise self._undefined(undefined, within)
        return value

    def _finite(self, value: object, within: Expression, node: ast.expr | None = None) -> Numbers:
        if not isinstance(value, Numbers):
            value = Numbers.of(np.broadcast_to(_floats(value), len(self.data)))
            value = replace(value, exact=value.values == 1) if is_condition(node) else value
        if not value.finite:
            raise self._undefined(~np.isfinite(value.values), within)
        return value

    def _undefined(self, bad: Mask, within: Expression) -> InputError:
        row = int(bad.argmax())
        inputs = [f"{name} = {shown(self.data.named[name].at(row))}" for name in within.columns]
        names = {n.id[:3] for n in ast.walk(within.tree) if isinstance(n, ast.Name)}
        cause = next((text for name, text in _CAUSES.items() if name in names), "Correct")
        return InputError(
            f"{shown(within.text)} is undefined or infinite {self.data.where(bad)} "
            f"({', '.join(inputs)}). {cause} or remove those rows, or change the expression."
        )

    def _visit(self, node: ast.expr, within: Expression) -> Any:
        def visit(child: Any) -> Any:
            return self._visit(child, within)

        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name) if name in within.aliases:
                return self.data.named[within.aliases[name]]
            case ast.Name(id=name) if name in CONSTANTS:
                return CONSTANTS[name]
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [visit(item) for item in items]
            case ast.Dict(keys=keys, values=items):
                return dict(zip(map(visit, keys), map(visit, items), strict=True))
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(whole))):
                return -whole
            case ast.UnaryOp(op=op, operand=operand):
                return OPERATORS[type(op)](_floats(visit(operand)))
            case ast.BinOp(left=left, op=op, right=right):
                return OPERATORS[type(op)](_floats(visit(left)), _floats(visit(right)))
            case ast.BoolOp(op=op, values=items):
                return reduce(OPERATORS[type(op)], (_floats(visit(item)) for item in items))
            case ast.Compare(left=left, ops=ops, comparators=rest):
                sides = [visit(side) for side in (left, *rest)]
                return reduce(np.multiply, map(_compare, sides, ops, sides[1:]))
            case ast.Call(func=ast.Name(id="relevel"), args=[factor, *_]):
                labels, (rest, options) = self.labels(factor, within), self.options(node, within)
                # Once the model is learnt, rows are matched to its levels by name.
                return recoding.relevel(labels, *rest, **options) if self.orders else labels
            case ast.Call(func=ast.Name(id="interaction"), args=[_, *_] as args, keywords=keywords):
                options = {str(keyword.arg): visit(keyword.value) for keyword in keywords}
                return recoding.interaction(*(self.labels(arg, within) for arg in args), **options)
            case ast.Call(func=ast.Name(id=name), args=args) if name in SMOOTHS:
                x = (self._finite(visit(arg), within).values for arg in args)
                return self.smooth(within)(*x)
            case ast.Call(func=ast.Name(id=name), args=[_, *_]) if regrouping.regroups(node):
                return self._regrouped(name, node, within)
            case ast.Call(func=ast.Name(id="isna" | "is.na"), args=[inner], keywords=[]):
                return 1.0 - gaps.present(self.data, inner, within)
            case ast.Call(func=ast.Name(id="fillna"), args=[inner, fill], keywords=[]):
                present = gaps.present(self.data, inner, within)
                rows = replace(self, data=self.data.take(present))
                known = rows._defined(rows._visit(inner, within), within, inner)
                return self.ifelse(present, gaps.spread(known, present), visit(fill))
            case ast.Call(func=ast.Name(id=name)):
                return self._call(name, node, within)
        raise ValueError("it uses a name that is neither a column nor a function")

    def _regrouped(self, name: str, node: ast.Call, within: Expression) -> Categorical:
        """Evaluate C(...) with its gaps as a level, and with its levels as they were learnt."""
        present = gaps.present(self.data, node.args[0], within)
        made = replace(self, data=self.data.take(present))._call(name, node, within)
        made = gaps.as_level(made, present)
        learnt = self.state.get((within.text, within.part(node).text))
        return learnt(made) if learnt else made

    def _call(self, name: str, node: ast.Call, within: Expression) -> Any:
        options = {str(k.arg): self._visit(k.value, within) for k in node.keywords}
        args = [self._visit(arg, within) for arg in node.args]
        if name in ROW_FUNCTIONS:
            function, count = ROW_FUNCTIONS[name]
            if len(args) != count or options:
                raise ValueError(f"{name} takes exactly {count} unnamed argument(s)")
            return function(*map(_floats, args))
        if name in functions.WITH_OPTIONS:
            named = {key: _floats(value) for key, value in options.items()}
            return functions.WITH_OPTIONS[name](*map(_floats, args), **named)
        if name in STATEFUL and args:
            transform = self.state[within.text, within.part(node).text]
            if name in functions.STATISTICS and isinstance(transform, Affine):
                return transform.center
            return transform(self._finite(args[0], within).values)
        if name in FACTORS and args:
            return FACTORS[name](self._defined(args[0], within, node.args[0]), *args[1:], **options)
        if name in ("ifelse", "if_else"):
            return self.ifelse(*args, **options)
        if name == "cut" and args:
            cut = recoding.bands if regrouping.unbounded(node) else recoding.cut
            return cut(self._on_rows(args[0]), *args[1:], **options)
        if name == "seq" and not within.part(node).columns:
            return functions.seq(*args, **options)
        if name in CONTRASTS:
            return CONTRASTS[name](*args, **options)
        if name == "I" and len(args) == 1 and not options:
            return args[0]
        if name == "c" and not options:
            return _combined(args, node)
        raise ValueError(f"{name}() cannot stand here, or with these arguments")

    def ifelse(self, test: object, yes: object, no: object) -> Floats | Categorical:
        if recoding.is_text(yes) or recoding.is_text(no):
            return recoding.either(self._on_rows(test), yes, no)
        return functions.where(*map(_floats, (test, yes, no)))

    def _on_rows(self, value: object) -> Floats:
        return np.broadcast_to(_floats(value), len(self.data))


@contextmanager
def computing(expression: Expression) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError, IndexError) as error:
        raise InputError(f"{shown(expression.text)} cannot be computed: {error}.") from None


def _calls(node: ast.AST, names: Collection[str]) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in names


def _combined(values: list[Any], call: ast.Call) -> list[Any]:
    """Return the values of c(...), with those of any range among them."""
    combined: list[Any] = []
    for value, node in zip(values, call.args, strict=True):
        combined += value if _calls(node, ["seq"]) else [value]
        if len(combined) > limits.SEQUENCE:
            raise ValueError(f"c() takes {limits.SEQUENCE:,} values at most")
    return combined


def _floats(value: object) -> Floats:
    """Return a value as floats, in which no product of integers can wrap around."""
    if isinstance(value, Numbers):
        return value.values
    if isinstance(value, np.ndarray | int | float):
        return np.asarray(value, dtype=float)
    if isinstance(value, Labels):
        if value.levels.dtype.kind in "iuf":  # as are the years that name folders
            return np.append(value.levels.to_numpy(float), np.nan)[value.codes]
        raise ValueError(f"it needs numbers, but a column holds text ({_example(value)})")
    if isinstance(value, Categorical):
        raise ValueError("it needs numbers, but is given a factor")
    raise ValueError("it needs a number or one numeric column at each place")


def _compare(left: Any, op: ast.cmpop, right: Any) -> Floats:
    left, right = (x.labels if isinstance(x, Categorical) else x for x in (left, right))
    if isinstance(op, ast.In | ast.NotIn):
        values = [right] if isinstance(right, str | int | float) else right
        if not isinstance(values, list) or not values:
            raise ValueError("'in' needs a list of values, such as c(1, 2), c('a', 'b') or 1:5")
        if not isinstance(left, Labels) and all(isinstance(v, int | float) for v in values):
            found = np.where(np.isnan(x := _floats(left)), np.nan, np.isin(x, values))
        else:
            found = reduce(np.maximum, (_compare(left, ast.Eq(), value) for value in values))
        return found if isinstance(op, ast.In) else 1 - found
    if isinstance(right, Labels) and not isinstance(left, Labels):
        left, right = right, left
    if isinstance(left, Labels) and isinstance(op, ast.Eq | ast.NotEq):
        levels = left.levels.to_numpy(object)
        if isinstance(right, Labels):
            same = levels[left.codes] == right.levels.to_numpy(object)[right.codes]
        elif isinstance(right, str) == isinstance(levels[0], str):
            constant = right if isinstance(right, str) else _floats(right).item()
            same = (levels == constant)[left.codes]
        else:
            raise ValueError(f"it compares {shown(right)} with levels such as {shown(levels[0])}")
        undefined = sum(x.codes < 0 for x in (left, right) if isinstance(x, Labels))
        return np.where(undefined, np.nan, same == isinstance(op, ast.Eq))
    return OPERATORS[type(op)](_floats(left), _floats(right))


def _example(labels: Labels) -> str:
    """Describe a value that shows why the column is not numeric."""
    levels = labels.occurring()[:10_000].tolist()
    words = (level for level in levels if not str(level).lstrip("-").replace(".", "", 1).isdigit())
    return f"such as {shown(next(words, levels[0]))}"
