"""Minimise a quadratic plus the elastic-net penalty, exactly, by an active set.

With the signs fixed the problem is linear, so one Cholesky factor solves it however correlated
the columns are, where coordinate descent would crawl. Along a path the signs seldom change.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.linalg.constraints import Constraints
from glmkit.linalg.information import DenseInformation, Information

Solver: TypeAlias = Callable[[Floats], Floats]

_DAMPING = 1e-10  # lets dependent columns be active together; it slows a step but moves no optimum
_FIRM = 1e-6  # the same under constraints, since projecting a very long step would lose its digits


class Hessian(ABC):
    """The matrix H of the quadratic, which remembers the last system that it solved."""

    diagonal: Floats
    _latest: tuple[bytes, Solver] | None = None

    @abstractmethod
    def times(self, d: Floats) -> Floats: ...

    @abstractmethod
    def _solver(self, active: Mask, added: Floats) -> Solver: ...

    def solver(self, active: Mask, ridge: Floats) -> Solver:
        """Return the function that solves (H + diag(ridge)) x = r on the active columns."""
        key = active.tobytes() + ridge.tobytes()
        if self._latest is None or self._latest[0] != key:
            self._latest = key, self._solver(active, (ridge + _DAMPING * self.diagonal)[active])
        return self._latest[1]

    def inverse_diagonal(self, active: Mask, ridge: Floats) -> Floats:
        """Return the diagonal of the inverse of H + diag(ridge) on the active columns."""
        return self.solver(active, ridge)(np.eye(active.sum())).diagonal()


class SummedHessian(Hessian):
    def __init__(self, information: Information) -> None:
        self._information, self.diagonal = information, information.diagonal()

    def times(self, d: Floats) -> Floats:
        return self._information @ d

    def inverse_diagonal(self, active: Mask, ridge: Floats) -> Floats:
        matrix = self._information.plus_diagonal(ridge + _DAMPING * self.diagonal).restricted(
            active
        )
        factor = matrix.cholesky() or matrix.modified_cholesky()
        if not factor:
            return np.full(len(matrix), np.nan)
        return factor.inverse().of_columns(np.flatnonzero(ridge[active])).errors() ** 2

    def _solver(self, active: Mask, added: Floats) -> Solver:
        return _inverse(self._information.restricted(active).plus_diagonal(added))


class RowHessian(Hessian):
    """H = A'A, kept as A where that has fewer rows than columns."""

    def __init__(self, rows: Floats) -> None:
        self._rows, self.diagonal = rows, (rows**2).sum(axis=0)

    def times(self, d: Floats) -> Floats:
        return (self._rows @ d) @ self._rows

    def _solver(self, active: Mask, added: Floats) -> Solver:
        a = self._rows[:, active]
        if len(a) >= len(added):
            return _inverse(DenseInformation(a.T @ a).plus_diagonal(added))
        scaled = a / added  # Woodbury's identity
        inner = _inverse(DenseInformation(np.eye(len(a)) + scaled @ a.T))
        return lambda r: (r.T / added).T - scaled.T @ inner(scaled @ r)


def convex(information: Information, active: Mask) -> Information:
    """Return the matrix with negative curvature turned over, sparing the active block if it can."""
    damped = information.plus_diagonal(_DAMPING * information.diagonal() + 1e-300)
    return information if damped.cholesky() else information.made_definite(active)


def _inverse(matrix: Information) -> Solver:
    factor = matrix.cholesky() or matrix.modified_cholesky()
    return factor.solve if factor else lambda r: r * np.nan


