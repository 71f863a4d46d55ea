"""Sums over the rows at given coefficients and random effects."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from glmkit.arrays import Floats, slices
from glmkit.families.likelihood import Curvature
from glmkit.linalg.information import DenseInformation
from glmkit.mixed.layout import Layout
from glmkit.mixed.products import RandomMatrix
from glmkit.solver.model_matrix import Products, RowTerms, predictors_of
from glmkit.solver.objective import Loss, shifted
from glmkit.sources.base import Block

T = TypeVar("T")
_STEP = 1e-3  # of a difference in a predictor, in units of its standard deviation


class RowState(NamedTuple):
    """A block's linear predictors and, before any weights, its loss and derivatives there."""

    block: Block
    z: RandomMatrix
    eta: Floats
    loss: Floats
    score: Floats
    information: Floats


class Totals(NamedTuple):
    loss: float
    magnitude: float
    score: Floats  # Z'u, for the rows' scores u
    gram: Floats  # the table of Z'WZ


class FixedSums(NamedTuple):
    score: Floats  # X'u
    gram: Floats  # X'WX
    cross: Floats  # X'WZ


class Direction(NamedTuple):
    """A change in the coefficients, with the change in the effects that goes with it."""

    raw_coefficients: list[Floats]
    effects: Floats


@dataclass(frozen=True, eq=False)
class Memo:
    """Keeps a value for each block, if the rows are in memory."""

    enabled: bool
    kept: dict[int, Any] = field(default_factory=dict)

    def __call__(self, block: Block, compute: Callable[[], T]) -> T:
        if not self.enabled:
            return compute()
        if block.start not in self.kept:
            self.kept[block.start] = compute()
        found: T = self.kept[block.start]
        return found


