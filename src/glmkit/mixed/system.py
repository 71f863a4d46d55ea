"""The information of the spherical effects u, where b = Lambda u and u is standard normal."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.linalg.sparse_cholesky import SparseCholesky
from glmkit.mixed.layout import Layout


@dataclass(frozen=True, eq=False)
class System:
    """H = Lambda' G Lambda + I, with G = Z'WZ. It stays regular where a variance is zero."""

    layout: Layout
    roots: list[Floats]  # each group's Lambda, a square root of its effects' covariance
    gram: Floats  # the table of G
    factor: SparseCholesky

    @classmethod
    def of(
        cls, layout: Layout, roots: list[Floats], gram: Floats, ridge: float = 0
    ) -> System | None:
        """Return None unless H, plus any ridge, is positive definite."""
        entries = layout.sandwiched([root.T for root in roots], gram)
        entries[layout.pattern.diagonal] += 1 + ridge
        factor = layout.pattern.cholesky(entries)
        return cls(layout, roots, gram, factor) if factor else None

    def effects(self, u: Floats) -> Floats:
        """Return Lambda u."""
        return self.layout.times(self.roots, u)

    def spherical(self, score: Floats) -> Floats:
        """Return Lambda' s, which turns a score for b into one for u."""
        return self.layout.times([root.T for root in self.roots], score)

    def gram_times(self, b: Floats) -> Floats:
        return self.layout.pattern.multiply(self.gram, b)

    def solve(self, x: Floats, rough: bool = False) -> Floats:
        return self.factor.solve(x, rough)

    @property
    def inverse(self) -> Floats:
        """The table of H^-1."""
        return self.factor.selected_inverse

    def log_determinant_slopes(self, inverse: Floats) -> list[Floats]:
        """Return the derivative of log|H| / 2 in each Lambda: G Lambda H^-1, summed by level."""
        layout, out = self.layout, [np.zeros(root.shape) for root in self.roots]
        tables = zip(layout.pairs, layout.by_pair(self.gram), layout.by_pair(inverse), strict=True)
        for (g, h, cells), gram, entries in tables:
            sums = gram.reshape(-1, cells) @ entries.reshape(-1, cells).T
            sums = sums.reshape(gram.shape[:2] * 2)
            out[g] += np.einsum("abed,bd->ae", sums, self.roots[h])
            if g != h:
                out[h] += np.einsum("abed,ae->bd", sums, self.roots[g])
        return out
