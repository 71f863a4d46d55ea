"""The geometry of separation: the cone of directions z with A z >= 0.

Each row of A is a row of the data, signed so that raising A z improves its fit. The search
works on a few rows at a time and adds those that the answer offends, so A may be very tall.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import linalg, sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse, unit_scale

ZERO = 1e-10  # for products of vectors of length 1
MANY_COLUMNS = 200  # past which most are the levels of a factor, and nothing may be dense


@dataclass(frozen=True, eq=False)
class Span:
    """The space that the cone fills."""

    scale: Floats
    narrowings: tuple[Sparse, ...]

    def moves(self, a: Sparse) -> Mask:
        """Tell which rows of A some direction in the cone moves."""
        return np.diff(reduce(_within, self.narrowings, normalized_rows(a * self.scale)).indptr) > 0


def span(a: Sparse, guess: Floats) -> Span:
    scale, narrowings = column_scale(a), list[Sparse]()
    a, z = normalized_rows(a * scale), guess / scale
    working: Integers = np.empty(0, np.intp)
    while True:
        margin = np.where(np.diff(a.indptr) > 0, a @ z, np.inf)
        offended = np.setdiff1d(np.flatnonzero(margin <= ZERO * np.linalg.norm(z)), working)
        if not len(offended):
            return Span(scale, tuple(narrowings))
        working = np.union1d(working, worst(offended, margin, 200 + 4 * len(z)))
        z, moved = _move_most(a[working])
        if not moved.all():
            # No direction moves these rows, so the cone lies in their null space.
            narrowings.append(inside := _null_space(a[working[~moved]]))
            a, z, working = _within(a, inside), z @ inside, working[:0]


def leaves(a: Sparse) -> Mask:
    """Columns of which no row touches two, chosen as the rarest in their rows."""
    width, starts = a.shape[1], a.indptr[:-1][np.diff(a.indptr) > 0]
    rank = (np.bincount(a.indices, minlength=width) * width - np.arange(width))[a.indices]
    rarest = np.repeat(np.minimum.reduceat(rank, starts), np.diff(starts, append=len(rank)))
    return np.bincount(a.indices[rank != rarest], minlength=width) == 0


def _null_space(a: Sparse) -> Sparse:
    touched = np.isin(np.arange(a.shape[1]), a.indices)
    unit = sparse.eye_array(len(touched), format="csc")
    if MANY_COLUMNS < touched.sum() < 2 * (leaf := leaves(a) & touched).sum():
        # Each leaf follows from the other columns, by its least-squares fit to them.
        columns = a[:, leaf]
        slopes = (columns.T @ a[:, ~leaf]) / (columns * columns).sum(axis=0)[:, None]
        solved = normalized_rows((unit[:, ~leaf] - unit[:, leaf] @ slopes).T).T
        return sparse.csr_array(solved @ _null_space(_within(a, solved)))
    if not touched.any():
        return unit.tocsr()
    null = linalg.null_space(
        linalg.qr(a[:, touched].toarray(), mode="r")[0][: touched.sum()], 1e-11
    )
    null[np.abs(null) < 1e-14] = 0
    return sparse.hstack([unit[:, touched] @ sparse.csr_array(null), unit[:, ~touched]], "csr")


def _within(a: Sparse, inside: Sparse) -> Sparse:
    a = a @ inside
    a.data[np.abs(a.data) < ZERO] = 0
    a.eliminate_zeros()
    return normalized_rows(a)


def _move_most(a: Sparse) -> tuple[Floats, Mask]:
    """Maximise sum(t) subject to A z >= t and 0 <= t <= 1: t is 1 just where a row can move."""
    from scipy.optimize import linprog  # slow to import

    rows, k = a.shape
    result = linprog(
        np.append(np.zeros(k), -np.ones(rows)),
        A_ub=sparse.hstack([-a, sparse.eye_array(rows)]),
        b_ub=np.zeros(rows),
        bounds=[(None, None)] * k + [(0, 1)] * rows,
    )
    if result.x is None:
        return np.zeros(k), np.zeros(rows, bool)
    return result.x[:k], result.x[k:] > 0.5


def worst(offended: Integers, margin: Floats, count: int) -> Integers:
    """Return the most violated rows, one for each margin, as equal rows add nothing."""
    _, first = np.unique(margin[offended], return_index=True)
    if len(first) < count:
        return np.union1d(offended[first], offended[:: max(1, len(offended) // count)])
    return offended[first[:count]]


def column_scale(a: Sparse) -> Floats:
    largest, entries = np.zeros(a.shape[1]), a.tocoo()
    np.maximum.at(largest, entries.col, np.abs(entries.data))
    return unit_scale(largest)


def normalized_rows(a: Sparse) -> Sparse:
    """Return the matrix with each row that is not zero scaled to length 1."""
    a = a.tocsr()
    norms = np.sqrt((a * a).sum(axis=1))
    return sparse.csr_array(
        (a.data / np.repeat(norms, np.diff(a.indptr)), a.indices, a.indptr), a.shape
    )
