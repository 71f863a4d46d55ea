"""What every distribution offers, derived from its density and tails.

Parameters are arrays whose last axis runs over rows. Arguments broadcast against that axis.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Integers, Mask, is_whole
from glmkit.distributions.special import log_complement
from glmkit.errors import InputError


@dataclass(frozen=True, eq=False)
class Distribution(ABC):
    discrete: ClassVar[bool] = False

    @abstractmethod
    def mean(self) -> Floats: ...

    @abstractmethod
    def var(self) -> Floats: ...

    @abstractmethod
    def logpdf(self, y: Floats) -> Floats: ...

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> Floats:
        """Return one draw for each row."""

    def log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        """Return log P(Y <= y) and log P(Y > y)."""
        raise self._unordered()

    def log_atom(self, y: Floats) -> Floats:
        """Return log P(Y = y)."""
        return self.logpdf(y) if self.discrete else np.full(np.shape(y), -np.inf)

    def ppf(self, q: Floats) -> Floats:
        """Return the least y with P(Y <= y) >= q."""
        raise self._unordered()

    def at_score(self, z: Floats) -> Floats:
        """Return the quantile whose normal score is z."""
        return self.ppf(special.ndtr(z))

    def take(self, rows: Mask | Integers) -> Self:
        def part(value: Any) -> Any:
            if isinstance(value, Distribution):
                return value.take(rows)
            return value[..., rows] if np.ndim(value) else value

        return replace(self, **{name: part(value) for name, value in vars(self).items()})

    def _unordered(self) -> InputError:
        return InputError(
            "The values of this response have no order, and so no tails, quantiles or median. "
            "Use mean(), logpdf() or sample()."
        )


class Univariate(Distribution):
    @property
    def low(self) -> float:
        return 0.0

    @property
    def high(self) -> Floats | float:
        return np.inf

    @abstractmethod
    def _logpdf(self, y: Floats) -> Floats:
        """Return the log density of values within the support."""

    @abstractmethod
    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        """Return the log tails within the support. Only the smaller need be accurate."""

    def logpdf(self, y: Floats) -> Floats:
        impossible = (y < self.low) | (y > self.high) | np.isinf(y)
        if self.discrete:
            impossible, y = impossible | (~is_whole(y) & ~np.isnan(y)), np.rint(y)
        return np.where(impossible, -np.inf, self._logpdf(np.where(impossible, 1.0, y)))

    def log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        y = np.where(is_whole(y), np.rint(y), np.floor(y)) if self.discrete else y
        below, above = y < self.low, y >= self.high
        lower, upper = self._log_tails(np.where(below | above, max(self.low, 0), y))
        lower = np.where(below, -np.inf, np.where(above, 0.0, lower))
        upper = np.where(below, 0.0, np.where(above, -np.inf, upper))
        small = lower < upper
        return (
            np.where(small, lower, log_complement(upper)),
            np.where(small, log_complement(lower), upper),
        )

    def ppf(self, q: Floats) -> Floats:
        q, rows = np.broadcast_arrays(q, np.arange(len(self.mean())))
        y = np.where(q == 0, self.low, np.where(q == 1, self.high, np.nan))
        if (inside := (q > 0) & (q < 1)).any():
            y[inside] = self.take(rows[inside])._ppf(q[inside])
        return y

    def _ppf(self, q: Floats) -> Floats:
        """Return the quantiles, given one q strictly between 0 and 1 for each row."""
        return self._search(q) if self.discrete else self._solve(q)

    def _search(self, q: Floats) -> Floats:
        q = q - 1e-13 * np.minimum(q, 1 - q) - 2e-16 * q  # so that ppf(cdf(k)) is k after rounding
        spread = np.ceil(3 * np.sqrt(self.var())) + 1
        short, enough = np.full(len(q), -1.0), np.full(len(q), np.inf)
        trial, active = np.floor(self.mean()), np.flatnonzero(np.isfinite(spread))
        while len(active):
            reached = np.exp(self.take(active).log_tails(trial[active])[0]) >= q[active]
            enough[active[reached]] = trial[active[reached]]
            short[active[~reached]] = trial[active[~reached]]
            # Stride away from the mean until the quantile is bracketed, then bisect.
            middle = np.maximum(np.floor((short + enough) / 2), enough - spread)
            trial, spread = np.where(np.isinf(enough), short + spread, middle), 2 * spread
            active = active[((short < trial) & (trial < enough))[active]]
        return enough

    def _solve(self, q: Floats) -> Floats:
        """Return a positive variable's quantiles, found on the log scale in the smaller tail."""
        from scipy.optimize import elementwise  # slow to import

        def gap(log_y: Floats, rows: Floats) -> Floats:
            at = rows.astype(np.intp)
            lower, upper = self.take(at).log_tails(np.exp(log_y))
            return np.where(q[at] < 0.5, lower - np.log(q[at]), np.log1p(-q[at]) - upper)

        rows, start = (np.arange(len(q), dtype=float),), np.log(self.mean())
        ends = elementwise.bracket_root(gap, start - 1, start + 1, args=rows, maxiter=11)
        root = elementwise.find_root(gap, ends.bracket, args=rows, tolerances={"xatol": 1e-14})
        return np.where(ends.success, np.exp(root.x), 0.0)  # below the smallest float


@dataclass(frozen=True, eq=False)
class LocationScale(Univariate):
    """A location plus a scale times an error whose distribution is the same in every row."""

    low = -np.inf
    location: Floats
    scale: Floats

    @property
    def tail_index(self) -> float:
        """The order from which it has no moments."""
        return np.inf

    def stretched(self, factor: Floats | float) -> Self:
        return replace(self, scale=self.scale * factor)

    def nodes(self) -> tuple[Floats, Floats]:
        """Return quadrature nodes for the error, even in normal score, and their weights."""
        normal = self.tail_index == np.inf
        z = np.arange(-9, 13 if normal else 30, 0.2)
        t = z if normal else -np.sign(z) * special.stdtrit(self.tail_index, special.ndtr(-abs(z)))
        return t, special.softmax(-(z**2) / 2)


@dataclass(frozen=True, eq=False)
class PerUnit(Distribution):
    """A count over its exposure or its trials: a rate or a proportion."""

    count: Distribution
    units: Floats
    discrete = True

    def mean(self) -> Floats:
        return self.count.mean() / self.units

    def var(self) -> Floats:
        return self.count.var() / self.units**2

    def logpdf(self, y: Floats) -> Floats:
        return self.count.logpdf(self._counted(y))

    def log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        return self.count.log_tails(self._counted(y))

    def ppf(self, q: Floats) -> Floats:
        return self.count.ppf(q) / self.units

    def sample(self, rng: np.random.Generator) -> Floats:
        return self.count.sample(rng) / self.units

    def _counted(self, y: Floats) -> Floats:
        count = y * self.units
        return np.where(is_whole(count, ROUNDED_COUNT), np.rint(count), count)


ROUNDED_COUNT = 1e-3  # a rate in a file has few digits, so its count is only nearly whole
