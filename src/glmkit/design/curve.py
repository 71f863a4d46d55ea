"""A predictor f(x, theta) that is nonlinear in its parameters, and its tangent plane.

At a point theta the plane is J b + (f - J theta), where J is the Jacobian there. That is a linear
predictor with an offset, so a fit at the estimate is an ordinary one in every other respect.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Mask, runs
from glmkit.design.derivative import KINKED, Dual, degree, differentiate, variable
from glmkit.design.expression import Expression
from glmkit.design.transforms import Affine, Transform
from glmkit.threads import in_order

RUN = 1 << 15  # values in each temporary array, which then stays in cache


class Plane(NamedTuple):
    jacobian: Floats  # (parameters, rows)
    offset: Floats


@dataclass(frozen=True)
class TangentTerm(Expression):
    """A column of the Jacobian, named for its parameter, or with no `number` the plane's offset.

    Its tree lists the curve's leaves.
    """

    curve: Curve = field(compare=False)
    number: int | None = field(compare=False)


@dataclass(frozen=True, eq=False)
class Curve:
    """An expression in parameters and leaves, which are its largest parts made only from data."""

    text: str
    starts: dict[str, float | None]  # of all the parameters, in their order
    tree: ast.expr  # in which parameter j is named pj, and leaf k is named xk
    leaves: tuple[ast.expr, ...]
    aliases: dict[str, str]  # of the columns in the leaves

    @classmethod
    def of(cls, expression: Expression, starts: dict[str, float | None]) -> Curve:
        aliases, numbers = expression.aliases, {name: j for j, name in enumerate(starts)}
        leaves: dict[str, ast.expr] = {}

        class Split(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                used = {aliases.get(n.id) for n in ast.walk(node) if isinstance(n, ast.Name)} - {
                    None
                }
                if not isinstance(node, ast.expr) or not used.isdisjoint(starts):
                    if isinstance(node, ast.Name):
                        return ast.Name(f"p{numbers[aliases[node.id]]}")
                    return self.generic_visit(node)
                if not used:
                    return node
                leaves.setdefault(text := expression.part(node).text, node)
                return ast.Name(f"x{[*leaves].index(text)}")

        tree = Split().visit(deepcopy(expression.tree))
        assert isinstance(tree, ast.expr)
        columns = {alias: name for alias, name in aliases.items() if name not in starts}
        return cls(expression.text, starts, tree, tuple(leaves.values()), columns)

    @property
    def names(self) -> list[str]:
        return list(self.starts)

    @property
    def terms(self) -> list[TangentTerm]:
        return [self._term(name, j) for j, name in enumerate(self.starts)]

    @property
    def offset(self) -> TangentTerm:
        return self._term(self.text, None)

    def _term(self, text: str, number: int | None) -> TangentTerm:
        return TangentTerm(text, ast.Tuple(list(self.leaves)), self.aliases, self, number)

    @cached_property
    def linear(self) -> Mask:
        """Some parameters in which the curve is jointly linear, and to which none can be added."""
        names, found = [f"p{j}" for j in range(len(self.starts))], list[str]()
        for name in names:
            found += [name] * (degree(self.tree, [*found, name]) <= 1)
        return np.isin(names, found)

    @cached_property
    def kinked(self) -> Mask:
        """The parameters in which the derivative can jump, as that of pmax(x - k, 0) does in k."""
        return self._within(KINKED, ast.Compare)

    @cached_property
    def origins(self) -> dict[int, tuple[int, int]]:
        """For a parameter that shifts a leaf, its number, with 1 for x - p or -1 for x + p."""
        found = {}
        for node in ast.walk(self.tree):
            match node:
                case ast.BinOp(ast.Name(a), ast.Add() | ast.Sub() as op, ast.Name(b)):
                    if shift := re.fullmatch(r"p(\d+) x(\d+)", " ".join(sorted([a, b]))):
                        found[int(shift[1])] = int(shift[2]), 1 if isinstance(op, ast.Sub) else -1
        return found

    @cached_property
    def is_periodic(self) -> bool:
        return bool(self._within(("sin", "cos", "tan"), ast.Mod).any())

    def has_pole(self, theta: Floats, leaves: Sequence[Floats]) -> Mask:
        """Tell at which points a denominator that has parameters changes sign between rows."""
        found, names = np.zeros(len(theta), bool), {f"x{k}": Dual(x) for k, x in enumerate(leaves)}
        names |= {f"p{j}": Dual(theta[:, j, None]) for j in range(len(self.starts))}
        for node in ast.walk(self.tree):
            match node:
                case ast.BinOp(op=ast.Div(), right=denominator):
                    if np.ndim(x := differentiate(denominator, names).value) == 2:
                        found |= (x.min(axis=1) < 0) & (x.max(axis=1) > 0)
        return found

    def _within(self, functions: Collection[str], syntax: type[ast.AST]) -> Mask:
        """Return the parameters that are inside these functions, or this kind of operation."""
        found = [
            node
            for node in ast.walk(self.tree)
            if isinstance(getattr(node, "op", node), syntax)
            or (isinstance(node, ast.Call) and ast.unparse(node.func) in functions)
        ]
        inside = {n.id for node in found for n in ast.walk(node) if isinstance(n, ast.Name)}
        return np.array([f"p{j}" in inside for j in range(len(self.starts))])

    def point(self, state: Mapping[tuple[str, str], Transform]) -> Floats | None:
        """Return where the tangent plane touches, which is unknown until the curve is fitted."""
        found = [state.get(("parameter", name)) for name in self.starts]
        values = [each.center for each in found if isinstance(each, Affine)]
        return np.array(values) if len(values) == len(found) else None

    def state_at(self, theta: Floats) -> dict[tuple[str, str], Transform]:
        """Return a point as part of a formula's state, where it is kept as mean(x) is."""
        pairs = zip(self.starts, theta.tolist(), strict=True)
        return {("parameter", name): Affine(value, 1.0) for name, value in pairs}

    def evaluate(self, theta: Floats, leaves: Sequence[Floats], jacobian: Floats) -> Floats:
        """Return f at each of several points, (points, rows), and fill in their `jacobian`.

        That has the shape (points, parameters, rows).
        """
        names = {f"x{k}": Dual(x) for k, x in enumerate(leaves)}
        names |= {f"p{j}": variable(f"p{j}", theta[:, j, None]) for j in range(len(self.starts))}
        value, partials = differentiate(self.tree, names)
        for j in range(len(self.starts)):
            jacobian[:, j] = partials.get(f"p{j}", 0.0)
        if np.isnan(jacobian.sum()):  # 0 * inf, where the curve has reached an asymptote
            jacobian[np.isnan(jacobian)] = 0
        return np.broadcast_to(value, (len(theta), jacobian.shape[2]))

    def plane(self, theta: Floats, leaves: Sequence[Floats], rows: int) -> Plane:
        """Return the tangent plane at a point. Its offset is finite just where all of it is."""
        jacobian, offset = np.empty((len(theta), rows)), np.empty(rows)

        @np.errstate(all="ignore")
        def fill(run: slice) -> None:
            (f,) = self.evaluate(theta[None], [x[run] for x in leaves], jacobian[None, :, run])
            np.subtract(f, theta @ jacobian[:, run], out=offset[run])

        list(in_order(fill, runs(rows, RUN)))
        return Plane(jacobian, offset)
