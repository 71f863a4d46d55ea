"""The Tweedie distribution, V(mu) = mu^power between the Poisson and the gamma."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from glmkit.arrays import Floats, is_whole
from glmkit.distributions import tweedie as laws
from glmkit.errors import InputError
from glmkit.families.base import Constant
from glmkit.families.options import number
from glmkit.families.support import NON_NEGATIVE
from glmkit.families.variance import PowerVariance, Refit, Response, Total

_LOWEST, _HIGHEST = 1.01, 1.99  # of the powers searched
_IN_TWO_PARTS = 'Model whether it is zero with family="binomial", and the rest with family="gamma".'
_STEP, _STENCIL = 2e-4, np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1], [1, 1]])
_SCANNED = (1.1, 1.3, 1.5, 1.7, 1.9)


@dataclass(frozen=True)
class Tweedie(PowerVariance):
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

    @property
    def variance_power(self) -> float:
        return self.power

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> laws.Tweedie:
        return laws.Tweedie(self.link.inverse(eta[0]), phi, self.power)

    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        a, b, log_mu = 2 - self.power, 1 - self.power, self.link.log_mean(eta)
        gap = log_mu - np.log(y)
        positive = y**a * (np.expm1(a * gap) / a - np.expm1(b * gap) / b)
        return np.where(y == 0, np.exp(a * log_mu) / a, positive)

    def loglik(self, deviance: float, total: Total) -> float:
        from scipy.optimize import minimize_scalar  # slow to import

        if deviance <= 0:
            return math.inf if total(lambda row: row.y) else 0.0

        def loss(log_phi: float) -> float:
            def saturated(row: Response) -> Floats:
                phi = np.exp(log_phi) / np.asarray(row.weight)
                return laws.Tweedie(row.y, phi, self.power).logpdf(row.y)

            return deviance / 2 * math.exp(-log_phi) - total(saturated)

        # The saddlepoint estimate, in which only the positive amounts count.
        guess = math.log(deviance / max(total(lambda row: np.sign(row.y)), 1))
        if self.power < 1.2:  # near the Poisson the density has a peak at each multiple of phi
            guess = min(guess + np.linspace(-2.5, 0.5, 31), key=loss)
        return -minimize_scalar(lambda t: loss(guess + t - 1), (0.97, 1), tol=1e-6).fun

    def tuned(self, refit: Refit) -> Self:
        from scipy.optimize import minimize_scalar  # slow to import

        if not self.estimated:
            return self

        def loss(power: float, rough: bool = False) -> float:
            family = replace(self, power=power)
            return -family.loglik(*refit(family, rough))

        def peak(low: float, high: float) -> float:
            """The best power from low to high, which is exactly an end if it is not inside."""
            best = float(minimize_scalar(loss, bounds=(low, high), options={"xatol": 1e-6}).x)
            return low if best - low < 1e-4 else high if high - best < 1e-4 else best

        start = min(_SCANNED, key=lambda power: loss(power, rough=True))
        low, high = max(start - 0.2, _LOWEST), min(start + 0.2, _HIGHEST)
        if start > 1.2 and (found := self._by_newton(refit, start)):
            return found
        best = peak(low, high)
        if best in (low, high) and best not in (_LOWEST, _HIGHEST):  # the sample misled
            best = peak(_LOWEST, _HIGHEST)
        if best == _LOWEST:
            _, total = refit(replace(self, power=best))
            if not total(lambda row: np.where(is_whole(row.y), 0.0, 1.0)):
                raise InputError(
                    "The response is whole numbers, on which the Tweedie density grows without "
                    'bound as the power nears 1. Use family="negative_binomial", or give the power.'
                )
        return replace(self, power=best)

    def _by_newton(self, refit: Refit, power: float) -> Self | None:
        """In the power and log phi, with the means refitted at each step. None if it strays."""
        deviance, total = refit(replace(self, power=power), rough=True)
        if not (deviance > 0 and (positive := total(lambda row: np.sign(row.y)))):
            return None
        point = np.array([power, math.log(deviance / positive)])
        for rough, accuracy in ((True, 1e-2), (False, 1e-7)):
            for _ in range(12):
                total = refit(replace(self, power=float(point[0])), rough)[1]
                here, *others = total(partial(self._around, point))
                (up, down), both = np.reshape(others[:4], (2, 2)) - here, others[4] - here
                cross = both - up.sum()
                information = -np.diag(up + down) - cross * (1 - np.eye(2))
                if not (information[0, 0] > 0 and np.linalg.det(information) > 0):
                    return None
                step = _STEP * np.linalg.solve(information, (up - down) / 2)
                point += step / max(1, abs(step[0]) / 0.1, abs(step[1]))
                if not 1.2 < point[0] < _HIGHEST:  # nearer the Poisson there are many peaks
                    return None
                if np.abs(step).max() < accuracy:
                    break
            else:
                return None
        return replace(self, power=float(point[0]))

    def _around(self, point: Floats, row: Response) -> Floats:
        mu, near = self.link.inverse(row.eta), point + _STEP * _STENCIL
        return np.array(
            [laws.Tweedie(mu, np.exp(t) / row.weight, p).logpdf(row.y) for p, t in near]
        )

    def remarks(self) -> list[str]:
        if not (self.estimated and self.power in (_LOWEST, _HIGHEST)):
            return []
        other = "gamma" if self.power > 1.5 else "quasipoisson or negative_binomial"
        return [
            f"The power is at the end of the range searched, {_LOWEST} to {_HIGHEST}, where "
            f"the likelihood is still rising. Consider the {other} family."
        ]
