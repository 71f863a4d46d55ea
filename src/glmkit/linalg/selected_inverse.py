"""Quadratic forms in the inverse of a sparse matrix, for vectors that are a few ones."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.linalg.sparse_cholesky import SparsePattern


@dataclass(frozen=True, eq=False)
class SelectedInverse:
    """The inverse of A on the `present` rows and columns, and zero elsewhere."""

    diagonal: Floats
    pairs: Sparse  # each entry off the diagonal, on one side or the other
    present: Mask
    first: Mask  # columns that share no entry, and so are cheapest to eliminate

    def sums(self, columns: Integers) -> Floats | None:
        """Return z'A^-1 z where z is 1 in each row's columns, or None if that costs too much."""
        pairs = list(combinations(columns.T, 2))
        keys = np.array([self._keys(i, j) for i, j in pairs])
        joined = np.array([self._components[i] == self._components[j] for i, j in pairs])
        known, wanted = self._entries[0], keys[joined]
        missing = wanted[np.append(known, -1)[known.searchsorted(wanted)] != wanted]
        if len(missing):
            known = np.union1d(known, missing)
        if (inverse := self._inverse_on(known) if len(missing) else self._inverse) is None:
            return None
        variances, covariances = np.split(inverse, [len(self.present)])
        between = np.zeros(keys.shape)
        between[joined] = covariances[known.searchsorted(wanted)]
        return (variances * self.present)[columns].sum(axis=1) + 2 * between.sum(axis=0)

    def _keys(self, i: Integers, j: Integers) -> Integers:
        return np.minimum(i, j).astype(np.int64) * len(self.present) + np.maximum(i, j)

    @cached_property
    def _entries(self) -> tuple[Integers, Floats]:
        """The keys of the entries off the diagonal, in order, and their values."""
        pairs = self.pairs.tocoo()
        kept = self.present[pairs.row] & self.present[pairs.col]
        keys = self._keys(pairs.row[kept], pairs.col[kept])
        order = np.argsort(keys)
        return keys[order], pairs.data[kept][order]

    @cached_property
    def _components(self) -> Integers:
        count, (keys, _) = len(self.present), self._entries
        graph = sparse.csr_array((np.ones(len(keys)), np.divmod(keys, count)), (count, count))
        return connected_components(graph, directed=False)[1]

    @cached_property
    def _inverse(self) -> Floats | None:
        return self._inverse_on(self._entries[0])

    def _inverse_on(self, keys: Integers) -> Floats | None:
        """Return the inverse's diagonal, and then its entries with these keys."""
        count, (known, values) = len(self.present), self._entries
        i, j = np.divmod(keys, count)
        # Columns with few neighbours go first, to keep the factor sparse.
        degree = np.bincount(np.append(i, j), minlength=count)
        neighbours = np.bincount(i, degree[j] - 1, count) + np.bincount(j, degree[i] - 1, count)
        place = np.argsort(np.lexsort([neighbours, ~self.first]))
        indices = np.append(place, place[i]), np.append(place, place[j])
        pattern = SparsePattern.of(count, *indices, count, int(self.first.sum()))
        entries = np.append(np.where(self.present, self.diagonal, 1), np.zeros(len(keys)))
        entries[count + keys.searchsorted(known)] = values
        factor = pattern.cholesky(entries) if pattern.exact else None
        return factor.selected_inverse if factor else None
