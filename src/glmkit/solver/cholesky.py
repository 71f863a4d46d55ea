"""Cholesky factors of matrices scaled to a unit diagonal, so that a pivot means 1 - R^2."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from glmkit.arrays import Floats, Mask
from glmkit.design.bordered import Bordered, Symmetric


@dataclass(frozen=True, eq=False)
class Cholesky:
    """A = D L L' D, with D the diagonal of `norms`."""

    lower: Floats
    norms: Floats

    @classmethod
    def of(cls, matrix: Symmetric) -> Cholesky | None:
        """None unless the matrix is positive definite."""
        if isinstance(matrix, Bordered):
            return Eliminated.around(matrix, cls.of) if (matrix.own > 0).all() else None
        diagonal = matrix.diagonal()
        if not ((diagonal > 0) & (diagonal < np.inf)).all():
            return None
        norms = np.sqrt(diagonal)
        lower, failed = lapack.dpotrf((matrix / norms / norms[:, None]).T, lower=1, overwrite_a=1)
        return None if failed or np.isnan(lower.diagonal()).any() else cls(lower, norms)

    @classmethod
    def modified(cls, matrix: Symmetric) -> Cholesky | None:
        """With every eigenvalue made positive: good for a direction, not for a covariance."""
        if isinstance(matrix, Bordered):
            own = np.abs(matrix.own) + 1e-30 * np.abs(matrix.diagonal()).max() + 1e-300
            return Eliminated.around(replace(matrix, own=own), cls.modified)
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

    def times(self, factor: float) -> Cholesky:
        """That of the matrix multiplied by this."""
        return replace(self, norms=self.norms * np.sqrt(factor))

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


@dataclass(frozen=True, eq=False)
class Eliminated(Cholesky):
    """Of a `Bordered` matrix. `lower` and `norms` are of what its large factor leaves."""

    apart: Mask
    own: Floats
    slopes: Floats

    @staticmethod
    def around(matrix: Bordered, of: Callable[[Floats], Cholesky | None]) -> Eliminated | None:
        slopes, left = matrix.eliminated()
        if not (
            np.isfinite(matrix.own).all()
            and (rest := of(left) if len(left) else Cholesky(left, np.empty(0)))
        ):
            return None
        norms = np.sqrt(np.maximum(matrix.corner.diagonal(), rest.norms**2))
        lower = np.asfortranarray(rest.lower * (rest.norms / norms)[:, None])
        return Eliminated(lower, norms, matrix.apart, matrix.own, slopes)

    def times(self, factor: float) -> Eliminated:
        return replace(self, norms=self.norms * np.sqrt(factor), own=self.own * factor)

    def solve(self, b: Floats) -> Floats:
        x, ours = np.empty(b.shape), b[self.apart]
        x[~self.apart] = rest = super().solve(b[~self.apart] - self.slopes.T @ ours)
        x[self.apart] = (ours.T / self.own).T - self.slopes @ rest
        return x

    def inverse_root(self) -> Floats:
        """F such that A^-1 = F F' + diag(1 / own), the last in the factor's places."""
        root = np.empty((len(self.apart), len(self.norms)))
        root[~self.apart] = rest = super().inverse_root()
        root[self.apart] = -self.slopes @ rest
        return root


def independent(gram: Symmetric, tolerance: float) -> Mask:
    """Going left to right, the columns whose pivot on those chosen so far is above `tolerance`.

    A factor that is kept apart comes first.
    """
    chosen = gram.diagonal() > 0
    norms = np.sqrt(np.where(chosen, gram.diagonal(), np.inf))
    if not isinstance(gram, Bordered):
        return _eliminate(gram / norms / norms[:, None], tolerance)[0]
    if len(norms := norms[~gram.apart]):
        chosen[~gram.apart] = _eliminate(gram.eliminated()[1] / norms / norms[:, None], tolerance)[
            0
        ]
    return chosen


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
