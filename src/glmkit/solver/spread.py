"""The covariance of each row's linear predictors, from that of the coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmkit.arrays import Floats, runs
from glmkit.design.compiled import Compiled
from glmkit.design.matrix import Matrix

_CHUNK_VALUES = 1 << 17  # of X F, formed at a time
_CANCELLED = 1e-4  # a sum this small beside its terms has lost more than four digits


@dataclass(frozen=True, eq=False)
class Spread:
    roots: Sequence[Floats]  # for each predictor, a covariance factor in Z's leading columns
    own: Floats | None = None  # a further variance for each column of Z, with one predictor

    def __call__(self, z: Matrix) -> Floats:
        """(K, K, rows)."""
        cov = (
            self._by_entries(z)
            if isinstance(z, Compiled) and self._sparse(z)
            else self._by_roots(z)
        )
        return cov if self.own is None else cov + z.sparse().power(2) @ self.own

    def _by_roots(self, z: Matrix) -> Floats:
        step = max(_CHUNK_VALUES // max(1, len(self.roots) * self.roots[0].shape[1]), 64)
        chunks = (z.products(run, self.roots) for run in runs(len(z), step))
        return np.concatenate([np.einsum("jnr,knr->jkn", f, f) for f in chunks], axis=-1)

    def _sparse(self, z: Compiled) -> bool:
        """Whether a row meets far fewer entries of the covariance than of its factor."""
        filled, (width, rank) = 1 + len(z.z.numeric) + len(z.z.slots), self.roots[0].shape
        return 4 * filled < rank and len(self.roots) * width <= 2048 and len(z) > width

    def _by_entries(self, z: Compiled) -> Floats:
        cov, size = z.quadratics(self._cov)
        if (lost := ~(np.einsum("kkn->kn", cov) >= _CANCELLED * size).all(axis=0)).any():
            cov[..., lost] = self._by_roots(z.take(lost))
        return cov

    @cached_property
    def _cov(self) -> Floats:
        width = len(self.roots[0])
        roots = [np.pad(root, [(0, width - len(root)), (0, 0)]) for root in self.roots]
        return np.array([[a @ b.T for b in roots] for a in roots])
