"""The loss of a model and its derivatives in the coefficients, as one sum over blocks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from glmkit.arrays import Floats, slices
from glmkit.families.likelihood import Curvature, Likelihood
from glmkit.solver.basis import Basis, Working, gather_cross
from glmkit.sources.base import Block, Source, Sums


@dataclass(frozen=True, eq=False)
class Point:
    theta: Floats
    curvature: Curvature
    loss: float  # NaN if it was not asked for
    magnitude: float  # the sum of the sizes of its terms, which sets its rounding error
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
    shift: Callable[[Block], Floats | float] | None = None  # added to all the predictors
    longest: float = 8.0  # the size of step that may be taken at once

    def at(self, theta: Floats, curvature: Curvature = Curvature.NONE, loss: bool = True) -> Point:
        bases, likelihood = self.bases, self.likelihood
        statistic = self.statistic if curvature is Curvature.EXPECTED else None
        parts = self._split(theta)
        spread = [basis.spread(part) for basis, part in zip(bases, parts, strict=True)]
        every = range(len(bases))
        pairs = [] if curvature is Curvature.NONE else [*combinations_with_replacement(every, 2)]

        def sums(block: Block) -> Sums:
            x = [Working(block, basis) for basis in bases]
            eta = [x[k].times(spread[k]) for k in every]
            eta[0] = block.plus_offset(eta[0])
            y, stacked = block.rows.y, eta[0][None] if len(eta) == 1 else np.array(eta)
            stacked = stacked + self.shift(block) if self.shift else stacked
            losses = block.weighted(likelihood.loss(y, stacked)) if loss else np.full(1, np.nan)
            score, weight = likelihood.derivatives(y, stacked, curvature)
            crosses = [] if weight is None else [(j, k, weight[j, k]) for j, k in pairs]
            return (
                losses.sum(),
                np.abs(losses).sum(),
                block.weighted(statistic(y, eta[0])).sum() if statistic else np.nan,
                *(x[k].transposed(block.weighted(score[k])) for k in every),
                *(x[j].cross(x[k], block.weighted(w)) for j, k, w in crosses),
            )

        total, magnitude, summed, *rest = self.source.sum(sums)
        score = np.concatenate([bases[k].gather(rest[k]) for k in every])
        cells = {}
        for (j, k), cross in zip(pairs, rest[len(bases) :], strict=True):
            cells[j, k] = gather_cross(bases[j], bases[k], cross)
            cells[k, j] = cells[j, k].T
        information = np.block([[cells[j, k] for k in every] for j in every]) if cells else None
        return Point(
            theta, curvature, float(total), float(magnitude), score, information, float(summed)
        )

    def size(self, step: Floats, theta: Floats) -> float:
        """A step's length with no units. The basis keeps every column near 1 in size."""
        first = len(self.bases[0])  # only the first predictor can have the units of the response
        sizes = (
            np.abs(step[part]).max(initial=0) / np.abs(theta[part]).max(initial=unit)
            for part, unit in ((slice(first), self.unit), (slice(first, None), 1.0))
        )
        return float(np.max([*sizes]))

    def coefficients(self, theta: Floats) -> Floats:
        """Those of each predictor in turn, for a vector or for each column."""
        parts = zip(self.bases, self._split(theta), strict=True)
        return np.concatenate([basis.coefficients(part) for basis, part in parts])

    def _split(self, theta: Floats) -> list[Floats]:
        return [theta[part] for part in slices(map(len, self.bases))]
