"""Exponential dispersion families: one predictor, a variance function and a unit deviance."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Self, TypeAlias

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Distribution
from glmkit.errors import InputError
from glmkit.families.base import MOVING, Family
from glmkit.families.likelihood import NOT_WANTED, Curvature, Derivatives, ScoreForm
from glmkit.families.links import POSITIVE_LINKS, Log
from glmkit.families.totals import Average, Total

MeanDerivatives: TypeAlias = tuple[Floats, Floats | float]  # the information is NaN if not wanted


class VarianceFamily(Family):
    """Var(y) = phi V(mu). A subclass needs only `variance` and `half_deviance`.

    The loss is half the unit deviance, so the dispersion plays no part in the fit.
    """

    free_dispersion = True
    quasi = True  # until it gives `loglik` and `distribution`
    exact_limits = True
    longest_step = 8.0

    @abstractmethod
    def variance(self, mu: Floats) -> Floats:
        """Return V(mu)."""

    @abstractmethod
    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        """Return the integral of (y - m) / V(m) over m from mu to y."""

    def mean_derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> MeanDerivatives:
        """Return the score in eta and, if asked for, the information."""
        mu = self.link.inverse(eta)
        slope, variance = self.link.slope(eta, mu), self.variance(mu)
        score, weight = (y - mu) * slope / variance, slope**2 / variance
        if curvature is Curvature.OBSERVED:  # it only steers the steps, so a difference will do
            h = 1e-6 * np.minimum(np.abs(mu - self.support.low), np.abs(self.support.high - mu))
            h = np.where(np.isfinite(h), h, 1e-6 * (1 + np.abs(mu)))
            trend = (self.variance(mu + h) - self.variance(mu - h)) / (2 * h * variance)
            weight = weight - score * (self.link.second_derivative_ratio(eta) - trend * slope)
        return score, weight

    @property
    def variance_function(self) -> Callable[[Floats], Floats]:
        return self.variance

    @property
    def pilot(self) -> Self:
        return self

    def starts(self, average: Average) -> list[Floats]:
        return [np.zeros(1)]

    def pearson(self, y: Floats, eta: Floats) -> Floats:
        mu = self.link.inverse(eta[0])
        return np.where(y == mu, 0.0, (y - mu) ** 2 / self.variance(mu))

    def excess_loss(self, y: Floats, eta: Floats) -> Floats:
        return self.half_deviance(y, eta[0])

    def loglik(self, deviance: float, total: Total) -> float:
        return np.nan

    def normaliser_derivatives(self, y: Floats, phi: Floats) -> tuple[Floats | float, ...]:
        """Return the first two derivatives in log phi of the log density at mu = y.

        These are the saddlepoint approximation's, exact for the normal and the inverse Gaussian.
        """
        return -0.5, 0.0

    def ml_dispersion(self, deviance: float, total: Total) -> float:
        return deviance / total(lambda row: 1.0) if self.free_dispersion else 1.0

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> Distribution:
        raise InputError(
            f"The {self.name} family states a mean and a variance but no distribution, so it has "
            "no median or prediction interval. Use one with a likelihood, such as "
            "negative_binomial, tweedie or beta."
        )

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return self._inside(self.half_deviance(y, eta[0]), eta)

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        score, weight = self.mean_derivatives(y, eta[0], curvature)
        if curvature is Curvature.NONE:
            return score[None], NOT_WANTED
        return score[None], (weight if np.ndim(weight) else np.full(len(y), weight))[None, None]  # type: ignore[index]

    def limit_signs(self, y: Floats, margins: Floats, motion: Floats) -> Floats:
        """A row is suspected if it is still moving or all but fitted, and beside an edge always."""
        signs = self.separation_sign(y)[None]
        if self.has_edge or not signs.any():
            return signs
        return signs * ((np.abs(motion) > MOVING) | (self.half_deviance(y, margins[0]) < 1e-7))

    def separation_sign(self, y: Floats) -> Floats:
        ends = np.array(self.eta_range)
        down, up = self.link.inverse(np.where(np.isinf(ends), ends, np.nan))
        return np.where(y == up, 1.0, np.where(y == down, -1.0, 0.0))


class PowerVariance(VarianceFamily):
    """V(mu) = mu ** variance_power, for positive means."""

    default_link = "log"
    links: ClassVar[tuple[str, ...]] = POSITIVE_LINKS
    quasi = False

    @property
    @abstractmethod
    def variance_power(self) -> float: ...

    def variance(self, mu: Floats) -> Floats:
        return mu**self.variance_power

    def mean_derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> MeanDerivatives:
        link, k = self.link, self.variance_power
        mu = link.inverse(eta)
        rate = link.rate(eta, mu)
        gain = rate if k == 1 else rate / (mu if k == 2 else mu ** (k - 1))  # slope / V(mu)
        score = (y - mu) * gain
        if curvature is Curvature.NONE:
            return score, np.nan
        weight = gain * link.slope(eta, mu)
        if curvature is Curvature.OBSERVED and not self.canonical:
            weight = weight - score * (link.second_derivative_ratio(eta) - k * rate)
        return score, weight

    def information_slope(
        self, y: Floats, eta: Floats, k: int, step: Floats, derivatives: Derivatives
    ) -> Floats:
        if self.canonical:
            return derivatives[1]
        return super().information_slope(y, eta, k, step, derivatives)

    @property
    def canonical(self) -> bool:
        return self.variance_power == 1 and type(self.link) is Log

    @property
    def score_form(self) -> ScoreForm | None:
        k = float(self.variance_power)
        return ScoreForm(0.0, 2 - k, k - 1) if type(self.link) is Log and k in (1, 2) else None

    def pearson(self, y: Floats, eta: Floats) -> Floats:
        mu, k = self.link.inverse(eta[0]), self.variance_power
        relative = (y - mu) / mu
        if k < 2:  # a zero's mean may have underflowed
            relative[y == 0] = -1
        return relative**2 if k == 2 else relative**2 * mu ** (2 - k)
