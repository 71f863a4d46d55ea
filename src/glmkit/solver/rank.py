"""Decide, left to right, which columns are aliased, and condition the rest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg import lstsq, solve_triangular

from glmkit.arrays import Floats, Integers, Mask, Sparse, unit_scale
from glmkit.design.bordered import Apart, Bordered, Symmetric, restricted
from glmkit.solver.basis import Basis, Working, gather_cross
from glmkit.solver.cholesky import Cholesky, independent
from glmkit.sources.base import Block, Source, Summable

Weights: TypeAlias = Callable[[Block], Floats]

WEAK_PIVOT = 1e-4  # below this a column is replaced by its residual
_OF_SPREAD = 1e-11  # a residual this small beside its column's spread is aliased,
_OF_SIZE = 1e-14  # as is one this small beside the values that were rounded to make it


@dataclass(frozen=True, eq=False)
class Regressors:
    """What the solver knows of X."""

    coding: Sparse  # C in X = Z C
    used: Integers  # the columns that are in play
    origin: Floats  # what was subtracted from each, in working units
    intercept: bool  # if so, it is column 0
    apart: Apart | None = None


@dataclass(frozen=True, eq=False)
class NullSpace:
    """Directions N in which the coefficients can move with no change to some rows' eta."""

    directions: Sparse
    slack: Floats  # for each, the change in eta that is only rounding

    def project(self, rows: Sparse) -> Sparse:
        """rows @ N, with exact zeros where a row is unmoved."""
        moved = (rows @ self.directions).tocoo()
        if moved.nnz:
            size = (abs(rows) @ abs(self.directions))[moved.row, moved.col]
            moved.data[np.abs(moved.data) <= 1e-8 * size + self.slack[moved.col]] = 0
            moved.eliminate_zeros()
        return moved.tocsr()

    def cleared(self, b: Floats, columns: Integers) -> Floats:
        """`b`, or each of its columns, moved in these directions until it is zero in `columns`."""
        directions = self.directions.toarray()
        return b - directions @ lstsq(directions[columns], b[columns])[0]

    def moves(self, rows: Sparse) -> Mask:
        return np.diff(self.project(rows).indptr) > 0


def identify(
    source: Summable, x: Regressors, counted: Weights = lambda block: np.ones(len(block))
) -> tuple[Basis, NullSpace | None]:
    """A well-conditioned basis for the rows that `counted` gives weight 1, and what it omits."""
    basis = Basis.plain(x.coding, x.used, x.apart)
    gram, count = _gram(source, basis, counted)
    size, spread = np.zeros(len(x.origin)), np.zeros(len(x.origin))
    size[x.used] = np.sqrt(gram.diagonal())
    means = gram @ np.eye(1, len(gram))[0] / max(count, 1) if x.intercept and len(gram) else 0.0
    spread[x.used] = np.sqrt(np.maximum(gram.diagonal() - count * means**2, 0))
    raw = size + np.abs(x.origin) * np.sqrt(count)

    constant = size[x.used] <= _OF_SIZE * raw[x.used]
    omitted = [np.empty((len(size), 0))]
    if constant.any():
        basis, gram = basis.keeping(~constant), restricted(gram, ~constant)
    while (weak := ~independent(gram, WEAK_PIVOT)).any():
        residuals = _residuals(basis, gram, weak)
        norms = _norms(source, x.coding @ residuals, counted)
        own = basis.columns[weak]
        lead = np.abs(residuals[own, np.arange(len(own))])
        rounding = np.linalg.norm(residuals * raw[:, None], axis=0)
        aliased = norms <= np.maximum(_OF_SPREAD * spread[own] * lead, _OF_SIZE * rounding)
        omitted.append(residuals[:, aliased] / lead[aliased])
        keep = ~weak
        keep[weak] = ~aliased
        basis = basis.replacing(weak, residuals * unit_scale(norms / np.sqrt(count))).keeping(keep)
        gram = restricted(gram, keep) if aliased.all() else _gram(source, basis, counted)[0]
    directions, empty = np.hstack(omitted), x.used[constant]
    if x.apart and directions.shape[1]:  # that factor came first, and not in its turn
        directions, last = _by_last_column(directions, size)
        basis, _ = identify(source, replace(x, used=np.setdiff1d(x.used, [*last, *empty])), counted)
    return basis, _null_space(empty, directions, size, raw, count)


