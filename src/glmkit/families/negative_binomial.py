"""The negative binomial distribution: V(mu) = mu + mu^2 / theta."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar, Self

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.distributions import negative_binomial as laws
from glmkit.errors import InputError
from glmkit.families.base import SPREAD, Constant, Family, Predictor
from glmkit.families.joint import FAR, PINNED, Average, JointFamily
from glmkit.families.likelihood import Curvature
from glmkit.families.links import POSITIVE_LINKS, Link
from glmkit.families.options import number
from glmkit.families.poisson import Poisson
from glmkit.families.support import COUNTS
from glmkit.families.variance import Refit, Slopes, Total, VarianceFamily

_LOWEST = -25.0  # log theta; a count above zero always turns the likelihood back before this
_BEYOND_MEANS = 18.0  # theta this far above the counts, in logs, is infinite


@dataclass(frozen=True)
class HasTheta(Family):
    theta: float = math.nan
    theta_se: float | None = None
    options = ("theta",)

    def configured(self, **options: object) -> Self:
        theta = number(options, "theta", 0, math.inf, "a positive number", closed=True)
        return replace(self, theta=math.nan if theta is None else theta, estimated=theta is None)

    @property
    def constant(self) -> Constant:
        return Constant("theta", self.theta, self.theta_se, self.estimated)

    def remarks(self) -> list[str]:
        if self.estimated and self.theta == math.inf:
            return ["Theta is infinite: the counts vary no more than Poisson counts would."]
        return []


@dataclass(frozen=True)
class NegativeBinomial(HasTheta, VarianceFamily):
    name = "negative_binomial"
    support = COUNTS
    default_link = "log"
    links = POSITIVE_LINKS
    free_dispersion = False
    quasi = False
    remedies: ClassVar = {
        "wider": 'Leave theta to be estimated, with family="negative_binomial".',
        "narrower": 'Try family="quasipoisson".',
        "more zeros": 'Try family="zero_inflated_negative_binomial".',
        "fewer zeros": 'Try family="hurdle_negative_binomial".',
        "left": 'Try family="hurdle_negative_binomial".',
        "spread": SPREAD,
    }

    def variance(self, mu: Floats) -> Floats:
        return mu + mu**2 / self.theta

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> laws.NegativeBinomial:
        return laws.NegativeBinomial(self.link.log_mean(eta[0]), self.theta / phi)

    @property
    def has_excess(self) -> bool:
        return self.estimated and self.theta < math.inf

    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        return self._law(eta).half_deviance(y)

    def slopes(self, y: Floats, eta: Floats, curvature: Curvature) -> Slopes:
        return _mean_slopes(self.link, y, eta, np.array(self.theta), curvature)

    def loglik(self, deviance: float, total: Total) -> float:
        return total(lambda row: row.weight * self._law(row.eta).log_peak(row.y)) - deviance / 2

    def with_dispersion(self) -> Family:
        if not self.estimated:
            raise InputError("A dispersion formula models theta. Give that or theta, not both.")
        return ModelledTheta(self.link)

    def tuned(self, refit: Refit) -> NegativeBinomial:
        """Scan the profile likelihood, since infinity may be one peak of several, then climb."""
        if not self.estimated:
            return self
        poisson = replace(self, theta=math.inf)
        _, total = refit(poisson)
        if not (counts := total(lambda row: row.y)):
            return poisson
        top = math.log(total(lambda row: row.y**2) / counts)  # the size of the larger counts

        def at(log_theta: float) -> NegativeBinomial:
            return replace(self, theta=math.exp(log_theta))

        def slope(log_theta: float, rough: bool = False) -> float:
            return at(log_theta)._theta_slope(refit(at(log_theta), rough)[1], 0)

        grid = np.arange(top + 4, -7, -1.5)
        rising = np.array([slope(log_theta, rough=True) > 0 for log_theta in grid])
        turns = grid[rising & ~np.append(False, rising[:-1])] if rising.any() else grid[-1:]
        peaks = [at(_climb(cache(slope), turn, top + _BEYOND_MEANS)) for turn in turns]
        best = max([poisson, *peaks], key=lambda family: family.loglik(*refit(family)))
        if best.theta == math.inf:
            return best
        return replace(best, theta_se=best.theta / math.sqrt(best._theta_slope(refit(best)[1], 1)))

    def _law(self, eta: Floats) -> laws.NegativeBinomial:
        return laws.NegativeBinomial(self.link.log_mean(eta), np.array(self.theta))

    def _theta_slope(self, total: Total, order: int) -> float:
        """The score (0) or the information (1) in log theta, at the fitted means."""
        return total(lambda row: row.weight * self._law(row.eta).theta_slopes(row.y)[order])


def _climb(slope: Callable[[float], float], start: float, highest: float) -> float:
    """Walk uphill until the slope turns, and find the turn."""
    from scipy.optimize import brentq  # slow to import

    here, step = start, math.copysign(1.5, slope(start))
    while slope(here + step) * step > 0:
        here += step
        if not _LOWEST < here < highest:
            return math.inf if step > 0 else here
    return brentq(slope, here, here + step, xtol=1e-11)


def _mean_slopes(link: Link, y: Floats, eta: Floats, theta: Floats, curvature: Curvature) -> Slopes:
    mu = link.inverse(eta)
    rate, share = link.rate(eta, mu), 1 / (1 + mu / theta)  # the Poisson's share of the variance
    score = (y - mu) * rate * share
    if curvature is Curvature.NONE:
        return score, None
    weight = mu * rate**2 * share
    if curvature is Curvature.OBSERVED:
        weight = weight - score * (link.bend(eta) - rate * (2 - share))
    return score, weight


def count_slopes(
    link: Link, y: Floats, eta: Floats, theta: Floats, free: bool
) -> tuple[Floats, Floats]:
    """The score and observed information in eta and, if theta is `free`, in log theta too."""
    score, weight = _mean_slopes(link, y, eta, theta, Curvature.OBSERVED)
    if not free:
        return np.array([score]), np.array([[weight]])
    law = laws.NegativeBinomial(link.log_mean(eta), theta)
    theta_score, theta_weight = law.theta_slopes(y)
    cross = -score / (1 + theta / law.mean())
    return np.array([score, theta_score]), np.array([[weight, cross], [cross, theta_weight]])


def theta_guess(average: Average) -> float:
    """log theta by moments, kept where the likelihood is not yet flat."""
    excess = average(lambda y, mu: (y - mu) ** 2 - y) / average(lambda y, mu: mu**2)
    return -math.log(np.clip(excess, 0.02, 20))


class ModelledTheta(JointFamily):
    name = NegativeBinomial.name
    support = COUNTS
    default_link = "log"
    remedies = NegativeBinomial.remedies
    advice_if_separated = (
        "An infinite theta means that those counts vary no more than Poisson counts would."
    )

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        meaning = "log theta, where the variance is mu + mu^2 / theta"
        return Predictor(), Predictor("dispersion", "dispersion", meaning)

    @property
    def pilot(self) -> VarianceFamily:
        return Poisson(self.link)

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> laws.NegativeBinomial:
        return laws.NegativeBinomial(
            self.link.log_mean(eta[0]), np.exp(np.maximum(eta[1], -PINNED))
        )

    def slopes(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        return count_slopes(self.link, y, eta[0], np.exp(eta[1]), free=True)

    def starts(self, average: Average) -> list[Floats]:
        return [np.array([0, theta_guess(average)]), np.array([0, -1.0])]

    def escapes(self, y: Floats, forms: Floats) -> tuple[Mask, Mask]:
        poisson = forms[1] > FAR + np.log1p(y)
        return np.array([self.pilot.drift(y) < 0, y == 0]), np.array(
            [self.pilot.drift(y) > 0, poisson]
        )