def minimise(
    hessian: Hessian,
    centre: Floats,
    score: Floats,
    lasso: Floats,
    ridge: Floats,
    coords: Floats,
    constraints: Constraints | None = None,
) -> Floats:
    """Minimise d'Hd / 2 - score'd + lasso'|t| + ridge't^2 / 2, where d = t - centre.

    It starts from `coords`, which must meet any constraints.
    """
    if constraints:
        return _minimise_within(hessian, centre, score, lasso, ridge, coords, constraints)

    def slope_and_value(t: Floats) -> tuple[Floats, float]:
        pull = hessian.times(t - centre)
        value = (pull / 2 - score) @ (t - centre) + lasso @ np.abs(t) + ridge @ t**2 / 2
        return score - pull - ridge * t, float(value)

    possible, solved = (hessian.diagonal + ridge > 0) & np.isfinite(lasso), False
    for _ in range(100 + 10 * len(coords)):
        slope, value = slope_and_value(coords)
        active = possible & ((coords != 0) | (lasso == 0))
        excess = np.where(possible & ~active, np.abs(slope) / lasso - 1, 0)
        # A few at a time, since most of a crowd of correlated newcomers would leave again.
        best = np.argsort(-excess)[: 10 + active.sum() // 2]
        entering = np.isin(np.arange(len(coords)), best[excess[best] > 1e-9])
        signs = np.where(entering, np.sign(slope), np.sign(coords)) * (lasso > 0)
        while True:
            if solved and not entering.any():
                return coords
            chosen, step = active | entering, np.zeros(len(coords))
            step[chosen] = hessian.solver(chosen, ridge)((slope - lasso * signs)[chosen])
            if not (wrong := entering & (step * signs <= 0)).any():
                break
            entering &= ~wrong
        crossing = (coords + step) * signs < 0
        moved, solved = np.where(crossing, 0, coords + step), not crossing.any()
        if not (solved or slope_and_value(moved)[1] < value):  # stop where the first reaches zero
            shares = np.where(crossing, -coords / step, np.inf)
            moved = np.where(shares == shares.min(), 0, coords + shares.min() * step)
        coords = moved
    return coords


def _minimise_within(
    hessian: Hessian,
    centre: Floats,
    score: Floats,
    lasso: Floats,
    ridge: Floats,
    coords: Floats,
    constraints: Constraints,
) -> Floats:
    """Solve a quadratic program in one orthant, and go on to any that its multipliers favour."""

    def slope_at(t: Floats) -> Floats:
        return score - hessian.times(t - centre) - ridge * t

    signs, possible = np.sign(coords) * (lasso > 0), hessian.diagonal + ridge > 0
    for _ in range(100 + 10 * len(coords)):
        chosen = possible & ((signs != 0) | (lasso == 0))
        solve, signed = hessian.solver(chosen, ridge + _FIRM * hessian.diagonal), signs[chosen] != 0
        rows, limits = constraints.rows[:, chosen], -constraints.slack(coords * ~chosen)
        live, count = rows.any(axis=1), signed.sum()
        orthant = Constraints(
            np.vstack([rows[live], np.diag(signs[chosen])[signed]]),
            np.pad(limits[live], (0, count)),
            np.pad(constraints.equal[live], (0, count)),
        )
        slope = (slope_at(coords) - lasso * signs)[chosen]
        _, multipliers = orthant.nearest(coords[chosen] + solve(slope), solve)
        # The Lagrangian's step is short, and so is accurate.
        step = solve(slope + multipliers @ orthant.rows)
        point, _ = orthant.holding(multipliers != 0).nearest(coords[chosen] + step, solve)
        before, coords = coords, coords.copy()
        coords[chosen] = point
        coords[coords * signs < 0] = 0
        slope = slope_at(coords) + multipliers[: live.sum()] @ constraints.rows[live]
        wanted = possible & (coords == 0) & (lasso > 0) & (np.sign(slope) != signs)
        excess = np.where(wanted, np.abs(slope) / lasso - 1, 0)
        best = np.argsort(-excess)[: 10 + np.count_nonzero(coords) // 2]
        moved = hessian.diagonal @ (coords - before) ** 2 > 1e-14 * (hessian.diagonal @ coords**2)
        if not (len(entering := best[excess[best] > 1e-9]) or moved):
            break
        signs[entering] = np.sign(slope[entering])
    return coords
