"""Exact derivatives of a checked expression in some of its names, by forward mode."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.design.expression import Expression
from glmkit.design.functions import CONSTANTS, OPERATORS, ROW_FUNCTIONS, WITH_OPTIONS, where


class Dual(NamedTuple):
    """A value and its partial derivatives, by name. Those that are left out are zero."""

    value: Any
    partials: Mapping[str, Any] = {}


_ONE = np.float64(1)  # a name's derivative in itself, which needs no multiplication


def _normal_density(z: Floats) -> Floats:
    return np.exp(-z * z / 2) / math.sqrt(2 * math.pi)


# Each function's derivative, given its argument x and its value v.
_SLOPES: dict[str, Callable[[Floats, Floats], Floats | float]] = {
    "exp": lambda x, v: v,
    "exp2": lambda x, v: v * math.log(2),
    "exp10": lambda x, v: v * math.log(10),
    "expm1": lambda x, v: np.exp(x),
    "log2": lambda x, v: 1 / (x * math.log(2)),
    "log10": lambda x, v: 1 / (x * math.log(10)),
    "log1p": lambda x, v: 1 / (1 + x),
    "sqrt": lambda x, v: 0.5 / v,
    "cbrt": lambda x, v: 1 / (3 * v * v),
    "square": lambda x, v: 2 * x,
    "abs": lambda x, v: np.sign(x),
    "sin": lambda x, v: np.cos(x),
    "cos": lambda x, v: -np.sin(x),
    "tan": lambda x, v: 1 + v * v,
    "sinh": lambda x, v: np.cosh(x),
    "cosh": lambda x, v: np.sinh(x),
    "tanh": lambda x, v: 1 / np.cosh(x) ** 2,
    "plogis": lambda x, v: v * special.expit(-x),
    "pnorm": lambda x, v: _normal_density(x),
    "qnorm": lambda x, v: 1 / _normal_density(v),
    "as.numeric": lambda x, v: 1.0,
    **dict.fromkeys(("arcsin", "asin"), lambda x, v: 1 / np.sqrt(1 - x * x)),
    **dict.fromkeys(("arccos", "acos"), lambda x, v: -1 / np.sqrt(1 - x * x)),
    **dict.fromkeys(("arctan", "atan"), lambda x, v: 1 / (1 + x * x)),
    **dict.fromkeys(("arcsinh", "asinh"), lambda x, v: 1 / np.hypot(1, x)),
    **dict.fromkeys(("logit", "qlogis"), lambda x, v: 1 / (x * (1 - x))),
}
_STEPS = ("sign", "floor", "ceil", "ceiling", "trunc", "round", "as.integer", "as.logical", "xor")
KINKED = ("abs", "minimum", "maximum", "pmin", "pmax", "clip")  # whose derivative jumps


@np.errstate(all="ignore")
def value_and_gradient(expression: Expression, at: Mapping[str, float]) -> tuple[float, Floats]:
    """Return an expression at these values of its names, and its derivative in each of them."""
    names = {alias: variable(name, at[name]) for alias, name in expression.aliases.items()}
    value, partials = differentiate(expression.tree, names)
    return float(value), np.array([partials.get(name, 0.0) for name in at], float)


def variable(name: str, value: Floats | float) -> Dual:
    return Dual(np.asarray(value, float), {name: _ONE})


def differentiate(node: ast.expr, names: Mapping[str, Dual]) -> Dual:
    """Evaluate a tree with its derivatives, or raise ValueError. All the arrays broadcast."""
    visit = partial(differentiate, names=names)
    match node:
        case ast.Name(id=name) if name in names:
            return names[name]
        case ast.Name(id=name) if isinstance(constant := CONSTANTS.get(name), int | float):
            return Dual(np.float64(constant))
        case ast.Constant(value=int(number) | float(number)):
            return Dual(np.float64(number))
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return visit(operand)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _chain(-(x := visit(operand)).value, (x, lambda: -1.0))
        case ast.UnaryOp(op=op, operand=operand):
            return Dual(OPERATORS[type(op)](visit(operand).value))
        case ast.BinOp(left=left, op=op, right=right):
            return _binary(op, visit(left), visit(right))
        case ast.BoolOp(op=op, values=items):
            return Dual(reduce(OPERATORS[type(op)], (visit(item).value for item in items)))
        case ast.Compare(left=left, ops=ops, comparators=rest) if {*map(type, ops)} <= {*OPERATORS}:
            sides = [visit(side).value for side in (left, *rest)]
            each = zip(ops, sides, sides[1:], strict=False)
            return Dual(reduce(np.multiply, (OPERATORS[type(op)](a, b) for op, a, b in each)))
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
            options = {str(keyword.arg): visit(keyword.value) for keyword in keywords}
            return _call(name, [*map(visit, args)], options)
    raise ValueError("only arithmetic on numbers can be differentiated")


def degree(node: ast.expr, names: Collection[str]) -> float:
    """Return 0 if a tree is free of these names, 1 if it is linear in them, and otherwise more."""
    match node:
        case ast.Name(id=name):
            return float(name in names)
        case ast.UnaryOp(op=ast.UAdd() | ast.USub(), operand=x) | ast.Call(ast.Name("I"), [x]):
            return degree(x, names)
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub(), right=right):
            return max(degree(left, names), degree(right, names))
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            return degree(left, names) + degree(right, names)
        case ast.BinOp(left=left, op=ast.Div(), right=right):
            return math.inf if degree(right, names) else degree(left, names)
        case ast.Call(ast.Name("where" | "ifelse" | "if_else"), [test, yes, no]):
            return math.inf if degree(test, names) else max(degree(yes, names), degree(no, names))
    return math.inf if any(getattr(n, "id", None) in names for n in ast.walk(node)) else 0.0


def _chain(value: Floats, *arguments: tuple[Dual, Callable[[], Any]]) -> Dual:
    """Apply the chain rule. The slope in an argument is found only if that has derivatives."""
    partials: dict[str, Any] = {}
    for argument, slope_of in arguments:
        slope = slope_of() if argument.partials else None
        for name, inner in argument.partials.items():
            term = slope if inner is _ONE else inner if slope is _ONE else slope * inner
            partials[name] = partials[name] + term if name in partials else term
    return Dual(value, partials)


def _binary(op: ast.operator, a: Dual, b: Dual) -> Dual:
    if isinstance(op, ast.Pow):
        return _power(a, b)
    x, y = a.value, b.value
    v = OPERATORS[type(op)](x, y)
    match op:
        case ast.Add():
            return _chain(v, (a, lambda: _ONE), (b, lambda: _ONE))
        case ast.Sub():
            return _chain(v, (a, lambda: _ONE), (b, lambda: -1.0))
        case ast.Mult():
            return _chain(v, (a, lambda: y), (b, lambda: x))
        case ast.Div():
            return _chain(v, (a, lambda: 1 / y), (b, lambda: v / -y))
        case ast.Mod():
            return _chain(v, (a, lambda: _ONE), (b, lambda: -(x // y)))
    return Dual(v)


def _power(base: Dual, exponent: Dual) -> Dual:
    x, y = base.value, exponent.value
    if np.size(y) > np.size(x) and (x > 0).all():  # as in a**x, where exp is the faster
        v = np.exp(y * np.log(x))
        return _chain(v, (base, lambda: v * y * (1 / x)), (exponent, lambda: v * np.log(x)))
    v = x**y
    return _chain(v, (base, lambda: y * x ** (y - 1)), (exponent, lambda: v * np.log(x)))


def _call(name: str, args: Sequence[Dual], options: Mapping[str, Dual]) -> Dual:
    match name, [*args, *([options["base"]] if [*options] == ["base"] else options)]:
        case "I", [Dual() as x]:
            return x
        case "log", [Dual() as x]:
            return _chain(np.log(x.value), (x, lambda: 1 / x.value))
        case "log", [Dual() as x, Dual() as base]:
            return _binary(ast.Div(), _call("log", [x], {}), _call("log", [base], {}))
        case _, [Dual() as x] if name in _SLOPES:
            v = ROW_FUNCTIONS[name][0](x.value)
            return _chain(v, (x, lambda: _SLOPES[name](x.value, v)))
        case "power", [Dual() as x, Dual() as y]:
            return _power(x, y)
        case "boxcox", [Dual() as x, Dual() as power]:
            return _box_cox(x, power)
        case "where" | "ifelse" | "if_else", [Dual() as test, Dual() as yes, Dual() as no]:
            return _either(test.value, yes, no)
        case "clip", [Dual() as x, Dual() as low, Dual() as high]:
            return _call("pmin", [_call("pmax", [x, low], {}), high], {})
        case "minimum" | "pmin" | "maximum" | "pmax", [_, *_] if not options:
            keeps = OPERATORS[ast.LtE if "min" in name else ast.GtE]
            return reduce(lambda a, b: _either(keeps(a.value, b.value), a, b), args)
        case "round", _:
            named = {key: x.value for key, x in options.items()}
            return Dual(WITH_OPTIONS[name](*(x.value for x in args), **named))
        case _ if name in _STEPS and len(args) == ROW_FUNCTIONS[name][1]:
            return Dual(ROW_FUNCTIONS[name][0](*(x.value for x in args)))
    raise ValueError(f"{name}() cannot be differentiated, or not with these arguments")


def _either(test: Floats, yes: Dual, no: Dual) -> Dual:
    partials = {
        name: np.where(test, yes.partials.get(name, 0.0), no.partials.get(name, 0.0))
        for name in (*yes.partials, *no.partials)
    }
    return Dual(where(test, yes.value, no.value), partials)


def _box_cox(x: Dual, power: Dual) -> Dual:
    log, v = np.log(x.value), special.boxcox(x.value, power.value)
    t = power.value * log

    def in_power() -> Floats:
        series = log**2 * (1 / 2 + t / 3 + t**2 / 8 + t**3 / 30)  # the exact form cancels near 0
        return np.where(np.abs(t) < 1e-3, series, (np.exp(t) * log - v) / power.value)

    return _chain(v, (x, lambda: np.exp(t) / x.value), (power, in_power))
