"""The covariance of each row's linear predictors, from that of the coefficients."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, runs
from glmkit.design.compiled import Compiled
from glmkit.design.matrix import Matrix, flagged
from glmkit.linalg.covariance import Covariance, scatter
from glmkit.linalg.implicit import FEW_SOLVES, ImplicitCovariance
from glmkit.solver.regressors import Regressors

_CHUNK_VALUES = 1 << 17  # of X F, formed at a time
_CANCELLED = 1e-4  # a sum this small beside its terms has lost more than four digits


@dataclass(frozen=True, eq=False)
class PredictorCovariance:
    """The function that gives X V X' for each row of a block, with shape (K, K, rows)."""

    roots: list[Floats]  # for each predictor, the covariance's factor in R's leading columns
    of_levels: Floats | None  # (K, K, width): what each column of an absorbed factor adds

    @classmethod
    def of(cls, x: Regressors, covariance: Covariance, bound: bool = False) -> PredictorCovariance:
        if isinstance(covariance, ImplicitCovariance):
            return _Implicit(x.raw_coefficients(covariance.shared), None, x, covariance, bound)
        if not (levels := covariance.levels):
            return cls(x.raw_coefficients(covariance.factor), None)
        by_column = scatter(levels.roots.swapaxes(1, 2), levels.positions, len(x))
        width = max(coding.shape[0] for coding in x.codings)
        roots = np.array([_padded(root, width) for root in x.raw_coefficients(by_column)])
        return cls(x.raw_coefficients(covariance.factor), np.einsum("jwm,kwm->jkw", roots, roots))

    def __call__(self, raw: Matrix) -> Floats:
        cov = (
            self._by_entries(raw)
            if isinstance(raw, Compiled) and self._sparse(raw)
            else self._by_roots(raw)
        )
        if self.of_levels is None:
            return cov
        squares = raw.sparse().power(2) @ self.of_levels.reshape(len(cov) ** 2, -1).T
        return cov + squares.T.reshape(cov.shape)

    def _by_roots(self, raw: Matrix) -> Floats:
        step = max(_CHUNK_VALUES // max(1, len(self.roots) * self.roots[0].shape[1]), 64)
        chunks = (raw.products(run, self.roots) for run in runs(len(raw), step))
        return np.concatenate([np.einsum("jnr,knr->jkn", f, f) for f in chunks], axis=-1)

    def _sparse(self, raw: Compiled) -> bool:
        """Tell whether a row meets far fewer entries of the covariance than of its factor."""
        filled, (width, rank) = raw.raw.filled, self.roots[0].shape
        return 4 * filled < rank and len(self.roots) * width <= 2048 and len(raw) > width

    def _by_entries(self, raw: Compiled) -> Floats:
        cov, size = raw.quadratics(self._cov)
        if (lost := ~(np.einsum("kkn->kn", cov) >= _CANCELLED * size).all(axis=0)).any():
            cov[..., lost] = self._by_roots(raw.take(lost))
        return cov

    @cached_property
    def _cov(self) -> Floats:
        roots = [_padded(root, len(self.roots[0])) for root in self.roots]
        return np.array([[a @ b.T for b in roots] for a in roots])


@dataclass(frozen=True, eq=False)
class _Implicit(PredictorCovariance):
    """The same function, where the covariance of some factors' levels is found as it is needed."""

    x: Regressors
    covariance: ImplicitCovariance
    bound: bool

    def __call__(self, raw: Matrix) -> Floats:
        x, deferred, rows = self.x, self.covariance.deferred, raw.sparse()
        if deferred.of_rows and x.absorbed and len(raw) > FEW_SOLVES:
            levels, count = rows[:, flagged(x.absorbed, rows.shape[1])], len(x.absorbed.crossed)
            if (np.diff(levels.indptr) == count).all() and (levels.data == 1).all():  # no averages
                found = deferred.of_rows(levels.indices.reshape(-1, count), self.bound)
                if found is not None:
                    cov = super().__call__(raw)
                    cov[0, 0] += deferred.variance * found
                    return cov
        each = [x.functionals(rows, contrast) for contrast in np.eye(len(x.parts))]
        return PredictorCovariance.of(x, self.covariance.along(sparse.vstack(each)))(raw)


def _padded(root: Floats, height: int) -> Floats:
    return np.pad(root, [(0, height - len(root)), (0, 0)])
