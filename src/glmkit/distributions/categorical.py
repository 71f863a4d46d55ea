"""Classes numbered from 0, without and with an order. The mean is each class's probability."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Distribution


@dataclass(frozen=True, eq=False)
class Categorical(Distribution):
    log_p: Floats  # (classes, rows)
    discrete = True

    def mean(self) -> Floats:
        return np.exp(self.log_p)

    def var(self) -> Floats:
        return -np.exp(self.log_p) * np.expm1(self.log_p)

    def logpdf(self, y: Floats) -> Floats:
        return _pick(self.log_p, y)

    def sample(self, rng: np.random.Generator) -> Floats:
        return (self.log_p + rng.gumbel(size=self.log_p.shape)).argmax(axis=0).astype(float)


class Ordered(Categorical):
    def log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        above = np.vstack([self.log_p[1:], np.full_like(self.log_p[:1], -np.inf)])
        upper = np.logaddexp.accumulate(above[::-1])[::-1]
        return _pick(self._log_cdf(), y), _pick(upper, y)

    def ppf(self, q: Floats) -> Floats:
        passed = (np.exp(self._log_cdf()[:-1]) < q[..., None, :] * (1 - 1e-14)).sum(axis=-2)
        return np.where(np.isnan(q), np.nan, passed)

    def _log_cdf(self) -> Floats:
        return np.minimum(np.logaddexp.accumulate(self.log_p), 0)


def _pick(by_class: Floats, y: Floats) -> Floats:
    picked = by_class[np.nan_to_num(y).astype(np.intp), np.arange(by_class.shape[1])]
    return np.where(np.isnan(y), np.nan, picked)
