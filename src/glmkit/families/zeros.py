"""Zero-inflated and hurdle models. eta is a log mean, the logit of zero, then any dispersion."""

from __future__ import annotations

from abc import abstractmethod
from typing import ClassVar

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Mask
from glmkit.distributions import zeros as distributions
from glmkit.distributions.base import Univariate
from glmkit.distributions.negative_binomial import NegativeBinomial
from glmkit.distributions.poisson import Poisson
from glmkit.families.base import FAR, PINNED, Family, Fault, Predictor
from glmkit.families.likelihood import NOT_WANTED, Curvature, Derivatives
from glmkit.families.links import Link, Log, Logit
from glmkit.families.negative_binomial import JointTheta, count_derivatives, theta_guess
from glmkit.families.poisson import Poisson as PoissonFamily
from glmkit.families.support import COUNTS
from glmkit.families.totals import Average
from glmkit.families.variance import VarianceFamily


class ZeroModified(Family):
    """A distribution whose probability of zero has a predictor of its own."""

    default_link = "log"
    links = ("log",)
    meaning: ClassVar[str]  # of the first predictor
    zeros_meaning: ClassVar[str]

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return Predictor(meaning=self.meaning), Predictor("zeros", "zeros", self.zeros_meaning)

    def mean(self, eta: Floats) -> Floats:
        return self.distribution(eta, eta, eta).mean()

    @property
    def mean_link(self) -> Link:
        return Log()

    def in_the_limit(self, eta: Floats, limits: Floats) -> Floats:
        eta = eta + limits[: len(eta)]
        eta[::2] = np.where(eta[1] == np.inf, 0, eta[::2])  # a certain zero needs nothing else
        return eta

    @abstractmethod
    def _start(self, average: Average, logit: float) -> Floats:
        """Return a constant eta with this logit of zero."""

    def _start_at(self, average: Average, part: float) -> Floats:
        """Return the start in which the second predictor accounts for this part of the zeros."""
        share = part * average(lambda y, mu: 1.0 * (y == 0))
        return self._start(average, float(special.logit(np.clip(share, 0.02, 0.98))))


class Hurdle(ZeroModified):
    """A logistic model of whether y is zero, and another model of its size if it is not."""

    zeros_meaning = "logit of the probability of zero"

    @abstractmethod
    def _positive_derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        """Return the derivatives of rows that are not zero, in all predictors but the logit."""

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        rows, score = np.flatnonzero(y > 0), np.zeros(eta.shape)
        u, w = self._positive_derivatives(y[rows], eta.take(rows, axis=1))
        q, p = Logit().tail_rates(eta[1])
        score[1] = (y == 0) * q - (y > 0) * p
        for j, values in enumerate(u):
            score[2 * j][rows] = values
        if curvature is Curvature.NONE:
            return score, NOT_WANTED
        weight = np.zeros((len(eta), *eta.shape))
        weight[1, 1] = p * q
        for j, k in np.ndindex(w.shape[:2]):  # far quicker than one assignment to them all
            weight[2 * j, 2 * k][rows] = w[j, k]
        return score, weight

    def starts(self, average: Average) -> list[Floats]:
        return [self._start_at(average, 1)]

    def informs(self, y: Floats) -> Mask:
        return np.array([y > 0, y >= 0, y > 0][: len(self.predictors)])

    def margins(self, y: Floats) -> Floats:
        return super().margins(y) * self.informs(y)

    def limit_directions(self, y: Floats, margins: Floats) -> tuple[Mask, Mask]:
        falling, rising = np.zeros((2, *margins.shape), bool)
        falling[1], rising[1] = y > 0, y == 0
        return falling, rising


class _OfCounts(ZeroModified):
    support = COUNTS
    meaning = "log mean of the counts before their zeros are changed"

    @property
    def _free_theta(self) -> bool:
        """Whether log theta is a third predictor."""
        return len(self.predictors) == 3

    @property
    def pilot(self) -> VarianceFamily:
        return PoissonFamily(self.link)

    def _count(self, eta: Floats) -> Univariate:
        return Poisson(eta[0])

    def _count_derivatives(
        self, y: Floats, eta: Floats, curvature: Curvature = Curvature.OBSERVED
    ) -> Derivatives:
        return self.pilot.derivatives(y, eta[:1], curvature)

    def _start(self, average: Average, logit: float) -> Floats:
        return np.array([0, logit, *([theta_guess(average)] if self._free_theta else [])])

    def remedy(self, fault: Fault, y: Floats | None) -> str:
        if fault in ("wider", "right", "heavy", "funnel") and not self._free_theta:
            return f'Try family="{self.name.replace("poisson", "negative_binomial")}".'
        return super().remedy(fault, y)


