"""How half the log determinant of an information H moves, which is tr(H^-1 dH) / 2.

That is a sum over the rows, of each one's dW times the covariance of its predictors.
"""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.linalg.cholesky import Cholesky
from glmkit.solver.model_matrix import RowTerms
from glmkit.solver.objective import Loss
from glmkit.solver.predictor_covariance import PredictorCovariance
from glmkit.sources.base import Block

_STEP = 1e-5  # in eta, for the slope of a row's information


def determinant_slope(loss: Loss, coords: Floats, factor: Cholesky, curvature: Curvature) -> Floats:
    """Return the gradient in the coordinates, given the factor of H."""
    family, covariance = loss.family, _covariance(loss, factor)
    steps = np.full(len(loss.basis.x.parts), _STEP)
    steps[0] *= loss.unit

    def terms(block: Block, eta: Floats) -> RowTerms:
        cov = covariance(block.raw)

        def trace(moved: Floats) -> Floats:
            return (cov * family.derivatives(block.rows.y, moved, curvature)[1]).sum(axis=(0, 1))

        changes = np.array([trace(eta + h) - trace(eta - h) for h in np.diag(steps)[..., None]])
        return RowTerms(u=block.weighted(changes / (4 * steps[:, None])))

    return loss.sums(coords, terms).dots


def determinant_change(loss: Loss, coords: Floats, factor: Cholesky, other: Family) -> float:
    """Return the change, to first order, where the observed information is another family's."""
    family, covariance = loss.family, _covariance(loss, factor)

    def terms(block: Block, eta: Floats) -> RowTerms:
        new, old = (
            f.derivatives(block.rows.y, eta, Curvature.OBSERVED)[1] for f in (other, family)
        )
        return RowTerms(block.weighted(covariance(block.raw) * (new - old)).sum() / 2)

    return float(loss.sums(coords, terms).totals)


def _covariance(loss: Loss, factor: Cholesky) -> PredictorCovariance:
    return PredictorCovariance.of(loss.basis.x, loss.basis.covariance(factor.inverse()), bound=True)
