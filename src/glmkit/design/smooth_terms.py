"""Smooths among a formula's terms. One with `by` is the interaction of its basis with that."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence

from glmkit.design.expression import Expression
from glmkit.design.functions import SMOOTHS
from glmkit.errors import InputError, shown


def is_smooth_call(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) in SMOOTHS


def is_smooth(term: Sequence[Expression]) -> bool:
    return bool(term) and is_smooth_call(term[0].tree)


def arguments(smooth: Expression) -> list[Expression]:
    """Return the variables that a smooth is a function of."""
    assert isinstance(smooth.tree, ast.Call)
    return [smooth.part(node) for node in smooth.tree.args]


def by_variables(smooth: Expression) -> list[Expression]:
    """Return what multiplies a smooth, if anything does."""
    assert isinstance(smooth.tree, ast.Call)
    return [smooth.part(named.value) for named in smooth.tree.keywords if named.arg == "by"]


def with_smooths_last(terms: Sequence[tuple[Expression, ...]]) -> list[tuple[Expression, ...]]:
    """Return the terms with any smooths at the end, so that they yield a line to a plain term."""
    smooths = [term for term in terms if len(term) == 1 and is_smooth(term)]
    plain = [term for term in terms if term not in smooths] if smooths else list(terms)
    refuse_smooths(variable for term in plain for variable in term)
    refuse_smooths(part for (each,) in smooths for part in arguments(each) + by_variables(each))
    return plain + [(smooth, *by_variables(smooth)) for (smooth,) in smooths]


def refuse_smooths(variables: Iterable[Expression]) -> None:
    for variable in variables:
        if not variable.is_column and any(map(is_smooth_call, ast.walk(variable.tree))):
            raise InputError(
                f"A smooth must be a whole term on the right of ~, which {shown(variable.text)} is "
                "not here. For a curve in each level of g write g + s(x, by=g), for a slope of z "
                "that varies write s(x, by=z), and for a surface te(x, z)."
            )
