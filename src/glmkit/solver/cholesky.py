"""Cholesky factors of matrices scaled to a unit diagonal, so that a pivot means 1 - R^2."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

from glmkit.arrays import Floats, Mask


@dataclass(frozen=True, eq=False)
class Cholesky:
    """A = D L L' D, with D the diagonal of `norms`."""

    lower: Floats
    norms: Floats

    @classmethod
    def of(cls, matrix: Floats) -> Cholesky | None:
        """None unless the matrix is positive definite."""
        diagonal = matrix.diagonal()
        if not ((diagonal > 0) & (diagonal < np.inf)).all():
            return None
        norms = np.sqrt(diagonal)
        lower, failed = lapack.dpotrf((matrix / norms / norms[:, None]).T, lower=1, overwrite_a=1)
        return None if failed or np.isnan(lower.diagonal()).any() else cls(lower, norms)

    @classmethod
    def modified(cls, matrix: Floats) -> Cholesky | None:
        """With every eigenvalue made positive: good for a direction, not for a covariance."""
        if not np.isfinite(matrix).all():
            return None
        diagonal = np.abs(matrix.diagonal())
        norms = np.sqrt(diagonal + 1e-30 * diagonal.max() + 1e-300)
        values, vectors = np.linalg.eigh(matrix / norms / norms[:, None])
        floor = 1e-9 * max(1.0, np.abs(values).max())
        factor = cls.of(vectors * np.maximum(np.abs(values), floor) @ vectors.T)
        return factor and cls(factor.lower, factor.norms * norms)

    @property
    def least_pivot(self) -> float:
        return float(self.lower.diagonal().min(initial=1) ** 2)

    def solve(self, b: Floats) -> Floats:
        """A^-1 b, for a vector or for each column."""
        if not len(b):
            return b
        x, _ = lapack.dpotrs(self.lower, (b.T / self.norms).T, lower=1)
        return (x.T / self.norms).T

    def inverse_root(self) -> Floats:
        """F such that A^-1 = F F'."""
        if not len(self.norms):
            return self.lower
        inverse, _ = lapack.dtrtri(self.lower, lower=1)
        return inverse.T / self.norms[:, None]


def independent(gram: Floats, tolerance: float) -> Mask:
    """Going left to right, the columns whose pivot on those chosen so far is above `tolerance`."""
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf))
    return _eliminate(gram / norms / norms[:, None], tolerance)[0]


def _eliminate(a: Floats, tolerance: float) -> tuple[Mask, Floats]:
    """By halves, so that the work stays in LAPACK however many columns are passed over."""
    lower, failed = lapack.dpotrf(a, lower=1)
    if not failed and (lower.diagonal() ** 2 > tolerance).all():
        return np.ones(len(a), bool), lower
    if not (a.diagonal() > tolerance).any():
        return np.zeros(len(a), bool), np.empty((0, 0))
    half = len(a) // 2
    left, first = _eliminate(a[:half, :half], tolerance)
    below = solve_triangular(first, a[:half, half:][left], lower=True, check_finite=False).T
    right, second = _eliminate(a[half:, half:] - below @ below.T, tolerance)
    corner = np.zeros((len(first), len(second)))
    return np.append(left, right), np.block([[first, corner], [below[right], second]])
