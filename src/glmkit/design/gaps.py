"""The functions that keep a row where a value is missing: isna, fillna and C(missing="level")."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Mask
from glmkit.design.columns import Columns, Labels, Numbers
from glmkit.design.expression import Expression
from glmkit.design.factors import MISSING, Categorical
from glmkit.design.functions import FACTORS, STATEFUL
from glmkit.design.recoding import labels_of


def guarded(node: ast.AST) -> ast.expr | None:
    """Return the argument that may be missing, if this is a call of one of those functions."""
    match node:
        case ast.Call(func=ast.Name(id=name), args=[first, *_], keywords=keywords):
            as_level = name in FACTORS and any(k.arg == "missing" for k in keywords)
            return first if as_level or name in ("isna", "is.na", "fillna") else None
    return None


def optional(expression: Expression) -> set[str]:
    """Return the columns in which an expression allows gaps, anywhere within it."""
    if expression.is_column:
        return set()
    arguments = filter(None, map(guarded, ast.walk(expression.tree)))
    return {name for argument in arguments for name in expression.part(argument).columns}


def optional_in_all(expressions: Iterable[Expression]) -> set[str]:
    """Return the columns in which every expression that uses them allows gaps."""
    allowed: set[str] = set()
    needed: set[str] = set()
    for expression in expressions:
        allowed |= (ours := optional(expression))
        needed |= set(expression.columns) - ours
    return allowed - needed


def complete(data: Columns, optional: Collection[str]) -> tuple[Mask, dict[str, int]]:
    """Do as `Columns.complete`, with no regard to the optional columns."""
    if optional:
        data = replace(data, named={k: x for k, x in data.named.items() if k not in optional})
    return data.complete()


def present(data: Columns, node: ast.expr, within: Expression) -> Mask:
    """Mark the rows that have the columns which part of an expression needs."""
    part = within.part(node)
    return complete(data, data.named.keys() - set(part.columns) | optional(part))[0]


def spread(value: Numbers | Labels | Categorical, rows: Mask) -> Numbers | Labels:
    """Return a value for all the rows from that of those marked, with the others missing."""
    if isinstance(value, Numbers):
        values = np.full(len(rows), np.nan)
        values[rows] = value.values
        return Numbers.of(values)
    labels, codes = labels_of(value), np.full(len(rows), -1)
    codes[rows] = labels.codes
    return replace(labels, codes=codes)


def as_level(factor: Categorical, rows: Mask) -> Categorical:
    """Return a factor for all the rows from that of those marked, with a level for the others."""
    labels: Any = spread(factor, rows)
    levels = pd.Index([*dict.fromkeys([*labels.levels.tolist(), MISSING])], dtype=object)
    codes = np.where(rows, labels.codes, levels.tolist().index(MISSING))
    return replace(factor, labels=replace(labels, codes=codes, levels=levels), levels=None)


@dataclass(frozen=True)
class _Inner(Expression):
    """Part of an expression. It keeps the whole's text, under which its state was learnt."""

    @property
    def code(self) -> str:
        return self.part(self.tree).code


def filled(expression: Expression) -> Expression:
    """Return the fillna(...) that a curve is made from, or else the expression itself."""
    match expression.tree:
        case ast.Call(func=ast.Name(id=name), args=[inner, *_]) if name in STATEFUL:
            return _Inner(expression.text, inner, expression.aliases)
    return expression
