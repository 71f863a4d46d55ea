"""The normal families. T = (y, y y'), and eta = (precision mean, -precision / 2)."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.distributions import multivariate_normal, normal
from glmkit.distributions.matrices import diagonal, inverse, is_definite, log_det, outer, times
from glmkit.errors import counted, shown
from glmkit.expfam.base import ExponentialFamily, join, symmetric
from glmkit.expfam.batches import Batch
from glmkit.expfam.conjugate_scale import NormalInverseGamma, NormalInverseWishart
from glmkit.expfam.summary import Summary
from glmkit.expfam.triangles import (
    SINGULAR,
    concatenate,
    from_precision,
    pack,
    pairings,
    side,
    to_precision,
    unpack,
)


class Normal(ExponentialFamily):
    name = "normal"
    support = "finite numbers"
    domain = "a finite number and a negative one"
    width, curvature = 2, (0, 1)
    conjugate = NormalInverseGamma

    def _distribution(self, eta: Floats) -> Batch:
        mean, variance = self._parameters(eta).values()
        return Batch.of(normal.Normal, mean, np.sqrt(variance))

    def _supports(self, y: Floats) -> Mask:
        return np.isfinite(y)

    def _sufficient(self, y: Floats) -> Floats:
        return join(y, y**2)

    def gap(self, y: Floats, m: Floats, delta: Floats, w: Floats) -> Floats:
        return join(0, w @ delta**2)

    def _log_base(self, y: Floats) -> Floats:
        return np.full(y.shape, -np.log(2 * np.pi) / 2)

    def _allows(self, eta: Floats) -> Mask:
        return eta[..., 1] < 0

    def _log_partition(self, eta: Floats) -> Floats:
        mu, variance = self._parameters(eta).values()
        return (mu * eta[..., 0] + np.log(variance)) / 2

    def _jensen(self, eta: Floats) -> Floats:
        return join(0, -0.5 / eta[..., 1])

    def _fisher(self, eta: Floats) -> Floats:
        mu, variance = self._parameters(eta).values()
        return symmetric(variance, 2 * mu * variance, 2 * variance * (2 * mu**2 + variance))

    def _solve(self, m: Floats, gap: Floats) -> Floats:
        return self._from_parameters(m, gap[..., 1])

    def _cause(self, summary: Summary) -> str:
        return f"the variance is zero, since {super()._cause(summary)} or differ by under 1e-150"

    def _parameters(self, eta: Floats) -> dict[str, Floats]:
        return {"mean": -0.5 * eta[..., 0] / eta[..., 1], "variance": -0.5 / eta[..., 1]}

    def _from_parameters(self, mean: Floats, variance: Floats) -> Floats:
        return join(mean / variance, -0.5 / variance)


class MultivariateNormal(ExponentialFamily):
    name = "multivariate_normal"
    support = "vectors of finite numbers"
    domain = "d numbers and then the upper triangle of a negative definite d x d matrix"
    axes, width = 1, None
    conjugate = NormalInverseWishart

    def _distribution(self, eta: Floats) -> multivariate_normal.MultivariateNormal:
        linear, quadratic = _parts(eta)
        covariance = inverse(to_precision(quadratic))
        return multivariate_normal.MultivariateNormal(times(covariance, linear), covariance)

    def _supports(self, y: Floats) -> Mask:
        return np.abs(y).max(axis=-1) < np.inf

    def _fits(self, width: int) -> bool:
        return side(width + 1) > 1

    def _sufficient(self, y: Floats) -> Floats:
        return concatenate(y, pack(outer(y, y)))

    def gap(self, y: Floats, m: Floats, delta: Floats, w: Floats) -> Floats:
        return concatenate(np.zeros_like(m), pack((delta.T * w) @ delta))

    def could_spread(self, m: Floats, gap: Floats) -> bool:
        if gap.shape != (len(m) * (len(m) + 3) // 2,):
            return False
        linear, scatter = _parts(gap)[0], unpack(_parts(gap)[1])
        nudge = np.diag(1e-9 * np.abs(diagonal(scatter)) + 1e-300)  # it may be singular
        return not linear.any() and bool(is_definite(scatter + nudge))

    def _log_base(self, y: Floats) -> Floats:
        return np.full(y.shape[:-1], -y.shape[-1] * np.log(2 * np.pi) / 2)

    def _allows(self, eta: Floats) -> Mask:
        return is_definite(to_precision(_parts(eta)[1]))

    def _log_partition(self, eta: Floats) -> Floats:
        dist = self._distribution(eta)
        return (np.vecdot(dist.mu, _parts(eta)[0]) + log_det(dist.covariance)) / 2

    def _jensen(self, eta: Floats) -> Floats:
        dist = self._distribution(eta)
        return concatenate(np.zeros_like(dist.mu), pack(dist.covariance))

    def _fisher(self, eta: Floats) -> Floats:
        """Return Cov[T] by Isserlis's theorem."""
        mu, s = self._parameters(eta).values()
        (i, j), squares = np.triu_indices(mu.shape[-1]), outer(mu, mu)
        cross = s[..., j] * mu[..., None, i] + s[..., i] * mu[..., None, j]
        return np.block([[s, cross], [cross.mT, pairings(s, s + squares) + pairings(squares, s)]])

    def _centre(self, moments: Floats) -> Floats:
        return _parts(moments)[0]

    def _solve(self, m: Floats, gap: Floats) -> Floats:
        return self._from_parameters(m, unpack(_parts(gap)[1]))

    def _cause(self, summary: Summary) -> str:
        if not summary.gap.any():
            return "there is only one distinct observation, where each row of y is one"
        if len(flat := np.flatnonzero(diagonal(unpack(_parts(summary.gap)[1])) == 0)):
            value = shown(float(summary.mean[flat[0]]))
            return f"column {flat[0]} is always {value}, so the covariance is singular"
        return (
            "the covariance is singular, because one column is a combination of the others or "
            f"there are no more than {counted(len(summary.centre), 'distinct observation')}"
        )

    def _parameters(self, eta: Floats) -> dict[str, Floats]:
        dist = self._distribution(eta)
        return {"mean": dist.mu, "covariance": dist.covariance}

    def _from_parameters(self, mean: Floats, covariance: Floats) -> Floats:
        precision = inverse(covariance, SINGULAR)
        return concatenate(times(precision, mean), from_precision(precision))


def _parts(vector: Floats) -> tuple[Floats, Floats]:
    """Return the entries that go with y, and those that go with y y'."""
    d = side(vector.shape[-1] + 1) - 1
    return vector[..., :d], vector[..., d:]
