"""The covariance of some coefficients, kept as a factor so that it never loses definiteness."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse, unit_scale
from glmkit.errors import InputError


@dataclass(frozen=True, eq=False)
class LevelCovariance:
    """What each level of an absorbed factor adds to the covariance of its own m coefficients.

    Attributes:
        positions: (m, levels), the number of each coefficient, or -1 where a level lacks it.
        roots: (m, m, levels), a factor of each level's block.
    """

    positions: Integers
    roots: Floats

    def factor_of(self, functionals: Floats) -> Floats:
        """Return a factor of this part's contribution to L V L', with a row for each row of L."""
        touched = gather(functionals.any(axis=0), self.positions).any(axis=0)
        loadings = gather(functionals.T, self.positions[:, touched])
        product = np.einsum("alq,abl->qbl", loadings, self.roots[..., touched])
        return product.reshape(len(functionals), -1)

    def sparse_factor(self, count: int) -> Sparse:
        """Return the block-diagonal factor, with a row for each of `count` coefficients."""
        a, b, level = np.nonzero(self.roots * (self.positions >= 0)[:, None])
        used, columns = np.unique(level * len(self.roots) + b, return_inverse=True)
        entries = self.roots[a, b, level], (self.positions[a, level], columns)
        return sparse.csr_array(entries, (count, len(used)))


@dataclass(frozen=True, eq=False)
class Covariance:
    """V = F F', plus a block for each level of any absorbed factor."""

    factor: Floats  # F, of shape (coefficients, r)
    levels: LevelCovariance | None = None

    available = True

    def __len__(self) -> int:
        return len(self.factor)

    @property
    def rank(self) -> int:
        """The number of directions in which the coefficients were free to move."""
        in_levels = self.levels.roots.any(axis=0).sum() if self.levels else 0
        return self.factor.shape[1] + int(in_levels)

    def require(self, wanted: str) -> None:
        """Raise InputError with the reason, if there is no covariance to give `wanted`."""

    @property
    def explicit(self) -> Covariance:
        """The same covariance, held as arrays."""
        return self

    @property
    def shared(self) -> Floats:
        """F, as it is before any of the levels' part is written out."""
        return self.factor

    def levels_times(self, b: Floats) -> Floats:
        """Return (V - F F') b, for that F."""
        if not self.levels:
            return np.zeros(b.shape)
        root = self.levels.sparse_factor(len(self))
        return root @ (root.T @ b)

    def along(self, functionals: Floats | Sparse) -> Covariance:
        """Return a covariance that is written out, and is right for these linear functions."""
        return self

    def of_columns(self, columns: Integers) -> Covariance:
        """Return `along` for some of the coefficients themselves."""
        return self

    def root_for(self, columns: Integers) -> Floats:
        """Return a narrow G for which G G' has the covariance's rows for these coefficients."""
        found = self.of_columns(columns)
        factor = (found.written_out() if found.in_levels[columns].any() else found).factor
        rows = factor[columns][factor[columns].any(axis=1)]
        return factor if len(rows) >= factor.shape[1] else factor @ np.linalg.qr(rows.T)[0]

    def times(self, variance: float) -> Covariance:
        """Return the covariance multiplied by a number."""
        root = np.sqrt(variance)
        levels = self.levels and LevelCovariance(self.levels.positions, self.levels.roots * root)
        return replace(self, factor=self.factor * root, levels=levels)

    def mapped(self, linear_map: Callable[[Floats], Floats]) -> Covariance:
        """Return T V T' for a map T that at most rescales the levels' coefficients."""
        levels = self.levels
        if levels:
            scales = gather(linear_map(self.in_levels.astype(float)), levels.positions)
            levels = LevelCovariance(levels.positions, levels.roots * scales[:, None])
        return replace(self, factor=linear_map(self.factor), levels=levels)

    def factor_of(self, functionals: Floats) -> Floats:
        """Return G with G G' = L V L', for the linear functions in the rows of L."""
        involved = functionals.any(axis=0)  # the other coefficients may have no variance at all
        shared = functionals[:, involved] @ self.factor[involved]
        return np.hstack([shared, self.levels.factor_of(functionals)]) if self.levels else shared

    def errors(self) -> Floats:
        """Return the standard error of each coefficient."""
        shared = row_norms(self.factor)
        if not self.levels:
            return shared
        of_levels = row_norms(self.levels.roots.swapaxes(1, 2))
        return np.hypot(shared, scatter(of_levels, self.levels.positions, len(self)))

    def errors_after(self, linear_map: Callable[[Floats], Floats], columns: Integers) -> Floats:
        """Return errors that are right in these columns, after a map that joins no two levels."""
        return self.of_columns(columns).mapped(linear_map).errors()

    def effective_df(self, strengths: Floats) -> float:
        """Return tr(V H), where V is the inverse of H plus a ridge of these strengths."""
        errors = self.of_columns(np.flatnonzero(strengths)).errors()
        return self.rank - float(strengths @ errors**2)

    def given_levels(self, known: Mask) -> Floats:
        """Return F for the other coefficients, given those among the levels that are `known`."""
        if not self.levels:
            return self.factor
        present, roots = gather(known, self.levels.positions), self.levels.roots
        blocks = np.einsum("acl,bcl->lab", roots * present[:, None], roots * present[:, None])
        lower = np.linalg.cholesky(blocks + np.eye(len(roots)) * ~present.T[:, None])
        of_levels = gather(self.factor, np.where(present, self.levels.positions, -1))
        whitened = np.concatenate(np.linalg.solve(lower, of_levels.swapaxes(0, 1)))
        upper: Any = np.linalg.qr(np.vstack([np.eye(whitened.shape[1]), whitened]), "r")
        return np.linalg.solve(upper.T, self.factor.T).T

    @property
    def in_levels(self) -> Mask:
        """Which coefficients are those of an absorbed factor's levels."""
        positions = self.levels.positions if self.levels else np.empty(0, int)
        return scatter(np.ones(positions.shape), positions, len(self)) > 0

    def precision_root(self) -> Floats | Sparse:
        """Return A with A'A the inverse of V, on the coefficients that have any variance."""
        count, levels = len(self), self.levels
        rest = self.factor.any(axis=1) & ~self.in_levels
        corner = np.zeros((rest.sum(), count))
        corner[:, rest] = np.linalg.inv(self.factor[rest])
        if not levels:
            return corner
        absent = np.eye(len(levels.roots))[..., None] * (levels.positions < 0)
        inverses: Any = np.linalg.inv((levels.roots + absent).T).T.swapaxes(0, 1)
        whitening = LevelCovariance(levels.positions, inverses).sparse_factor(count).T
        corner = sparse.csr_array(corner)
        return sparse.vstack(
            [whitening - sparse.csr_array(whitening @ self.factor) @ corner, corner], "csr"
        )

    def written_out(self) -> Covariance:
        """Return the same covariance with all of it in F, which may then be very large."""
        if not self.levels:
            return self
        return Covariance(np.hstack([self.levels.sparse_factor(len(self)).toarray(), self.factor]))