def _by_last_column(directions: Floats, size: Floats) -> tuple[Floats, list[int]]:
    """The same span, in directions that each end in a 1 where the others have 0; and those ends."""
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


def reweighted(source: Source, basis: Basis, weights: Weights) -> Basis:
    """The same span, conditioned for weights so uneven that a few rows drown out the rest."""
    for _ in range(8):
        gram, _ = _gram(source, basis, weights)
        weak = ~independent(gram, WEAK_PIVOT) & (gram.diagonal() > 0)
        if not (weak.any() and np.isfinite(gram.diagonal()).all()):
            break
        residuals = _residuals(basis, gram, weak)
        norms = _norms(source, basis.coding @ residuals, lambda block: np.ones(len(block)))
        basis = basis.replacing(weak, residuals * unit_scale(norms / np.sqrt(len(source))))
    return basis


def _gram(source: Summable, basis: Basis, weights: Weights) -> tuple[Symmetric, float]:
    def sums(block: Block) -> tuple[Symmetric, float]:
        working, w = Working(block, basis), weights(block)
        return working.cross(working, w), w.sum()

    gram, total = source.sum(sums)
    return gather_cross(basis, basis, gram), total


def _norms(source: Summable, combinations: Floats, weights: Weights) -> Floats:
    def sums(block: Block) -> tuple[Floats]:
        w = weights(block)
        return (np.array([w @ block.z.times(b) ** 2 for b in combinations.T]),)

    return np.sqrt(source.sum(sums)[0])


def _residuals(basis: Basis, gram: Symmetric, weak: Mask) -> Floats:
    """The coefficients of each weak column less its regression on the earlier sound ones."""
    if not isinstance(gram, Bordered):
        return basis.coefficients(_regressed(gram, weak))
    (slopes, left), theta = gram.eliminated(), np.empty((len(weak), weak.sum()))
    theta[~gram.apart] = rest = _regressed(left, weak[~gram.apart])
    theta[gram.apart] = -slopes @ rest
    return basis.coefficients(theta)


def _regressed(gram: Floats, weak: Mask) -> Floats:
    sound = ~weak & (gram.diagonal() > 0)
    theta = _unit_vectors(weak)
    if sound.any() and (factor := Cholesky.of(gram[np.ix_(sound, sound)])):
        scaled = gram[np.ix_(sound, weak)] / factor.norms[:, None]
        partial = solve_triangular(factor.lower, scaled, lower=True)
        partial[np.flatnonzero(sound)[:, None] > np.flatnonzero(weak)] = 0
        theta[sound] = -solve_triangular(factor.lower.T, partial) / factor.norms[:, None]
    return theta


def _unit_vectors(which: Mask) -> Floats:
    vectors = np.zeros((len(which), which.sum()))
    vectors[which] = np.eye(which.sum())
    return vectors


def _null_space(
    empty: Integers, directions: Floats, size: Floats, raw: Floats, count: float
) -> NullSpace | None:
    """`empty` columns are a direction each, and may be many."""
    if not (len(empty) or directions.shape[1]):
        return None
    share = np.abs(directions) * size[:, None]
    noise = (share < 1e-10 * share.max(axis=0)) & (size[:, None] > 0)
    rounding = (1e-9 * size + 1e-13 * raw) / np.sqrt(max(count, 1))
    units = sparse.eye_array(len(size), format="csc")[:, empty]
    both = sparse.hstack([units, sparse.csc_array(np.where(noise, 0, directions))], "csr")
    return NullSpace(both, np.append(rounding[empty], rounding @ np.abs(directions)))
