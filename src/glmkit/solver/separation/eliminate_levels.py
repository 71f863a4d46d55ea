"""The signs of limits where a factor has many separated levels, in time linear in those.

No row of A touches two levels, so each level is a leaf on a hub of the other columns. Eliminating
the leaves (Fourier and Motzkin) gives the hub's own cone, and a question about a few leaves needs
only that and their rows.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.solver.separation import cone, limit_signs
from glmkit.solver.separation.extreme_rays import edges

_TOGETHER = 16  # leaves in one small cone
_PAIRS = 5_000_000  # of rows that hold a leaf from opposite sides


def limits(a: Sparse, functionals: Sparse) -> Floats:
    """Return 0 for each row of `functionals` that is all zeros, and else +inf, -inf or NaN."""
    scale = cone.column_scale(a)
    by_level = _LevelCone.of(a * scale) if a.shape[1] > cone.MANY_COLUMNS else None
    if by_level is None:
        return limit_signs.limits(a, functionals)
    c = sparse.csr_array(functionals * scale)
    on_leaves = c[:, by_level.leaf]
    touched, crowded = np.diff(on_leaves.indptr), (by_level.counts > 1).any(axis=1)
    hard, found = (touched > 1) | (abs(on_leaves) @ crowded > 0), np.empty(c.shape[0])
    found[~hard] = by_level.by_the_hub(c[~hard])
    rows = np.flatnonzero(hard)
    batch = on_leaves.indices[on_leaves.indptr[rows]] // _TOGETHER
    order = np.argsort(batch, kind="stable")
    for members in filter(len, np.split(rows[order], np.flatnonzero(np.diff(batch[order])) + 1)):
        found[members] = by_level.by_their_rows(c[members])
    return found


@dataclass(frozen=True, eq=False)
class _LevelCone:
    leaf: Mask  # by column
    inner: Sparse  # the rows that bound the hub's own cone
    on_hub: Sparse  # the rows that touch a leaf, scaled to 1 or -1 there
    on_leaves: Sparse
    counts: Integers  # (leaves, 2): of the rows that hold it from below, and from above

    @classmethod
    def of(cls, a: Sparse) -> _LevelCone | None:
        """Eliminate the levels, or return None where that would not pay."""
        a = limit_signs.distinct(sparse.csc_array(a), np.arange(a.shape[1]))[1]
        leaf = cone.leaves(a)
        size = abs(a[:, leaf]).sum(axis=1)
        scaled = sparse.csr_array(a[size > 0] / size[size > 0, None])
        on_hub, on_leaves = scaled[:, ~leaf], scaled[:, leaf]
        below, above = on_leaves > 0, on_leaves < 0
        counts = np.column_stack([below.sum(axis=0), above.sum(axis=0)])
        joined = np.unique(on_leaves.indices[np.diff(on_hub.indptr) > 0])
        if len(joined) <= cone.MANY_COLUMNS or counts.prod(axis=1).sum() > _PAIRS:
            return None
        pairs = (below @ above.T).tocoo()
        both = [a[size == 0][:, ~leaf], _plus(on_hub[pairs.row], on_hub[pairs.col])]
        inner = sparse.vstack(both, "csr")
        return cls(leaf, edges(inner) if inner.nnz else inner, on_hub, on_leaves.tocsc(), counts)

    def by_the_hub(self, c: Sparse) -> Floats:
        """Return the limits of functions of at most one leaf, held by at most a row each way."""
        on_hub, on_leaves = c[:, ~self.leaf], c[:, self.leaf]

        def never_falls(side: int) -> Mask:
            """Test the function where it is least, which is where that row is an equality."""
            pulls = (side * on_leaves) @ self.on_leaves.T
            pulls = pulls.multiply(pulls > 0)
            held = (pulls.sum(axis=1) > 0) | (np.diff(on_leaves.indptr) == 0)
            least = _plus(side * on_hub, -pulls @ self.on_hub)
            return held & (limit_signs.limits(self.inner, least) >= 0)

        up, down = never_falls(1), never_falls(-1)
        return np.select([up & down, up, down], [0, np.inf, -np.inf], np.nan)

    def by_their_rows(self, c: Sparse) -> Floats:
        on_leaves = c[:, self.leaf]
        of_leaves = self.on_leaves[:, leaves := np.unique(on_leaves.indices)]
        rows = np.unique(of_leaves.indices)
        a = sparse.block_array(
            [[self.inner, None], [self.on_hub[rows], of_leaves[rows]]], format="csr"
        )
        return limit_signs.limits(a, sparse.hstack([c[:, ~self.leaf], on_leaves[:, leaves]], "csr"))


def _plus(a: Sparse, b: Sparse) -> Sparse:
    """Return the sum, with exact zeros where the terms cancel."""
    total = a + b
    return sparse.csr_array(total.multiply(abs(total) > cone.ZERO * (abs(a) + abs(b))))
