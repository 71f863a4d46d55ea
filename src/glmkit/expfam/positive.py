"""Families of positive amounts."""

from __future__ import annotations

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Mask
from glmkit.distributions import gamma, inverse_gaussian
from glmkit.distributions.gaps import log_gap
from glmkit.distributions.special import log_minus_digamma
from glmkit.expfam.base import ExponentialFamily, join, symmetric
from glmkit.expfam.batches import Batch
from glmkit.expfam.conjugate import ExponentialRatePrior
from glmkit.expfam.roots import positive_root


class Exponential(ExponentialFamily):
    """T = y, and eta = -rate."""

    name = "exponential"
    support = "finite numbers that are 0 or more"
    domain = "one negative number"
    conjugate = ExponentialRatePrior

    def _distribution(self, eta: Floats) -> Batch:
        return Batch.of(gamma.Gamma, -1 / eta[..., 0], 1.0)

    def _supports(self, y: Floats) -> Mask:
        return (y >= 0) & (y < np.inf)

    def _allows(self, eta: Floats) -> Mask:
        return eta[..., 0] < 0

    def _log_partition(self, eta: Floats) -> Floats:
        return -np.log(-eta[..., 0])

    def _solve(self, m: Floats, gap: Floats) -> Floats:
        return self._from_parameters(1 / m)

    def _parameters(self, eta: Floats) -> dict[str, Floats]:
        return {"rate": -eta[..., 0]}

    def _from_parameters(self, rate: Floats) -> Floats:
        return join(-rate)


class Positive(ExponentialFamily):
    support = "finite positive numbers"
    width = 2

    def _supports(self, y: Floats) -> Mask:
        return (y > 0) & (y < np.inf)


class Gamma(Positive):
    """T = (log y, y), and eta = (shape - 1, -rate)."""

    name = "gamma"
    domain = "a number above -1 and a negative one"
    curvature = (-1, 0)

    def _distribution(self, eta: Floats) -> Batch:
        shape, rate = self._parameters(eta).values()
        return Batch.of(gamma.Gamma, shape / rate, shape)

    def _sufficient(self, y: Floats) -> Floats:
        return join(np.log(y), y)

    def gap(self, y: Floats, m: Floats, delta: Floats, w: Floats) -> Floats:
        return join(-w @ log_gap(y, m, delta), 0)

    def _allows(self, eta: Floats) -> Mask:
        return (eta[..., 0] > -1) & (eta[..., 1] < 0)

    def _log_partition(self, eta: Floats) -> Floats:
        shape, rate = self._parameters(eta).values()
        return special.gammaln(shape) - shape * np.log(rate)

    def _jensen(self, eta: Floats) -> Floats:
        return join(-log_minus_digamma(eta[..., 0] + 1), 0)

    def _fisher(self, eta: Floats) -> Floats:
        shape, rate = self._parameters(eta).values()
        return symmetric(special.polygamma(1, shape), 1 / rate, shape / rate**2)

    def _centre(self, moments: Floats) -> Floats:
        return moments[..., 1]

    def _solve(self, m: Floats, gap: Floats) -> Floats:
        g = -gap[..., 0]
        shape = positive_root(lambda a, g: log_minus_digamma(a) - g, 0.7 / g, g)
        return self._from_parameters(shape, shape / m)

    def _parameters(self, eta: Floats) -> dict[str, Floats]:
        return {"shape": eta[..., 0] + 1, "rate": -eta[..., 1]}

    def _from_parameters(self, shape: Floats, rate: Floats) -> Floats:
        return join(shape - 1, -rate)


class InverseGaussian(Positive):
    """T = (y, 1 / y), and eta = (-shape / (2 mean^2), -shape / 2)."""

    name = "inverse_gaussian"
    domain = "two negative numbers"
    curvature = (0, 1)

    def _distribution(self, eta: Floats) -> Batch:
        mu, shape = self._parameters(eta).values()
        return Batch.of(inverse_gaussian.InverseGaussian, mu, 1 / shape)

    def _sufficient(self, y: Floats) -> Floats:
        return join(y, 1 / y)

    def gap(self, y: Floats, m: Floats, delta: Floats, w: Floats) -> Floats:
        return join(0, w @ ((delta / m) ** 2 / y))

    def _log_base(self, y: Floats) -> Floats:
        return -(np.log(2 * np.pi) + 3 * np.log(y)) / 2

    def _allows(self, eta: Floats) -> Mask:
        return eta.max(axis=-1) < 0

    def _log_partition(self, eta: Floats) -> Floats:
        mu, shape = self._parameters(eta).values()
        return -shape / mu - np.log(shape) / 2

    def _jensen(self, eta: Floats) -> Floats:
        return join(0, -0.5 / eta[..., 1])

    def _base_jensen(self, eta: Floats) -> Floats:
        """Use E[log y] = log(mu) - exp(x) E1(x), with a series where exp would overflow."""
        mu, shape = self._parameters(eta).values()
        x = 2 * shape / mu
        series = np.polyval([-120, 24, -6, 2, -1, 1, 0], 1 / x)
        return 1.5 * np.where(x < 500, np.exp(x) * special.exp1(x), series)

    def _fisher(self, eta: Floats) -> Floats:
        mu, shape = self._parameters(eta).values()
        return symmetric(mu**3 / shape, -mu / shape, (1 / mu + 2 / shape) / shape)

    def _solve(self, m: Floats, gap: Floats) -> Floats:
        return self._from_parameters(m, 1 / gap[..., 1])

    def _parameters(self, eta: Floats) -> dict[str, Floats]:
        return {"mean": np.sqrt(eta[..., 1] / eta[..., 0]), "shape": -2 * eta[..., 1]}

    def _from_parameters(self, mean: Floats, shape: Floats) -> Floats:
        return join(np.where(mean > 0, -shape / mean / mean, np.nan), -shape) / 2
