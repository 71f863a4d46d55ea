"""A fitting problem, and the record of its solution."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.families.base import Family
from glmkit.families.totals import Total
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.constraints import Constraints
from glmkit.linalg.covariance import Covariance
from glmkit.linalg.information import Information
from glmkit.solver.model_matrix import ModelMatrix
from glmkit.solver.objective import Loss, total_over
from glmkit.solver.penalty import NO_PENALTY, Penalty
from glmkit.solver.rank import NullSpace, WeightedRows, rank_given
from glmkit.solver.regressors import Regressors
from glmkit.solver.reparametrization import Reparametrization
from glmkit.solver.separation.detect import Separation, held_at_limit
from glmkit.sources.base import Source


class NoMaximum(Exception):
    def __init__(self, column: int, value: float = np.inf) -> None:
        self.column = column  # the coefficient that ran furthest
        self.value = value  # of the objective, where the search was given up


@dataclass(frozen=True, eq=False)
class Solution:
    """A fit in working units. Under separation, it is the fit to what stays finite."""

    coefficients: Floats
    covariance: Covariance  # at a dispersion of 1
    loss: float
    pearson: float  # NaN where the family fixes the dispersion
    estimable: Integers  # the columns that are not aliased
    aliased: NullSpace | None = None
    separation: Separation | None = None
    rows_at_edge: int = 0
    unit: float = 1.0  # what counts as a change of 1 in the first predictor
    penalty: Penalty = NO_PENALTY
    penalty_value: float = 0.0
    basis: Reparametrization | None = None  # in which it was found; a loaded fit has none
    factor: Cholesky | None = None  # of the information there, to start a like fit with
    active: Constraints | None = None  # those that hold as equalities there

    @property
    def value(self) -> float:
        return self.loss + self.penalty_value

    @property
    def held(self) -> int:
        """The number of degrees of freedom that constraints take away."""
        return self.active.rank if self.active else 0


class Located(NamedTuple):
    """A loss, and a point in its coordinates."""

    loss: Loss
    coords: Floats


@dataclass(frozen=True, eq=False)
class Problem:
    source: Source
    family: Family
    x: Regressors
    penalty: Penalty = NO_PENALTY

    def loss(self, basis: Reparametrization, unit: float = 1.0) -> Loss:
        return Loss(self.source, self.family, ModelMatrix(basis), unit)

    def identified(
        self, sample: Source | None = None
    ) -> tuple[Reparametrization, NullSpace | None]:
        """Return a basis of the columns that are not aliased, and the directions of the others."""
        return self.identified_with_gram(sample)[:2]

    def identified_with_gram(
        self, sample: Source | None
    ) -> tuple[Reparametrization, NullSpace | None, dict[Source, Information]]:
        """Also return X'X over the rows that settled the rank, if it was summed in that basis."""
        family, x = self.family, self.x
        free, prior = x.using(self.penalty.free_columns(x)), self.penalty.prior_rows(False)
        for source in (sample, self.source) if sample else (self.source,):
            rows = WeightedRows(
                source, lambda block: family.informs(block.rows.y).astype(float), prior
            )
            gram, counts = rows.gram(Reparametrization.plain(free))
            basis, aliased = rank_given(rows, free, gram, counts)
            if not aliased:  # what is independent in some of the rows is so in all of them
                break
        if len(free.used) < len(x.used):
            basis = basis.including(np.setdiff1d(x.used, free.used, assume_unique=True))
        plain = len(basis) == len(gram) == len(x.used) and not basis.mixed.any() and prior is None
        return basis, aliased, {source: gram} if plain else {}

    def at(self, solution: Solution) -> Located:
        """Return the loss that a solution minimises, with what is separated held at its limit."""
        assert solution.basis is not None
        loss = self.loss(solution.basis, solution.unit)
        if solution.separation:
            source = held_at_limit(self.source, self.family, solution.separation.pins)
            loss = replace(loss, source=source)
        return Located(loss, solution.basis.coordinates(solution.coefficients))

    def total(self, solution: Solution, finite: bool = False) -> Total:
        """Return the sums over the rows at a solution; if `finite`, with separation held."""
        source = self.at(solution).loss.source if finite else self.source
        return total_over(source, self.family, self.x.raw_coefficients(solution.coefficients))
