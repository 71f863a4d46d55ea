"""The ways to the covariance of several large factors' levels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from glmkit.arrays import Floats, Integers, Sparse, runs
from glmkit.linalg.covariance import Covariance, scatter
from glmkit.linalg.selected_inverse import SelectedInverse

if TYPE_CHECKING:
    from glmkit.linalg.crossed import CrossedMatrix

_TOLERANCE = 1e-11
_SPARSE = 0.04  # the share of cells with rows, below which sparse products beat those of BLAS
_VALUES = 1 << 20  # of the table that are written out at a time


@dataclass(frozen=True, eq=False)
class CrossedInverse:
    """The inverse as F F' + D, where F is `shared`, and D inverts the levels' own block."""

    matrix: CrossedMatrix
    shared: Floats

    def widened(self, rows: Sparse) -> Covariance:
        """Return F F' + D L'(L D L')^+ L D, which has the product with L' that the inverse has."""
        solutions = np.column_stack([self._of_levels(row.toarray()) for row in rows])
        products = rows @ solutions
        norms = np.sqrt(np.maximum(products.diagonal(), 1e-300))
        values, vectors = np.linalg.eigh(products / norms / norms[:, None])
        sound = values > 1e-10 * values.max(initial=0)
        whitening = vectors[:, sound] / np.sqrt(values[sound]) / norms[:, None]
        return Covariance(np.hstack([self.shared, solutions @ whitening]))

    def _of_levels(self, b: Floats) -> Floats:
        matrix = self.matrix
        totals, right = matrix.eliminated(b)
        rest = matrix.reduced.levels.solve(right, None, _TOLERANCE)
        return matrix.completed(totals, rest, np.zeros(len(matrix.corner)))

    def row_variances(self, slots: Integers, bound: bool) -> Floats | None:
        layout, slots = self.matrix.layout, slots.copy()
        large = slots[:, layout.largest]
        large[(layout.absent & (self.matrix.sizes > 0))[large]] = layout.large.start
        if (found := self._selected.sums(slots)) is None and bound:
            return self.matrix.reduced.weights[large - layout.large.start]
        return found

    @cached_property
    def _selected(self) -> SelectedInverse:
        matrix, layout, reduced = self.matrix, self.matrix.layout, self.matrix.reduced
        first, sizes = np.ones(len(matrix.sizes), bool), matrix.sizes * ~layout.absent
        first[layout.rest] = False
        sizes[layout.large] = 1 / np.where(reduced.weights > 0, reduced.weights, np.inf)
        unit = sparse.eye_array(len(sizes), format="csr")
        pairs = unit[layout.large].T @ reduced.table @ unit[layout.rest]
        for (f, g), table in matrix.tables.items():
            if f != layout.largest:
                pairs += unit[layout.factors[f]].T @ table @ unit[layout.factors[g]]
        return SelectedInverse(sizes, pairs, sizes > 0, first)

    def diagonal(self) -> Floats | None:
        """Return the diagonal of D for two factors, or None if their block is nearly singular.

        With M the table's rows as shares, and S the Schur complement, the effects of the largest
        factor have the covariance diag(weights) + M S^-1 M'.
        """
        layout, reduced = self.matrix.layout, self.matrix.reduced
        present, weights = ~layout.absent[layout.rest], reduced.weights
        table = sparse.csr_array(sparse.diags_array(np.sqrt(weights)) @ reduced.table[:, present])
        sizes, thin = (
            self.matrix.sizes[layout.rest][present],
            table.nnz < _SPARSE * np.prod(table.shape),
        )
        if not len(sizes) or (root := _inverse_root(sizes, table, thin)) is None:
            return None
        shares, variances = (
            sparse.diags_array(np.sqrt(weights)) @ table,
            np.zeros(len(layout.absent)),
        )
        variances[layout.rest[present]] = np.einsum("jk,jk->j", root, root)
        # With an intercept, each of the largest factor's coefficients is its effect less the first.
        relative, of_large = layout.intercept >= 0, weights.copy()
        first = relative * (shares[[0]] @ root)
        for run in runs(len(weights), _VALUES // len(sizes)):
            if thin:
                rows = shares[run] @ root
            else:
                rows = blas.dtrmm(1, root.T, shares[run].toarray().T, lower=1, overwrite_b=1).T
            rows -= first
            of_large[run] += np.einsum("jk,jk->j", rows, rows)
        variances[layout.large] = of_large + relative * weights[0]
        found = scatter(variances, layout.positions, len(self.matrix))
        if relative:
            found[layout.intercept] = weights[0] + np.vdot(first, first)
        return found

    def explicit(self) -> Covariance:
        arrow = self.matrix.arrow()
        factor = arrow.cholesky() or arrow.modified_cholesky()
        return factor.inverse() if factor else Covariance(np.full((len(arrow), 1), np.nan))


def _inverse_root(sizes: Floats, table: Sparse, thin: bool) -> Floats | None:
    """Return the upper triangle U for which U U' is the inverse of diag(sizes) - table' table."""
    if thin:
        schur = (-table.T @ table).toarray(order="F")
    else:
        schur = np.zeros((len(sizes), len(sizes)), order="F")
        for run in runs(table.shape[0], _VALUES // len(sizes)):
            schur = blas.dsyrk(-1, table[run].toarray().T, 1, schur, lower=1, overwrite_c=1)
    schur[np.diag_indices(len(sizes))] += sizes
    lower, failed = lapack.dpotrf(schur, lower=1, overwrite_a=1)
    if failed or not (lower.diagonal() ** 2 > 1e-8 * sizes).all():
        return None
    return lapack.dtrtri(lower, lower=1, overwrite_c=1)[0].T
