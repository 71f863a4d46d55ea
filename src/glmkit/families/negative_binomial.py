"""The negative binomial distribution: V(mu) = mu + mu^2 / theta."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.distributions import negative_binomial as distributions
from glmkit.errors import InputError
from glmkit.families.base import FAR, PINNED, SPREAD, Constant, Family, Predictor
from glmkit.families.likelihood import Curvature, Derivatives, ScoreForm
from glmkit.families.links import POSITIVE_LINKS, Link, Log
from glmkit.families.options import number
from glmkit.families.poisson import Poisson
from glmkit.families.support import COUNTS
from glmkit.families.totals import Average, Search, Total
from glmkit.families.variance import MeanDerivatives, VarianceFamily

LOG_THETA = Predictor(
    "dispersion", "dispersion", "log theta, where the variance is mu + mu^2 / theta"
)
EXTREME_THETAS = np.exp([-PINNED / 2, PINNED])  # stand in for zero and infinity
_POISSON = 1e-8  # counts that add this share to the Poisson's variance have an infinite theta
_SCANNED_ROWS = 2000  # more than these leave the profile likelihood one peak


@dataclass(frozen=True)
class HasTheta(Family):
    theta: float = math.nan
    theta_se: float | None = None
    options = ("theta",)

    def configured(self, **options: object) -> Self:
        theta = number(options, "theta", 0, math.inf, "a positive number", closed=True)
        return replace(self, theta=math.nan if theta is None else theta, estimated=theta is None)

    @property
    def constant(self) -> Constant | None:
        return Constant("theta", self.theta, self.theta_se, self.estimated)

    def require_free_theta(self) -> None:
        if self.constant and not self.estimated:
            raise InputError("A dispersion formula models theta. Give that or theta, not both.")

    def remarks(self) -> list[str]:
        if self.estimated and self.theta == math.inf:
            return ["Theta is infinite: the counts vary no more than Poisson counts would."]
        return []


@dataclass(frozen=True)
class JointTheta(HasTheta):
    """A family whose log theta, unless it is given, is its last predictor."""

    modelled: bool = False  # whether theta has a formula
    log_theta: ClassVar[Predictor] = LOG_THETA

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        if self.modelled:
            return *super().predictors, self.log_theta
        shared = [Predictor("theta", None, hidden=True)] if self.estimated else []
        return *super().predictors, *shared

    @property
    def constant(self) -> Constant | None:
        return None if self.modelled else super().constant

    def with_dispersion(self) -> Self:
        self.require_free_theta()
        return replace(self, estimated=False, modelled=True)

    def scale_direction(self, eta: Floats) -> Floats | None:
        free = self.modelled or (self.estimated and 0 < self.theta < math.inf)
        return np.broadcast_to(np.eye(len(eta))[:, -1:], eta.shape) if free else None

    def _theta(self, eta: Floats) -> Floats:
        return np.exp(eta[-1]) if self.modelled or self.estimated else np.array(self.theta)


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
        "funnel": 'Try dispersion="{terms}", or family="negative_binomial_1".',
    }

    def variance(self, mu: Floats) -> Floats:
        return mu + mu**2 / self.theta

    def distribution(
        self, eta: Floats, phi: Floats, units: Floats
    ) -> distributions.NegativeBinomial:
        return distributions.NegativeBinomial(self.link.log_mean(eta[0]), self.theta / phi)

    @property
    def has_excess(self) -> bool:
        return self.estimated and self.theta < math.inf

    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        return self._counts(eta).half_deviance(y)

    def mean_derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> MeanDerivatives:
        return _mean_derivatives(self.link, y, eta, np.array(self.theta), curvature)

    @property
    def score_form(self) -> ScoreForm | None:
        return ScoreForm(0.0, 1.0, 1 / self.theta) if type(self.link) is Log else None

    def loglik(self, deviance: float, total: Total) -> float:
        return (
            total(lambda row: row.weight * self._counts(row.eta[0]).log_peak(row.y)) - deviance / 2
        )

    def with_dispersion(self) -> Family:
        self.require_free_theta()
        return NegativeBinomialWithDispersion(self.link)

    def outer_parameter(self, total: Total, earlier_rows: int) -> _Overdispersion:
        rows, counts, squares = total(lambda row: np.array([row.y**0, row.y, row.y**2]))
        size = squares / counts if counts else float(bool(earlier_rows))
        return _Overdispersion(self, size, rows, earlier_rows)

    def _counts(self, eta: Floats) -> distributions.NegativeBinomial:
        return distributions.NegativeBinomial(self.link.log_mean(eta), np.array(self.theta))


@dataclass(frozen=True)
class _Overdispersion:
    """rho = log(1 + size / theta), on which the Poisson is an ordinary bound at 0."""

    family: NegativeBinomial
    size: float  # of the larger counts
    rows: float
    earlier_rows: int

    @property
    def search(self) -> Search:
        grid, high = np.ones(1), 25 + math.log1p(self.size)
        if not self.size:  # nothing but zeros
            grid, high = np.full(1, _POISSON), _POISSON
        elif self.earlier_rows:
            grid = np.full(1, max(math.log1p(self.size / self.family.theta), _POISSON))
        elif self.rows <= _SCANNED_ROWS:
            grid = np.log1p(np.exp(np.arange(-4, math.log(self.size) + 7, 1.5)))
            grid = np.append(_POISSON, grid)
        return Search(grid, _POISSON, high, 1.5, 2e-10)

    def at(self, rho: float) -> NegativeBinomial:
        return replace(self.family, theta=(self.size or 1) / math.expm1(rho))

    def derivatives(self, rho: float, deviance: float, total: Total) -> tuple[float, float]:
        counts = self.at(rho)._counts
        score, information = total(
            lambda row: row.weight * np.array(counts(row.eta[0]).theta_derivatives(row.y))
        )
        if self.earlier_rows:
            score, information = np.add([score, information], self._of_earlier_rows(rho, total))
        slope = 1 / math.expm1(-rho)  # of log theta in rho
        return score * slope, (information - score * math.exp(-rho)) * slope**2

    def estimate(self, rho: float, information: float, total: Total) -> NegativeBinomial:
        if rho <= _POISSON:
            return replace(self.family, theta=math.inf, theta_se=None)
        theta = self.at(rho).theta
        se = -theta / math.expm1(-rho) / math.sqrt(information) if information > 0 else None
        return self.family.with_constant(theta, se)

    def _of_earlier_rows(self, rho: float, total: Total) -> tuple[float, float]:
        """Return their score and information in log theta."""
        theta, earlier = self.at(rho).theta, self.family
        if earlier.theta_se:
            precision = (earlier.theta / earlier.theta_se) ** 2
            return precision * math.log(earlier.theta / theta), precision
        # They were Poisson counts, whose expected score is found at means like these rows'.
        shares = total(lambda row: row.weight / (1 + theta / earlier.link.inverse(row.eta[0])) ** 2)
        return shares * self.earlier_rows / self.rows * np.array([0.5, 1])


def _mean_derivatives(
    link: Link, y: Floats, eta: Floats, theta: Floats, curvature: Curvature
) -> MeanDerivatives:
    mu = link.inverse(eta)
    rate, share = link.rate(eta, mu), 1 / (1 + mu / theta)  # the Poisson's share of the variance
    score = (y - mu) * rate * share
    if curvature is Curvature.NONE:
        return score, np.nan
    weight = mu * rate**2 * share
    if curvature is Curvature.OBSERVED:
        weight = weight - score * (link.second_derivative_ratio(eta) - rate * (2 - share))
    return score, weight


def count_derivatives(
    link: Link, y: Floats, eta: Floats, theta: Floats, free: bool
) -> tuple[Floats, Floats]:
    """The score and observed information in eta and, if theta is `free`, in log theta too."""
    score, weight = _mean_derivatives(link, y, eta, theta, Curvature.OBSERVED)
    if not free:
        return np.array([score]), np.array([[weight]])
    counts = distributions.NegativeBinomial(link.log_mean(eta), theta)
    theta_score, theta_weight = counts.theta_derivatives(y)
    cross = -score / (1 + theta / counts.mean())
    return np.array([score, theta_score]), np.array([[weight, cross], [cross, theta_weight]])


def theta_guess(average: Average) -> float:
    """log theta by moments, kept where the likelihood is not yet flat."""
    excess = average(lambda y, mu: (y - mu) ** 2 - y) / average(lambda y, mu: mu**2)
    return -math.log(np.clip(excess, 0.02, 20))


class NegativeBinomialWithDispersion(Family):
    name = NegativeBinomial.name
    support = COUNTS
    default_link = "log"
    remedies = NegativeBinomial.remedies
    advice_if_separated = (
        "An infinite theta means that those counts vary no more than Poisson counts would."
    )

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return Predictor(), LOG_THETA

    @property
    def pilot(self) -> VarianceFamily:
        return Poisson(self.link)

    def distribution(
        self, eta: Floats, phi: Floats, units: Floats
    ) -> distributions.NegativeBinomial:
        return distributions.NegativeBinomial(
            self.link.log_mean(eta[0]), np.exp(np.maximum(eta[1], -PINNED))
        )

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        return count_derivatives(self.link, y, eta[0], np.exp(eta[1]), free=True)

    def starts(self, average: Average) -> list[Floats]:
        return [np.array([0, theta_guess(average)]), np.array([0, -1.0])]

    def limit_directions(self, y: Floats, margins: Floats) -> tuple[Mask, Mask]:
        poisson = margins[1] > FAR + np.log1p(y)
        return np.array([self.pilot.separation_sign(y) < 0, y == 0]), np.array(
            [self.pilot.separation_sign(y) > 0, poisson]
        )
