"""Starting values for several predictors: a pilot fit of the mean, and constants for the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import InputError
from glmkit.families.joint import Average, JointFamily
from glmkit.families.variance import VarianceFamily
from glmkit.solver.basis import Basis
from glmkit.solver.objective import Objective
from glmkit.solver.rank import Regressors
from glmkit.solver.solve import NoMaximum, solve
from glmkit.solver.start import Typical, cold_start, constant_fit, typical
from glmkit.sources.base import Block, Source, collect

_ROBUST_ROWS, _ROBUST_COLUMNS, _SUBSETS, _KEPT = 2000, 40, 300, 3


def starts(
    source: Source, family: JointFamily, xs: Sequence[Regressors], bases: Sequence[Basis]
) -> tuple[float, list[Floats]]:
    """The unit of the first predictor, and coordinates to climb from."""
    unit = 1.0
    pilots: list[Floats | None] = [None]
    if pilot := family.pilot:
        unit = (rows := typical(source, pilot)).unit
        alone = Objective(source, pilot, (bases[0],), unit)
        pilots = [_pilot_fit(alone, pilot, xs[0], rows)]
        pilots += _through_few_rows(source, family, bases[0]) if family.multimodal else []

    def offsets(block: Block) -> tuple[float, float, float]:
        rows = block.rows
        log_weight = 0.0 if rows.precision is None else np.log(rows.precision).sum()
        return len(block), 0.0 if rows.offset is None else rows.offset.sum(), log_weight

    count, offset, log_weight = source.sum(offsets)
    taken = np.eye(len(xs))[0] * offset / count
    if family.weight_effect is not None:
        taken += family.weight_effect * log_weight / count
    ones = [
        np.eye(1, len(basis))[0] if x.intercept else _ones(source, family, basis)
        for x, basis in zip(xs, bases, strict=True)
    ]
    thetas = []
    for first in pilots:
        for values in family.starts(_average(source, family, bases[0], first)):
            parts = [value * one for value, one in zip(values - taken, ones, strict=True)]
            thetas.append(np.concatenate([parts[0] if first is None else first, *parts[1:]]))
    return unit, thetas


def _ones(source: Source, family: JointFamily, basis: Basis) -> Floats:
    plain = source.amended(lambda block: replace(block.rows, offset=None))
    return constant_fit(Objective(plain, family, (basis,), 1.0), 1.0)


def _pilot_fit(alone: Objective, pilot: VarianceFamily, x: Regressors, rows: Typical) -> Floats:
    try:
        solution = solve(alone.source, pilot, x)
        if not solution.rows_at_edge:
            return alone.bases[0].coordinates(solution.coefficients)
    except (NoMaximum, InputError):
        pass
    return cold_start(alone, pilot, rows, x.intercept)


def _average(source: Source, family: JointFamily, basis: Basis, theta: Floats | None) -> Average:
    in_z = basis.coding @ basis.coefficients(np.zeros(len(basis)) if theta is None else theta)

    def average(function: Callable[[Floats, Floats], Floats]) -> Floats:
        def sums(block: Block) -> tuple[Floats, float]:
            mu = family.link.inverse(block.plus_offset(block.z.times(in_z)))
            weight = block.weighted(np.ones(len(block)))
            return function(block.rows.y, mu) @ weight, weight.sum()

        total, weight = source.sum(sums)
        return total / weight

    return average


def _through_few_rows(source: Source, family: JointFamily, basis: Basis) -> list[Floats]:
    """The exact fits to a few rows with the least median residual, which outliers cannot drag."""
    if not 0 < len(basis) <= _ROBUST_COLUMNS:
        return []
    to_basis = basis.coding @ basis.coefficients(np.eye(len(basis)))
    step = 1 + len(source) // _ROBUST_ROWS

    def rows(block: Block) -> Floats:
        target = family.link(block.rows.y) - block.plus_offset(np.zeros(len(block)))
        every = (block.start + np.arange(len(block))) % step == 0
        return np.column_stack([block.z.sparse(every) @ to_basis, target[every]])

    table = np.vstack(collect(source, rows))
    table = np.unique(table[np.isfinite(table).all(axis=1)], axis=0)  # so that order cannot matter
    x, target = table[:, :-1], table[:, -1]
    if len(x) <= len(basis):
        return []
    subsets = np.random.default_rng(0).random((_SUBSETS, len(x))).argsort()[:, : len(basis)]
    fits = (np.linalg.pinv(x[subsets], rcond=1e-10) @ target[subsets, None])[..., 0]
    rank = (len(x) + len(basis)) // 2  # the median among the rows that are not fitted exactly
    spread = np.partition(np.abs(fits @ x.T - target), rank)[:, rank]
    return list(fits[np.argsort(spread, kind="stable")[:_KEPT]])
