"""The columns that the solver works in: those of X, with the nearly dependent ones replaced.

A column that is almost a combination of earlier ones is replaced by its residual on them,
computed row by row. That gains what a QR factorisation would, for the price of those columns
alone, and every other column keeps its fast product.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.design.matrix import Dense
from glmkit.sources.base import Block

_SMALL = 1 << 14  # entries; below this a dense product beats the overhead of a sparse one


@dataclass(frozen=True, eq=False)
class Basis:
    """X T, for an upper triangular T: coordinates theta give the coefficients T theta."""

    coding: Sparse  # C in X = Z C
    columns: Integers  # the column of X that each basis vector stands for
    mixed: Mask  # the vectors that are combinations
    combinations: Floats  # their columns of T

    @classmethod
    def plain(cls, coding: Sparse, columns: Integers) -> Basis:
        return cls(coding, columns, np.zeros(len(columns), bool), np.empty((coding.shape[1], 0)))

    def __len__(self) -> int:
        return len(self.columns)

    def coefficients(self, theta: Floats) -> Floats:
        """T theta, for a vector or for each column."""
        b = self.combinations @ theta[self.mixed]
        b[self.columns[~self.mixed]] += theta[~self.mixed]
        return b

    def coordinates(self, b: Floats) -> Floats:
        if not self.mixed.any():
            return b[self.columns]
        return solve_triangular(self.coefficients(np.eye(len(self)))[self.columns], b[self.columns])

    def replacing(self, which: Mask, combinations: Floats) -> Basis:
        mixed = self.mixed | which
        merged = np.empty((len(combinations), mixed.sum()))
        merged[:, self.mixed[mixed]] = self.combinations
        merged[:, which[mixed]] = combinations
        return replace(self, mixed=mixed, combinations=merged)

    def keeping(self, which: Mask) -> Basis:
        combinations = self.combinations[:, which[self.mixed]]
        return Basis(self.coding, self.columns[which], self.mixed[which], combinations)

    @cached_property
    def extra(self) -> Floats:
        """The combinations as coefficients of Z, one to a row."""
        if not self.mixed.any():
            return np.empty((0, self.coding.shape[0]))
        return np.ascontiguousarray((self.coding @ self.combinations).T)

    @cached_property
    def _selection(self) -> tuple[Sparse | Floats, Sparse | Floats]:
        small = np.prod(self.coding.shape) <= _SMALL
        selection = (self.coding.toarray() if small else self.coding)[:, self.columns[~self.mixed]]
        return selection, selection.T

    def spread(self, theta: Floats) -> Floats:
        """Coordinates as coefficients of a `Working` matrix."""
        return np.concatenate([self._selection[0] @ theta[~self.mixed], theta[self.mixed]])

    def gather(self, sums: Floats) -> Floats:
        """Sums over a `Working` matrix, along the first axis, as sums over the basis."""
        width = self.coding.shape[0]
        plain = self._selection[1] @ sums[:width]
        if len(sums) == width:
            return plain
        out = np.empty((len(self), *sums.shape[1:]))
        out[~self.mixed], out[self.mixed] = plain, sums[width:]
        return out


class Working:
    """A block's Z, followed by the columns that a basis combines from it."""

    def __init__(self, block: Block, basis: Basis) -> None:
        self._width = basis.coding.shape[0]
        # A parameter shared by all rows needs only Z's constant.
        self._z = z = block.z if self._width > 1 else Dense(np.ones((1, len(block))))
        self._extra = np.array([z.times(b) for b in basis.extra]) if len(basis.extra) else None

    def times(self, b: Floats) -> Floats:
        eta = self._z.times(b[: self._width])
        return eta if self._extra is None else eta + b[self._width :] @ self._extra

    def transposed(self, u: Floats) -> Floats:
        dots = self._z.transposed(u)
        return dots if self._extra is None else np.concatenate([dots, self._extra @ u])

    def cross(self, other: Working, w: Floats) -> Floats:
        """self' W other."""
        if self._width == 1:
            return other.transposed(w)[None]
        if other._width == 1:
            return self.transposed(w)[:, None]
        out = self._z.gram(w)
        if self._extra is not None:
            out = np.vstack([out, [self._z.transposed(w * x) for x in self._extra]])
        if other._extra is not None:
            out = np.column_stack([out, *(self.transposed(w * x) for x in other._extra)])
        return out


def gather_cross(left: Basis, right: Basis, sums: Floats) -> Floats:
    return right.gather(left.gather(sums).T).T
