"""Decide, left to right, which columns are aliased, and condition the rest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from glmkit.arrays import Floats, Integers, Mask, Sparse, unit_scale
from glmkit.linalg.covariance import unit_rows
from glmkit.linalg.information import Information
from glmkit.solver.model_matrix import ModelMatrix, RowTerms, predictors_of
from glmkit.solver.regressors import Regressors
from glmkit.solver.reparametrization import Reparametrization
from glmkit.sources.base import Block, Source

WEAK_PIVOT = 1e-4  # below this a column is replaced by its residual
_OF_SPREAD = 1e-11  # a residual this small beside its column's spread is aliased,
_OF_SIZE = 1e-14  # as is one this small beside the values that were rounded to make it

RowWeights: TypeAlias = Callable[[Block], Floats]  # in either shape that `RowTerms.w` takes


@dataclass(frozen=True, eq=False)
class NullSpace:
    """Directions N in which the coefficients can move with no change to some rows' eta."""

    directions: Sparse
    slack: Floats  # for each, the change in eta that is only rounding
    complete: bool = True  # unless the search among three or more large factors was cut short

    def project(self, rows: Sparse) -> Sparse:
        """Return rows @ N, with exact zeros where a row is unmoved."""
        moved = (rows @ self.directions).tocoo()
        if moved.nnz:
            size = (abs(rows) @ abs(self.directions))[moved.row, moved.col]
            moved.data[np.abs(moved.data) <= 1e-8 * size + self.slack[moved.col]] = 0
            moved.eliminate_zeros()
        return moved.tocsr()

    def cleared(self, b: Floats, columns: Integers) -> Floats:
        """Move `b`, or each of its columns, along N until the columns omitted for N are zero."""
        return b - self.directions @ self.components(b, columns)

    def components(self, b: Floats, columns: Integers) -> Floats:
        """Return how far along each direction `b` lies, judged by the columns omitted for N."""
        return splu(sparse.csc_array(self.directions[columns])).solve(b[columns])

    def moves(self, rows: Sparse) -> Mask:
        return np.diff(self.project(rows).indptr) > 0


@dataclass(frozen=True, eq=False)
class WeightedRows:
    """The rows by which columns are judged: the data's, and any that stand for a prior."""

    source: Source
    weights: RowWeights
    prior: Floats | Sparse | None = None  # each a linear function of the coefficients

    def gram(self, basis: Reparametrization) -> tuple[Information, Floats]:
        """Return the Gram matrix of the basis, and the total weight behind each coefficient."""
        weights = self.weights

        def terms(block: Block, _: Floats) -> RowTerms:
            w = weights(block)
            return RowTerms(w.sum(axis=1) if w.ndim == 2 else np.einsum("kkn->k", w), w=w)

        totals, _, gram = ModelMatrix(basis).sums(self.source, None, terms)
        assert gram is not None
        counts = np.repeat(totals, [part.stop - part.start for part in basis.x.parts])
        if self.prior is None:
            return gram, counts
        of_prior = gram.gram_of(basis.functionals(self.prior))
        return gram + of_prior, counts + of_prior.diagonal().max(initial=0)

    def norms(self, x: Regressors, combinations: Floats) -> Floats:
        """Return the length of each combination of the columns, computed row by row."""
        weights, raw_coefficients = self.weights, [x.raw_coefficients(b) for b in combinations.T]

        def sums(block: Block) -> tuple[Floats]:
            w, columns = (
                weights(block),
                (predictors_of(block.raw, each) for each in raw_coefficients),
            )
            if w.ndim == 2:
                return (np.array([np.vdot(w, v**2) for v in columns]),)
            # By its root, since the quadratic form itself would cancel to half the digits.
            values, vectors = np.linalg.eigh(w.T)
            values[values < 1e-9] = 0
            along = (np.einsum("njk,jn->nk", vectors, v) for v in columns)
            return (np.array([np.vdot(values, v**2) for v in along]),)

        (squares,) = self.source.sum(sums)
        if self.prior is not None:
            squares = squares + ((self.prior @ combinations) ** 2).sum(axis=0)
        return np.sqrt(squares)


def every_row(x: Regressors) -> RowWeights:
    count = len(x.codings)
    return lambda block: np.ones((count, len(block)))


def rank_reveal(rows: WeightedRows, x: Regressors) -> tuple[Reparametrization, NullSpace | None]:
    """Return a well-conditioned basis for these rows, and the directions that it omits."""
    return rank_given(rows, x, *rows.gram(Reparametrization.plain(x)))


