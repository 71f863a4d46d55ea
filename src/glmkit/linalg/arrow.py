"""Block arrow matrices: the information of a model with an absorbed factor.

No row belongs to two levels, so the factor's part is block diagonal, with an m x m block for each
level when it enters m linear predictors. The levels are eliminated first, and only the Schur
complement of the other coefficients is factored densely.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.linalg.cholesky import Cholesky, independent, made_positive
from glmkit.linalg.covariance import Covariance, LevelCovariance, gather, scatter
from glmkit.linalg.information import DenseInformation, Dependence, Information, densified

_DEPENDENT = 1e-11  # a pivot within a level's block; its few columns are dependent only exactly


class _Elimination(NamedTuple):
    roots: Floats  # (m, m, levels): B, where B B' is the inverse of each block
    residuals: Floats  # (m, m, levels): each column less its regression on the block's earlier ones
    whitened: Floats  # (m, levels, r): B' times the border
    schur: Floats  # (r, r)


@dataclass(frozen=True, eq=False)
class ArrowMatrix(Information):
    """Entries for a coefficient that a level lacks are zero."""

    positions: Integers  # (m, levels): the number of each level's coefficients, or -1
    others: Mask  # the r coefficients of the corner
    blocks: Floats  # (m, m, levels)
    border: Floats  # (m, levels, r)
    corner: Floats  # (r, r)

    def __len__(self) -> int:
        return len(self.others)

    def __add__(self, other: ArrowMatrix) -> ArrowMatrix:
        sums = self.blocks + other.blocks, self.border + other.border, self.corner + other.corner
        return ArrowMatrix(self.positions, self.others, *sums)

    def __matmul__(self, x: Floats) -> Floats:
        levels, rest = gather(x, self.positions), x[self.others]
        product = np.einsum("abl,bl...->al...", self.blocks, levels) + self.border @ rest
        out = scatter(product, self.positions, len(self))
        out[self.others] = _over_levels(self.border, levels) + self.corner @ rest
        return out

    def diagonal(self) -> Floats:
        out = scatter(np.einsum("aal->al", self.blocks), self.positions, len(self))
        out[self.others] = self.corner.diagonal()
        return out

    def restricted(self, kept: Mask) -> ArrowMatrix:
        present, rest = gather(kept, self.positions), kept[self.others]
        return ArrowMatrix(
            np.where(present, (kept.cumsum() - 1)[self.positions], -1),
            self.others[kept],
            np.where(present & present[:, None], self.blocks, 0),
            np.where(present[..., None], self.border[..., rest], 0),
            self.corner[np.ix_(rest, rest)],
        )

    def plus_diagonal(self, diagonal: Floats) -> ArrowMatrix:
        added = np.eye(len(self.blocks))[..., None] * gather(diagonal, self.positions)
        corner = self.corner + np.diag(diagonal[self.others])
        return replace(self, blocks=self.blocks + added, corner=corner)

    def gram_of(self, rows: Floats | Sparse) -> ArrowMatrix:
        rows = sparse.csc_array(rows)
        padded = sparse.hstack([rows, sparse.csc_array((rows.shape[0], 1))], "csc")
        levels, rest = [padded[:, at] for at in self.positions], rows[:, self.others]
        return replace(
            self,
            blocks=np.array([[(a * b).sum(axis=0) for b in levels] for a in levels]),
            border=np.array([densified(a.T @ rest) for a in levels]),
            corner=densified(rest.T @ rest),
        )

    def cholesky(self) -> SchurCholesky | None:
        roots, _, whitened, schur = self._elimination
        definite = (np.einsum("aal->al", roots) > 0) == (self.positions >= 0)
        if not (definite.all() and (rest := Cholesky.of(schur))):
            return None
        # Pivots are relative to the corner, so that they show dependence on the levels too.
        norms = np.sqrt(np.maximum(self.corner.diagonal(), rest.norms**2))
        lower = np.asfortranarray(rest.lower * (rest.norms / norms)[:, None])
        return SchurCholesky(lower, norms, self.positions, self.others, roots, whitened)

    def made_definite(self, first: Mask | None = None) -> ArrowMatrix:
        """The levels come first."""
        present = self.positions >= 0
        found = replace(self, blocks=made_positive(self.blocks.T).T * (present & present[:, None]))
        schur, least = found._elimination.schur, 1e-12 * np.diag(np.abs(self.corner.diagonal()))
        return replace(found, corner=self.corner - schur + made_positive(schur) + least)

    def independent(self, tolerance: float) -> Mask:
        """The levels come first, whatever their place among the coefficients."""
        chosen = self.diagonal() > 0
        schur = self._elimination.schur
        chosen[self.others] = independent(schur, tolerance, self.corner.diagonal())
        return chosen

    def residuals(self, weak: Mask) -> Floats:
        roots, _, whitened, schur = self._elimination
        rest = DenseInformation(schur).residuals(weak[self.others])
        combinations = scatter(-_by_level(roots, whitened @ rest), self.positions, len(self))
        combinations[self.others] = rest
        return combinations

    def dependent_within_levels(self) -> Dependence:
        roots, residuals, _, _ = self._elimination
        dependent = (np.einsum("aal->al", roots) == 0) & (self.positions >= 0)
        level, which = np.nonzero(dependent.T)
        vectors = residuals[:, which, level]
        a, column = np.nonzero(np.abs(vectors) > 1e-12)
        entries = vectors[a, column], (self.positions[a, level[column]], column)
        null = sparse.csr_array(entries, (len(self), len(level)))
        return Dependence(scatter(dependent, self.positions, len(self)) > 0, null)

    @cached_property
    def _elimination(self) -> _Elimination:
        """Gram and Schmidt's process in every block at once. A dependent column gets no root."""
        roots, residuals = np.zeros((2, *self.blocks.shape))
        for j, column in enumerate(self.blocks):
            earlier = roots[:j, :j]
            along = np.einsum("abl,al->bl", earlier, column[:j])
            residuals[:j, j], residuals[j, j] = -_by_level(earlier, along), 1
            pivot = column[j] - (along**2).sum(axis=0)
            sound = pivot > _DEPENDENT * np.abs(column[j])
            roots[:, j] = residuals[:, j] / np.sqrt(np.where(sound, pivot, np.inf))
        whitened = _by_level(roots.swapaxes(0, 1), self.border)
        schur = self.corner - _over_levels(whitened, whitened)
        return _Elimination(roots, residuals, whitened, schur)


