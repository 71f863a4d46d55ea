"""The objective of any family, for the routines that treat one predictor and several alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from glmkit.arrays import Floats
from glmkit.families.base import Family
from glmkit.families.joint import JointFamily
from glmkit.families.variance import VarianceFamily
from glmkit.solver.basis import Basis
from glmkit.solver.escape import pinned
from glmkit.solver.joint import identify_each, joint_objective
from glmkit.solver.joint_start import starts
from glmkit.solver.objective import Objective
from glmkit.solver.rank import NullSpace, Regressors, identify
from glmkit.solver.solve import Solution
from glmkit.solver.start import cold_start, typical
from glmkit.sources.base import Source


def objective_of(
    source: Source, family: Family, bases: tuple[Basis, ...], unit: float
) -> Objective:
    if isinstance(family, JointFamily):
        return joint_objective(source, family, bases, unit)
    assert isinstance(family, VarianceFamily)
    return Objective(
        source, family, bases, unit, family.pearson if family.free_dispersion else None
    )


def at_solution(source: Source, family: Family, solution: Solution) -> tuple[Objective, Floats]:
    """The objective that a solution minimises, with what is separated held at its limit."""
    if (separation := solution.separation) and isinstance(family, JointFamily):
        source = pinned(source, separation.pins)
    elif separation:
        source = source.take(separation.others)
    objective = objective_of(source, family, solution.bases, solution.unit)
    return objective, objective.coordinates(solution.coefficients)


def from_scratch(
    source: Source, family: Family, xs: Sequence[Regressors]
) -> tuple[Objective, list[Floats], NullSpace | None]:
    """The objective in the columns that are not aliased, points to start from, and the aliasing."""
    if isinstance(family, JointFamily):
        bases, aliased = identify_each(source, family, xs)
        xs = [replace(x, used=basis.columns) for x, basis in zip(xs, bases, strict=True)]
        unit, thetas = starts(source, family, xs, bases)
        return objective_of(source, family, bases, unit), thetas, aliased
    assert isinstance(family, VarianceFamily)
    (basis, aliased), rows = identify(source, xs[0]), typical(source, family)
    objective = objective_of(source, family, (basis,), rows.unit)
    return objective, [cold_start(objective, family, rows, xs[0].intercept)], aliased
