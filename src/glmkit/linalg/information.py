"""A symmetric matrix over the coefficients, such as X'WX, whatever structure it is stored in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from glmkit.arrays import Floats, Mask, Sparse
from glmkit.linalg.cholesky import Cholesky, independent, made_positive


class Dependence(NamedTuple):
    """Columns that others span, and a null vector for each."""

    dependent: Mask
    null: Sparse
    complete: bool = True  # whether the search went on until there were no more


class Information(ABC):
    """What the solver may ask of an information or Gram matrix H."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __add__(self, other: Self) -> Self: ...

    @abstractmethod
    def __matmul__(self, x: Floats) -> Floats: ...

    @abstractmethod
    def diagonal(self) -> Floats: ...

    @abstractmethod
    def restricted(self, kept: Mask) -> Self:
        """Return the matrix of these rows and columns."""

    @abstractmethod
    def plus_diagonal(self, diagonal: Floats) -> Self: ...

    @abstractmethod
    def gram_of(self, rows: Floats | Sparse) -> Self:
        """Return A'A in this matrix's structure, which the rows of A must respect."""

    @abstractmethod
    def cholesky(self) -> Cholesky | None:
        """Return the factor, or None unless the matrix is positive definite."""

    @abstractmethod
    def made_definite(self, first: Mask | None = None) -> Self:
        """Return a positive definite matrix near this one, by turning negative curvature over.

        The block of the `first` columns is kept as it is, if it can be.
        """

    def modified_cholesky(self) -> Cholesky | None:
        """Return the factor of `made_definite`, which is good for a direction but no covariance."""
        return self.made_definite().cholesky()

    @abstractmethod
    def independent(self, tolerance: float) -> Mask:
        """Choose, in order, the columns whose pivot on those chosen is above `tolerance`."""

    @abstractmethod
    def residuals(self, weak: Mask) -> Floats:
        """Return, as a column each, every weak column less its regression on earlier sound ones."""

    def dependent_within_levels(self) -> Dependence:
        """Return the columns of large factors that their other columns span."""
        return Dependence(np.zeros(len(self), bool), None)


@dataclass(frozen=True, eq=False)
class DenseInformation(Information):
    matrix: Floats

    def __len__(self) -> int:
        return len(self.matrix)

    def __add__(self, other: DenseInformation) -> DenseInformation:
        return DenseInformation(self.matrix + other.matrix)

    def __matmul__(self, x: Floats) -> Floats:
        return self.matrix @ x

    def diagonal(self) -> Floats:
        return self.matrix.diagonal()

    def restricted(self, kept: Mask) -> DenseInformation:
        return DenseInformation(self.matrix[:, kept][kept])

    def plus_diagonal(self, diagonal: Floats) -> DenseInformation:
        matrix = self.matrix.copy()
        matrix.flat[:: len(matrix) + 1] += diagonal
        return DenseInformation(matrix)

    def gram_of(self, rows: Floats | Sparse) -> DenseInformation:
        return DenseInformation(densified(rows.T @ rows))

    def cholesky(self) -> Cholesky | None:
        return Cholesky.of(self.matrix)

    def made_definite(self, first: Mask | None = None) -> DenseInformation:
        if first is None:
            return DenseInformation(made_positive(self.matrix))
        inner, outer, matrix = np.ix_(first, first), np.ix_(~first, ~first), self.matrix.copy()
        matrix[inner] = (
            matrix[inner] if Cholesky.of(matrix[inner]) else made_positive(matrix[inner])
        )
        if factor := Cholesky.of(matrix[inner]):
            cross = matrix[np.ix_(first, ~first)]
            explained = cross.T @ factor.solve(cross)
            matrix[outer] = explained + made_positive(matrix[outer] - explained)
        return DenseInformation(matrix)

    def independent(self, tolerance: float) -> Mask:
        return independent(self.matrix, tolerance)

    def residuals(self, weak: Mask) -> Floats:
        sound = ~weak & (self.diagonal() > 0)
        combinations = np.zeros((len(weak), weak.sum()))
        combinations[weak] = np.eye(weak.sum())
        if sound.any() and (factor := self.restricted(sound).cholesky()):
            scaled = self.matrix[np.ix_(sound, weak)] / factor.norms[:, None]
            partial = solve_triangular(factor.lower, scaled, lower=True)
            partial[np.flatnonzero(sound)[:, None] > np.flatnonzero(weak)] = 0
            combinations[sound] = -solve_triangular(factor.lower.T, partial) / factor.norms[:, None]
        return combinations


def densified(matrix: Sparse) -> Floats:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
