"""The loss of a model and its derivatives in the coefficients, as one sum over blocks."""

from __future__ import annotations

from collections.abc import Callable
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
    loss: float  # NaN if it was not asked for
    score: Floats
    information: Floats | None
    statistic: float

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
    # Of y and the first eta. It is summed with the expected information, which saves it a pass.
    statistic: Callable[[Floats, Floats], Floats] | None = None

    def at(self, theta: Floats, curvature: Curvature = Curvature.NONE, loss: bool = True) -> Point:
        bases, likelihood = self.bases, self.likelihood
        statistic = self.statistic if curvature is Curvature.EXPECTED else None
        parts = np.split(theta, np.cumsum([len(basis) for basis in bases[:-1]], dtype=int))
        spread = [basis.spread(part) for basis, part in zip(bases, parts, strict=True)]
        every = range(len(bases))
        pairs = [] if curvature is Curvature.NONE else [*combinations_with_replacement(every, 2)]

        def sums(block: Block) -> Sums:
            x = [Working(block.z, basis) for basis in bases]
            eta = [x[k].times(spread[k]) for k in every]
            eta[0] = block.plus_offset(eta[0])
            y, stacked = block.rows.y, eta[0][None] if len(eta) == 1 else np.array(eta)
            score, weight = likelihood.derivatives(y, stacked, curvature)
            crosses = [] if weight is None else [(j, k, weight[j, k]) for j, k in pairs]
            return (
                block.weighted(likelihood.loss(y, stacked)).sum() if loss else np.nan,
                block.weighted(statistic(y, eta[0])).sum() if statistic else np.nan,
                *(x[k].transposed(block.weighted(score[k])) for k in every),
                *(x[j].cross(x[k], block.weighted(w)) for j, k, w in crosses),
            )

        total, summed, *rest = self.source.sum(sums)
        score = np.concatenate([bases[k].gather(rest[k]) for k in every])
        cells = {}
        for (j, k), cross in zip(pairs, rest[len(bases) :], strict=True):
            cells[j, k] = gather_cross(bases[j], bases[k], cross)
            cells[k, j] = cells[j, k].T
        information = np.block([[cells[j, k] for k in every] for j in every]) if cells else None
        return Point(theta, curvature, float(total), score, information, float(summed))

    def size(self, step: Floats, theta: Floats) -> float:
        """A step's length with no units. The basis keeps every column near 1 in size."""
        return float(np.abs(step).max(initial=0) / np.abs(theta).max(initial=self.unit))
