"""The inverse Gaussian distribution, with variance phi mu^3."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.base import Univariate


@dataclass(frozen=True, eq=False)
class InverseGaussian(Univariate):
    mu: Floats
    phi: Floats

    def mean(self) -> Floats:
        return self.mu

    def var(self) -> Floats:
        return self.phi * self.mu**3

    def _logpdf(self, y: Floats) -> Floats:
        deviance = (y / self.mu - 1) ** 2 / y
        inside = -(deviance / self.phi + np.log(2 * np.pi * self.phi) + 3 * np.log(y)) / 2
        return np.where(y == 0, -np.inf, inside)

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        # Phi(a) + exp(2 / (phi mu)) Phi(-b), with the exponential taken inside erfcx.
        a, b = ((y / self.mu + sign) / np.sqrt(self.phi * y) for sign in (-1, 1))
        second = special.erfcx(b / np.sqrt(2))
        lower = np.logaddexp(special.log_ndtr(a), np.log(second / 2) - a**2 / 2)
        far = np.sqrt(8 / (np.pi * self.phi * y)) / (a * b)  # the difference, once it would cancel
        upper = (
            np.log(np.where(a > 1e4, far, special.erfcx(a / np.sqrt(2)) - second) / 2) - a**2 / 2
        )
        return lower, np.where(a < -5, 0.0, upper)

    def sample(self, rng: np.random.Generator) -> Floats:
        return rng.wald(self.mu, 1 / self.phi)
