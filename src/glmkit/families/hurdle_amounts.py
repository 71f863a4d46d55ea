"""Two-part models of amounts, such as costs: a probability of zero, and a gamma or a lognormal."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.distributions.base import Univariate
from glmkit.distributions.lognormal import LogNormal
from glmkit.distributions.normal import Normal
from glmkit.distributions.zeros import ZeroOrAmount
from glmkit.families.base import Predictor
from glmkit.families.dispersion import WithDispersion
from glmkit.families.gamma import Gamma
from glmkit.families.likelihood import Curvature, Derivatives
from glmkit.families.support import NON_NEGATIVE
from glmkit.families.totals import Average
from glmkit.families.variance import MeanDerivatives, VarianceFamily
from glmkit.families.zeros import Hurdle


class _AmountHurdle(Hurdle):
    support = NON_NEGATIVE
    advice_if_separated = (
        "A zeros coefficient of -inf means that those rows have no zeros, and one of inf that they "
        "have nothing else: simplify the zeros formula, or use a family with no hurdle."
    )

    @property
    @abstractmethod
    def _amounts(self) -> WithDispersion:
        """The family of the responses that are not zero."""

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return *super().predictors, self._amounts.predictors[1]

    @property
    def pilot(self) -> _IgnoringZeros:
        return _IgnoringZeros(self.link, self._amounts.base)

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> ZeroOrAmount:
        amounts = self._amounts.distribution(eta[::2], phi, units)
        assert isinstance(amounts, Univariate)
        return ZeroOrAmount(amounts, eta[1])

    def loss(self, y: Floats, eta: Floats) -> Floats:
        rows, logit = np.flatnonzero(y > 0), eta[1] * (2.0 * (y > 0) - 1)
        loss = np.maximum(logit, 0) + np.log1p(np.exp(-np.abs(logit)))
        loss[rows] += self._amounts.loss(y[rows], eta[::2].take(rows, axis=1))
        return loss

    def _positive_derivatives(self, y: Floats, eta: Floats) -> Derivatives:
        return self._amounts.derivatives(y, eta[::2], Curvature.OBSERVED)

    def _start(self, average: Average, logit: float) -> Floats:
        half = average(lambda y, mu: self.pilot.half_deviance(y, np.log(mu)))
        phi = 2 * half / average(lambda y, mu: np.sign(y))
        return np.array([0, logit, np.log(phi) if phi > 0 else 0])


class HurdleGamma(_AmountHurdle):
    name = "hurdle_gamma"
    meaning = "log mean of the responses that are not zero"
    remedies: ClassVar = dict.fromkeys(("right", "heavy"), 'Try family="hurdle_lognormal".')

    @property
    def _amounts(self) -> WithDispersion:
        meaning = "log phi, where those responses have variance phi mu^2"
        return WithDispersion(self.link, Gamma(self.link), meaning)


class HurdleLogNormal(_AmountHurdle):
    name = "hurdle_lognormal"
    meaning = "mean log of the responses that are not zero"
    remedies: ClassVar = {"left": 'Try family="hurdle_gamma", or family="tweedie".'}

    @property
    def _amounts(self) -> WithDispersion:
        return WithDispersion(self.link, _LogNormal(self.link), "log variance of their logs")


class _LogNormal(VarianceFamily):
    """Least squares on log y. Its mu is the median."""

    name, default_link = "lognormal", "log"

    def variance(self, mu: Floats) -> Floats:
        return mu**2

    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        return (np.log(y) - eta) ** 2 / 2

    def mean_derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> MeanDerivatives:
        return np.log(y) - eta, np.ones(len(y))

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> LogNormal:
        return LogNormal(Normal(eta[0], np.sqrt(phi)))


@dataclass(frozen=True)
class _IgnoringZeros(VarianceFamily):
    """A family fitted to the positive rows alone."""

    base: VarianceFamily
    name, default_link, support = "amounts", "log", NON_NEGATIVE
    free_dispersion = False

    def variance(self, mu: Floats) -> Floats:
        return self.base.variance(mu)

    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        return np.where(y > 0, self.base.half_deviance(y, eta), 0)

    def mean_derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> MeanDerivatives:
        score, weight = self.base.mean_derivatives(y, eta, curvature)
        return np.where(y > 0, score, 0), np.where(y > 0, weight, 0)

    def informs(self, y: Floats) -> Mask:
        return (y > 0)[None]

    def separation_sign(self, y: Floats) -> Floats:
        return np.zeros(y.shape)
