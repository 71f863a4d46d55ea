"""The loss of a model and its derivatives in the coefficients, as one sum over blocks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Protocol, TypeAlias

import numpy as np

from glmkit.arrays import Floats, slices
from glmkit.design.bordered import Symmetric
from glmkit.design.compiled import Compiled
from glmkit.families.likelihood import Curvature, Likelihood
from glmkit.families.variance import VarianceFamily
from glmkit.parts.base import Sums
from glmkit.solver.basis import Basis, Working, gather_cross
from glmkit.sources.base import Block, Source

# Of a block and its eta: some totals, a K-vector for each row, and perhaps a K x K matrix for each.
Terms: TypeAlias = Callable[[Block, Floats], tuple[list[float], Floats, Floats | None]]


@dataclass(frozen=True, eq=False)
class Point:
    theta: Floats
    curvature: Curvature
    loss: float  # NaN if it was not asked for
    magnitude: float  # the sum of the sizes of its terms, which sets its rounding error
    score: Floats
    information: Symmetric | None
    statistic: float

    @property
    def valid(self) -> bool:
        return bool(np.isfinite(self.loss) and np.isfinite(self.score).all())


class Surface(Protocol):
    """Whatever can be minimised: an `Objective`, or one with a penalty or a restriction."""

    @property
    def longest(self) -> float: ...

    def at(self, theta: Floats, curvature: Curvature = Curvature.NONE) -> Point: ...

    def size(self, step: Floats, theta: Floats) -> float: ...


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
        statistic = self.statistic if curvature is Curvature.EXPECTED else None

        def terms(block: Block, eta: Floats) -> tuple[list[float], Floats, Floats | None]:
            y = block.rows.y
            losses = block.weighted(self.likelihood.loss(y, eta)) if loss else np.full(1, np.nan)
            summed = block.weighted(statistic(y, eta[0])).sum() if statistic else np.nan
            score, weight = self.likelihood.derivatives(y, eta, curvature)
            wanted = None if curvature is Curvature.NONE else weight
            return [losses.sum(), np.abs(losses).sum(), summed], score, wanted

        totals, score, information = self.sums(theta, terms)
        total, magnitude, summed = totals.tolist()
        return Point(theta, curvature, total, magnitude, score, information, summed)

    def score(self, theta: Floats) -> Point:
        """With no loss, and by one compiled loop where the family allows."""
        basis, family = self.bases[0], self.likelihood
        form = family.score_form if isinstance(family, VarianceFamily) else None
        if form is None or basis.mixed.any():
            return self.at(theta, loss=False)
        b = basis.spread(theta)

        def sums(block: Block) -> Sums:
            assert isinstance(block.z, Compiled)  # as wherever there is a sample
            return (
                block.z.score(
                    b, (form.p, form.q, form.r), block.rows.y, block.rows.offset, block.weight
                ),
            )

        score = basis.gather(self.source.sum(sums)[0])
        return Point(theta, Curvature.NONE, np.nan, np.nan, score, None, np.nan)

    def sums(self, theta: Floats, terms: Terms) -> tuple[Floats, Floats, Symmetric | None]:
        """The totals, X'u and X'WX. The rows' own weights are applied to u and W."""
        bases, every, spread = self.bases, range(len(self.bases)), self._spread(theta)
        pairs = [*combinations_with_replacement(every, 2)]

        def sums(block: Block) -> Sums:
            x = [Working(block, basis) for basis in bases]
            totals, u, weight = terms(block, self._eta(block, x, spread))
            found = [np.array(totals)] + [x[k].transposed(block.weighted(u[k])) for k in every]
            if weight is not None:
                found += [x[j].cross(x[k], block.weighted(weight[j, k])) for j, k in pairs]
            return tuple(found)

        totals, *rest = self.source.sum(sums)
        if len(bases) == 1:
            gram = gather_cross(bases[0], bases[0], rest[1]) if rest[1:] else None
            return totals, bases[0].gather(rest[0]), gram
        dots = np.concatenate([bases[k].gather(rest[k]) for k in every])
        cells = {}
        for (j, k), cross in zip(pairs, rest[len(bases) :], strict=False):
            cells[j, k] = gather_cross(bases[j], bases[k], cross)
            cells[k, j] = cells[j, k].T
        gram = np.block([[cells[j, k] for k in every] for j in every]) if cells else None
        return totals, dots, gram

    def eta(self, block: Block, theta: Floats) -> Floats:
        x = [Working(block, basis) for basis in self.bases]
        return self._eta(block, x, self._spread(theta))

    def size(self, step: Floats, theta: Floats) -> float:
        """A step's length with no units. The basis keeps every column near 1 in size."""
        first = len(self.bases[0])  # only the first predictor can have the units of the response
        step, theta = np.abs(step), np.abs(theta)
        size = step[:first].max(initial=0) / theta[:first].max(initial=self.unit)
        if first < len(step):
            size = np.maximum(size, step[first:].max() / theta[first:].max(initial=1.0))
        return float(size)

    def coefficients(self, theta: Floats) -> Floats:
        """Those of each predictor in turn, for a vector or for each column."""
        parts = zip(self.bases, self._split(theta), strict=True)
        return np.concatenate([basis.coefficients(part) for basis, part in parts])

    def coordinates(self, b: Floats) -> Floats:
        """The inverse of `coefficients`."""
        parts = zip(self.bases, slices(basis.coding.shape[1] for basis in self.bases), strict=True)
        return np.concatenate([basis.coordinates(b[part]) for basis, part in parts])

    def in_z(self, theta: Floats) -> list[Floats]:
        """For each predictor, its coordinates as coefficients of Z's leading columns."""
        parts = zip(self.bases, self._split(theta), strict=True)
        return [basis.coding @ basis.coefficients(part) for basis, part in parts]

    def _spread(self, theta: Floats) -> list[Floats]:
        parts = zip(self.bases, self._split(theta), strict=True)
        return [basis.spread(part) for basis, part in parts]

    def _eta(self, block: Block, x: list[Working], spread: list[Floats]) -> Floats:
        eta = [own.times(b) for own, b in zip(x, spread, strict=True)]
        eta[0] = block.plus_offset(eta[0])
        stacked = eta[0][None] if len(eta) == 1 else np.array(eta)
        return stacked + self.shift(block) if self.shift else stacked

    def _split(self, theta: Floats) -> list[Floats]:
        if len(self.bases) == 1:
            return [theta]
        return [theta[part] for part in slices(map(len, self.bases))]
