"""Cholesky factors of sparse matrices that share one pattern, and their selected inverses.

The leading columns are sparse. Once they have filled in, the rest is a dense corner for LAPACK.
If that corner would be too large, the factor is incomplete: it keeps the matrix's own pattern,
preconditions conjugate gradients, and only approximates the determinant and the inverse.

Vectors lie along the last axis.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from glmkit.arrays import Floats, Integers

DENSE_LIMIT = 4_000  # rows of the corner
_MOST_WORK = 4e9  # the sum of the squared lengths of the sparse columns
_RESIDUAL, _ROUGH_RESIDUAL = 1e-10, 1e-5  # relative, at which conjugate gradients stop


def _kernels() -> ModuleType:
    from glmkit.linalg import sparse_kernels  # numba is slow to import

    return sparse_kernels


@dataclass(frozen=True, eq=False)
class SparsePattern:
    """Where a symmetric matrix's entries are, and where its factor's are stored.

    The factor's values are its sparse columns in order, each with its diagonal first, and then the
    dense corner by columns.
    """

    size: int
    i: Integers  # the row of each of the matrix's entries
    j: Integers  # and its column
    mirrored: int  # the entries from here on also stand for their transposes
    starts: Integers  # of each sparse column of the factor
    rows: Integers
    exact: bool

    @classmethod
    def of(
        cls, size: int, i: Integers, j: Integers, mirrored: int, leading: int, exact: bool = True
    ) -> SparsePattern:
        """Analyse a pattern, of which at least the `leading` columns are to stay sparse."""
        if len(i) == size:
            return cls(size, i, j, mirrored, np.arange(size + 1), np.arange(size, dtype="i4"), True)
        entries = np.ones(len(i), bool), (np.maximum(i, j), np.minimum(i, j))
        lower = sparse.csc_array(entries, (size, size))
        lower.sum_duplicates()
        given = lower.indptr.astype(np.int64), lower.indices.astype(np.int32)
        if exact:
            starts, rows = _kernels().fill_in(*given, leading, _MOST_WORK)
            if size + 1 - len(starts) <= DENSE_LIMIT:
                return cls(size, i, j, mirrored, starts, rows, True)
        return cls(size, i, j, mirrored, *given, False)

    @property
    def corner_size(self) -> int:
        return self.size + 1 - len(self.starts)

    def corner(self, values: Floats) -> Floats:
        """Return a view of the dense corner, in Fortran's order."""
        return values[len(self.rows) :].reshape(self.corner_size, self.corner_size).T

    def multiply(self, entries: Floats, x: Floats) -> Floats:
        if len(entries) == self.size == self.mirrored and self._in_order:
            return entries * x
        vectors = np.ascontiguousarray(x).reshape(-1, self.size)
        return _kernels().multiply(self.i, self.j, self.mirrored, entries, vectors).reshape(x.shape)

    def cholesky(self, entries: Floats) -> SparseCholesky | None:
        """Return the factor, or None unless the matrix is positive definite."""
        values = np.zeros(len(self.rows) + self.corner_size**2)
        values[self.positions] = entries
        if not _kernels().eliminate(self.starts, self.rows, self.size, values):
            return None
        if self.corner_size and lapack.dpotrf(self.corner(values), 1, clean=0, overwrite_a=1)[1]:
            return None
        return SparseCholesky(self, entries, values)

    @cached_property
    def positions(self) -> Integers:
        """Where each of the matrix's entries lies among the factor's values."""
        lower = np.maximum(self.i, self.j), np.minimum(self.i, self.j)
        return _kernels().locate(self.starts, self.rows, self.size, *lower)

    @cached_property
    def diagonal(self) -> Integers:
        """Which of the matrix's entries is each one of its diagonal."""
        found = np.flatnonzero(self.i[: self.mirrored] == self.j[: self.mirrored])
        return found[np.argsort(self.i[found], kind="stable")]

    @cached_property
    def _in_order(self) -> bool:
        return bool((self.diagonal == np.arange(self.size)).all())


@dataclass(frozen=True, eq=False)
class SparseCholesky:
    """A = L L'."""

    pattern: SparsePattern
    entries: Floats  # of A
    values: Floats  # of L

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.values[self.pattern.positions[self.pattern.diagonal]]).sum())

    def solve(self, b: Floats, rough: bool = False) -> Floats:
        """Return A^-1 b; if `rough`, perhaps to only five digits."""
        if self.pattern.exact:
            return self._substituted(b)
        from scipy.sparse.linalg import LinearOperator, cg  # slow to import

        shape = self.pattern.size, self.pattern.size
        a = LinearOperator(shape, lambda x: self.pattern.multiply(self.entries, x), dtype=float)
        near = LinearOperator(shape, self._substituted, dtype=float)
        residual = _ROUGH_RESIDUAL if rough else _RESIDUAL
        found = [cg(a, x, rtol=residual, M=near)[0] for x in b.reshape(-1, shape[0])]
        return np.reshape(found, b.shape)

    def correlated(self, noise: Floats) -> Floats:
        """Return L'^-1 times standard normal noise, whose covariance is then A^-1."""
        return self._backward(np.array(noise, order="C", ndmin=2)).reshape(noise.shape)

    @cached_property
    def selected_inverse(self) -> Floats:
        """The entries of A^-1 where A has them."""
        pattern, inverse = self.pattern, self.values.copy()
        if pattern.corner_size:
            lapack.dpotri(pattern.corner(inverse), 1, overwrite_c=1)
        _kernels().invert(pattern.starts, pattern.rows, pattern.size, self.values, inverse)
        return inverse[pattern.positions]

    def _substituted(self, b: Floats) -> Floats:
        pattern, x = self.pattern, np.array(b, order="C", ndmin=2)
        if len(self.values) == pattern.size:
            return b / self.values**2
        _kernels().forward(pattern.starts, pattern.rows, self.values, x)
        self._through_corner(x, transposed=False)
        return self._backward(x).reshape(b.shape)

    def _backward(self, x: Floats) -> Floats:
        self._through_corner(x, transposed=True)
        _kernels().backward(self.pattern.starts, self.pattern.rows, self.values, x)
        return x

    def _through_corner(self, x: Floats, transposed: bool) -> None:
        if (size := self.pattern.corner_size) and len(x):
            corner, tail = self.pattern.corner(self.values), x[:, -size:]
            tail[:] = blas.dtrsm(1.0, corner, tail.T, lower=1, trans_a=transposed).T
