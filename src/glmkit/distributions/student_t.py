"""Student's t distribution, with a location and a scale."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.base import LocationScale
from glmkit.distributions.incomplete import log_beta_tails
from glmkit.distributions.special import poisson_peak

_NORMAL = 1e17  # degrees of freedom from which it is the normal, to rounding


@dataclass(frozen=True, eq=False)
class StudentT(LocationScale):
    df: Floats

    @property
    def tail_index(self) -> float:
        df = np.min(self.df, initial=np.inf, where=~np.isnan(self.df))
        return float(df) if df < _NORMAL else np.inf

    def mean(self) -> Floats:
        return np.where(self.df > 1, self.location, np.nan)

    def var(self) -> Floats:
        undefined = np.where(self.df > 1, np.inf, np.nan)
        return np.where(self.df > 2, self.scale**2 / (1 - 2 / self.df), undefined)

    def _logpdf(self, y: Floats) -> Floats:
        a, r = np.minimum(self.df, _NORMAL) / 2, (y - self.location) / self.scale
        # log Gamma(a + 1/2) - log Gamma(a) - log(a) / 2, which vanishes as a grows
        ratio = (a - 0.5) * np.log1p(0.5 / a) - 0.5 + (poisson_peak(a) - poisson_peak(a + 0.5))
        kernel = np.logaddexp(0, 2 * np.log(np.abs(r)) - np.log(2 * a))  # log(1 + r^2 / df)
        return ratio - np.log(np.sqrt(2 * np.pi) * self.scale) - (a + 0.5) * kernel

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        df, r = np.minimum(self.df, _NORMAL), (y - self.location) / self.scale
        both, _ = log_beta_tails(df / 2, np.array(0.5), df / (df + r**2), r**2 / (df + r**2))
        tail = np.where(df < _NORMAL, both - np.log(2), special.log_ndtr(-np.abs(r)))
        if (overflows := np.abs(r) > 1e100).any():  # there the tail is a pure power
            tail = np.where(overflows, self._logpdf(y) + np.log(np.abs(r) * self.scale / df), tail)
        return np.where(r < 0, tail, 0.0), np.where(r < 0, 0.0, tail)

    def _ppf(self, q: Floats) -> Floats:
        return self.location + self.scale * special.stdtrit(self.df, q)

    def sample(self, rng: np.random.Generator) -> Floats:
        df = np.minimum(self.df, _NORMAL)
        return self.location + self.scale * rng.standard_t(df, len(self.location))
