"""Families of counts. In each, T(y) = y."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import cast

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Mask, is_whole
from glmkit.distributions import binomial, negative_binomial, poisson
from glmkit.distributions.base import Univariate
from glmkit.distributions.entropy import count_entropy
from glmkit.distributions.special import log_complement, poisson_divergence
from glmkit.errors import InputError, shown
from glmkit.expfam.base import ExponentialFamily, join
from glmkit.expfam.batches import Batch
from glmkit.expfam.conjugate import BetaPrior, PoissonRatePrior
from glmkit.expfam.inputs import number


class Counts(ExponentialFamily):
    support = "counts (0, 1, 2, ...)"
    domain = "one finite number"

    @property
    def most(self) -> float:
        return np.inf

    @abstractmethod
    def _distribution(self, eta: Floats) -> Batch: ...

    def _supports(self, y: Floats) -> Mask:
        return (y >= 0) & (y <= self.most) & (y < np.inf) & is_whole(y)

    def could_average(self, m: Floats) -> bool:
        return m.ndim == 0 and 0 <= float(m) <= self.most

    def _entropy(self, eta: Floats) -> Floats:
        return count_entropy(cast(Univariate, self._distribution(eta).rows)).reshape(eta.shape[:-1])


class Poisson(Counts):
    """eta = log(rate)."""

    name = "poisson"
    conjugate = PoissonRatePrior

    def _distribution(self, eta: Floats) -> Batch:
        return Batch.of(poisson.Poisson, eta[..., 0])

    def _log_base(self, y: Floats) -> Floats:
        return -special.gammaln(y + 1)

    def _log_partition(self, eta: Floats) -> Floats:
        return np.exp(eta[..., 0])

    def _kl(self, eta: Floats, other: Floats) -> Floats:
        return poisson_divergence(np.exp(eta), other)[..., 0]

    def _solve(self, m: Floats, gap: Floats) -> Floats:
        return self._from_parameters(m)

    def _parameters(self, eta: Floats) -> dict[str, Floats]:
        return {"rate": np.exp(eta[..., 0])}

    def _from_parameters(self, rate: Floats) -> Floats:
        return join(np.log(rate))


@dataclass(frozen=True)
class Binomial(Counts):
    """eta = log(p / (1 - p))."""

    trials: int
    name = "binomial"
    support = "counts of successes, from 0 to the trials"
    conjugate = BetaPrior

    def __post_init__(self) -> None:
        if (trials := number(self.trials, "trials")) % 1 or trials > 2**53:
            raise InputError(f"trials must be a whole number up to 2^53, not {shown(trials)}.")
        object.__setattr__(self, "trials", int(trials))

    @property
    def most(self) -> float:
        return float(self.trials)

    def _distribution(self, eta: Floats) -> Batch:
        return Batch.of(
            binomial.Binomial, *special.log_expit([eta[..., 0], -eta[..., 0]]), self.most
        )

    def _log_base(self, y: Floats) -> Floats:
        inner = -np.log1p(self.most) - special.betaln(y + 1, self.most - y + 1)
        return np.where(y % self.most, inner, 0.0)

    def _log_partition(self, eta: Floats) -> Floats:
        return self.most * np.logaddexp(0, eta[..., 0])

    def _entropy(self, eta: Floats) -> Floats:
        return super()._entropy(
            -np.abs(eta)
        )  # the same distribution mirrored, with its peak nearer 0

    def _kl(self, eta: Floats, other: Floats) -> Floats:
        p, log_q = special.expit(eta * [1, -1]), special.log_expit(other * [1, -1])
        return self.most * poisson_divergence(p, log_q).sum(axis=-1)

    def _solve(self, m: Floats, gap: Floats) -> Floats:
        return join(np.log(m / (self.most - m)))

    def _parameters(self, eta: Floats) -> dict[str, Floats]:
        return {"p": special.expit(eta[..., 0])}

    def _from_parameters(self, p: Floats) -> Floats:
        return join(special.logit(p))


@dataclass(frozen=True)
class Bernoulli(Binomial):
    trials: int = field(default=1, init=False, repr=False)
    name = "bernoulli"
    support = "0 or 1"

    def _entropy(self, eta: Floats) -> Floats:
        both = eta * [1, -1]
        return -np.vecdot(special.expit(both), special.log_expit(both))


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    """eta = log(mean / (mean + theta))."""

    theta: float
    name = "negative_binomial"
    domain = "one negative number"

    def __post_init__(self) -> None:
        object.__setattr__(self, "theta", number(self.theta, "theta"))

    def _distribution(self, eta: Floats) -> Batch:
        return Batch.of(negative_binomial.NegativeBinomial, self._log_mean(eta), self.theta)

    def _log_base(self, y: Floats) -> Floats:
        return -np.log(y + self.theta) - special.betaln(self.theta, y + 1)

    def _allows(self, eta: Floats) -> Mask:
        return eta[..., 0] < 0

    def _log_partition(self, eta: Floats) -> Floats:
        return -self.theta * log_complement(eta[..., 0])

    def _kl(self, eta: Floats, other: Floats) -> Floats:
        dist = negative_binomial.NegativeBinomial(self._log_mean(other), np.array(self.theta))
        return dist.half_deviance(np.exp(self._log_mean(eta)))

    def _solve(self, m: Floats, gap: Floats) -> Floats:
        return self._from_parameters(m)

    def _parameters(self, eta: Floats) -> dict[str, Floats]:
        return {"mean": np.exp(self._log_mean(eta))}

    def _from_parameters(self, mean: Floats) -> Floats:
        return join(-np.log1p(self.theta / mean))

    def _log_mean(self, eta: Floats) -> Floats:
        return np.log(self.theta) + eta[..., 0] - log_complement(eta[..., 0])
