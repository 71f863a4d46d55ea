"""The geometry of separation: the cone of directions z with A z >= 0.

Each row of A is a row of the data, signed so that raising A z improves its fit. Both routines
work on a few rows at a time and add those that the answer offends, so A may be very tall.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg, sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse, unit_scale

_ZERO = 1e-10  # for products of vectors of length 1


def separable(a: Sparse, guess: Floats) -> Mask:
    """The rows that some direction in the cone moves."""
    scale = _column_scale(a)
    a, z = _unit_rows(a * scale), guess / scale
    alive = np.diff(a.indptr) > 0
    working: Integers = np.empty(0, np.intp)
    while True:
        margin = np.where(alive, a @ z, np.inf)
        offended = np.setdiff1d(np.flatnonzero(margin <= _ZERO * np.linalg.norm(z)), working)
        if not len(offended):
            return alive
        working = np.union1d(working, _worst(offended, margin, 200 + 4 * len(z)))
        z, moved = _move_most(a[working])
        if not moved.all():
            # No direction moves these rows, so the cone lies in their null space.
            inside = linalg.null_space(
                linalg.qr(a[working[~moved]].toarray(), mode="r")[0][: len(z)], 1e-11
            )
            inside[np.abs(inside) < 1e-14] = 0
            a = a @ sparse.csr_array(inside)
            a.data[np.abs(a.data) < _ZERO] = 0
            a.eliminate_zeros()
            a, z, working = _unit_rows(a), z @ inside, working[:0]
            alive = np.diff(a.indptr) > 0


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


def limits(a: Sparse, functionals: Sparse) -> Floats:
    """For each non-zero row c, where c z goes as z runs out in the cone: +inf, -inf or NaN.

    It goes to +inf on every path just if c is a non-negative mix of rows of A (Farkas).
    """
    scale = _column_scale(a)
    a = _unit_rows(a * scale)
    working: Integers = np.unique(np.linspace(0, a.shape[0] - 1, 8 * a.shape[1]).astype(np.intp))
    signs = []
    for start in range(0, functionals.shape[0], 2048):
        c = _unit_rows(functionals[start : start + 2048] * scale).toarray()
        c, original = np.unique(c, axis=0, return_inverse=True)
        # For c and for -c: 1 once it is shown to be a mix, -1 once it is shown not to be.
        both, known = np.vstack([c, -c]), np.zeros(2 * len(c))
        for row in range(len(both)):
            if known[row] == 0:
                support, witness, working = _decide(a, both[row], working)
                unknown = np.flatnonzero(known == 0)
                if witness is None:
                    mixes = np.append(unknown[_mixes(a[support].toarray(), both[unknown])], row)
                    known[mixes], known[(mixes + len(c)) % len(both)] = 1, -1
                else:
                    known[unknown[both[unknown] @ witness < -1e-8]] = known[row] = -1
        rises, falls = known.reshape(2, -1) > 0
        signs.append(np.where(rises, np.inf, np.where(falls, -np.inf, np.nan))[original])
    return np.concatenate(signs) if signs else np.empty(0)


def _decide(a: Sparse, c: Floats, working: Integers) -> tuple[Integers, Floats | None, Integers]:
    """The rows of A that c is a mix of, or else a direction of the cone along which c falls."""
    from scipy.optimize import nnls  # slow to import

    while True:
        rows = a[working].toarray()
        mix, distance = nnls(rows.T, c, maxiter=50 * sum(rows.shape))
        if distance <= _ZERO:
            return working[mix > 0], None, working
        witness = (mix @ rows - c) / distance
        margin = a @ witness
        offended = np.setdiff1d(np.flatnonzero(margin < -_ZERO), working)
        if not len(offended):
            return working, witness, working
        working = np.union1d(working, _worst(offended, margin, 2 + len(c)))


def _mixes(rows: Floats, c: Floats) -> Mask:
    mix = c @ np.linalg.pinv(rows)
    return (mix >= 0).all(axis=1) & (np.abs(mix @ rows - c).max(axis=1) <= _ZERO)


def _worst(offended: Integers, margin: Floats, count: int) -> Integers:
    """The most offended rows, one for each margin, since equal rows would add nothing."""
    _, first = np.unique(margin[offended], return_index=True)
    if len(first) < count:
        return np.union1d(offended[first], offended[:: max(1, len(offended) // count)])
    return offended[first[:count]]


def _column_scale(a: Sparse) -> Floats:
    return unit_scale(abs(a).max(axis=0).toarray().ravel())


def _unit_rows(a: Sparse) -> Sparse:
    a = a.tocsr()
    norms = np.sqrt((a * a).sum(axis=1))
    return sparse.csr_array(
        (a.data / np.repeat(norms, np.diff(a.indptr)), a.indices, a.indptr), a.shape
    )
