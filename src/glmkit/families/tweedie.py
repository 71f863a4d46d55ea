"""The Tweedie distribution, V(mu) = mu^power between the Poisson and the gamma."""

from __future__ import annotations

import math
import threading
import weakref
from collections import deque
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Mask, is_whole, runs
from glmkit.distributions import tweedie as distributions
from glmkit.distributions.base import Distribution
from glmkit.errors import InputError
from glmkit.families.base import Constant, Family, Predictor
from glmkit.families.dispersion import WithDispersion
from glmkit.families.likelihood import NOT_WANTED, Curvature, Derivatives
from glmkit.families.options import number
from glmkit.families.quadrature import Quadrature
from glmkit.families.support import NON_NEGATIVE
from glmkit.families.totals import Response, Search, Summed, Total
from glmkit.families.variance import PowerVariance

_LOWEST, _HIGHEST = 1.01, 1.99  # of the powers searched
_LATTICE = 1.2  # below this power the density has a peak at each multiple of phi
_IN_TWO_PARTS = 'Try family="hurdle_gamma" or family="hurdle_lognormal", with a zeros formula.'
_STEP, _LOGIT_STEP = 1e-4, 1e-3  # of a difference in the power, and in its predictor
_RANGE = _HIGHEST - _LOWEST
_AT_ONCE = 1 << 14  # densities
_recent = threading.local()


class _EstimablePower(Family):
    """What the Tweedie family shares with its form that has a dispersion formula."""

    def outer_parameter(self, total: Total, earlier_rows: int) -> _Power | None:
        return None if earlier_rows else _Power(self)

    def with_joint_constants(self) -> Family:
        family = self.with_dispersion()
        assert isinstance(family, WithDispersion)
        return (
            TweedieWithPower(self.link, family.base, family.meaning) if self.estimated else family
        )

    @property
    def constant_predictor(self) -> float:
        share = ((self.constant.value if self.constant else math.nan) - _LOWEST) / _RANGE
        return float(special.logit(np.clip(share, 0.03, 0.97)))

    def at_constant_predictor(self, eta: float, se: float) -> Self:
        return self.with_constant(round(_power_at(eta), 9))


@dataclass(frozen=True)
class Tweedie(_EstimablePower, PowerVariance):
    power: float = math.nan
    name = "tweedie"
    support = NON_NEGATIVE
    options = ("power",)
    remedies: ClassVar = {
        "more zeros": _IN_TWO_PARTS,
        "fewer zeros": _IN_TWO_PARTS,
        "right": _IN_TWO_PARTS,
        "funnel": 'Try another power, or leave it to be estimated with family="tweedie".',
    }

    def configured(self, **options: object) -> Self:
        power = number(options, "power", 1, 2, "between 1 (the Poisson) and 2 (the gamma)")
        return replace(self, power=power or math.nan, estimated=power is None)

    @property
    def constant(self) -> Constant:
        return Constant("power", self.power, None, self.estimated)

    def with_constant(self, value: float, se: float | None = None) -> Self:
        return replace(self, power=value)

    def with_dispersion(self) -> Family:
        meaning = "log phi, where the variance is phi mu^power"
        return TweedieWithDispersion(self.link, self, meaning, estimated=self.estimated)

    @property
    def variance_power(self) -> float:
        return self.power

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> distributions.Tweedie:
        return distributions.Tweedie(self.link.inverse(eta[0]), phi, self.power)

    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        a, b, log_mu = 2 - self.power, 1 - self.power, self.link.log_mean(eta)
        if np.shape(y) != np.shape(log_mu):
            y, log_mu = np.broadcast_arrays(y, log_mu)
        deviance, positive = np.exp(a * log_mu).ravel() / a, np.flatnonzero(y != 0)
        log_y = np.log(y.take(positive))
        gap = log_mu.take(positive) - log_y
        deviance[positive] = np.exp(a * log_y) * (np.expm1(a * gap) / a - np.expm1(b * gap) / b)
        return deviance.reshape(y.shape)

    def normaliser_derivatives(self, y: Floats, phi: Floats) -> tuple[Floats, Floats]:
        _, first, second = _normaliser(y, phi, self.power)
        return first, second

    def loglik(self, deviance: float, total: Total) -> float:
        if deviance <= 0:
            return math.inf if total(lambda row: row.y) else 0.0
        return self._best_dispersion(deviance, total)[1]

    def ml_dispersion(self, deviance: float, total: Total) -> float:
        return self._best_dispersion(deviance, total)[0] if deviance > 0 else 0.0

    def _best_dispersion(self, deviance: float, total: Total) -> tuple[float, float]:
        """Return the maximum-likelihood phi and the log-likelihood there."""
        (saturated,) = total(lambda row: Summed((_Saturated.of(row, row.weight, self.power),)))
        return saturated.best_dispersion(deviance)

    def remarks(self) -> list[str]:
        if not (self.estimated and self.power in (_LOWEST, _HIGHEST)):
            return []
        other = "gamma" if self.power > 1.5 else "quasipoisson or negative_binomial"
        return [
            f"The power is at the end of the range searched, {_LOWEST} to {_HIGHEST}, where "
            f"the likelihood is still rising. Consider the {other} family."
        ]