def rank_given(
    rows: WeightedRows, x: Regressors, gram: Information, counts: Floats
) -> tuple[Reparametrization, NullSpace | None]:
    """Do as `rank_reveal`, given what `rows.gram` finds for the plain columns."""
    basis = Reparametrization.plain(x)
    size, spread = np.zeros(len(x)), np.zeros(len(x))
    size[x.used] = np.sqrt(gram.diagonal())
    raw = size + np.abs(x.origin) * np.sqrt(counts)
    constant = size[x.used] <= _OF_SIZE * raw[x.used]
    if not (x.absorbed or constant.any()) and gram.independent(WEAK_PIVOT).all():
        return basis, None
    spread[x.used] = _spreads(x, gram)

    # These two kinds can be as many as the levels of a factor, and so stay sparse.
    local = [_unit_vectors(x.used[constant], len(x))] if constant.any() else []
    if constant.any():
        basis, gram = basis.keeping(~constant), gram.restricted(~constant)
    dependent, within_levels, complete = gram.dependent_within_levels()
    if dependent.any():
        local.append(_unit_vectors(basis.columns, len(x)) @ within_levels)
        basis, gram = basis.keeping(~dependent), gram.restricted(~dependent)

    candidates, omitted = basis.columns, [np.empty((len(x), 0))]
    while (weak := ~gram.independent(WEAK_PIVOT)).any():
        residuals, columns = basis.coefficients(gram.residuals(weak)), basis.columns[weak]
        norms = rows.norms(x, residuals)
        lead = np.abs(residuals[columns, np.arange(len(columns))])
        rounding = np.linalg.norm(residuals * raw[:, None], axis=0)
        aliased = norms <= np.maximum(_OF_SPREAD * spread[columns] * lead, _OF_SIZE * rounding)
        omitted.append(residuals[:, aliased] / lead[aliased])
        keep = ~weak
        keep[weak] = ~aliased
        residuals = residuals * unit_scale(norms / np.sqrt(counts[columns]))
        basis = basis.replacing(weak, residuals).keeping(keep)
        gram = gram.restricted(keep) if aliased.all() else rows.gram(basis)[0]
    directions = np.hstack(omitted)
    if x.absorbed and directions.shape[1]:  # that factor came first, and not in its turn
        directions, last = _by_last_column(directions, size)
        basis, _ = rank_reveal(rows, x.using(np.setdiff1d(candidates, last)))
    if x.absorbed and x.absorbed.crossed and dependent.any():
        basis = replace(basis, x=basis.x.with_null_vectors(local[-1], complete))
    if not (local or directions.shape[1]):
        return basis, None
    share = np.abs(directions) * size[:, None]
    noise = (share < 1e-10 * share.max(axis=0)) & (size[:, None] > 0)
    null = sparse.hstack([*local, sparse.csc_array(np.where(noise, 0, directions))], "csr")
    rounding = (1e-9 * size + 1e-13 * raw) / np.sqrt(np.maximum(counts, 1))
    return basis, NullSpace(null, rounding @ abs(null), complete)


def reconditioned(rows: WeightedRows, basis: Reparametrization) -> Reparametrization:
    """Return the same span, conditioned for weights so uneven that a few rows drown the rest."""
    plain = WeightedRows(rows.source, every_row(basis.x))
    for _ in range(8):
        gram, _ = rows.gram(basis)
        weak = ~gram.independent(WEAK_PIVOT) & (gram.diagonal() > 0)
        if not (weak.any() and np.isfinite(gram.diagonal()).all()):
            break
        residuals = basis.coefficients(gram.residuals(weak))
        norms = plain.norms(basis.x, residuals)
        basis = basis.replacing(weak, residuals * unit_scale(norms / np.sqrt(len(rows.source))))
    return basis


def _spreads(x: Regressors, gram: Information) -> Floats:
    """Return the length of each used column, about its mean if its predictor has an intercept."""
    squares = gram.diagonal().copy()
    for k, part in enumerate(x.parts):
        first, stop = x.used.searchsorted([part.start, part.stop])
        if x.has_intercept(k) and squares[first] > 0:
            sums = (gram @ np.eye(1, len(gram), first)[0])[first:stop]
            squares[first:stop] -= sums**2 / sums[0]
    return np.sqrt(np.maximum(squares, 0))


def _unit_vectors(columns: Integers, count: int) -> Sparse:
    return unit_rows(columns, count).T


def _by_last_column(directions: Floats, size: Floats) -> tuple[Floats, list[int]]:
    """Return the same span in echelon form, and the column in which each direction ends."""
    share = np.abs(directions) * size[:, None]
    # Without its rounding errors, a direction is changed by few of the others.
    rows = np.where(share > 1e-13 * share.max(axis=0), directions, 0).T.copy()

    def ending(row: Floats) -> tuple[int, float]:
        share = np.abs(row) * size
        end = int(np.flatnonzero(share > 1e-9 * share.max())[-1])
        return end, share[end] / share.max()

    pending, last = dict(enumerate(map(ending, rows))), {}
    while pending:
        k = max(pending, key=pending.__getitem__)
        last[k] = end = pending.pop(k)[0]
        rows[k] /= rows[k, end]
        for other in np.setdiff1d(np.flatnonzero(rows[:, end]), k).tolist():
            rows[other] -= rows[other, end] * rows[k]
            if other in pending:
                pending[other] = ending(rows[other])
    return rows[list(last)].T, list(last.values())
