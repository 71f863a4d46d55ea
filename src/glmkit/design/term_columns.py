"""The columns of X that belong to some terms, made without the design's other variables."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from glmkit.arrays import Sparse
from glmkit.design.columns import Columns, Labels, Numbers
from glmkit.design.design import Design
from glmkit.design.evaluate import Evaluator, Value
from glmkit.design.expression import Expression
from glmkit.design.factors import categorical
from glmkit.design.formula import Term
from glmkit.design.layout import ColumnBlock


def value_of(design: Design, variable: Expression, rows: Evaluator) -> Value:
    """Evaluate a variable, refusing labels where the design has a number."""
    value = rows.value(variable)
    if isinstance(value, Labels) and variable.text not in design.factors:
        return rows.numbers(variable, "predictor")
    return value


def blocks_of(design: Design, terms: Collection[Term]) -> list[ColumnBlock]:
    return [block for block in design.column_blocks if design.owners[block.positions[0]] in terms]


def columns_of(
    design: Design, terms: Collection[Term], values: Mapping[str, Any], data: Columns
) -> Sparse:
    """Return X in the data's units, with zeros in the columns of all other terms."""
    factors = {name: factor for name, factor in design.factors.items() if name in values}
    codes = {k: f.codes(categorical(values[k]).labels, data) for k, f in factors.items()}
    columns, positions = [], []
    for block in blocks_of(design, terms):
        numbers = {
            (name, k): values[name] if k is None else Numbers.of(values[name].columns[k])
            for name, k in block.keys
        }
        for at, slots, x in block.fill(numbers, codes):
            coded = np.ones((1, 1)) if slots is None else block.matrix[slots]
            columns.append(sparse.csr_array(coded if x is None else coded * x.values[:, None]))
            positions.append(at)
    x = sparse.hstack(columns, "csr")
    entries = x.data, np.concatenate(positions)[x.indices], x.indptr
    return sparse.csr_array(entries, (len(data), len(design.names)))