class TweedieWithDispersion(_EstimablePower, WithDispersion):
    @property
    def power(self) -> float:
        return self.constant.value if self.constant else math.nan

    def loss(self, y: Floats, eta: Floats) -> Floats:
        deviance = self.pilot.half_deviance(y, eta[0]) * np.exp(-eta[1])
        return self._inside(deviance - _normaliser(y, np.exp(eta[1]), self.power)[0], eta)


class TweedieWithPower(WithDispersion):
    """A third predictor, which all rows share, sets the power. Its derivatives are differences."""

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return *super().predictors, Predictor("power", None, hidden=True)

    @property
    def weight_effect(self) -> Floats:
        return np.array([0.0, -1.0, 0.0])

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> Distribution:
        return self._at(eta[2, 0] if eta.size else 0).distribution(eta, phi, units)

    def limit_directions(self, y: Floats, margins: Floats) -> tuple[Mask, Mask]:
        falling, rising = np.pad(super().limit_directions(y, margins), [(0, 0), (0, 1), (0, 0)])
        return falling, rising

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return self._at(eta[2, 0]).loss(y, eta[:2])

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        below, here, above = (self._at(eta[2, 0] + h) for h in (-_LOGIT_STEP, 0, _LOGIT_STEP))
        low, high = below.loss(y, eta[:2]), above.loss(y, eta[:2])
        score, weight = here.derivatives(y, eta[:2], curvature)
        score = np.vstack([score, (low - high) / (2 * _LOGIT_STEP)])
        if curvature is Curvature.NONE:
            return score, NOT_WANTED
        weight = np.pad(weight, [(0, 1), (0, 1), (0, 0)])
        scores = [family.derivatives(y, eta[:2], Curvature.NONE)[0] for family in (below, above)]
        weight[2, :2] = weight[:2, 2] = (scores[0] - scores[1]) / (2 * _LOGIT_STEP)
        weight[2, 2] = (low + high - 2 * self.loss(y, eta)) / _LOGIT_STEP**2
        return score, weight

    information_slope = Family.information_slope

    def _at(self, eta: float) -> TweedieWithDispersion:
        return TweedieWithDispersion(self.link, self.base.with_constant(_power_at(eta)), "")


def _power_at(eta: float) -> float:
    return _LOWEST + _RANGE * float(special.expit(eta))


def _normaliser(y: Floats, phi: Floats, power: float) -> Floats:
    """Return the log density at mu = y, and its first two derivatives in log phi.

    Its series is slow, and a mixed model asks for the same one at many means, so each thread keeps
    the latest few.
    """
    phi = np.broadcast_to(phi, y.shape)
    kept: deque[Any] = vars(_recent).setdefault("normalisers", deque(maxlen=3))
    for rows, other_phi, other_power, found in kept:
        if rows() is y and other_power == power and np.array_equal(other_phi, phi):
            return found
    found = np.array(distributions.Tweedie(y, phi, power).logpdf_in_log_phi(y))
    kept.append((weakref.ref(y), phi, power, found))
    return found


