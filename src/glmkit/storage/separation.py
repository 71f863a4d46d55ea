"""State the limits of a separated fit without the rows on the edge of the separated region.

The coefficients run to infinity within a cone A z >= 0, where each row of A is a row of the data.
Any inequality that holds on that cone can stand in for them. It gives a wider cone, so a limit that
it decides is right, and the others are left open.
"""

from __future__ import annotations

import hashlib
from dataclasses import replace

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.model.estimate import Estimate
from glmkit.model.predictors import LinearPredictors
from glmkit.solver.rank import NullSpace
from glmkit.solver.separation.detect import Separation

_FEW = 10  # rows that are not separated, whose shared values the free directions could give back
_BISECTIONS = 7  # of half a turn, so that a bound stops up to 1.4 degrees short of the edge
_COLUMNS, _BOUNDS = 50, 1000  # the most in one set of rows, and the most bounds that are sought


def without_edge_rows(estimate: Estimate) -> Estimate:
    """Return the estimate with constraints that are not rows, and the same signed infinities."""
    if not (separation := estimate.solution.separation):
        return estimate
    a, free, numeric = separation.constraints, separation.free, _numeric(estimate.predictors)
    entries = abs(free.directions).T
    has_numeric, has_other = entries @ numeric > 0, entries @ ~numeric > 0
    if estimate.nobs - separation.count < _FEW and (has_numeric & has_other).sum() > 1:
        free, bounds = _coordinates(np.flatnonzero(entries.sum(axis=0)), len(numeric)), []
    else:
        # A factor, a column of two values or a direction on its own tells nothing of a row.
        group = connected_components(abs(a).T @ abs(a), directed=False)[1]
        graded = has_numeric & _has_several_sizes(a) & (np.bincount(group)[group] > 1)
        if not graded.any():
            return estimate
        private = abs(a) @ np.isin(group, group[graded]) > 0
        bounds = [_inner_bounds(replace(separation, constraints=a[private]), group, graded)]
        if (public := a[~private]).nnz:
            bounds.append(replace(separation, constraints=public).fewest_constraints())
    limits = separation.limits(functionals := estimate.coefficient_functionals())
    signed = np.isinf(limits)
    bounds.append(sparse.diags_array(np.sign(limits[signed])) @ free.project(functionals[signed]))
    wider = replace(separation, rounds=(), free=free, constraints=sparse.vstack(bounds, "csr"))
    solution = replace(estimate.solution, separation=wider)
    return replace(estimate, solution=solution, edge_rows_withheld=True)


def _numeric(predictors: LinearPredictors) -> Mask:
    """Tell which coefficients multiply something other than factors."""
    return ~predictors.without(
        term
        for term in predictors.terms
        if any(v.text not in predictors.designs[term.formula].factors for v in term.variables)
    )


def _coordinates(kept: Integers, count: int) -> NullSpace:
    return NullSpace(sparse.eye_array(count, format="csr")[:, kept], np.zeros(len(kept)))


def _has_several_sizes(a: Sparse) -> Mask:
    """Tell which columns have entries, other than zeros, of more than one absolute value."""
    entries = abs(a).tocoo()
    smaller = entries.data < (1 - 1e-9) * entries.max(axis=0).toarray()[entries.col]
    return np.bincount(entries.col[smaller], minlength=a.shape[1]) > 0


def _inner_bounds(separation: Separation, group: Integers, graded: Mask) -> Sparse:
    """Turn from the centre of some rows towards each of their axes, as far as stays in the cone.

    The sets of rows are the groups that share no column, and the rows that use the same columns.
    """
    a = separation.constraints
    # Weights that a reader cannot know keep a centre and axes from giving back a few rows.
    rng = np.random.default_rng([*hashlib.sha256(a.data.tobytes()).digest()])
    pattern = a.astype(bool) @ rng.random(a.shape[1])
    sets = [*_sets(group[a.indices[a.indptr[:-1]]]), *_sets(pattern)]
    distinct = {(rows[0], len(rows)): rows for rows in sets}
    centres, axes = ([sparse.csr_array((0, a.shape[1]))] for _ in range(2))
    count = 0
    for rows in sorted(distinct.values(), key=len, reverse=True)[:_BOUNDS]:
        columns = np.unique((block := a[rows]).indices)
        if len(rows) > max(1, graded[columns].sum()) and len(columns) <= _COLUMNS:
            centre, across = _centre_and_axes(block[:, columns].toarray(), rng)
            placing = sparse.eye_array(a.shape[1], format="csr")[columns]
            axes.append(sparse.csr_array(np.vstack([across, -across, 0 * centre])) @ placing)
            centres.append(sparse.csr_array(np.tile(centre, (2 * len(across) + 1, 1))) @ placing)
            if (count := count + 2 * len(across)) > _BOUNDS:
                break
    start, towards = sparse.vstack(centres, "csr"), sparse.vstack(axes, "csr")

    def turned(angle: Floats) -> Sparse:
        cos, sin = sparse.diags_array(np.cos(angle)), sparse.diags_array(np.sin(angle))
        return sparse.csr_array(cos @ start + sin @ towards)

    cone = replace(separation, free=_coordinates(np.arange(a.shape[1]), a.shape[1]))
    angle = np.zeros(start.shape[0])
    for step in np.pi / 2 ** np.arange(1, _BISECTIONS + 1):
        angle += step * (cone.limits(turned(angle + step)) == np.inf)
    return turned(angle)


def _sets(labels: Floats | Integers) -> list[Integers]:
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _centre_and_axes(rows: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return a positive mix of the rows, and the axes at right angles to it once they are white."""
    u, s, v = np.linalg.svd(rows * rng.uniform(1, 2, (len(rows), 1)), full_matrices=False)
    rank = np.count_nonzero(s > 1e-9 * s[0])
    centre, unwhiten = rng.uniform(1, 2, len(rows)) @ u[:, :rank], s[:rank, None] * v[:rank]
    centre /= np.linalg.norm(centre)
    unwhiten /= s[0]
    return centre @ unwhiten, linalg.null_space(centre[None]).T @ unwhiten
