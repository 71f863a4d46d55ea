"""The columns whose values only name levels, and which a file must give as they are written."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from typing import Literal, TypeAlias

import pandas as pd

from glmkit.design.columns import Columns, Numbers
from glmkit.design.expression import Expression
from glmkit.design.functions import FACTORS
from glmkit.model.predictors import LinearPredictors
from glmkit.model.specification import Specification
from glmkit.tables.base import PartitionedTable, Table
from glmkit.tables.cells import Cells

ColumnKind: TypeAlias = Literal["number", "boolean", "text", "date"]
_KINDS: dict[str, ColumnKind] = {"b": "boolean", "M": "date", **dict.fromkeys("iuf", "number")}


def column_kinds(data: Columns) -> dict[str, ColumnKind]:
    """Return the type that each column would have in a database, apart from any `units`."""
    return {
        name: ("boolean" if x.boolean else "number")
        if isinstance(x, Numbers)
        else kind_of(x.levels)
        for name, x in data.named.items()
    }


def kind_of(levels: pd.Index) -> ColumnKind:
    if levels.inferred_type == "date":
        return "date"
    typed = levels.infer_objects() if levels.dtype == object else levels
    return _KINDS.get(typed.dtype.kind, "text")


def with_codes(table: Table | PartitionedTable, names: Collection[str]) -> Table | PartitionedTable:
    """Return a table in which these columns keep numerals such as 007, if it is of text."""
    return table.with_codes(names) if isinstance(table, Cells | PartitionedTable) else table


def code_columns(spec: Specification) -> set[str]:
    """Return the columns that a model uses as factors or classes, and never as numbers."""
    formulas, responses = (spec.formula, *spec.submodels.values()), spec.formula.responses
    classes = spec.family.response == "classes" and responses[0].is_column
    expressions = [variable for formula in formulas for variable in formula.regressors]
    groups = [variable for formula in formulas for variable in formula.groups]
    expressions += [variable for variable in groups if not variable.is_column]
    expressions += filter(None, (*spec.offsets, spec.weights, spec.frequency, spec.trials))
    expressions += filter(None, [spec.survey_weights])
    expressions += () if classes else responses
    uses = {use for expression in expressions for use in _uses(expression, expression.tree)}
    factors = {name for name, as_factor in uses if as_factor}
    factors.update(variable.columns[0] for variable in groups if variable.is_column)
    numbers = {name for name, as_factor in uses if not as_factor}
    return factors.union(responses[0].columns if classes else ()) - numbers


def factor_levels(predictors: LinearPredictors) -> Iterator[tuple[Expression, pd.Index]]:
    """Yield each variable that is a factor or a group, with its levels."""
    for design in predictors.all_designs:
        for variable in design.variables:
            if factor := design.factors.get(variable.text):
                yield variable, factor.levels
    for grouping in predictors.random.design.groupings if predictors.random else ():
        yield from zip(grouping.variables, grouping.levels, strict=True)


def text_columns(predictors: LinearPredictors) -> list[str]:
    """Return the columns of the factors whose levels a file can hold only as text."""
    return [
        name
        for variable, levels in factor_levels(predictors)
        if pd.Series(levels.tolist()).dtype.kind not in "ifb"
        for name in variable.columns
        if variable.is_column or (name, False) not in _uses(variable, variable.tree)
        if not any(map(_renames_levels, ast.walk(variable.tree)))
    ]


def _renames_levels(node: ast.AST) -> bool:
    """Tell whether this makes levels that are text, whatever its columns hold."""
    match node:
        case ast.Name(id="interaction" | "ifelse" | "if_else") | ast.keyword(arg="labels"):
            return True
    return False


def _uses(within: Expression, node: ast.AST) -> Iterator[tuple[str, bool]]:
    """Yield each use of a column, and whether it is as a factor."""
    match node:
        case ast.Name(id=alias) if alias in within.aliases:
            yield within.aliases[alias], False
        case ast.Call(func=ast.Name(id=name), args=[ast.Name(id=alias), *_]) if (
            name in (*FACTORS, "relevel") and alias in within.aliases
        ):
            yield within.aliases[alias], True
        case ast.Call(func=ast.Name(id="interaction"), args=args):
            for arg in args:
                yield from ((k, on or isinstance(arg, ast.Name)) for k, on in _uses(within, arg))
        case ast.Compare(
            left=ast.Name(),
            comparators=[
                ast.Constant(value=str())
                | ast.List(elts=[ast.Constant(value=str()), *_])
                | ast.Call(func=ast.Name(id="c"), args=[ast.Constant(value=str()), *_])
            ],
        ):
            pass  # which suits labels, but does not make a factor
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _uses(within, child)
