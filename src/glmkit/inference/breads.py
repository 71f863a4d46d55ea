"""The bread of a sandwich, which need only be right for the functions that are asked about."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from glmkit.arrays import Sparse
from glmkit.inference.scores import Scores
from glmkit.linalg.covariance import Covariance, unit_rows
from glmkit.linalg.implicit import Deferred, ImplicitCovariance, Written
from glmkit.model.estimate import Estimate, Robust
from glmkit.model.frame import ModelFrame


def with_bread(
    estimate: Estimate, model_frame: ModelFrame, how: Callable[[Scores], Robust]
) -> Robust:
    """Return a sandwich, in which the part for any absorbed effects waits until it is needed.

    The other coefficients then have the sandwich of their demeaned columns.
    """
    predictors, bread = estimate.predictors, estimate.solution.covariance
    sandwiches, visible = _Sandwiches(estimate, model_frame, how), predictors.visible
    if not predictors.absorbs or bread.of_columns(visible).in_levels[visible].any():
        return sandwiches.whole()
    found = sandwiches.of(Covariance(bread.root_for(visible)))
    implicit = bread.deferred if isinstance(bread, ImplicitCovariance) else None
    deferred = Deferred(
        ~np.isin(np.arange(len(bread)), visible),
        sandwiches.written if not implicit or implicit.write else None,
        sandwiches.widened if implicit else None,
    )
    if not model_frame.parts.in_memory:  # the rows may be gone, and cannot be read from a worker
        write = deferred.write and Written(deferred.write())
        deferred = replace(deferred, write=write, widen=None)
    return replace(found, covariance=ImplicitCovariance(found.covariance.factor, 0, deferred))


@dataclass(frozen=True, eq=False)
class _Sandwiches:
    estimate: Estimate
    model_frame: ModelFrame
    how: Callable[[Scores], Robust]

    @np.errstate(all="ignore")
    def of(self, bread: Covariance) -> Robust:
        return self.how(Scores(self.estimate, self.model_frame, bread))

    def whole(self) -> Robust:
        bread = self.estimate.solution.covariance.explicit
        large = self.estimate.predictors.exceeds_dense_limit
        return self.of(bread if large else bread.written_out())

    def written(self) -> Covariance:
        return self.whole().covariance

    def widened(self, rows: Sparse) -> Covariance:
        bread = self.estimate.solution.covariance
        assert isinstance(bread, ImplicitCovariance) and bread.deferred.widen
        visible = self.estimate.predictors.visible
        cuts = unit_rows(visible[bread.deferred.columns[visible]], len(bread))
        return self.of(bread.deferred.widen(sparse.vstack([rows, cuts], "csr"))).covariance
