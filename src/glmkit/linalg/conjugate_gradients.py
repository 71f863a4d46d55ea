"""The preconditioned conjugate gradient method, for what is left once a factor is eliminated."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Sparse

_VANISHED = 1e-12  # a diagonal entry this small, beside its size before elimination, is zero
_FILL = 8  # entries of U'U for each of U, past which the product is not formed


class Indefinite(Exception):
    """A direction of negative curvature was met."""


@dataclass(frozen=True, eq=False)
class SchurComplement:
    """S = A - U'U, which may be singular if what is solved for lies in its range."""

    a: Sparse
    u: Sparse | None  # None if it has been taken from A already
    weights: Floats  # the preconditioner: the inverse of the diagonal, or 0 where that vanishes
    coarse: Floats  # (c, n): sums along which S is nearly singular, with unit curvature

    @classmethod
    def of(cls, a: Sparse, u: Sparse, groups: Floats) -> SchurComplement:
        """Return A - U'U, given the indicators of the groups that have a nearly free constant."""
        size, counts = a.diagonal(), np.diff(u.indptr).astype(float)
        diagonal = size - np.bincount(u.indices, u.data**2, len(size))
        if (diagonal < -_VANISHED * np.abs(size)).any() or not np.isfinite(diagonal).all():
            raise Indefinite
        weights = 1 / np.where(diagonal > _VANISHED * size, diagonal, np.inf)
        if counts @ counts <= _FILL * u.nnz:
            a, u = sparse.csr_array(a - u.T.tocsr() @ u), None
        groups = groups * (weights > 0)
        plain = cls(a, u, weights, groups[:0])
        values, vectors = np.linalg.eigh(groups @ (plain @ groups.T))
        sound = values > _VANISHED * size.sum()
        return cls(a, u, weights, (vectors[:, sound] / np.sqrt(values[sound])).T @ groups)

    def __matmul__(self, x: Floats) -> Floats:
        return self.a @ x if self.u is None else self.a @ x - self._transposed @ (self.u @ x)

    @cached_property
    def _transposed(self) -> Sparse:
        return self.u.T

    def solve(
        self, b: Floats, start: Floats | None, tolerance: float, total: float | None = None
    ) -> Floats:
        """Return x with S x = b, to a relative error near `tolerance` in the norm of S.

        For a regression with this `total` sum of squares, that is relative to its residual.
        """
        x = np.zeros(len(b)) if start is None else start.copy()
        r = b.copy() if start is None else b - self @ x
        p, before, explained = np.zeros(len(b)), 1.0, float(x @ (b + r))
        for _ in range(100 + 10 * len(b)):
            z = self.weights * r + (self.coarse @ r) @ self.coarse
            size = explained if total is None else max(total - explained, 1e-10 * total)
            if not (error := float(r @ z)) > max(tolerance**2 * size, 1e-28 * explained):
                break
            p *= error / before
            p += z
            if not (curvature := float(p @ (product := self @ p))) > 0:
                if error > 1e-16 * explained:
                    raise Indefinite
                break
            x += error / curvature * p
            r -= error / curvature * product
            before, explained = error, explained + error**2 / curvature
        return x
