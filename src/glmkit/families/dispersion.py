"""An exponential dispersion family whose log dispersion is a second linear predictor."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Distribution
from glmkit.families.base import Predictor
from glmkit.families.joint import Average, JointFamily
from glmkit.families.likelihood import Curvature
from glmkit.families.variance import VarianceFamily


class ModelledDispersion(JointFamily):
    """The log density is c(y, phi) - d / phi, where d is half the unit deviance."""

    meaning = "log phi"

    @property
    @abstractmethod
    def pilot(self) -> VarianceFamily:
        """The same family with one dispersion."""

    def normaliser_slopes(self, phi: Floats) -> tuple[Floats | float, Floats | float]:
        """The first two derivatives of c in log phi."""
        return -0.5, 0.0

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return Predictor(), Predictor("dispersion", "dispersion", self.meaning)

    @property
    def weight_effect(self) -> Floats:
        return np.array([0.0, -1.0])

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> Distribution:
        return self.pilot.distribution(eta, np.exp(eta[1]), units)

    def slopes(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        phi = np.exp(eta[1])
        score, weight = self.pilot.slopes(y, eta[0], Curvature.OBSERVED)
        assert weight is not None
        u, d = score / phi, self.pilot.half_deviance(y, eta[0]) / phi
        first, second = self.normaliser_slopes(phi)
        return np.array([u, d + first]), np.array([[weight / phi, u], [u, d - second]])

    def starts(self, average: Average) -> list[Floats]:
        deviance = average(lambda y, mu: 2 * self.pilot.half_deviance(y, self.link(mu)))
        return [np.array([0, np.log(deviance)])]
