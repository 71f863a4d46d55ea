"""Drop the rows of A that are non-negative mixes of others, and so do not shape the cone."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Sparse
from glmkit.solver.separation.cone import ZERO, column_scale, normalized_rows
from glmkit.solver.separation.limit_signs import are_mixes, groups, keys
from glmkit.threads import single_blas_thread

_EFFORT = 3e10  # rows times columns cubed; past it, rows of different patterns are not compared


@single_blas_thread()
def edges(a: Sparse) -> Sparse:
    """The rows that are needed, each of length 1."""
    a = a[np.diff(a.indptr) > 0]
    unit = normalized_rows(a * column_scale(a))
    kept = np.unique(keys(unit), return_index=True)[1]
    # Rows that use the same columns are compared first, since they are in few dimensions.
    pattern, group = keys(unit.astype(bool)), groups(unit)[unit.indices[unit.indptr[:-1]]]
    for label in (pattern, group):
        kept = kept[np.argsort(label[kept], kind="stable")]
        sets = np.split(kept, np.flatnonzero(np.diff(label[kept])) + 1)
        kept = np.concatenate(
            [rows[_needed(unit[rows])] if len(rows) > 2 else rows for rows in sets]
        )
    return sparse.csr_array(normalized_rows(a[kept]))


def _needed(rows: Sparse) -> Integers:
    """Clarkson's method: each row is tried against only those found so far to be needed."""
    columns, pending = np.unique(rows.indices), np.arange(rows.shape[0])
    if len(columns) > 50 and len(pending) * len(columns) ** 3 > _EFFORT:
        return pending
    a, kept, window = rows[:, columns].toarray(), [0], 256
    pending = pending[1:]
    while len(pending):
        mixed, gap = _nearest_mix(a[kept], a[pending[0]])
        if np.linalg.norm(gap) > ZERO:
            furthest = int((a[pending] @ gap).argmin())
            kept.append(pending[furthest])
            pending = np.delete(pending, furthest)
        else:  # the same rows often make many others, and more are tried while that pays
            made = np.flatnonzero(are_mixes(mixed, a[pending[:window]]))
            pending, window = np.delete(pending, np.append(made, 0)), 256 + 32 * len(made)
    for row in list(kept):
        others = [k for k in kept if k != row]
        if others and np.linalg.norm(_nearest_mix(a[others], a[row])[1]) <= ZERO:
            kept = others
    return np.array(kept)


def _nearest_mix(rows: Floats, c: Floats) -> tuple[Floats, Floats]:
    """Return the rows in the nonnegative combination nearest to c, and its difference from c."""
    from scipy.optimize import nnls  # slow to import

    weights = nnls(rows.T, c, maxiter=50 * sum(rows.shape))[0]
    return rows[weights > 0], weights @ rows - c
