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
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from glmkit.arrays import Floats, Integers
from glmkit.jit import otherwise, would_save
from glmkit.linalg import sparse_stages

DENSE_LIMIT = 4_000  # rows of the corner
_UNANALYSED = 1_500  # and of one that is taken to be dense, to spare loading the kernels
_MOST_WORK = 4e9  # the sum of the squared lengths of the sparse columns
_STAGED_WORK = 2e7  # the same, up to which NumPy may list the pairs of their entries
_SAVED = 1e-8  # seconds that the kernels save on each unit of that work
_RESIDUAL, _ROUGH_RESIDUAL = 1e-10, 1e-5  # relative, at which conjugate gradients stop


def _kernels() -> ModuleType:
    from glmkit.linalg import sparse_kernels  # numba is slow to import

    return sparse_kernels


def _with_fill(starts: Integers, rows: Integers, leading: int) -> tuple[Integers, Integers]:
    return _kernels().fill_in(starts, rows, leading, _MOST_WORK)


def _before_fill(starts: Integers, rows: Integers, leading: int) -> tuple[Integers, Integers]:
    """Start the corner at the first column that fills in or is well filled, if it stays small."""
    lengths = np.diff(starts)
    dense = np.flatnonzero(lengths[leading:] > 16 + np.arange(len(lengths) - leading, 0, -1) // 8)
    split = min(sparse_stages.before_fill(starts, rows), *(leading + dense[:1]), len(lengths))
    if len(starts) - 1 - split > min(DENSE_LIMIT, _UNANALYSED):
        return _with_fill(starts, rows, leading)
    return starts[: split + 1], rows[: starts[split]]


_fill_in = otherwise(_before_fill)(_with_fill)


@otherwise(sparse_stages.multiply)
def _multiply(i: Integers, j: Integers, mirrored: int, values: Floats, vectors: Floats) -> Floats:
    return _kernels().multiply(i, j, mirrored, values, vectors)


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
            starts, rows = _fill_in(*given, leading)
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
        return _multiply(self.i, self.j, self.mirrored, entries, vectors).reshape(x.shape)

    def cholesky(self, entries: Floats) -> SparseCholesky | None:
        """Return the factor, or None unless the matrix is positive definite."""
        values = np.zeros(len(self.rows) + self.corner_size**2)
        values[self.positions] = entries
        would_save(_SAVED * self._work)
        if not self.run("eliminate", values):
            return None
        if self.corner_size and lapack.dpotrf(self.corner(values), 1, clean=0, overwrite_a=1)[1]:
            return None
        return SparseCholesky(self, entries, values)

    def run(self, step: str, *arguments: Any) -> Any:
        """Take a step of `Stages` on the sparse columns, by its kernel if that pays."""
        staged = self.exact and self._work <= _STAGED_WORK
        return (self._by_either if staged else self._by_kernel)(step, *arguments)

    def _by_kernel(self, step: str, *arguments: Any) -> Any:
        return getattr(_kernels(), step)(self.starts, self.rows, self.size, *arguments)

    def _by_stages(self, step: str, *arguments: Any) -> Any:
        return getattr(self._stages, step)(*arguments)

    _by_either = otherwise(_by_stages)(_by_kernel)

    @cached_property
    def _stages(self) -> sparse_stages.Stages:
        return sparse_stages.Stages(self.starts, self.rows, self.size)

    @cached_property
    def _work(self) -> float:
        return float(np.square(np.diff(self.starts), dtype=float).sum())

    @cached_property
    def positions(self) -> Integers:
        """Where each of the matrix's entries lies among the factor's values."""
        lower = np.maximum(self.i, self.j), np.minimum(self.i, self.j)
        return self.run("locate", *lower)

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
        pattern.run("invert", self.values, inverse)
        return inverse[pattern.positions]

    def _substituted(self, b: Floats) -> Floats:
        pattern, x = self.pattern, np.array(b, order="C", ndmin=2)
        if len(self.values) == pattern.size:
            return b / self.values**2
        pattern.run("forward", self.values, x)
        self._through_corner(x, transposed=False)
        return self._backward(x).reshape(b.shape)

    def _backward(self, x: Floats) -> Floats:
        self._through_corner(x, transposed=True)
        self.pattern.run("backward", self.values, x)
        return x

    def _through_corner(self, x: Floats, transposed: bool) -> None:
        if (size := self.pattern.corner_size) and len(x):
            corner, tail = self.pattern.corner(self.values), x[:, -size:]
            tail[:] = blas.dtrsm(1.0, corner, tail.T, lower=1, trans_a=transposed).T
