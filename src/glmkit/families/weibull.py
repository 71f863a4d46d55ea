"""The Weibull distribution, as an accelerated failure time model: the link is of its scale."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.distributions import weibull as distributions
from glmkit.errors import InputError
from glmkit.families.base import SPREAD, Constant, Family, Predictor
from glmkit.families.gamma import Exponential
from glmkit.families.likelihood import Curvature, Derivatives
from glmkit.families.links import POSITIVE_LINKS, CLogLog, Link, Log
from glmkit.families.location_scale import ExactTails, Standardized
from glmkit.families.options import number
from glmkit.families.support import POSITIVE
from glmkit.families.totals import Average
from glmkit.families.variance import VarianceFamily

_LONGER = 'Try log({y}) on the left with family="gaussian", or family="gamma".'


@dataclass(frozen=True)
class Weibull(Family, ExactTails):
    shape: float = math.nan
    shape_se: float | None = None
    modelled: bool = False  # whether the shape has a formula
    name = "weibull"
    support = POSITIVE
    default_link = "log"
    links = POSITIVE_LINKS
    options = ("shape",)
    longest_step = 2.0
    remedies: ClassVar = {
        "right": _LONGER,
        "heavy": _LONGER,
        "light": _LONGER,
        "wider": 'Leave the shape to be estimated, with family="weibull".',
        "narrower": 'Leave the shape to be estimated, with family="weibull".',
        "spread": SPREAD,
    }

    def configured(self, **options: object) -> Self:
        shape = number(options, "shape", 0, math.inf, "a positive number")
        return replace(self, shape=shape or math.nan, estimated=shape is None)

    @property
    def constant(self) -> Constant | None:
        found = Constant("shape", self.shape, self.shape_se, self.estimated)
        return None if self.modelled else found

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        scale = Predictor(meaning="the scale, which 37% of responses exceed")
        if self.modelled:
            return scale, Predictor("dispersion", "dispersion", "log shape")
        return scale, *[Predictor("shape", None, hidden=True)] * self.estimated

    def with_dispersion(self) -> Self:
        if not (self.estimated or self.modelled):
            raise InputError("A dispersion formula models the shape. Give that or shape, not both.")
        return replace(self, estimated=False, modelled=True)

    @property
    def pilot(self) -> VarianceFamily:
        return Exponential(self.link)

    @property
    def mean_link(self) -> Link:
        return Log()

    def mean(self, eta: Floats) -> Floats:
        return np.where(self.clearance(eta[0]) < 0, np.nan, self.distribution(eta, eta, eta).mean())

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> distributions.Weibull:
        return distributions.Weibull(self.link.log_mean(eta[0]), self._shape(eta))

    def loss(self, y: Floats, eta: Floats) -> Floats:
        z = self.standardized(y, eta).z
        return self._inside(np.exp(z) - z + np.log(y / self._shape(eta)), eta)

    def loss_with_tails(self, y: Floats, eta: Floats, lower: Mask, upper: Mask) -> Floats:
        if lower.any():
            return super().loss_with_tails(y, eta, lower, upper)
        z = self.standardized(y, eta).z
        return np.exp(z) - ~upper * (z - np.log(y / self._common_shape(eta)))

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        none = np.zeros(len(y), bool)
        return self.with_tails(y, eta, none, none, curvature)

    def error_density(self, z: Floats) -> Derivatives:
        hazard = np.exp(z)
        return 1 - hazard, hazard

    def error_derivatives(self, z: Floats, lower: Mask, upper: Mask) -> Derivatives:
        if lower.any():
            return super().error_derivatives(z, lower, upper)
        hazard = np.exp(z)
        return ~upper - hazard, hazard

    def error_tail(self, z: Floats, upper: Mask) -> Derivatives:
        hazard, link = np.exp(np.minimum(z, 700)), CLogLog()
        if upper.all():
            return -hazard, hazard
        rate = link.tail_rates(z)[0]
        of_lower = rate, rate * (rate - link.second_derivative_ratio(z))
        score, information = np.where(upper, (-hazard, hazard), of_lower)
        return score, information

    def log_error_tail(self, z: Floats, upper: Mask) -> Floats:
        log = -np.exp(z)
        return log if upper.all() else np.where(upper, log, CLogLog().log_tails(z)[0])

    def starts(self, average: Average) -> list[Floats]:
        if len(self.predictors) == 1:
            return [np.zeros(1)]
        # log y has the variance pi^2 / (6 shape^2).
        first, second = average(lambda y, mu: np.log(y / mu) ** np.array([[1], [2]]))
        variance = max(second - first**2, 1e-12)
        return [np.array([0, np.log(np.pi / np.sqrt(6 * variance))])]

    def scale_direction(self, eta: Floats) -> Floats | None:
        return np.broadcast_to(np.eye(2)[:, 1:], eta.shape) if len(eta) > 1 else None

    def _shape(self, eta: Floats) -> Floats:
        return np.exp(eta[1]) if self.estimated or self.modelled else np.array(self.shape)

    def _common_shape(self, eta: Floats) -> Floats:
        """Return the shape, as a single number if the rows share it."""
        return self._shape(eta[:, :1] if (eta[1:] == eta[1:, :1]).all() else eta)

    def standardized(self, y: Floats, eta: Floats) -> Standardized:
        link, shape = self.link, self._common_shape(eta)
        rate = 1.0 if type(link) is Log else link.rate(eta[0], link.inverse(eta[0]))
        z = shape * (np.log(y) - link.log_mean(eta[0]))
        return Standardized(z, -shape * rate, link.second_derivative_ratio(eta[0]) - rate, 1.0)
