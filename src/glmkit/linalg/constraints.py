"""Linear constraints A b >= c, of which some may be equalities, and projection onto them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats, Integers, Mask, unit_scale
from glmkit.linalg.covariance import Covariance
from glmkit.linalg.implicit import ImplicitCovariance

_DEPENDENT = 1e-11  # a pivot, among rows of about unit length


class Projection(NamedTuple):
    point: Floats
    multipliers: Floats  # Lagrange's, with zeros for the rows that do not bind


class Face(NamedTuple):
    """The points at which some rows are equalities: b[held] = origin + slopes @ b[free]."""

    held: Integers
    free: Integers  # the other columns that the rows involve
    origin: Floats
    slopes: Floats
    independent: Integers  # rows that imply the others

    def placed(self, b: Floats) -> Floats:
        """Return `b` with the held coefficients set from the others."""
        b = b.copy()
        b[self.held] = self.origin + self.slopes @ b[self.free]
        return b


@dataclass(frozen=True, eq=False)
class Constraints:
    """The set of b with rows @ b >= limits, and with equality in the rows that are `equal`."""

    rows: Floats
    limits: Floats
    equal: Mask

    @classmethod
    def of(cls, rows: Floats, limits: Floats, equal: Mask) -> Constraints:
        """Return the constraints with each row scaled, by a power of two, to a size near 1."""
        scale = unit_scale(np.abs(rows).max(axis=1, initial=0))
        return cls(rows * scale[:, None], limits * scale, equal)

    def __len__(self) -> int:
        return len(self.limits)

    def take(self, which: Mask | Integers) -> Constraints:
        return Constraints(self.rows[which], self.limits[which], self.equal[which])

    def holding(self, which: Mask) -> Constraints:
        """Return the constraints with these rows as equalities too."""
        return replace(self, equal=self.equal | which)

    def slack(self, b: Floats) -> Floats:
        return self.rows @ b - self.limits

    def allow(self, b: Floats) -> bool:
        """Tell whether `b` meets every constraint, but for rounding."""
        return bool((self.shortfall(b) <= self.rounding(b)).all())

    def shortfall(self, b: Floats) -> Floats:
        """Return by how much `b` violates each row, which is negative if it has room."""
        slack = self.slack(b)
        return np.where(self.equal, np.abs(slack), -slack)

    def rounding(self, b: Floats) -> Floats:
        return 1e-13 * (np.abs(self.rows) @ np.abs(b) + np.abs(self.limits))

    def with_rows(self, rows: Floats, origin: Floats | None = None) -> Constraints:
        """Return these in other coordinates, given the rows there. Rows that vanish are left out.

        `origin` is the point at which those coordinates are zero.
        """
        limits = self.limits if origin is None else -self.slack(origin)
        return Constraints.of(rows, limits, self.equal).take(
            np.abs(rows).max(axis=1, initial=0) > 1e-14
        )

    def among(self, columns: Mask) -> Constraints:
        """Return the constraints that are left when the other coefficients are zero."""
        left = np.flatnonzero(self.rows[:, columns].any(axis=1))
        return replace(self, rows=self.rows * columns).take(left)

    def confined_to(self, columns: Integers) -> Constraints:
        """Return the constraints that involve no other coefficients than these."""
        return self.take(np.count_nonzero(np.delete(self.rows, columns, axis=1), axis=1) == 0)

    def padded(self, count: int) -> Constraints:
        """Return the constraints on `count` coordinates, of which the added ones are free."""
        return replace(self, rows=np.pad(self.rows, [(0, 0), (0, count - self.rows.shape[1])]))

    @property
    def rank(self) -> int:
        return len(self.face.held)

    def rank_with(self, rows: Floats) -> int:
        """Return the rank of these rows together with the constraints' own."""
        both = np.vstack([self.rows, rows])
        return Constraints.of(both, np.zeros(len(both)), np.ones(len(both), bool)).rank

    @cached_property
    def face(self) -> Face:
        """The face on which every row is an equality. Bounds and ties hold exactly on it."""
        return self.face_holding([])

    def face_holding(self, preferred: list[int]) -> Face:
        """Return that face, on which these coefficients are the first choice for being held."""
        involved = np.flatnonzero(self.rows.any(axis=0))
        if not len(involved):
            return Face(involved, involved, np.empty(0), np.empty((0, 0)), involved)
        weights = np.where(np.isin(involved, preferred), 2.0**40, 1)
        upper, order = linalg.qr(self.rows[:, involved] * weights, mode="r", pivoting=True)
        rank = np.count_nonzero(
            np.abs(upper.diagonal()) > _DEPENDENT * weights[order[: min(upper.shape)]]
        )
        held, free = np.split(involved[order], [rank])
        independent = linalg.qr(self.rows[:, held].T, mode="r", pivoting=True)[1][:rank]
        a, c = self.rows[independent], self.limits[independent]
        solved = np.linalg.solve(a[:, held], np.column_stack([c, -a[:, free]])) + 0.0
        return Face(held, free, solved[:, 0], solved[:, 1:], independent)

    def nearest(self, b: Floats, solve: Callable[[Floats], Floats] = np.copy) -> Projection:
        """Return the feasible point nearest to `b`, in the metric H of which `solve` is H^-1.

        Rows join the problem only once they are violated, since most never are.
        """
        point, multipliers, slack = b, np.zeros(len(self)), self.slack(b)
        working, violated = np.zeros(len(self), bool), self.equal | (slack < 0)
        while violated.any():
            working |= violated
            involved = np.flatnonzero(self.rows[working].any(axis=0))
            a, units = self.rows[np.ix_(working, involved)], np.zeros((len(b), len(involved)))
            units[involved] = np.eye(len(involved))
            inverse = solve(units)
            if not (np.isfinite(inverse).all() and np.isfinite(slack).all()):
                return Projection(b * np.nan, multipliers)
            g = a @ _root(inverse[involved])
            multipliers[working] = _least_distance(g, -slack[working], self.equal[working])
            point = b + inverse @ (multipliers[working] @ a)
            point = self.take(self.equal | (multipliers != 0)).face.placed(point)
            violated = ~working & (self.slack(point) < 0)
        return Projection(point, multipliers)

    def conditioned(self, covariance: Covariance) -> Covariance:
        """Return the covariance given that every row is an equality.

        The rows must not involve the levels of an absorbed factor.
        """
        if not (self.rank and covariance.available):
            return covariance
        if isinstance(covariance, ImplicitCovariance):
            found = covariance.embedded(self.conditioned, np.arange(len(covariance)))
            assert isinstance(found, ImplicitCovariance)
            return ImplicitCovariance(found.shared, covariance.rank - self.rank, found.deferred)
        face, factor = self.face, covariance.factor
        moves = factor[face.held] - face.slopes @ factor[face.free]
        touched = moves.any(axis=0)
        null = np.linalg.qr(moves[:, touched].T, "complete").Q[:, self.rank :]
        factor = np.hstack([factor[:, touched] @ null, factor[:, ~touched]])
        factor[face.held] = face.slopes @ factor[face.free]
        return replace(covariance, factor=factor)


