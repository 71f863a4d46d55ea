"""Which levels of several factors the others span.

For two factors, each connected component of the graph of their cells frees one constant. With
more factors, whatever no pair explains is found numerically.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.linalg.conjugate_gradients import SchurComplement
from glmkit.linalg.information import Dependence

_MOST_VALUES = 25_000_000  # of the null vectors that are found numerically
_ZERO = 1e-5  # beside entries near 1


def by_components(
    factors: Sequence[slice],
    positions: Integers,
    intercept: int,
    count: int,
    sizes: Floats,
    tables: Mapping[tuple[int, int], Sparse],
) -> Dependence:
    """Pair each factor in turn with each earlier one, and the first with the intercept."""
    positions, nulls = positions.copy(), []
    dependent = np.zeros(count, bool)
    for g, slots in enumerate(factors):
        pairs = [
            (positions[factors[f]], tables[f, g] if (f, g) in tables else tables[g, f].T)
            for f in range(g)
        ]
        if not (pairs or sizes[slots][positions[slots] < 0].any()):
            pairs = [(np.array([-1]), sparse.csr_array(sizes[None, slots]))]
        for pair in pairs:
            last, null = _of_pair(*pair, positions[slots], intercept, count)
            dependent[positions[slots][last]] = True
            positions[slots][last] = -1
            nulls.append(null)
    return Dependence(dependent, sparse.hstack(nulls, "csr"))


def _of_pair(
    earlier: Integers, table: Sparse, later: Integers, intercept: int, count: int
) -> tuple[Integers, Sparse]:
    """Return the later factor's last slot in each free component, and the null vectors.

    The slots of a factor that have no coordinate are joined to its first. The later factor's are
    held at zero, and the earlier one's move with the intercept.
    """
    height, both = len(earlier), np.append(earlier, later)
    absent = [np.flatnonzero(earlier < 0), height + np.flatnonzero(later < 0)]
    ties = sparse.csr_array(np.array([np.bincount(at, minlength=len(both)) for at in absent]))
    graph = sparse.vstack([bipartite(table.tocsr()), ties], "csr")
    graph.resize((len(both) + 2,) * 2)
    number, component = connected_components(graph, directed=False)
    component = component[:-2]
    last = np.full(number, -1)
    last[component[height:][later >= 0]] = np.flatnonzero(later >= 0)
    last[[component[height], component[0 if intercept < 0 else height]]] = -1
    column = np.where(last >= 0, np.cumsum(last >= 0) - 1, -1)[component]
    signs, pooled = np.repeat([-1.0, 1.0], [height, len(later)]), column[0]
    entries = (both >= 0) & (column >= 0) & ((signs > 0) | (column != pooled))
    rows, columns, values = both[entries], column[entries], signs[entries]
    if pooled >= 0:  # the intercept falls, and the levels outside its component make up for it
        outside = earlier[(earlier >= 0) & (column[:height] != pooled)]
        rows = np.concatenate([rows, [intercept], outside])
        columns = np.append(columns, np.full(1 + len(outside), pooled))
        values = np.concatenate([values, [-1], np.ones(len(outside))])
    return last[last >= 0], sparse.csr_array((values, (rows, columns)), (count, (last >= 0).sum()))


def bipartite(forward: Sparse, backward: Sparse | None = None) -> Sparse:
    """Return the graph of a table's rows and then its columns, joined by the filled cells."""
    height, width = forward.shape
    back = sparse.csr_array((width, height)) if backward is None else backward.T.tocsr()
    values = np.append(forward.data, back.data)
    targets = np.append(forward.indices + height, back.indices)
    starts = np.append(forward.indptr, forward.indptr[-1] + back.indptr[1:])
    graph = sparse.csr_array((values, targets, starts), (height + width,) * 2)
    graph.eliminate_zeros()
    return graph


def by_solving(matrix: SchurComplement, present: Mask) -> tuple[Integers, Sparse, bool]:
    """Return slots to leave out, a null vector that is 1 at each, and whether those are all.

    For a random z, the solution of S x = S z differs from z by a random null vector.
    """
    rng, found, batch = np.random.default_rng(0), [], 1
    while True:
        for z in rng.standard_normal((batch, len(present))) * present:
            found.append(z - matrix.solve(matrix @ (z * (matrix.weights > 0)), None, 1e-12))
        upper, order = linalg.qr(np.array(found), mode="r", pivoting=True)
        rank = int(np.count_nonzero(np.abs(upper.diagonal()) > _ZERO))
        if (complete := rank < len(found)) or 2 * len(found) * len(present) > _MOST_VALUES:
            break
        batch = len(found)
    null = np.zeros((len(present), rank))
    null[order] = linalg.solve_triangular(upper[:rank, :rank], upper[:rank]).T if rank else 0
    nearest = np.round(null * 2520) / 2520  # exact null vectors are ratios of small whole numbers
    null = np.where(np.abs(null - nearest) < _ZERO / 10, nearest, null)
    return order[:rank], sparse.csr_array(null), complete
