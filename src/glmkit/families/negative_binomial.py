"""The negative binomial distribution: V(mu) = mu + mu^2 / theta."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import ClassVar, Self

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.distributions import negative_binomial as laws
from glmkit.errors import InputError
from glmkit.families.base import SPREAD, Constant, Family, Predictor
from glmkit.families.joint import FAR, PINNED, Average, JointFamily
from glmkit.families.likelihood import Curvature, ScoreForm
from glmkit.families.links import POSITIVE_LINKS, Link, Log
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

    @property
    def score_form(self) -> ScoreForm | None:
        return ScoreForm(0.0, 1.0, 1 / self.theta) if type(self.link) is Log else None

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
        counts, squares = total(lambda row: np.array([row.y, row.y**2]))
        if not counts:
            return poisson
        top = math.log(squares / counts)  # the size of the larger counts

        def at(log_theta: float) -> NegativeBinomial:
            return replace(self, theta=math.exp(log_theta))

        @cache
        def slopes(log_theta: float, rough: bool = False) -> tuple[float, float]:
            """The score and the information in log theta, at the means fitted there."""
            law, total = at(log_theta)._law, refit(at(log_theta), rough)[1]
            return total(lambda row: row.weight * np.array(law(row.eta).theta_slopes(row.y)))

        def peak(turn: float) -> float:
            start = _climb(partial(slopes, rough=True), turn, top + _BEYOND_MEANS, 1e-2)
            return _climb(slopes, start if start < top + 4 else turn, top + _BEYOND_MEANS, 2e-10)

        grid = np.arange(top + 4, -7, -1.5)
        rising = np.array([slopes(log_theta, rough=True)[0] > 0 for log_theta in grid])
        turns = grid[rising & ~np.append(False, rising[:-1])] if rising.any() else grid[-1:]
        best = max([math.inf, *map(peak, turns)], key=lambda t: at(t).loglik(*refit(at(t))))
        if best == math.inf:
            return poisson
        return replace(at(best), theta_se=math.exp(best) / math.sqrt(slopes(best)[1]))

    def _law(self, eta: Floats) -> laws.NegativeBinomial:
        return laws.NegativeBinomial(self.link.log_mean(eta), np.array(self.theta))


def _climb(
    slopes: Callable[[float], tuple[float, float]], here: float, highest: float, accuracy: float
) -> float:
    """Newton's method in steps of 1.5 at most, kept between the points seen to rise and to fall."""
    low, high, before = -math.inf, math.inf, None
    for _ in range(200):
        slope, bend = slopes(here)
        if before and abs(here - before[0]) < 1e-3:  # this allows for the means moving too
            bend = (before[1] - slope) / (here - before[0])
        low, high = (here, high) if slope > 0 else (low, here)
        step = min(max(slope / bend, -1.5), 1.5) if bend > 0 else math.copysign(1.5, slope)
        if min(abs(step), high - low) < accuracy:
            break
        before, here = (here, slope), here + step if low < here + step < high else (low + high) / 2
        if not _LOWEST < here < highest:
            return math.inf if here > 0 else here
    return here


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