def _root(matrix: Floats) -> Floats:
    """Return a factor of a positive definite matrix, even if rounding has made it singular."""
    norms = np.sqrt(np.abs(matrix.diagonal()))
    values, vectors = np.linalg.eigh(matrix / norms / norms[:, None])
    return norms[:, None] * vectors * np.sqrt(np.maximum(values, 1e-16))


def _least_distance(g: Floats, h: Floats, equal: Mask) -> Floats:
    """Return the multipliers of the shortest x with G x >= h (Lawson and Hanson, 1974, ch. 23)."""
    from scipy.optimize import nnls  # slow to import

    norms, multipliers = np.linalg.norm(g, axis=1), np.zeros(len(h))
    g, h = g / norms[:, None], h / norms
    if not (size := np.where(equal, np.abs(h), h).max()) > 0:
        return multipliers
    both = np.column_stack([g, h / size])
    both = np.vstack([both, -both[equal]])
    both[:, -1] -= 1e-12  # so that rounding cannot make dependent rows contradict each other
    weights, _ = nnls(both.T, np.eye(both.shape[1])[-1], maxiter=50 * len(both))
    binding = equal | (weights[: len(h)] > 0)
    inverse = np.linalg.pinv(g[binding], 1e-13)
    multipliers[binding] = inverse @ h[binding] @ inverse
    return multipliers / norms
