"""The columns that the solver works in: those of X, with the nearly dependent ones replaced.

A column that is almost a combination of earlier ones is replaced by its residual on them,
computed row by row. That gains what a QR factorisation would, for the price of those columns
alone, and every other column keeps its fast product.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.design.bordered import Apart, Bordered, Symmetric
from glmkit.design.matrix import Dense
from glmkit.sources.base import Block

_SMALL = 1 << 14  # entries; below this a dense product beats the overhead of a sparse one


@dataclass(frozen=True, eq=False)
class Basis:
    """X T: coordinates theta give the coefficients T theta."""

    coding: Sparse  # C in X = Z C
    columns: Integers  # the column of X that each basis vector stands for
    mixed: Mask  # the vectors that are combinations
    combinations: Floats  # their columns of T
    apart: Apart | None = None  # a factor whose block of the information is never written out

    @classmethod
    def plain(cls, coding: Sparse, columns: Integers, apart: Apart | None = None) -> Basis:
        none = np.zeros(len(columns), bool), np.empty((coding.shape[1], 0))
        return cls(coding, columns, *none, apart)

    def __len__(self) -> int:
        return len(self.columns)

    def coefficients(self, theta: Floats) -> Floats:
        """T theta, for a vector or for each column."""
        b = self.combinations @ theta[self.mixed]
        b[self.columns[~self.mixed]] += theta[~self.mixed]
        return b

    def coordinates(self, b: Floats) -> Floats:
        theta, t = b[self.columns], self.combinations[self.columns]
        if self.mixed.any():
            own = solve_triangular(t[self.mixed], theta[self.mixed])
            theta = theta - t @ own
            theta[self.mixed] = own
        return theta

    def replacing(self, which: Mask, combinations: Floats) -> Basis:
        mixed = self.mixed | which
        merged = np.empty((len(combinations), mixed.sum()))
        merged[:, self.mixed[mixed]] = self.combinations
        merged[:, which[mixed]] = combinations
        return replace(self, mixed=mixed, combinations=merged)

    def keeping(self, which: Mask) -> Basis:
        combinations = self.combinations[:, which[self.mixed]]
        return Basis(self.coding, self.columns[which], self.mixed[which], combinations, self.apart)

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
        if not self.combinations.shape[1]:
            return self._selection[0] @ theta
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

    def gather_bordered(self, sums: Bordered) -> Bordered:
        ours, slots, values, rest = self._around
        border = (rest @ sums.border[slots].T).T * values[:, None]
        return Bordered(ours, sums.own[slots] * values**2, border, rest @ (rest @ sums.corner).T)

    @cached_property
    def _around(self) -> tuple[Mask, Integers, Floats, Sparse | Floats]:
        """The factor's vectors, with the slot and value of each, and `gather` for the others."""
        assert self.apart is not None
        own = self.coding[self.apart.slots][:, self.columns].tocsc()
        ours, width = np.diff(own.indptr) > 0, self.coding.shape[0]
        others = np.r_[: self.apart.slots.start, self.apart.slots.stop : width]
        plain = self.coding[others][:, self.columns[~ours & ~self.mixed]].T
        both = sparse.block_diag([plain, sparse.eye_array(self.mixed.sum())], "csr")
        rest = both[np.argsort(np.argsort(self.mixed[~ours], kind="stable"))]
        return ours, own.indices, own.data, rest.toarray() if len(others) <= 64 else rest


class Working:
    """A block's Z, followed by the columns that a basis combines from it."""

    def __init__(self, block: Block, basis: Basis) -> None:
        self._width, self._apart = basis.coding.shape[0], basis.apart
        # A parameter shared by all rows needs only Z's constant.
        self._z = z = block.z if self._width > 1 else Dense(np.ones((1, len(block))))
        self._extra = np.array([z.times(b) for b in basis.extra]) if len(basis.extra) else None

    def times(self, b: Floats) -> Floats:
        eta = self._z.times(b[: self._width])
        return eta if self._extra is None else eta + b[self._width :] @ self._extra

    def transposed(self, u: Floats) -> Floats:
        dots = self._z.transposed(u)
        return dots if self._extra is None else np.concatenate([dots, self._extra @ u])

    def cross(self, other: Working, w: Floats) -> Symmetric:
        """self' W other."""
        if self._apart:
            return self._bordered(w, self._apart)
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

    def _bordered(self, w: Floats, apart: Apart) -> Bordered:
        gram = self._z.bordered(w, apart)
        if self._extra is None:
            return gram
        more = np.array([self.transposed(w * x) for x in self._extra]).T
        ours = np.append(gram.apart, np.zeros(len(self._extra), bool))
        corner = np.hstack(
            [np.vstack([gram.corner, more[~ours][: len(gram.corner)].T]), more[~ours]]
        )
        return Bordered(ours, gram.own, np.hstack([gram.border, more[ours]]), corner)


def gather_cross(left: Basis, right: Basis, sums: Symmetric) -> Symmetric:
    if isinstance(sums, Bordered):
        return left.gather_bordered(sums)
    return right.gather(left.gather(sums).T).T
