"""The effects of absorbed factors, by level."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats, Sparse
from glmkit.design.absorbed import Absorbed
from glmkit.model.estimate import Estimate
from glmkit.solver.separation.limit_signs import keys

RANK_BOUND = (
    "The absorbed factors overlap in too many ways to count them all, so their rank is an upper "
    "bound. The residual degrees of freedom are a lower bound, which errs towards larger errors."
)


def effects(estimate: Estimate) -> dict[str, pd.Series | pd.DataFrame]:
    """Return each factor's effects, with a column for each class where the classes have their own.

    The first factor takes the intercept, and each of the others is zero at its reference level.
    """
    predictors = estimate.predictors
    original = sparse.csr_array(predictors.original())
    found: dict[str, dict[str, pd.Series]] = defaultdict(dict)
    for role, part in zip(predictors.roles, predictors.parts, strict=True):
        design = predictors.designs[role.formula]
        variables = [variable for variable in design.variables if isinstance(variable, Absorbed)]
        blocks = design.column_blocks[: len(variables)]
        levels = [block.matrix @ original[part.start + block.positions] for block in blocks]
        for variable, rows in zip(variables, _normalised(estimate, levels, part), strict=True):
            index = design.factors[variable.text].levels.rename(variable.name)
            values = pd.Series(_values(estimate, rows), index, name="effect")
            found[_name(role.formula, variable)][role.name] = values
    return {
        name: pd.DataFrame(by_role) if len(by_role) > 1 else next(iter(by_role.values()))
        for name, by_role in found.items()
    }


def level_counts(estimate: Estimate) -> dict[str, int]:
    return {
        _name(formula, variable): len(design.factors[variable.text].levels)
        for formula, design in estimate.predictors.designs.items()
        for variable in design.variables
        if isinstance(variable, Absorbed)
    }


def _name(formula: str | None, variable: Absorbed) -> str:
    return variable.name if formula == "mean" else f"{formula}:{variable.name}"


def _normalised(estimate: Estimate, levels: list[Sparse], part: slice) -> list[Sparse]:
    """Return each factor's effects as linear functions of the working coefficients."""
    if not levels:
        return []
    first, *others = levels
    intercept = sparse.csr_array(estimate.predictors.original())[[part.start]]
    references = [rows[[_reference(estimate, rows)]] for rows in others]
    return [
        first + _repeated(sum(references, intercept), first),
        *(rows - _repeated(at, rows) for rows, at in zip(others, references, strict=True)),
    ]


def _reference(estimate: Estimate, levels: Sparse) -> int:
    """Return the first level, or under separation the first of the most that are finitely apart."""
    if not (separation := estimate.solution.separation):
        return 0
    moved = keys(separation.free.project(levels)).round(8)
    _, first, counts = np.unique(moved, return_index=True, return_counts=True)
    return int(first[counts == counts.max()].min())


def _repeated(row: Sparse, like: Sparse) -> Sparse:
    return sparse.csr_array(np.ones((like.shape[0], 1))) @ row


def _values(estimate: Estimate, functionals: Sparse) -> Floats:
    solution = estimate.solution
    limits = solution.separation.limits(functionals) if solution.separation else 0.0
    return functionals @ solution.coefficients + limits
