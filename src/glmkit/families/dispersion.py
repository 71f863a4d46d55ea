"""An exponential dispersion family whose log dispersion is a second linear predictor."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.distributions.base import Distribution
from glmkit.families.base import PINNED, Constant, Family, Fault, Predictor
from glmkit.families.likelihood import Curvature, Derivatives
from glmkit.families.totals import Average
from glmkit.families.variance import VarianceFamily

_SHARED = ("name", "default_link", "links", "support", "options", "is_normal", "location_scale")


@dataclass(frozen=True)
class WithDispersion(Family):
    """The log density is c(y, phi) - d / phi, where d is half the base family's unit deviance."""

    base: VarianceFamily
    meaning: str  # of the second predictor

    def __post_init__(self) -> None:
        for key in _SHARED:
            object.__setattr__(self, key, getattr(self.base, key))

    @cached_property
    def pilot(self) -> VarianceFamily:
        return replace(self.base, link=self.link, estimated=self.estimated)

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return Predictor(), Predictor("dispersion", "dispersion", self.meaning)

    @property
    def weight_effect(self) -> Floats:
        return np.array([0.0, -1.0])

    @property
    def constant(self) -> Constant | None:
        return self.pilot.constant

    def configured(self, **options: object) -> Self:
        base = self.base.configured(**options)
        return replace(self, base=base, estimated=base.estimated)

    def with_constant(self, value: float, se: float | None = None) -> Self:
        return replace(self, base=self.base.with_constant(value, se))

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> Distribution:
        return self.pilot.distribution(eta, np.exp(eta[1]), units)

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return self._inside(-self.pilot.distribution(eta, _phi(eta), np.ones(1)).logpdf(y), eta)

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        phi = _phi(eta)
        score, weight = self.pilot.mean_derivatives(y, eta[0], Curvature.OBSERVED)
        u, d = score / phi, self.pilot.half_deviance(y, eta[0]) / phi
        first, second = self.pilot.normaliser_derivatives(y, phi)
        return np.array([u, d + first]), np.array([[weight / phi, u], [u, d - second]])

    def information_slope(
        self, y: Floats, eta: Floats, k: int, step: Floats, derivatives: Derivatives
    ) -> Floats:
        if k:
            return super().information_slope(y, eta, k, step, derivatives)
        (u, _), ((w, _), _) = derivatives  # the normaliser does not depend on the mean
        above, below = (
            self.pilot.mean_derivatives(y, eta[0] + h, Curvature.OBSERVED)[1] for h in (step, -step)
        )
        return np.array([[(above - below) / (2 * step) * np.exp(-eta[1]), -w], [-w, -u]])

    def starts(self, average: Average) -> list[Floats]:
        deviance = average(lambda y, mu: 2 * self.pilot.half_deviance(y, self.link(mu)))
        return [np.array([0, np.log(deviance)])]

    def limit_directions(self, y: Floats, margins: Floats) -> tuple[Mask, Mask]:
        """A Tweedie zero becomes certain as its mean vanishes or its dispersion grows."""
        zero, never = y == self.support.low, np.zeros(len(y), bool)
        return np.array([zero & (self.pilot.separation_sign(y) < 0), never]), np.array(
            [never, zero]
        )

    def pinned(self, y: Floats, signs: Floats) -> Floats:
        # By the dispersion in both cases, since the mean hardly matters at a power near 2.
        return np.outer(-PINNED * self.weight_effect, signs.any(axis=0))

    def remedy(self, fault: Fault, y: Floats | None) -> str:
        return self.pilot.remedy(fault, y)

    def remarks(self) -> list[str]:
        return self.pilot.remarks()


def _phi(eta: Floats) -> Floats:
    """Return the dispersions, as one value if all are equal, which spares the special functions."""
    return np.exp(eta[1, :1] if (eta[1] == eta[1, :1]).all() else eta[1])
