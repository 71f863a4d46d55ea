"""Minimise a quadratic plus the elastic-net penalty, exactly, by an active set.

With the signs fixed the problem is linear, so one Cholesky factor solves it however correlated
the columns are, where coordinate descent would crawl. Along a path the signs seldom change.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.solver.cholesky import Cholesky

Solver: TypeAlias = Callable[[Floats], Floats]

_DAMPING = 1e-10  # lets dependent columns be active together; it slows a step but moves no optimum


class Hessian:
    """H itself or, where there are fewer rows than columns, the rows A of H = A'A."""

    def __init__(self, matrix: Floats, as_rows: bool) -> None:
        self._matrix, self._as_rows = matrix, as_rows
        self.diagonal = (matrix**2).sum(axis=0) if as_rows else matrix.diagonal()
        self._latest: tuple[bytes, Solver] | None = None

    def times(self, d: Floats) -> Floats:
        return (self._matrix @ d) @ self._matrix if self._as_rows else self._matrix @ d

    def solver(self, active: Mask, ridge: Floats) -> Solver:
        """For (H + diag(ridge)) x = r, on the active columns."""
        key = active.tobytes() + ridge.tobytes()
        if self._latest is None or self._latest[0] != key:
            self._latest = key, self._factor(active, (ridge + _DAMPING * self.diagonal)[active])
        return self._latest[1]

    def _factor(self, active: Mask, added: Floats) -> Solver:
        a = self._matrix[:, active]
        if self._as_rows and len(a) < len(added):  # Woodbury's identity
            scaled = a / added
            inner = _inverse(np.eye(len(a)) + scaled @ a.T)
            return lambda r: (r.T / added).T - scaled.T @ inner(scaled @ r)
        square = a.T @ a if self._as_rows else a[active]
        square[np.diag_indices(len(square))] += added
        return _inverse(square)


def convex(matrix: Floats, active: Mask) -> Floats:
    """With negative curvature turned over, and the active block left alone if it has none."""
    if Cholesky.of(matrix + np.diag(_DAMPING * matrix.diagonal() + 1e-300)):
        return matrix
    inner, outer, matrix = np.ix_(active, active), np.ix_(~active, ~active), matrix.copy()
    matrix[inner], cross = _absolute(matrix[inner]), matrix[np.ix_(active, ~active)]
    explained = cross.T @ _inverse(matrix[inner])(cross)
    matrix[outer] = explained + _absolute(matrix[outer] - explained)
    return matrix


def _absolute(matrix: Floats) -> Floats:
    if not (len(matrix) and (factor := Cholesky.of(matrix) or Cholesky.modified(matrix))):
        return matrix
    root = factor.lower * factor.norms[:, None]
    return root @ root.T


def _inverse(matrix: Floats) -> Solver:
    factor = Cholesky.of(matrix) or Cholesky.modified(matrix)
    return factor.solve if factor else lambda r: r * np.nan


def minimise(
    hessian: Hessian, centre: Floats, score: Floats, lasso: Floats, ridge: Floats, theta: Floats
) -> Floats:
    """Of d'Hd / 2 - score'd + lasso'|t| + ridge't^2 / 2, where d = t - centre, from t = theta."""

    def slope_and_value(t: Floats) -> tuple[Floats, float]:
        bend = hessian.times(t - centre)
        value = (bend / 2 - score) @ (t - centre) + lasso @ np.abs(t) + ridge @ t**2 / 2
        return score - bend - ridge * t, float(value)

    possible, solved = (hessian.diagonal + ridge > 0) & np.isfinite(lasso), False
    for _ in range(100 + 10 * len(theta)):
        slope, value = slope_and_value(theta)
        active = possible & ((theta != 0) | (lasso == 0))
        excess = np.where(possible & ~active, np.abs(slope) / lasso - 1, 0)
        # A few at a time, since most of a crowd of correlated newcomers would leave again.
        best = np.argsort(-excess)[: 10 + active.sum() // 2]
        entering = np.isin(np.arange(len(theta)), best[excess[best] > 1e-9])
        signs = np.where(entering, np.sign(slope), np.sign(theta)) * (lasso > 0)
        while True:
            if solved and not entering.any():
                return theta
            chosen, step = active | entering, np.zeros(len(theta))
            step[chosen] = hessian.solver(chosen, ridge)((slope - lasso * signs)[chosen])
            if not (wrong := entering & (step * signs <= 0)).any():
                break
            entering &= ~wrong
        crossing = (theta + step) * signs < 0
        moved, solved = np.where(crossing, 0, theta + step), not crossing.any()
        if not (solved or slope_and_value(moved)[1] < value):  # stop where the first reaches zero
            shares = np.where(crossing, -theta / step, np.inf)
            moved = np.where(shares == shares.min(), 0, theta + shares.min() * step)
        theta = moved
    return theta
