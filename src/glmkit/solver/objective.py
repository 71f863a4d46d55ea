"""The loss of a model and its derivatives in the coefficients, as one sum over blocks."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.compiled import Compiled
from glmkit.execution.base import Sums
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature, Likelihood
from glmkit.families.totals import Response, Summed, Total
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.information import DenseInformation, Information
from glmkit.solver.model_matrix import ModelMatrix, Products, RowTerms, grams_of, predictors_of
from glmkit.solver.reparametrization import Reparametrization
from glmkit.sources.base import Block, Rows, Source

_NO_INFORMATION = DenseInformation(np.empty((0, 0)))


@dataclass(frozen=True, eq=False)
class Evaluation:
    """An objective and its derivatives at some coordinates."""

    coords: Floats
    curvature: Curvature
    loss: float  # of the rows, or NaN if it was not asked for
    magnitude: float  # the sum of the sizes of all terms, which sets the rounding error
    score: Floats
    information: Information = _NO_INFORMATION  # unless the curvature is NONE
    pearson: float = np.nan  # summed with the expected information, which saves it a pass
    penalty: float = 0.0

    @property
    def value(self) -> float:
        return self.loss + self.penalty

    @property
    def valid(self) -> bool:
        return math.isfinite(self.value) and bool(np.isfinite(self.score).all())


class Step(NamedTuple):
    direction: Floats
    converged: bool = False
    curvature: Curvature = Curvature.OBSERVED  # what the next evaluation should have
    factor: Cholesky | None = None  # of the information where it starts


# Proposes the step from each point in turn, or None if there is none. It may remember the others.
StepRule = Callable[[Evaluation], Step | None]


class Objective(Protocol):
    """Whatever can be minimised: a `Loss`, or one with a penalty or a restriction."""

    @property
    def longest_step(self) -> float: ...

    def at(self, coords: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation: ...

    def size(self, step: Floats, coords: Floats) -> float:
        """Return a step's length, with no units."""
        ...


@dataclass(frozen=True, eq=False)
class Loss:
    """Minus the log-likelihood of some rows, up to a constant and to any dispersion."""

    source: Source
    family: Family
    matrix: ModelMatrix
    unit: float  # what counts as a change of 1 in the first predictor
    stand_in: Likelihood | None = None  # summed in place of the family, as a barrier is

    @property
    def basis(self) -> Reparametrization:
        return self.matrix.basis

    @property
    def longest_step(self) -> float:
        return self.family.longest_step

    @property
    def is_canonical(self) -> bool:
        """Whether a pass for the observed information is also one for the expected."""
        return self.family.canonical and not (self.stand_in or self.family.free_dispersion)

    def in_basis(self, basis: Reparametrization) -> Loss:
        return self if basis is self.basis else replace(self, matrix=ModelMatrix(basis))

    def at(
        self, coords: Floats, curvature: Curvature = Curvature.NONE, with_loss: bool = True
    ) -> Evaluation:
        family, likelihood = self.family, self.stand_in or self.family
        if curvature is Curvature.OBSERVED and self.is_canonical:
            curvature = Curvature.EXPECTED  # which it is, so that any pass can be the last
        with_pearson = curvature is Curvature.EXPECTED and family.free_dispersion

        def terms(block: Block, eta: Floats) -> RowTerms:
            y, weighted = block.rows.y, block.weighted
            if with_loss:
                losses, score, weight = likelihood.loss_and_derivatives(y, eta, curvature)
                losses = weighted(losses)
            else:
                losses = np.full(1, np.nan)
                score, weight = likelihood.derivatives(y, eta, curvature)
            pearson = weighted(family.pearson(y, eta)).sum() if with_pearson else np.nan
            return RowTerms(
                np.array([losses.sum(), np.abs(losses).sum(), pearson]),
                weighted(score),
                None if curvature is Curvature.NONE else weighted(weight),
            )

        totals, score, gram = self.sums(coords, terms)
        loss, magnitude, pearson = totals.tolist()
        information = _NO_INFORMATION if gram is None else gram
        return Evaluation(coords, curvature, loss, magnitude, score, information, pearson)

    def score(self, coords: Floats, informed: bool = False) -> Evaluation:
        """Return the score with no loss, by one compiled loop where the family allows.

        If `informed`, it comes with the observed information.
        """
        curvature = Curvature.OBSERVED if informed else Curvature.NONE
        form = self.family.score_form
        if form is None or not self.source.compiled or self.basis.mixed.any():
            return self.at(coords, curvature, with_loss=False)
        (b,), x = self.matrix.plain_raw_coefficients(coords), self.basis.x

        def dots(block: Block) -> Sums:
            raw, rows = cast(Compiled, block.raw), block.rows
            offset = None if rows.offset is None else rows.offset[0]
            w = np.empty(len(block) if informed else 0)
            found = raw.score(b, (form.p, form.q, form.r), w, rows.y, offset, block.weight)
            return found, *(grams_of(raw, x, w[None]) if informed else [])

        score, *grams = self.source.sum(dots)
        information = self.matrix.information(*grams) if informed else _NO_INFORMATION
        return Evaluation(
            coords, curvature, np.nan, np.nan, self.matrix.gathered(score), information
        )

    def sums(self, coords: Floats, terms: Callable[[Block, Floats], RowTerms]) -> Products:
        """Take one pass, in which `terms` is given each block with its linear predictors."""
        family = self.family
        return self.matrix.sums(
            self.source, coords, lambda block, xb: terms(block, shifted(family, block.rows, xb))
        )

    def size(self, step: Floats, coords: Floats) -> float:
        """Return a step's length with no units. The basis keeps every column near 1 in size."""
        first = self.basis.first_count  # only that predictor can have the units of the response
        step, coords = np.abs(step), np.abs(coords)
        size = step[:first].max(initial=0) / coords[:first].max(initial=self.unit)
        if first < len(step):
            size = np.maximum(size, step[first:].max() / coords[first:].max(initial=1.0))
        return float(size)


def shifted(family: Family, rows: Rows, xb: Floats) -> Floats:
    """Return eta: X b plus the offsets, the effect of the weights, and any pinned limits."""
    eta = rows.plus_offsets(xb)
    if rows.precision_weight is not None and family.weight_effect is not None:
        eta = eta + np.outer(family.weight_effect, np.log(rows.precision_weight))
    return eta if rows.pinned is None else eta + family.pinned(rows.y, rows.pinned)


def eta_of(family: Family, block: Block, raw_coefficients: list[Floats]) -> Floats:
    """Return a block's linear predictors, given each one's coefficients of R."""
    return shifted(family, block.rows, predictors_of(block.raw, raw_coefficients))


def total_over(source: Source, family: Family, raw_coefficients: list[Floats]) -> Total:
    """Return the means by which a family sums over the rows, at these coefficients of R."""

    def total(function: Callable[[Response], Floats | float | Summed]) -> Any:
        def sums(block: Block) -> Sums:
            rows, eta = block.rows, cache(lambda: eta_of(family, block, raw_coefficients))
            prior_weight, trials = (
                1.0 if x is None else x for x in (rows.prior_weight, rows.trials)
            )
            values = function(Response(rows.y, prior_weight, trials, eta, rows.frequency))
            if isinstance(values, Summed):
                return (values,)
            values = np.broadcast_to(values, (*np.shape(values)[:-1], len(block)))
            return (values.sum(axis=-1) if rows.frequency is None else values @ rows.frequency,)

        (found,) = source.sum(sums)
        return found.values if isinstance(found, Summed) else found.tolist()

    return total