class ZeroInflatedPoisson(_OfCounts):
    name = "zero_inflated_poisson"
    zeros_meaning = "logit of the probability of a structural zero"
    mixture = True
    advice_if_separated = (
        "A zeros coefficient of -inf means that those rows have no excess of zeros: simplify the "
        "zeros formula, or use a family with no inflation."
    )

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> distributions.ZeroInflated:
        return distributions.ZeroInflated(self._count(eta), eta[1])

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        """Average the complete-data derivatives over whether a zero is structural (Louis, 1982)."""
        u, w = self._count_derivatives(y, eta, curvature)
        zeros, (q, p) = np.flatnonzero(y == 0), Logit().tail_rates(eta[1])
        of_zeros, drawn, structural = eta.take(zeros, axis=1), np.ones(len(y)), np.zeros(len(y))
        odds = of_zeros[1] - self._count(of_zeros).logpdf(np.zeros(1))
        drawn[zeros], structural[zeros] = Logit().tail_rates(odds)
        score = np.empty(eta.shape)
        score[::2], score[1] = drawn * u, structural * q - drawn * p
        if curvature is Curvature.NONE:
            return score, NOT_WANTED
        weight, cross = np.empty((len(eta), *eta.shape)), structural * score[::2]
        weight[::2, ::2] = drawn * w - cross * u[:, None]
        weight[1, ::2] = weight[::2, 1] = cross
        weight[1, 1] = p * q - structural * drawn
        return score, weight

    def starts(self, average: Average) -> list[Floats]:
        return [self._start_at(average, 1 / 2), self._start_at(average, 1 / 20)]

    def limit_directions(self, y: Floats, margins: Floats) -> tuple[Mask, Mask]:
        falling, rising = np.zeros((2, *margins.shape), bool)
        falling[0] = rising[1] = y == 0
        falling[1] = (y > 0) | (margins[1] < -FAR)
        rising[2:] = margins[2:] > FAR + np.log1p(y)
        return falling, rising

    def in_the_limit(self, eta: Floats, limits: Floats) -> Floats:
        eta = super().in_the_limit(eta, limits)
        eta[1] = np.where(eta[0] == -np.inf, 0, eta[1])
        return eta


class HurdlePoisson(Hurdle, _OfCounts):
    name = "hurdle_poisson"

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> distributions.ZeroInflated:
        return distributions.ZeroInflated(distributions.Positive(self._count(eta)), eta[1])

    def _positive_derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        (score, weight), (s0, w0) = (self._count_derivatives(at, eta) for at in (y, 0 * y))
        odds = 1 / np.expm1(-self._count(eta).logpdf(np.zeros(1)))  # of a zero, before truncation
        return score + odds * s0, weight + odds * w0 - (odds * s0) * ((1 + odds) * s0[:, None])

    @property
    def contrasts(self) -> Floats:
        """The predictors and any log(mu / theta), which stays finite as both fall to zero."""
        return np.vstack([np.eye(3), [1, 0, -1]]) if self._free_theta else np.eye(2)

    def limit_directions(self, y: Floats, margins: Floats) -> tuple[Mask, Mask]:
        falling, rising = super().limit_directions(y, margins)
        falling[0] = y == 1
        if self._free_theta:
            falling[2], rising[2] = margins[2] < -FAR, margins[2] > FAR + np.log1p(y)
            falling[0] |= falling[2]
            falling[3] = (y == 1) | rising[2]
        return falling, rising

    def pinned(self, y: Floats, signs: Floats) -> Floats:
        shift = super().pinned(y, signs)
        if self._free_theta:  # where mu / theta falls as well as theta, mu must outrun it
            shift[0] -= PINNED / 2 * ((signs[2] < 0) & (signs[3] < 0))
        return shift

    def in_the_limit(self, eta: Floats, limits: Floats) -> Floats:
        settled = super().in_the_limit(eta, limits)
        settled[0] = np.maximum(settled[0], -PINNED)
        if self._free_theta:
            ratio = np.maximum(eta[0] - eta[2] + limits[3], -PINNED / 2)
            vanished = (settled[2] == -np.inf) & (settled[1] != np.inf)
            settled[0] = np.where(vanished, ratio - PINNED, settled[0])
            settled[2] = np.maximum(settled[2], -PINNED)
        return settled


class _WithTheta(JointTheta, _OfCounts):
    def _count(self, eta: Floats) -> Univariate:
        return NegativeBinomial(eta[0], self._theta(eta))

    def _count_derivatives(
        self, y: Floats, eta: Floats, curvature: Curvature = Curvature.OBSERVED
    ) -> Derivatives:
        return count_derivatives(self.link, y, eta[0], self._theta(eta), self._free_theta)

    def remarks(self) -> list[str]:
        if self.theta == 0:
            return ["Theta is zero: the positive counts follow its limit, the logarithmic series."]
        return super().remarks()


class ZeroInflatedNegativeBinomial(_WithTheta, ZeroInflatedPoisson):
    name = "zero_inflated_negative_binomial"


class HurdleNegativeBinomial(_WithTheta, HurdlePoisson):
    name = "hurdle_negative_binomial"