@dataclass(frozen=True, eq=False)
class Conditional:
    """The model at eta = X beta + Z b."""

    loss: Loss
    layout: Layout
    coords: Floats  # of beta
    effects: Floats  # b

    def over_rows(self, terms: Callable[[RowState], RowTerms]) -> Products:
        """Take one pass."""
        family, layout, effects, memo = self.loss.family, self.layout, self.effects, self._states

        def state(block: Block, xb: Floats) -> RowState:
            z = RandomMatrix(layout, block.groups)  # type: ignore[arg-type]
            eta = shifted(family, block.rows, xb) + z.matvec(effects, len(xb))
            return RowState(
                block, z, eta, *family.loss_and_derivatives(block.rows.y, eta, Curvature.OBSERVED)
            )

        return self.loss.matrix.sums(
            self.loss.source,
            None if memo.kept else self.coords,
            lambda block, xb: terms(memo(block, lambda: state(block, xb))),
        )

    def totals(self) -> Totals:
        size, table = self.layout.size, self.layout.table_size

        def terms(rows: RowState) -> RowTerms:
            block, sums = rows.block, np.zeros(2 + size + table)
            losses = block.weighted(rows.loss)
            sums[:2] = losses.sum(), np.abs(losses).sum()
            rows.z.rmatvec(block.weighted(rows.score), sums[2 : 2 + size])
            rows.z.gram(block.weighted(rows.information), sums[2 + size :])
            return RowTerms(sums)

        sums = self.over_rows(terms).totals
        return Totals(float(sums[0]), float(sums[1]), sums[2 : 2 + size], sums[2 + size :])

    def typical_gram(self) -> Floats:
        """Return Z'WZ for the sizes of W's diagonal, which is never indefinite."""

        def terms(rows: RowState) -> RowTerms:
            w = np.abs(rows.information) * np.eye(len(rows.eta))[..., None]
            return RowTerms(rows.z.gram(rows.block.weighted(w)))

        return self.over_rows(terms).totals

    def fixed_sums(self) -> FixedSums:
        return self._crossed(lambda rows: rows.information, True, False)[0]

    def weighted_sums(
        self, weights: Callable[[RowState], Floats], with_gram: bool
    ) -> tuple[FixedSums, Floats]:
        """Return the same sums for other weights, (K, K, rows), and the table of Z'WZ."""
        return self._crossed(weights, with_gram, True)

    def _crossed(
        self, weights: Callable[[RowState], Floats], with_gram: bool, with_table: bool
    ) -> tuple[FixedSums, Floats]:
        widths = [coding.shape[0] for coding in self.loss.basis.x.codings]
        table = self.layout.table_size if with_table else 0

        def terms(rows: RowState) -> RowTerms:
            block, w = rows.block, rows.block.weighted(weights(rows))
            sums = np.zeros(table + sum(widths) * self.layout.size)
            cross = sums[table:].reshape(sum(widths), -1)
            for k, part in enumerate(slices(widths)):
                rows.z.add_cross(w[k], block.raw, cross[part])
            if with_table:
                rows.z.gram(w, sums[:table])
            score = None if with_table else block.weighted(rows.score)
            return RowTerms(sums, score, w if with_gram else None)

        sums, score, gram = self.over_rows(terms)
        cross = self.in_coords(sums[table:].reshape(sum(widths), -1))
        matrix = gram.matrix if isinstance(gram, DenseInformation) else np.empty((0, 0))
        return FixedSums(score, matrix, cross), sums[:table]

    def in_coords(self, raw_sums: Floats) -> Floats:
        """Return X'A, given R'A for each predictor."""
        basis = self.loss.basis
        if basis.mixed.any():
            combinations = np.vstack(basis.x.raw_coefficients(basis.combinations))
            raw_sums = np.concatenate([raw_sums, combinations.T @ raw_sums])
        return self.loss.matrix.gathered(raw_sums)

    def determinant_sums(
        self,
        covariance: Floats,
        directions: list[Direction],
        scores: Callable[[RowState], Floats] | None = None,
        observed: bool = True,
    ) -> tuple[Floats, Floats]:
        """Return Z'c and X'(u - c), where c is the derivative of log|H| / 2 in each row's eta.

        With V a row's z'Cz, plus the square of its move along each direction, c = tr(V dW) / 2.
        The rows' scores u may be replaced by other `scores`. The derivatives of an `observed` W are
        symmetric, and so are needed only in the predictors that vary.
        """
        varying = sorted({0, *self.layout.predictors}) if directions else self.layout.predictors
        slope = self.information_slope()

        def traces(rows: RowState, v: Floats) -> Floats:
            if len(v) == 1:
                return slope(rows, 0, v[0, 0])[0] * v[0]
            if observed:
                each = [np.einsum("ijn,jn->in", slope(rows, k, v[k, k]), v[k]) for k in varying]
                return np.sum(each, axis=0)
            changes = (slope(rows, k, v[k, k] + (k not in varying)) for k in range(len(v)))
            return np.array([np.einsum("ijn,ijn->n", change, v) for change in changes])

        def terms(rows: RowState) -> RowTerms:
            block, v = rows.block, rows.z.variances(covariance, len(rows.eta))
            for raw_coefficients, effects in directions:
                move = predictors_of(block.raw, raw_coefficients) + rows.z.matvec(effects, len(v))
                v += move * move[:, None]
            c = block.weighted(0.5 * traces(rows, v))
            u = scores(rows) if scores else rows.score
            return RowTerms(rows.z.rmatvec(c), block.weighted(u) - c)

        return self.over_rows(terms)[:2]

    def information_slope(self) -> Callable[[RowState, int, Floats], Floats]:
        """Return the function that gives dW in predictor k, for rows with such a variance in it."""
        family, least = self.loss.family, 1e-7 * min(self.loss.unit, 1)

        def slope(rows: RowState, k: int, variance: Floats) -> Floats:
            step = variance if family.canonical else _STEP * np.sqrt(np.abs(variance)) + least
            derivatives = rows.score, rows.information
            return family.information_slope(rows.block.rows.y, rows.eta, k, step, derivatives)

        return slope

    def cross_times(self, effects: Floats) -> Floats:
        """Return X'WZ b."""

        def terms(rows: RowState) -> RowTerms:
            move, w = rows.z.matvec(effects, len(rows.eta)), rows.information
            u = w[0] * move if len(w) == 1 else np.einsum("jkn,kn->jn", w, move)
            return RowTerms(0.0, rows.block.weighted(u))

        return self.over_rows(terms).dots

    @cached_property
    def _states(self) -> Memo:
        return Memo(self.loss.source.in_memory)
