"""Families of shares. T is the log of each share, and eta = alpha - 1."""

from __future__ import annotations

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Mask
from glmkit.distributions import dirichlet
from glmkit.distributions.gaps import log_gap
from glmkit.distributions.special import log_minus_digamma, trigamma_excess
from glmkit.expfam.base import ExponentialFamily, join
from glmkit.expfam.batches import SIMPLEX_SLACK, Batch, Shares
from glmkit.expfam.roots import positive_root
from glmkit.expfam.summary import Summary


class OfShares(ExponentialFamily):
    curvature = (-1,)

    def _allows(self, eta: Floats) -> Mask:
        return eta.min(axis=-1) > -1

    def _log_partition(self, eta: Floats) -> Floats:
        return special.gammaln(eta + 1).sum(axis=-1) - special.gammaln((eta + 1).sum(axis=-1))

    def _jensen(self, eta: Floats) -> Floats:
        return log_minus_digamma(_total(eta + 1)) - log_minus_digamma(eta + 1)

    def _fisher(self, eta: Floats) -> Floats:
        diagonal, shared = special.polygamma(1, eta + 1), special.polygamma(1, _total(eta + 1))
        return diagonal[..., None] * np.eye(eta.shape[-1]) - shared[..., None]


class Dirichlet(OfShares):
    name = "dirichlet"
    support = "vectors of two or more positive shares that sum to 1"
    domain = "a number above -1 for each of two or more shares"
    axes, width = 1, None

    def _distribution(self, eta: Floats) -> Shares:
        return Shares(eta + 1)

    def _supports(self, y: Floats) -> Mask:
        whole = np.abs(y.sum(axis=-1) - 1) <= SIMPLEX_SLACK
        return (y > 0).all(axis=-1) & whole & self._fits(y.shape[-1])

    def _fits(self, width: int) -> bool:
        return width >= 2

    def _sufficient(self, y: Floats) -> Floats:
        return np.log(y / _total(y))

    def gap(self, y: Floats, m: Floats, delta: Floats, w: Floats) -> Floats:
        return -w @ log_gap(y, m, delta)

    def _summary(self, y: Floats, w: Floats) -> Summary:
        return super()._summary(y / _total(y), w)

    def _centre(self, moments: Floats) -> Floats:
        """Return any shares: E[T] does not show E[y], but `_solve` can expand about these."""
        return np.maximum(special.softmax(moments, axis=-1), 1e-100)

    def _solve(self, m: Floats, gap: Floats) -> Floats:
        def excess(total: Floats, m: Floats, gap: Floats) -> Floats:
            return np.vecdot(m, np.expm1(_tilt(total, m, gap)))

        total = positive_root(excess, (1 - m.shape[-1]) / (2 * np.vecdot(m, gap)), m, gap)
        return total[..., None] * m * np.exp(_tilt(total, m, gap)) - 1

    def _parameters(self, eta: Floats) -> dict[str, Floats]:
        return {"alpha": eta + 1}

    def _from_parameters(self, alpha: Floats) -> Floats:
        return alpha - 1


class Beta(OfShares):
    """The Dirichlet of (y, 1 - y). Its moments are found there, where 1 - E[y] keeps its digits."""

    name = "beta"
    support = "numbers strictly between 0 and 1"
    domain = "two numbers above -1"
    width = 2

    def _distribution(self, eta: Floats) -> Batch:
        return Batch(dirichlet.Beta(dirichlet.Dirichlet(eta.reshape(-1, 2).T + 1)), eta.shape[:-1])

    def _supports(self, y: Floats) -> Mask:
        return (y > 0) & (y < 1)

    def _sufficient(self, y: Floats) -> Floats:
        return join(np.log(y), np.log1p(-y))

    def gap(self, y: Floats, m: Floats, delta: Floats, w: Floats) -> Floats:
        return Dirichlet().gap(join(y, 1 - y), join(m, 1 - m), join(delta, -delta), w)

    def _mean(self, eta: Floats) -> Floats:
        return Dirichlet()._mean(eta)

    def _entropy(self, eta: Floats) -> Floats:
        return Dirichlet()._entropy(eta)

    def _kl(self, eta: Floats, other: Floats) -> Floats:
        return Dirichlet()._kl(eta, other)

    def _centre(self, moments: Floats) -> Floats:
        return np.minimum(Dirichlet()._centre(moments)[..., 0], 1 - 1e-15)

    def _solve(self, m: Floats, gap: Floats) -> Floats:
        return Dirichlet()._solve(join(m, 1 - m), gap)

    def _parameters(self, eta: Floats) -> dict[str, Floats]:
        return {"alpha": eta[..., 0] + 1, "beta": eta[..., 1] + 1}

    def _from_parameters(self, alpha: Floats, beta: Floats) -> Floats:
        return join(alpha, beta) - 1


def _total(x: Floats) -> Floats:
    return x.sum(axis=-1, keepdims=True)


def _tilt(total: Floats, m: Floats, gap: Floats) -> Floats:
    """Return u = log(alpha / (total m)), where digamma(alpha) - digamma(total) = log(m) + gap.

    Newton's method runs on u, which is tiny when alpha is huge and so loses nothing to rounding.
    """
    total = total[..., None]
    s = special.digamma(total) + np.log(m) + gap
    alpha = np.where(
        s > -2.22, np.exp(s) + 0.5, -1 / (s + np.euler_gamma)
    )  # near digamma's inverse
    u, target = np.log(alpha / (total * m)), gap - log_minus_digamma(total)
    for _ in range(6):
        alpha = total * m * np.exp(u)
        u = u - (u - log_minus_digamma(alpha) - target) / (1 + alpha * trigamma_excess(alpha))
    return u
