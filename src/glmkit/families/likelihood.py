"""All that the solver asks of a family: a loss and its derivatives, row by row.

A row has K linear predictors. A parameter shared by all rows, such as a shape or a cut point,
is a predictor whose design is the intercept alone.
"""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple, Protocol

from glmkit.arrays import Floats


class Curvature(Enum):
    """Which second derivatives a pass over the rows should pay for."""

    NONE = auto()
    OBSERVED = auto()
    EXPECTED = auto()


class RowTerms(NamedTuple):
    loss: Floats  # (n,): minus the log-likelihood, plus a constant that keeps it positive
    score: Floats  # (K, n): minus the gradient of the loss in eta
    weight: Floats | None  # (K, K, n): its Hessian, or the expectation of that
    pearson: Floats | None = None  # (n,): squared Pearson residuals, to estimate a dispersion


class Likelihood(Protocol):
    def terms(self, y: Floats, eta: Floats, curvature: Curvature) -> RowTerms:
        """For `eta` of shape (K, n). The loss is not finite where eta is impossible."""
        ...
