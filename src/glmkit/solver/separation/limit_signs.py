"""Where a linear function c z goes as z runs out in the cone A z >= 0: +inf, -inf, or either.

It goes to +inf on every path just if c is a non-negative mix of the rows of A (Farkas). Each
answer rests on a certificate, that mix or a direction along which c falls, and one certificate
often settles many other functions.
"""

from __future__ import annotations

import numpy as np
from scipy.sparse.csgraph import connected_components

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.solver.separation.cone import ZERO, column_scale, normalized_rows, worst

_CLEAR = 1e-8  # a fall along a direction of length 1 that cannot be rounding
_CHUNK = 2048


def limits(a: Sparse, functionals: Sparse) -> Floats:
    """Return 0 for each row of `functionals` that is all zeros, and else +inf, -inf or NaN."""
    scale = column_scale(a)
    a, c = (a * scale).tocsc(), (functionals * scale).tocsc()
    group, total = groups(a), np.zeros(c.shape[0])
    # A column alone is a half-line, and there may be thousands, one for each level.
    alone = np.bincount(group)[group] == 1
    up, down = ((side * a > 0).sum(axis=0) > 0 for side in (1, -1))
    limit = np.where(up == down, np.nan, np.where(up, np.inf, -np.inf))
    single = c[:, alone].tocoo()
    with np.errstate(invalid="ignore"):
        np.add.at(total, single.row, np.sign(single.data) * limit[alone][single.col])
    for label in np.unique(group[~alone & (np.diff(c.indptr) > 0)]):
        columns = np.flatnonzero(group == label)
        (_, generators, _), (rows, unit, original) = distinct(a, columns), distinct(c, columns)
        with np.errstate(invalid="ignore"):  # inf - inf is rightly open
            total[rows] += _Cone(generators).limits(unit)[original]
    return total


def groups(a: Sparse) -> Integers:
    """The cone is a product of cones over the groups of columns that no row of A joins."""
    return connected_components(abs(a).T @ abs(a), directed=False)[1]


def distinct(matrix: Sparse, columns: Integers) -> tuple[Integers, Sparse, Integers]:
    """The rows not zero in these columns, their distinct directions, and which is whose."""
    part = matrix[:, columns]
    rows = np.unique(part.indices)
    unit = normalized_rows(part[rows])
    _, first, original = np.unique(keys(unit), return_index=True, return_inverse=True)
    return rows, unit[first], original


def keys(rows: Sparse) -> Floats:
    """Rows with one product with this irregular vector are equal."""
    return rows @ np.exp(2j * np.arange(1, rows.shape[1] + 1) ** 1.5)


class _Cone:
    """Works on a few rows of A at a time, and adds those that a direction offends."""

    def __init__(self, a: Sparse) -> None:
        self._a, (rows, k) = a, a.shape
        self._working: Integers = np.arange(0, rows, max(1, rows // (20 * k)))
        self._local: dict[bytes, Floats] = {}
        self._directions = np.empty((0, k))

    def limits(self, c: Sparse) -> Floats:
        known, asked = keys(self._a), keys(c)
        signs = np.where(
            np.isin(asked, known), np.inf, np.where(np.isin(-asked, known), -np.inf, 0.0)
        )
        pending = np.flatnonzero(signs == 0)
        for start in range(0, len(pending), _CHUNK):
            rows = pending[start : start + _CHUNK]
            signs[rows] = self._settle(c[rows].toarray())
        return signs

    def _settle(self, c: Floats) -> Floats:
        n, both = len(c), np.vstack([c, -c])
        mix, falls = np.zeros(2 * n, bool), (both @ self._directions.T < -_CLEAR).any(axis=1)

        def use(direction: Floats) -> int:
            """Mark all that fall along it, and keep it if that is more than one."""
            found = (both @ direction < -_CLEAR) & ~falls
            falls[found] = True
            if found.sum() > 1 or len(self._directions) < 8:
                self._directions = np.vstack([self._directions[-500:], direction])
            return int(found.sum())

        for side in (slice(n), slice(n, None)):  # one program can push many down at once
            while (pushed := self._decide(both[side][~falls[side]].sum(axis=0))).ndim == 1:
                if use(pushed) < 8:
                    break
        credit = 8  # trying a mix on the other rows pays in few dimensions only
        for row in range(2 * n):
            if not (mix[row] or falls[row] or mix[row - n]):
                if (found := self._decide(both[row])).ndim == 1:
                    falls[row] = True
                    use(found)
                    continue
                mix[row] = True
                if credit > 0:
                    rest = np.flatnonzero(~(mix | falls))
                    mixes = rest[are_mixes(found, both[rest])]
                    mix[mixes], credit = True, credit + len(mixes) // 8 - 1
        return np.where(mix[:n], np.inf, np.where(mix[n:], -np.inf, np.nan))

    def _decide(self, c: Floats) -> Floats:
        """A matrix of rows that c is a mix of, or else a direction along which c falls."""
        if not (length := np.linalg.norm(c)):
            return np.empty((0, len(c)))
        c = c / length
        while True:
            found = self._by_least_squares(c)
            if found.ndim == 1 and (margin := self._a @ found)[self._working].min() < -ZERO:
                found = self._by_linear_program(c)
                margin = self._a @ found.T
            if found.ndim == 2:
                return found
            offended = np.setdiff1d(np.flatnonzero(margin < -ZERO), self._working)
            if not len(offended):
                return found
            self._working = np.union1d(self._working, worst(offended, margin, 2 + len(c)))
            self._local.clear()

    def _by_least_squares(self, c: Floats) -> Floats:
        """Try the rows that use no column beyond c's. The caller checks any direction."""
        from scipy.optimize import nnls  # slow to import

        columns = c != 0
        if (key := columns.tobytes()) not in self._local:
            rows = self._a[self._working]
            self._local[key] = rows[abs(rows) @ ~columns == 0][:, columns].toarray()
        rows = self._local[key]
        if not len(rows) or len(rows) * columns.sum() ** 2 > 3e7:
            return -c
        weights = nnls(rows.T, c[columns], maxiter=50 * sum(rows.shape))[0]
        # The distance that nnls reports is not used: on degenerate rows it can be far from true.
        residual = np.zeros(len(c))
        residual[columns] = weights @ rows - c[columns]
        if (distance := np.linalg.norm(residual)) > ZERO:
            return residual / distance if c @ residual < -distance * _CLEAR else -c
        support = np.zeros((np.count_nonzero(weights), len(c)))
        support[:, columns] = rows[weights > 0]
        return support

    def _by_linear_program(self, c: Floats) -> Floats:
        from scipy.optimize import linprog  # slow to import

        rows = self._a[self._working]
        tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
        result = linprog(c, -rows, np.zeros(rows.shape[0]), bounds=(-1, 1), options=tight)
        if result.x is None:  # no proof of a sign, so it stays open
            return np.zeros(len(c))
        if result.fun < -_CLEAR:
            return result.x / np.linalg.norm(result.x)
        return rows[result.ineqlin.marginals != 0].toarray()


def are_mixes(rows: Floats, c: Floats) -> Mask:
    weights = c @ np.linalg.pinv(rows)
    return (weights >= 0).all(axis=1) & (np.abs(weights @ rows - c).max(axis=1) <= ZERO)