@dataclass(frozen=True, eq=False)
class SchurCholesky(Cholesky):
    """The factor of an `ArrowMatrix`. `lower` and `norms` are those of its Schur complement."""

    positions: Integers
    others: Mask
    roots: Floats
    whitened: Floats

    @property
    def log_determinant(self) -> float:
        inverse_pivots = np.einsum("aal->al", self.roots)[self.positions >= 0]
        return super().log_determinant - 2 * float(np.log(inverse_pivots).sum())

    def times(self, multiple: float) -> Self:
        root = np.sqrt(multiple)
        scaled = {"roots": self.roots / root, "whitened": self.whitened * root}
        return replace(self, norms=self.norms * root, **scaled)

    def solve(self, b: Floats) -> Floats:
        levels = _by_level(self.roots.swapaxes(0, 1), gather(b, self.positions))
        rest = super().solve(b[self.others] - _over_levels(self.whitened, levels))
        x = scatter(_by_level(self.roots, levels - self.whitened @ rest), self.positions, len(b))
        x[self.others] = rest
        return x

    def inverse(self) -> Covariance:
        rest = super().inverse().factor
        of_levels = -_by_level(self.roots, self.whitened @ rest)
        factor = scatter(of_levels, self.positions, len(self.others))
        factor[self.others] = rest
        return Covariance(factor, LevelCovariance(self.positions, self.roots))


def _by_level(blocks: Floats, x: Floats) -> Floats:
    """Multiply each level's part of x, of shape (m, levels, ...), by its block."""
    if len(blocks) == 1:
        return (x.T * blocks[0].T).T
    return np.einsum("abl,bl...->al...", blocks, x)


def _over_levels(border: Floats, x: Floats) -> Floats:
    """Return the border's transpose times x, of shape (m, levels, ...)."""
    rows = border.shape[0] * border.shape[1]
    return border.reshape(rows, border.shape[2]).T @ x.reshape(rows, *x.shape[2:])
