"""Exponential dispersion families: one predictor, a variance function and a unit deviance."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature, Derivatives
from glmkit.families.links import LINKS, Link
from glmkit.families.support import Support


class Response(NamedTuple):
    """Some rows of the response, with what the constants of their likelihood depend on."""

    y: Floats
    weight: Floats | float  # the prior weight
    trials: Floats | float


# Sums a function of each row over the data, counting frequencies.
Total: TypeAlias = Callable[[Callable[[Response], Floats | float]], float]
Slopes: TypeAlias = tuple[Floats, Floats | float | None]


@dataclass(frozen=True)
class Family(ABC):
    """The distribution of a response given its mean, with the link from eta to that mean."""

    link: Link

    name: ClassVar[str]
    support: ClassVar[Support]
    default_link: ClassVar[str]
    links: ClassVar[tuple[str, ...]] = (*LINKS, "power")
    free_dispersion: ClassVar[bool] = True  # otherwise it is 1
    quasi: ClassVar[bool] = False  # a mean and a variance, but no likelihood
    proportion: ClassVar[bool] = False  # takes two classes, or successes with trials

    @abstractmethod
    def half_deviance(self, y: Floats, eta: Floats) -> Floats: ...

    @abstractmethod
    def slopes(self, y: Floats, eta: Floats, curvature: Curvature) -> Slopes:
        """The score in eta and, if asked for, the information."""

    @abstractmethod
    def pearson(self, y: Floats, eta: Floats) -> Floats:
        """(y - mu)^2 / V(mu)."""

    @abstractmethod
    def loglik(self, deviance: float, total: Total) -> float:
        """The log-likelihood of a fit with this deviance, maximised over any dispersion."""

    def loss(self, y: Floats, eta: Floats) -> Floats:
        loss = self.half_deviance(y, eta[0])
        return np.where(self.clearance(eta[0]) > 0, loss, np.inf) if self.has_edge else loss

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        score, weight = self.slopes(y, eta[0], curvature)
        return score[None], None if weight is None else np.broadcast_to(weight, (1, 1, len(y)))

    @property
    def means(self) -> tuple[float, float]:
        """The open interval of means that both the family and its link allow."""
        return max(self.support.low, self.link.means[0]), min(self.support.high, self.link.means[1])

    @cached_property
    def predictors(self) -> tuple[float, float]:
        """The interval of eta that gives those means."""
        if np.isinf(self.means).all():
            return -np.inf, np.inf
        with np.errstate(divide="ignore"):
            low, high = np.sort(self.link(np.array(self.means)))
        return float(low), float(high)

    @cached_property
    def has_edge(self) -> bool:
        return bool(np.isfinite(self.predictors).any())

    def clearance(self, eta: Floats) -> Floats:
        """How far eta lies inside that interval."""
        low, high = self.predictors
        return np.minimum(eta - low, high - eta)

    def drift(self, y: Floats) -> Floats:
        """+1 or -1 for a row fitted perfectly only as eta runs to that infinity, otherwise 0."""
        ends = np.array(self.predictors)
        down, up = self.link.inverse(np.where(np.isinf(ends), ends, np.nan))
        return np.where(y == up, 1.0, np.where(y == down, -1.0, 0.0))


class PowerVariance(Family):
    """V(mu) = mu ** variance_power, for positive means."""

    variance_power: ClassVar[int]
    default_link = "log"
    links = ("log", "identity", "sqrt", "inverse", "inverse_squared", "power")

    def slopes(self, y: Floats, eta: Floats, curvature: Curvature) -> Slopes:
        link, k = self.link, self.variance_power
        mu = link.inverse(eta)
        rate = link.rate(eta, mu)
        gain = rate if k == 1 else rate / (mu if k == 2 else mu ** (k - 1))  # slope / V(mu)
        score = (y - mu) * gain
        if curvature is Curvature.NONE:
            return score, None
        weight = gain * link.slope(eta, mu)
        if curvature is Curvature.OBSERVED:
            weight = weight - score * (link.bend(eta) - k * rate)
        return score, weight

    def pearson(self, y: Floats, eta: Floats) -> Floats:
        mu = self.link.inverse(eta)
        return ((y - mu) / mu) ** 2 * mu ** (2 - self.variance_power)