@dataclass(frozen=True, eq=False)
class _Saturated:
    """The log-likelihood of some rows at mu = y, as a function of phi.

    A zero adds nothing. Any other row adds -log y and the log density of 1 at the dispersion
    phi / (w y^(2 - power)), which is one smooth function for all rows. So its slow series is summed
    only at the nodes of a quadrature.
    """

    power: float
    logs: Quadrature  # of w y^(2 - power)
    log_y: float  # their sum

    @classmethod
    def of(cls, row: Response, weight: Floats | float, power: float) -> _Saturated:
        positive = np.flatnonzero(row.y > 0)
        log_y = np.log(row.y.take(positive))
        log_w = np.log(np.take(weight, positive) if np.ndim(weight) else weight)
        count = np.ones(len(positive)) if row.frequency is None else row.frequency.take(positive)
        width = (power - 1) / 4  # the series has zeros at pi (power - 1) from the real line
        nodes = Quadrature.of((2 - power) * log_y + log_w, count, width)
        return cls(power, nodes, float(count @ log_y))

    def __add__(self, other: _Saturated) -> _Saturated:
        return _Saturated(self.power, self.logs + other.logs, self.log_y + other.log_y)

    def at(self, power: float) -> _Saturated:
        """Return the same for a power nearby, where the rows have no weights."""
        return _Saturated(power, self.logs.scaled((2 - power) / (2 - self.power)), self.log_y)

    def loglik(self, log_phi: Floats | float, deviance: float) -> Floats:
        """Return the log-likelihood of a fit with this deviance, and two derivatives in log phi."""
        one, phi = np.ones(1), np.exp(np.subtract.outer(log_phi, self.logs.points))
        peaks = distributions.Tweedie(one, phi, self.power).logpdf_in_log_phi(one)
        half = deviance / 2 * np.exp(-log_phi)
        return peaks @ self.logs.weights + [-half - self.log_y, half, -half]

    def best_dispersion(self, deviance: float) -> tuple[float, float]:
        """Return the maximum-likelihood phi and the log-likelihood there."""
        # The saddlepoint estimate, in which only the positive amounts count.
        log_phi, longest = math.log(deviance / max(self.logs.weights.sum(), 1)), 1.0
        if self.power < _LATTICE:
            rough = replace(self, logs=self.logs.coarser(8))
            grid = log_phi + np.linspace(-2.5, 0.5, 31)
            parts = runs(len(grid), _AT_ONCE // max(len(rough.logs.points), 1))
            heights = np.concatenate([rough.loglik(grid[part], deviance)[0] for part in parts])
            log_phi, longest = grid[np.nan_to_num(heights, nan=-np.inf).argmax()], 0.05
        step = 0.0
        for _ in range(100):
            value, slope, second = self.loglik(log_phi, deviance)
            longest = abs(step) / 2 if slope * step < 0 else longest
            step = np.clip(slope / max(-second, 1e-300), -longest, longest)
            log_phi += step
            if not abs(step) > 1e-5:
                break
        return math.exp(log_phi), float(value + slope * step / 2)


@dataclass(frozen=True)
class _Power:
    """rho is the power itself."""

    family: Family
    search = Search(np.array([1.1, 1.3, 1.5, 1.7, 1.9]), _LOWEST, _HIGHEST, 0.1, 1e-8)

    def at(self, rho: float) -> Family:
        return self.family.with_constant(rho)

    def derivatives(self, rho: float, deviance: float, total: Total) -> tuple[float, float]:
        """Take differences in the power, allowing for phi to move with it."""
        link, near = self.family.link, (rho - _STEP, rho, rho + _STEP)

        def around(row: Response) -> Summed:
            weight = row.weight / np.exp(row.eta[1]) if len(row.eta) > 1 else row.weight
            each = [Tweedie(link, power).half_deviance(row.y, row.eta[0]) for power in near]
            times = weight if row.frequency is None else weight * row.frequency
            deviances = 2 * (np.array(each) * times).sum(axis=1)
            powers = near if np.ndim(weight) else (rho,)  # with no weights, one rule serves all
            return Summed((deviances, *(_Saturated.of(row, weight, power) for power in powers)))

        (deviances, *saturated), log_phi = total(around), 0.0
        saturated = saturated if saturated[1:] else [saturated[0].at(power) for power in near]
        if self.family.free_dispersion:
            deviance = deviances[1] if math.isnan(deviance) else deviance
            if not (deviance > 0 and (phi := saturated[1].best_dispersion(deviance)[0]) > 0):
                return 0.0, 1.0
            log_phi = math.log(phi)
        below, here, above = map(_Saturated.loglik, saturated, [log_phi] * 3, deviances)
        score, cross, _ = (above - below) / (2 * _STEP)
        second = (above[0] - 2 * here[0] + below[0]) / _STEP**2
        return score, cross**2 / here[2] - second

    def estimate(self, rho: float, information: float, total: Total) -> Family:
        if rho == _LOWEST and not total(lambda row: np.where(is_whole(row.y), 0.0, 1.0)):
            raise InputError(
                "The response is whole numbers, on which the Tweedie density grows without "
                'bound as the power nears 1. Use family="negative_binomial", or give the power.'
            )
        return self.at(rho)
