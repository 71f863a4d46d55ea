"""All that the solver asks of a family: a loss and its derivatives, row by row.

A row has K linear predictors, so `eta` has shape (K, n). A parameter shared by all rows, such as
a shape or a cut point, is a predictor whose design is the intercept alone.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

import numpy as np

from glmkit.arrays import Floats

Derivatives: TypeAlias = tuple[Floats, Floats]

NOT_WANTED = np.empty((0, 0, 0))  # in place of an information that was not asked for


class Curvature(Enum):
    """Which second derivatives a pass over the rows should pay for."""

    NONE = auto()
    OBSERVED = auto()
    EXPECTED = auto()  # for the covariance; a family may give the observed ones here too


class ScoreForm(NamedTuple):
    """A score that is (y + m (p y - 1)) / (q + r m), where m = exp(eta).

    It lets a compiled loop find the starting point of a large fit. It is never used for the result.
    """

    p: float
    q: float
    r: float


class Likelihood(ABC):
    @abstractmethod
    def loss(self, y: Floats, eta: Floats) -> Floats:
        """Minus the log-likelihood, up to a constant. Not finite where eta is impossible."""

    @abstractmethod
    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        """The score, of shape (K, n), and unless it is not wanted the information, (K, K, n)."""

    def loss_and_derivatives(
        self, y: Floats, eta: Floats, curvature: Curvature
    ) -> tuple[Floats, Floats, Floats]:
        """Return `loss` and `derivatives`, which may share their work."""
        return self.loss(y, eta), *self.derivatives(y, eta, curvature)
