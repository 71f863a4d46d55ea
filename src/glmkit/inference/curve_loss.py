"""The loss along a curve itself, where a fit's own is that of its tangent plane."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import InputError
from glmkit.families.likelihood import Curvature
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.model.tangent import Tangent
from glmkit.solver.objective import Evaluation, Loss


@dataclass(frozen=True, eq=False, kw_only=True)
class CurveLoss(Loss):
    """Each point is evaluated in its own plane: the exact loss and score, and Gauss's Hessian."""

    tangent: Tangent
    model_frame: ModelFrame

    def at(
        self, coords: Floats, curvature: Curvature = Curvature.NONE, with_loss: bool = True
    ) -> Evaluation:
        theta = self.tangent.parameters(self.basis.coefficients(coords))
        try:
            rows = self.tangent.at(theta).frame(self.model_frame, self.tangent, keep=False)
            source = rows.source(len(self.tangent.predictors.roles))
            plane = Loss(source, self.family, self.matrix, self.unit, self.stand_in)
            return plane.at(coords, curvature, with_loss)
        except InputError:  # the curve is undefined there
            return Evaluation(coords, curvature, np.inf, np.inf, np.zeros(len(coords)))


def along_curve(loss: Loss, estimate: Estimate, model_frame: ModelFrame) -> Loss:
    """Return the loss of the model itself, which for a linear one is `loss`."""
    if not estimate.spec.curve:
        return loss
    return CurveLoss(**vars(loss), tangent=Tangent.of(estimate), model_frame=model_frame)
