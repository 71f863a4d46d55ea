"""Recognise a left side that can be inverted, such as log(y), sqrt(y / 1000) or boxcox(y)."""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.evaluate import Evaluator
from glmkit.design.expression import Expression, unwrapped
from glmkit.distributions.transformed import ResponseTransform
from glmkit.errors import InputError, shown
from glmkit.families.base import Family

_CURVES = {
    "log": ResponseTransform("log"),
    "log2": ResponseTransform("log", unit=math.log(2)),
    "log10": ResponseTransform("log", unit=math.log(10)),
    "log1p": ResponseTransform("log", shift=1.0),
    "sqrt": ResponseTransform("sqrt", 0.5),
    "boxcox": ResponseTransform("boxcox"),
}


@dataclass(frozen=True, eq=False)
class LeftSide:
    text: str
    response: Expression  # y
    curve: ResponseTransform
    free: bool  # the power is still to be estimated

    def values(self, evaluator: Evaluator) -> Floats:
        """Return y, refusing values that the transform cannot take."""
        y, low = evaluator.numbers(self.response, "response").values, self.curve.low
        closed = self.curve.kind == "sqrt"
        bound = f"{low:g} or more" if closed else "positive" if low == 0 else f"above {low:g}"
        evaluator.data.refuse(
            y < low if closed else y <= low,
            y,
            f"For {self.text}, {shown(self.response.text)} must be {bound}",
            'No constant is added for you. Model it as it is, with family="tweedie" or "poisson" '
            'if it has zeros, "gamma" for the positive rows alone, or else "gaussian".',
        )
        return y


def recognise(expression: Expression, family: Family) -> LeftSide | None:
    match unwrapped(expression.tree):
        case ast.Call(func=ast.Name(id=name), args=[inner, *rest], keywords=keywords) if (
            name in _CURVES
        ):
            given = [*rest, *(keyword.value for keyword in keywords)]
        case _:
            return None
    if not family.location_scale:
        if name == "boxcox":
            raise InputError(
                f'boxcox() goes with family="gaussian" or "student_t", not {family.name}.'
            )
        return None
    curve, (node, stretch, shift) = _CURVES[name], _affine(inner)
    if unwrapped(inner) is not inner and not shift:  # I(y / 1000) names the response itself
        node, stretch = unwrapped(inner), 1.0
    if given:
        value = _constant(given[0]) if len(given) == 1 else None
        names = {keyword.arg for keyword in keywords}
        if name == "boxcox" and value is not None and names <= {"power", "lmbda"}:
            curve = replace(curve, power=value)
        elif name == "log" and value is not None and value > 1 and names <= {"base"}:
            curve = replace(curve, unit=math.log(value))
        else:
            raise InputError(
                f"{shown(expression.text)} has an argument too many, or one that is not a suitable "
                "number. Write log(y), log(y, 2), boxcox(y) or boxcox(y, 0.5), for example."
            )
    curve = replace(curve, stretch=stretch, shift=curve.shift + shift)
    return LeftSide(expression.text, expression.part(node), curve, name == "boxcox" and not given)


def _affine(node: ast.expr) -> tuple[ast.expr, float, float]:
    """Return y, a and b, where the node is a y + b and a is positive."""
    node = unwrapped(node)
    if isinstance(node, ast.BinOp):
        left, c = node.left, _constant(node.right)
        if c is None and isinstance(node.op, ast.Add | ast.Mult):
            left, c = node.right, _constant(node.left)
        if c is not None:
            y, a, b = _affine(left)
            match node.op:
                case ast.Add() | ast.Sub():
                    return y, a, b + (c if isinstance(node.op, ast.Add) else -c)
                case ast.Mult() if c > 0:
                    return y, a * c, b * c
                case ast.Div() if c > 0:
                    return y, a / c, b / c
    return node, 1.0, 0.0


def _constant(node: ast.expr) -> float | None:
    match node:
        case ast.Constant(value=int(value) | float(value)) if abs(value) < 1e300:
            return float(value)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return None if (c := _constant(operand)) is None else -c
        case ast.BinOp(left=left, op=ast.Div(), right=right):
            above, below = _constant(left), _constant(right)
            return (
                above / below
                if above is not None and below and np.isfinite(above / below)
                else None
            )
    return None
