"""Families with several linear predictors, all estimated by joint maximum likelihood."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Self, TypeAlias

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature, Derivatives
from glmkit.families.variance import VarianceFamily

# The weighted mean over the rows of a function of y and of the pilot fit's mean.
Average: TypeAlias = Callable[[Callable[[Floats, Floats], Floats]], Floats]

FAR = 8.0  # on a log or logit scale, where a limit may be suspected of being the maximum
PINNED = 200.0  # and where the likelihood has reached that limit, to rounding

_ONE = np.ones(1)


class JointFamily(Family):
    """The loss is minus the log density, and the covariance is from the observed information."""

    multimodal: ClassVar[bool] = False  # outliers can give the likelihood peaks of their own
    intercept_in_cuts: ClassVar[bool] = False  # the later predictors take the first one's intercept

    @abstractmethod
    def slopes(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """The score and the observed information."""

    @abstractmethod
    def starts(self, average: Average) -> list[Floats]:
        """Constant values of eta to climb from. With a pilot, its fit stands for the first."""

    @property
    def pilot(self) -> VarianceFamily | None:
        return None

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return self._inside(-self.distribution(eta, _ONE, _ONE).logpdf(y), eta)

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        return self.slopes(y, eta)

    def with_constant(self, log_value: float, log_se: float) -> Self:
        """The family, given the estimate of its hidden predictor."""
        return self

    def informs(self, y: Floats) -> Mask | None:
        """For each predictor, the rows whose likelihood depends on it; None if all do."""
        return None

    def forms(self, y: Floats) -> Floats:
        """(M, K, rows): the combinations of eta through which a row's likelihood depends on it."""
        return np.broadcast_to(self.contrasts[..., None], (*self.contrasts.shape, y.shape[-1]))

    def escapes(self, y: Floats, forms: Floats) -> tuple[Mask, Mask]:
        """Given their values, which forms may be falling, and which rising, to a finite limit."""
        never = np.zeros(forms.shape, bool)
        return never, never

    def pinned(self, y: Floats, signs: Floats) -> Floats:
        """What to add to eta to put the forms with a sign at their limits."""
        return PINNED * signs[: len(self.predictors)]


def through_link(
    family: Family, eta: Floats, score: Floats, weight: Floats
) -> tuple[Floats, Floats]:
    """Carry the first coordinate of a score and an information from mu to eta."""
    slope = family.link.slope(eta[0], family.link.inverse(eta[0]))
    score[0] *= slope
    weight[0] *= slope
    weight[:, 0] *= slope
    weight[0, 0] -= score[0] * family.link.bend(eta[0])
    return score, weight
