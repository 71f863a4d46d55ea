"""The loss of a model and its derivatives in the coefficients, as one sum over blocks."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature, Likelihood
from glmkit.solver.basis import Basis, Working, gather_cross
from glmkit.sources.base import Block, Source, Sums


@dataclass(frozen=True, eq=False)
class Point:
    theta: Floats
    curvature: Curvature
    loss: float
    score: Floats
    information: Floats | None
    pearson: float | None

    @property
    def valid(self) -> bool:
        return bool(np.isfinite(self.loss) and np.isfinite(self.score).all())


@dataclass(frozen=True, eq=False)
class Objective:
    """theta strings together one coordinate vector for each predictor. The first has the offset."""

    source: Source
    likelihood: Likelihood
    bases: tuple[Basis, ...]
    unit: float  # what counts as a change of 1 in eta

    def at(self, theta: Floats, curvature: Curvature = Curvature.NONE) -> Point:
        bases, likelihood = self.bases, self.likelihood
        parts = np.split(theta, np.cumsum([len(basis) for basis in bases[:-1]], dtype=int))
        spread = [basis.spread(part) for basis, part in zip(bases, parts, strict=True)]
        every = range(len(bases))
        pairs = [] if curvature is Curvature.NONE else [*combinations_with_replacement(every, 2)]

        def sums(block: Block) -> Sums:
            x = [Working(block.z, basis) for basis in bases]
            eta = [x[k].times(spread[k]) for k in every]
            eta[0] = block.plus_offset(eta[0])
            stacked = eta[0][None] if len(eta) == 1 else np.array(eta)
            loss, score, weight, pearson = likelihood.terms(block.rows.y, stacked, curvature)
            crosses = [] if weight is None else [(j, k, weight[j, k]) for j, k in pairs]
            return (
                block.weighted(loss).sum(),
                None if pearson is None else block.weighted(pearson).sum(),
                *(x[k].transposed(block.weighted(score[k])) for k in every),
                *(x[j].cross(x[k], block.weighted(w)) for j, k, w in crosses),
            )

        loss, pearson, *rest = self.source.sum(sums)
        score = np.concatenate([bases[k].gather(rest[k]) for k in every])
        cells = {}
        for (j, k), cross in zip(pairs, rest[len(bases) :], strict=True):
            cells[j, k] = gather_cross(bases[j], bases[k], cross)
            cells[k, j] = cells[j, k].T
        information = np.block([[cells[j, k] for k in every] for j in every]) if cells else None
        return Point(theta, curvature, float(loss), score, information, pearson)

    def size(self, step: Floats, theta: Floats) -> float:
        """A step's length with no units. The basis keeps every column near 1 in size."""
        return float(np.abs(step).max(initial=0) / np.abs(theta).max(initial=self.unit))