@dataclass(frozen=True, eq=False)
class Unavailable(Covariance):
    """The stand-in where no covariance holds. It gives NaN, and can say why."""

    reason: str = field(default="", kw_only=True)  # with a place for {wanted}

    available = False

    @classmethod
    def of(cls, count: int, reason: str) -> Unavailable:
        return cls(np.full((count, 1), np.nan), reason=reason)

    def require(self, wanted: str) -> None:
        raise InputError(self.reason.format(wanted=wanted))


def gather(x: Any, positions: Integers) -> Any:
    """Return x[positions] along the first axis, with zero where a position is -1."""
    found = x[positions]
    found[positions < 0] = 0
    return found


def scatter(values: Floats, positions: Integers, count: int) -> Floats:
    """Return `count` rows of zeros with `values` at `positions`, the reverse of `gather`."""
    out = np.zeros((count + 1, *values.shape[positions.ndim :]))
    out[positions] = values
    return out[:count]


def unit_rows(columns: Integers, count: int) -> Sparse:
    """Return some rows of an identity matrix."""
    ones = np.ones(len(columns)), columns, np.arange(len(columns) + 1)
    return sparse.csr_array(ones, (len(columns), count))


def row_norms(factor: Floats) -> Floats:
    """Return the length of each row of a factor, which is a standard error."""
    scale = unit_scale(np.abs(factor).max(axis=-1, initial=0))  # squares could overflow
    return np.linalg.norm(factor * scale[..., None], axis=-1) / scale
