"""Estimate a constant of a one-predictor family, such as theta, on its profile likelihood."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.variance import Response, Total, VarianceFamily
from glmkit.solver.rank import Regressors
from glmkit.solver.solve import Solution, solve
from glmkit.sources.base import Block, Source


def solve_tuned(
    source: Source, family: VarianceFamily, x: Regressors
) -> tuple[VarianceFamily, Solution]:
    if not family.estimated:
        return family, replace(solve(source, family, x), factor=None)
    sample = source.sample() or source
    latest: dict[Source, Solution] = {}

    found: dict[tuple[float, Source], Solution] = {}

    def fit(candidate: VarianceFamily, rows: Source) -> Solution:
        assert candidate.constant is not None
        if (key := (candidate.constant.value, rows)) in found:
            return found[key]
        found[key] = solution = solve(rows, candidate, x, latest.get(rows))
        if not (solution.separation or solution.rows_at_edge):
            latest[rows] = solution
        return solution

    def refit(family: VarianceFamily, rough: bool = False) -> tuple[float, Total]:
        rows = sample if rough else source
        solution = fit(family, rows)
        if solution.separation:  # rows fitted perfectly say nothing of the constant
            rows = rows.take(solution.separation.others)
        return 2 * solution.loss, total_over(rows, x.coding @ solution.coefficients)

    with np.errstate(all="ignore"):
        family = family.tuned(refit)
    return family, replace(fit(family, source), factor=None)


def total_over(source: Source, in_z: Floats) -> Total:
    def total(function: Callable[[Response], Floats | float]) -> Any:
        def sums(block: Block) -> tuple[Floats]:
            rows, eta = block.rows, cache(lambda: block.plus_offset(block.z.times(in_z)))
            prior, trials = (1.0 if x is None else x for x in (rows.prior, rows.trials))
            values = function(Response(rows.y, prior, trials, eta))
            values = np.broadcast_to(values, (*np.shape(values)[:-1], len(block)))
            return (values.sum(axis=-1) if rows.frequency is None else values @ rows.frequency,)

        return source.sum(sums)[0].tolist()

    return total
