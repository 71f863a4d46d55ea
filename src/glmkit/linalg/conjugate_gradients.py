"""The preconditioned conjugate gradient method, for what is left once a factor is eliminated."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from glmkit.arrays import Floats, Mask, Sparse
from glmkit.jit import otherwise

_VANISHED = 1e-12  # a diagonal entry this small, beside its size before elimination, is zero


class Indefinite(Exception):
    """A direction of negative curvature was met."""


@dataclass(frozen=True, eq=False)
class SchurComplement:
    """S = A - T' diag(weights) T, which may be singular if what is solved for lies in its range."""

    parts: tuple[Floats, Any, Any]  # as the kernel `multiply` takes them
    weights: Floats  # the preconditioner: the inverse of the diagonal, or 0 for a column left out
    coarse: Floats  # (c, n): sums along which S is nearly singular, with unit curvature
    soft: Sparse | None = None  # (k, n): more such directions, which are sparse

    @classmethod
    def of(
        cls, sizes: Floats, between: Sparse | None, table: Sparse, weights: Floats, groups: Mask
    ) -> SchurComplement:
        """Return S on the columns that are in some group, each of which has a nearly free constant.

        A has `sizes` on its diagonal, and the entries of `between` on both sides of it.
        """
        diagonal, present = sizes.copy(), groups.any(axis=0)
        pairs, rows = _eliminate(table, weights, diagonal)
        if not (diagonal >= -_VANISHED * np.abs(sizes))[present].all():
            raise Indefinite
        if between is not None:
            more = between.row.astype(np.uint32), between.col.astype(np.uint32), between.data
            pairs = tuple(map(np.append, pairs, more))
        inverse = 1 / np.where(present & (diagonal > _VANISHED * sizes), diagonal, np.inf)
        parts = diagonal + np.bincount(rows[1], rows[2] ** 2, len(sizes)), pairs, rows
        sums = groups * (inverse > 0).astype(float)
        plain = cls(parts, inverse, sums[:0])
        values, vectors = np.linalg.eigh(sums @ (plain @ sums.T))
        sound = values > _VANISHED * sizes.sum()
        return replace(plain, coarse=(vectors[:, sound] / np.sqrt(values[sound])).T @ sums)

    def knowing(self, directions: Sparse, curvatures: Floats) -> SchurComplement:
        """Return S with a preconditioner that allows for some directions of little curvature."""
        scales = sparse.diags_array(np.where(curvatures > 0, curvatures, np.inf) ** -0.5)
        soft = scales @ directions @ sparse.diags_array((self.weights > 0) * 1.0)
        return replace(self, soft=soft) if soft.nnz else self

    @cached_property
    def _matrices(self) -> tuple[Sparse, Sparse, Sparse]:
        """Return P, U and U', for which S = P - U'U."""
        diagonal, (i, j, entries), (ends, where, scaled) = self.parts
        size = len(diagonal)
        upper = sparse.csr_array((entries, (i, j)), (size, size))
        u = sparse.csr_array((scaled, where, ends), (len(ends) - 1, size))
        return upper + upper.T + sparse.diags_array(diagonal), u, u.T

    def _by_matrices(self, x: Floats) -> Floats:
        p, u, transposed = self._matrices
        return p @ x - transposed @ (u @ x)

    @otherwise(_by_matrices)
    def __matmul__(self, x: Floats) -> Floats:
        """Return S x for an x that is zero in the columns left out, where the result is not."""
        from glmkit.linalg import schur_kernels

        vectors = np.array(x.T, order="C", ndmin=2, copy=None)
        out = np.empty(vectors.shape)
        for vector, product in zip(vectors, out, strict=True):
            schur_kernels.multiply(*self.parts, vector, product)
        return out.T.reshape(x.shape)

    def solve(
        self, b: Floats, start: Floats | None, tolerance: float, total: float | None = None
    ) -> Floats:
        """Return x with S x = b, to a relative error near `tolerance` in the norm of S.

        For a regression with this `total` sum of squares, that is relative to its residual.
        """
        x = np.zeros(len(b)) if start is None else start.copy()
        r = b.copy() if start is None else b - self @ x
        p, before, explained = np.zeros(len(b)), 1.0, float(x @ (b + r))
        soft = self.soft
        transposed: Any = None if soft is None else soft.T
        for _ in range(100 + 10 * len(b)):
            z = self.weights * r
            for along in self.coarse:
                z = blas.daxpy(along, z, a=along @ r)
            if soft is not None:
                z += transposed @ (soft @ r)
            size = explained if total is None else max(total - explained, 1e-10 * total)
            if not (error := float(r @ z)) > max(tolerance**2 * size, 1e-28 * explained):
                break
            p = blas.daxpy(p, z, a=error / before)
            if not (curvature := float(p @ (product := self @ p))) > 0:
                if error > 1e-16 * explained:
                    raise Indefinite
                break
            x = blas.daxpy(p, x, a=error / curvature)
            r = blas.daxpy(product, r, a=-error / curvature)
            before, explained = error, explained + error**2 / curvature
        return x


def _scaled_rows(table: Sparse, weights: Floats, diagonal: Floats) -> tuple[Any, Any]:
    """Do as the kernel `eliminate`, but keep the short rows as rows."""
    scaled = table.data * np.repeat(np.sqrt(weights), np.diff(table.indptr))
    diagonal -= np.bincount(table.indices, scaled**2, len(diagonal))
    pairs = np.empty(0, np.uint32), np.empty(0, np.uint32), np.empty(0)
    return pairs, (table.indptr.astype(np.uint32), table.indices.astype(np.uint32), scaled)


@otherwise(_scaled_rows)
def _eliminate(table: Sparse, weights: Floats, diagonal: Floats) -> tuple[Any, Any]:
    from glmkit.linalg import schur_kernels

    return schur_kernels.eliminate(table.indptr, table.indices, table.data, weights, diagonal)
