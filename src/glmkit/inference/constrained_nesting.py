"""How a model lies within a larger one when either has constraints on its coefficients."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats
from glmkit.errors import InputError
from glmkit.linalg.cholesky import independent
from glmkit.model.estimate import Estimate


class Nesting(NamedTuple):
    """The small model is origin + directions @ anything, or restrictions @ (b - origin) = 0."""

    origin: Floats
    directions: Floats
    restrictions: Floats  # without those that the large fit's active constraints impose already


def nesting(small: Estimate, large: Estimate, origin: Floats, directions: Floats) -> Nesting:
    """Return the nesting, given that the small model's estimable b are origin + directions @ b.

    Given the face that the large fit is on, the likelihood ratio is chi-square with a degree of
    freedom for each restriction (Wollan and Dykstra, 1986).
    """
    estimable, ours = large.solution.estimable, small.solution.estimable
    added = 0, directions.shape[1] - len(ours)  # a dispersion that only the large fit models
    b, shared = np.pad(small.solution.coefficients[ours], added), directions[:0]
    if constraints := large.predictors.constraints:
        point = origin + directions @ b
        shortfall, rounding = constraints.shortfall(point), 1e-8 * np.abs(point).max()
        if (shortfall > rounding).any() and not (
            small.solution.separation or large.solution.aliased
        ):
            raise InputError(
                "The small fit is not nested in the large one, whose constraints it breaks. Give "
                "it the same bounds and monotone terms, or rank the fits with gk.compare."
            )
        shared = constraints.rows[shortfall >= -rounding] @ directions
    if active := small.solution.active:
        # An inequality that both models have is no part of the hypothesis.
        rows = np.pad(active.rows[:, ours], [(0, 0), added])
        imposed = active.equal | ((_unit(rows) @ _unit(shared).T).max(axis=1, initial=0) < 1 - 1e-9)
        if imposed.any():
            free = linalg.null_space(rows[imposed])
            origin, directions = origin + directions @ (b - free @ (b @ free)), directions @ free
    given = large.solution.active.rows if large.solution.active else np.empty((0, len(origin)))
    null = linalg.null_space(directions[estimable].T, 1e-9).T
    rows = np.zeros((len(null), len(origin)))
    rows[:, estimable] = null
    both = np.vstack([given, rows])
    return Nesting(origin, directions, rows[independent(both @ both.T, 1e-10)[len(given) :]])


def _unit(rows: Floats) -> Floats:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
