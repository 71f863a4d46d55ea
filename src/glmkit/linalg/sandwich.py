"""The sandwich V M V, where V is a covariance and M the scores' own variance.

With V = F F' + D, where D is block diagonal over the levels of an absorbed factor, completing the
square gives (F W + E)(F W + E)' + (D M D - E E'). There W W' = F'MF and E = D M F (W')^+.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Sparse
from glmkit.linalg.covariance import Covariance, LevelCovariance, gather


@dataclass(frozen=True, eq=False)
class Meat:
    """M, as far as the sandwich needs it. The last three are empty with no absorbed factor."""

    inner: Floats  # F'MF
    cross: Floats  # D M F
    totals: Sparse  # U, and
    kernel: Sparse  # K, where D M D = U'KU

    def __add__(self, other: Meat) -> Meat:
        totals = sparse.vstack([self.totals, other.totals], "csc")
        kernel = sparse.block_diag([self.kernel, other.kernel], "csr")
        return Meat(self.inner + other.inner, self.cross + other.cross, totals, kernel)

    def __mul__(self, factor: float) -> Meat:
        return Meat(self.inner * factor, self.cross * factor, self.totals, self.kernel * factor)

    @classmethod
    def without_levels(cls, inner: Floats) -> Meat:
        return cls(inner, np.zeros(1), sparse.csc_array((0, 0)), sparse.csr_array((0, 0)))


@dataclass(frozen=True, eq=False)
class CorrelatedLevels(LevelCovariance):
    """D M D - E E', of which `roots` has only the diagonal blocks, which are all that a row needs.

    A model file keeps no more than those, and then leaves a function of two levels with no error.
    """

    meat: Meat | None = None
    explained: Floats | None = None  # E

    def factor_of(self, functionals: Floats) -> Floats:
        if gather(functionals.any(axis=0), self.positions).any(axis=0).sum() <= 1:
            return super().factor_of(functionals)
        if self.meat is None or self.explained is None:
            return np.full((len(functionals), 1), np.nan)
        totals, shared = self.meat.totals @ functionals.T, functionals @ self.explained
        return _root(totals.T @ (self.meat.kernel @ totals) - shared @ shared.T)


def sandwich(bread: Covariance, meat: Meat) -> tuple[Covariance, Floats]:
    """Return V M V, and the eigenvalues of F'MF, of which any that are negative count as zero."""
    values, vectors = np.linalg.eigh(meat.inner)
    # A square root would magnify the rounding errors in those that should be zero.
    sizes = np.sqrt(np.where(values > 1e-14 * values.max(initial=0), values, 0))
    factor = bread.factor @ (vectors * sizes)
    if not (levels := bread.levels):
        return Covariance(factor), values
    explained = meat.cross @ vectors / np.where(sizes > 1e-6 * sizes.max(initial=0), sizes, np.inf)
    present = levels.positions >= 0
    columns = [meat.totals[:, np.maximum(at, 0)] for at in levels.positions]
    blocks = np.array([[(a * (meat.kernel @ b)).sum(axis=0) for b in columns] for a in columns])
    shared = gather(explained, levels.positions)
    blocks = blocks * present * present[:, None] - np.einsum("alr,blr->abl", shared, shared)
    roots = np.moveaxis(_root(np.moveaxis(blocks, -1, 0)), 0, -1)
    correlated = CorrelatedLevels(levels.positions, roots, meat, explained)
    return replace(bread, factor=factor + explained, levels=correlated), values


def _root(matrices: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrices)
    return vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
