"""The ordered beta distribution: 0, or 1, or a beta variable between them (Kubinec, 2023)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Univariate
from glmkit.distributions.dirichlet import Beta

_INSIDE = np.finfo(float).tiny, np.nextafter(1, 0)  # so that rounding makes no 0 or 1


@dataclass(frozen=True, eq=False)
class OrderedBeta(Univariate):
    """At 0 and at 1, the density stands for the probability."""

    beta: Beta
    log_zero: Floats
    log_between: Floats
    log_one: Floats

    @property
    def high(self) -> float:
        return 1.0

    def mean(self) -> Floats:
        return np.exp(self.log_between) * self.beta.mean() + np.exp(self.log_one)

    def var(self) -> Floats:
        mean = self.mean()
        between = np.exp(self.log_between) * (self.beta.var() + (self.beta.mean() - mean) ** 2)
        return np.exp(self.log_zero) * mean**2 + between + np.exp(self.log_one) * (1 - mean) ** 2

    def log_atom(self, y: Floats) -> Floats:
        return np.where(y == 0, self.log_zero, np.where(y == 1, self.log_one, -np.inf))

    def _logpdf(self, y: Floats) -> Floats:
        y, _ = np.broadcast_arrays(y, self.log_between)
        end = (y == 0) | (y == 1)
        inside = self.log_between + self.beta.logpdf(np.where(end, 0.5, y))
        return np.where(end, self.log_atom(y), inside)

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        lower, upper = self.beta.log_tails(y)
        return (
            np.logaddexp(self.log_zero, self.log_between + lower),
            np.logaddexp(self.log_one, self.log_between + upper),
        )

    def _ppf(self, q: Floats) -> Floats:
        zero = np.exp(self.log_zero)
        share = np.where(q <= zero * (1 + 1e-14), 0, (q - zero) / np.exp(self.log_between))
        inside = np.clip(self.beta.ppf(share), *_INSIDE)
        return np.where(share == 0, 0, np.where(share > 1, 1, inside))

    def sample(self, rng: np.random.Generator) -> Floats:
        inside, u = np.clip(self.beta.sample(rng), *_INSIDE), rng.random(len(self.log_zero))
        return np.select([u < np.exp(self.log_zero), 1 - u <= np.exp(self.log_one)], [0, 1], inside)
