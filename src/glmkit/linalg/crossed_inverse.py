"""The ways to the covariance of several large factors' levels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Sparse
from glmkit.linalg.covariance import Covariance
from glmkit.linalg.selected_inverse import SelectedInverse

if TYPE_CHECKING:
    from glmkit.linalg.crossed import CrossedMatrix

_TOLERANCE = 1e-11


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

    def explicit(self) -> Covariance:
        arrow = self.matrix.arrow()
        factor = arrow.cholesky() or arrow.modified_cholesky()
        return factor.inverse() if factor else Covariance(np.full((len(arrow), 1), np.nan))
