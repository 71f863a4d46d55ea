"""Exponential dispersion families: one predictor, a variance function and a unit deviance."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Distribution
from glmkit.errors import InputError
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature, Derivatives, ScoreForm
from glmkit.families.links import POSITIVE_LINKS, Log


@dataclass(frozen=True, eq=False)
class Response:
    """Some rows of a fit."""

    y: Floats
    weight: Floats | float  # the prior weight
    trials: Floats | float
    predictor: Callable[[], Floats]

    @property
    def eta(self) -> Floats:
        """Worked out only if asked for, since it reads all the columns."""
        return self.predictor()


# Sums a function of each row over the data, counting frequencies. It may give several values.
Total: TypeAlias = Callable[[Callable[[Response], Floats | float]], Any]
Slopes: TypeAlias = tuple[Floats, Floats | float | None]


class Refit(Protocol):
    def __call__(self, family: VarianceFamily, rough: bool = False) -> tuple[float, Total]:
        """The deviance and the rows of a fit by `family`; if `rough`, perhaps to a sample."""
        ...


class VarianceFamily(Family):
    """Var(y) = phi V(mu). A subclass needs only `variance` and `half_deviance`."""

    free_dispersion = True
    quasi = True  # until it gives `loglik` and `distribution`

    @property
    def has_excess(self) -> bool:
        """Whether it has estimated a variance beyond the Poisson's, which phi then multiplies."""
        return False

    @abstractmethod
    def variance(self, mu: Floats) -> Floats:
        """V(mu)."""

    @abstractmethod
    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        """The integral of (y - m) / V(m) over m from mu to y."""

    def slopes(self, y: Floats, eta: Floats, curvature: Curvature) -> Slopes:
        """The score in eta and, if asked for, the information."""
        mu = self.link.inverse(eta)
        slope, variance = self.link.slope(eta, mu), self.variance(mu)
        score, weight = (y - mu) * slope / variance, slope**2 / variance
        if curvature is Curvature.OBSERVED:  # it only steers the steps, so a difference will do
            h = 1e-6 * np.minimum(np.abs(mu - self.support.low), np.abs(self.support.high - mu))
            h = np.where(np.isfinite(h), h, 1e-6 * (1 + np.abs(mu)))
            trend = (self.variance(mu + h) - self.variance(mu - h)) / (2 * h * variance)
            weight = weight - score * (self.link.bend(eta) - trend * slope)
        return score, None if curvature is Curvature.NONE else weight

    @property
    def canonical(self) -> bool:
        """Whether the information is known not to depend on y, which saves work."""
        return False

    @property
    def score_form(self) -> ScoreForm | None:
        return None

    def pearson(self, y: Floats, eta: Floats) -> Floats:
        """(y - mu)^2 / V(mu)."""
        mu = self.link.inverse(eta)
        return np.where(y == mu, 0.0, (y - mu) ** 2 / self.variance(mu))

    def loglik(self, deviance: float, total: Total) -> float:
        """The log-likelihood of a fit with this deviance, maximised over any dispersion."""
        return np.nan

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> Distribution:
        raise InputError(
            f"The {self.name} family states a mean and a variance but no distribution, so it has "
            "no median or prediction interval. Use one with a likelihood, such as "
            "negative_binomial, tweedie or beta."
        )

    def tuned(self, refit: Refit) -> VarianceFamily:
        """The family with its constant estimated, where that was left to the fit."""
        return self

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return self._inside(self.half_deviance(y, eta[0]), eta)

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        score, weight = self.slopes(y, eta[0], curvature)
        if weight is None:
            return score[None], None
        return score[None], (weight if np.ndim(weight) else np.full(len(y), weight))[None, None]  # type: ignore[index]

    def drift(self, y: Floats) -> Floats:
        """+1 or -1 for a row fitted perfectly only as eta runs to that infinity, otherwise 0."""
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

    def slopes(self, y: Floats, eta: Floats, curvature: Curvature) -> Slopes:
        link, k = self.link, self.variance_power
        mu = link.inverse(eta)
        rate = link.rate(eta, mu)
        gain = rate if k == 1 else rate / (mu if k == 2 else mu ** (k - 1))  # slope / V(mu)
        score = (y - mu) * gain
        if curvature is Curvature.NONE:
            return score, None
        weight = gain * link.slope(eta, mu)
        if curvature is Curvature.OBSERVED and not self.canonical:
            weight = weight - score * (link.bend(eta) - k * rate)
        return score, weight

    @property
    def canonical(self) -> bool:
        return self.variance_power == 1 and type(self.link) is Log

    @property
    def score_form(self) -> ScoreForm | None:
        k = float(self.variance_power)
        return ScoreForm(0.0, 2 - k, k - 1) if type(self.link) is Log and k in (1, 2) else None

    def pearson(self, y: Floats, eta: Floats) -> Floats:
        mu, k = self.link.inverse(eta), self.variance_power
        relative = (y - mu) / mu
        if k < 2:  # a zero's mean may have underflowed
            relative[y == 0] = -1
        return relative**2 if k == 2 else relative**2 * mu ** (2 - k)
