"""Cholesky factors of matrices scaled to a unit diagonal, so that a pivot means 1 - R^2."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

from glmkit.arrays import Floats, Mask
from glmkit.linalg.covariance import Covariance


@dataclass(frozen=True, eq=False)
class Cholesky:
    """A = D L L' D, with D the diagonal of `norms`."""

    lower: Floats
    norms: Floats

    @staticmethod
    def of(matrix: Floats) -> Cholesky | None:
        """Return the factor, or None unless the matrix is positive definite."""
        diagonal = matrix.diagonal()
        if not len(diagonal):
            return Cholesky(matrix, diagonal)
        if not 0 < diagonal.min() <= diagonal.max() < np.inf:
            return None
        norms = np.sqrt(diagonal)
        lower, failed = lapack.dpotrf((matrix / norms / norms[:, None]).T, lower=1, overwrite_a=1)
        # A NaN anywhere reaches the last pivot.
        return None if failed or math.isnan(lower[-1, -1]) else Cholesky(lower, norms)

    @property
    def least_pivot(self) -> float:
        return float(self.lower.diagonal().min(initial=1) ** 2)

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self.lower.diagonal() * self.norms).sum())

    def times(self, multiple: float) -> Self:
        """Return the factor of the matrix multiplied by a positive number."""
        return replace(self, norms=self.norms * np.sqrt(multiple))

    def solve(self, b: Floats) -> Floats:
        """Return A^-1 b, for a vector or for each column."""
        if not len(b):
            return b
        x, _ = lapack.dpotrs(self.lower, (b.T / self.norms).T, lower=1)
        return (x.T / self.norms).T

    def inverse(self) -> Covariance:
        if not len(self.norms):
            return Covariance(self.lower)
        inverse, _ = lapack.dtrtri(self.lower, lower=1)
        return Covariance(inverse.T / self.norms[:, None])


def made_positive(matrices: Floats) -> Floats:
    """Return each matrix with its eigenvalues, at a unit diagonal, replaced by their sizes."""
    if not (matrices.size and np.isfinite(matrices).all()):
        return matrices
    diagonal = np.abs(np.einsum("...aa->...a", matrices))
    norms = np.sqrt(diagonal + 1e-30 * diagonal.max() + 1e-300)
    scale = norms[..., None] * norms[..., None, :]
    values, vectors = np.linalg.eigh(matrices / scale)
    floor = 1e-9 * np.abs(values).max(axis=-1, initial=1.0, keepdims=True)
    return vectors * np.maximum(np.abs(values), floor)[..., None, :] @ vectors.mT * scale


def independent(gram: Floats, tolerance: float, diagonal: Floats | None = None) -> Mask:
    """Choose, from left to right, the columns whose pivot on those chosen is above `tolerance`.

    Pivots are relative to `diagonal`, by default the matrix's own.
    """
    diagonal = gram.diagonal() if diagonal is None else diagonal
    norms = np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    return _eliminate(gram / norms / norms[:, None], tolerance)[0] if len(gram) else norms < 0


def _eliminate(a: Floats, tolerance: float) -> tuple[Mask, Floats]:
    # By halves, so that the work stays in LAPACK however many columns are passed over.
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
