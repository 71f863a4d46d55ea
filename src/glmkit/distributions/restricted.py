"""Any ordered distribution, given that it lies in an interval, or recorded only within one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Integers, Mask
from glmkit.distributions.base import Distribution
from glmkit.distributions.special import log_complement

_NODES = np.arange(-7, 9.1, 0.5)  # normal scores, for the trapezoidal rule
_LONGEST_SUM = 5000  # counts that spread over more values are as good as continuous
_FAR = -9.0  # the log of an upper tail within which 1 - p has too few digits for `ppf`


def log_tails(dist: Distribution, y: Floats) -> tuple[Floats, Floats]:
    """Return log P(Y <= y) and log P(Y > y), where y may be infinite."""
    infinite = np.isinf(y)
    if not infinite.any():
        return dist.log_tails(y)
    lower, upper = (y, y) if infinite.all() else dist.log_tails(np.where(infinite, 1.0, y))
    return np.where(infinite, np.minimum(y, 0), lower), np.where(infinite, np.minimum(-y, 0), upper)


def log_between(dist: Distribution, low: Floats, high: Floats) -> Floats:
    """Return log P(low < Y <= high), as a difference of the two smaller tails."""
    (below, beyond), (up_to, above) = log_tails(dist, low), log_tails(dist, high)
    whole, part = np.minimum(beyond, up_to), np.where(beyond < up_to, above, below)
    gap = np.where(part == -np.inf, part, part - whole)
    log = whole + log_complement(gap)
    if not dist.discrete and (narrow := is_narrow(low, high, gap)).any():
        middle = np.where(narrow, (low + high) / 2, 1.0)
        log = np.where(narrow, dist.logpdf(middle) + np.log(high - low), log)
    return log


def is_narrow(low: Floats, high: Floats, gap: Floats) -> Mask:
    """Tell where a density times the width beats the difference of log tails that are `gap` apart.

    An interval that holds 0 or 1 is never narrow, since those values can have a probability.
    """
    atoms = ((low < 0) & (high >= 0)) | ((low < 1) & (high == 1))
    return (gap > -1e-4) & (low < high) & np.isfinite(high - low) & ~atoms


def just_below(y: Floats, discrete: bool) -> Floats:
    """Return the value that Y exceeds exactly when it is y or more."""
    return np.ceil(y) - 1 if discrete else np.nextafter(y, -np.inf)


@dataclass(frozen=True, eq=False)
class _Restricted(Distribution):
    latent: Distribution
    low: Floats
    high: Floats

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.latent.discrete

    def ppf(self, q: Floats) -> Floats:
        return self.at_score(special.ndtri(q))


class Truncated(_Restricted):
    """The distribution of Y given that low < Y <= high."""

    @property
    def log_mass(self) -> Floats:
        return log_between(self.latent, self.low, self.high)

    def mean(self) -> Floats:
        return self._moment(self.latent.mean, lambda y, rows: y)

    def var(self) -> Floats:
        mean = self.mean()
        return self._moment(self.latent.var, lambda y, rows: (y - mean[rows]) ** 2)

    def logpdf(self, y: Floats) -> Floats:
        # A density may be taken at the lower limit, as when a claim equals its deductible.
        excluded = (y == self.low) & (self.latent.log_atom(y) > -np.inf)
        outside = (y < self.low) | (y > self.high) | excluded
        return np.where(outside, -np.inf, self.latent.logpdf(y) - self.log_mass)

    def log_atom(self, y: Floats) -> Floats:
        outside = (y <= self.low) | (y > self.high)
        return np.where(outside, -np.inf, self.latent.log_atom(y) - self.log_mass)

    def log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        y = np.clip(y, self.low, self.high)
        lower, upper = log_between(self.latent, self.low, y), log_between(self.latent, y, self.high)
        mass = np.logaddexp(lower, upper)
        return lower - mass, upper - mass

    def latent_score(self, z: Floats) -> Floats:
        """Return the normal score before truncation of the value whose score is z after it."""
        mass = self.log_mass
        lower = np.logaddexp(log_tails(self.latent, self.low)[0], mass + special.log_ndtr(z))
        upper = np.logaddexp(log_tails(self.latent, self.high)[1], mass + special.log_ndtr(-z))
        return np.sign(upper - lower) * special.ndtri_exp(np.minimum(lower, upper))

    def at_score(self, z: Floats) -> Floats:
        score = self.latent_score(z)
        y = self.latent.at_score(np.where(z == np.inf, score, np.minimum(score, 8.2)))
        far = (score > 4) & (score < np.inf)
        if far.any() and (far := far & (log_tails(self.latent, self.low)[1] < _FAR)).any():
            y[far] = self.take(np.nonzero(far)[-1])._bisected(special.log_ndtr(-score[far]))
        least = np.floor(self.low) + 1 if self.discrete else np.nextafter(self.low, np.inf)
        return np.clip(y, least, self.high)

    def sample(self, rng: np.random.Generator) -> Floats:
        return self.at_score(rng.standard_normal(len(self.low)))

    def _bisected(self, log_tail: Floats) -> Floats:
        """Return the least y whose upper tail, before truncation, is no more than this."""
        short, stride = self.low, np.abs(self.low) / 64 + 1e-300
        enough = np.full(len(short), np.inf)
        for _ in range(200):
            trial = np.where(np.isinf(enough), short + stride, (short + enough) / 2)
            reached = log_tails(self.latent, trial)[1] <= log_tail
            short, enough = np.where(reached, short, trial), np.where(reached, trial, enough)
            stride = np.maximum(2 * stride, np.minimum(1e10 * stride, 1e-6))
            if (enough - short <= 1e-14 * np.abs(short)).all():
                break
        return np.rint(enough) if self.discrete else enough

    def _moment(
        self, of_latent: Callable[[], Floats], function: Callable[[Floats, Integers], Floats]
    ) -> Floats:
        """Return E function(Y, row), which is the latent moment where nothing is cut off."""
        mass = self.log_mass
        out = np.full(len(mass), np.nan)
        if (uncut := mass == 0).any():
            out = np.where(uncut, of_latent(), out)
        rows = np.flatnonzero((mass < 0) & (mass > -np.inf))
        if self.discrete and len(rows):
            first, last = (self.take(rows).at_score(np.array(z)) for z in (-7.0, 7.5))
            few = last - first < _LONGEST_SUM
            out[rows[few]] = self._summed(function, rows[few], first[few], last[few], mass)
            rows = rows[~few]
        if len(rows):
            out[rows] = self.take(rows)._integrated(lambda y: function(y, rows))
        return out

    def _summed(
        self,
        function: Callable[[Floats, Integers], Floats],
        rows: Integers,
        first: Floats,
        last: Floats,
        log_mass: Floats,
    ) -> Floats:
        total = np.zeros(len(rows))
        for step in range(int((last - first).max(initial=-1)) + 1):
            at = np.flatnonzero(first + step <= last)
            y, some = first[at] + step, rows[at]
            total[at] += function(y, some) * np.exp(
                self.latent.take(some).logpdf(y) - log_mass[some]
            )
        return total

    def _integrated(self, function: Callable[[Floats], Floats]) -> Floats:
        """Integrate over normal scores. A probability of zero is taken apart, as it is a kink."""
        zero = np.zeros(len(self.low))
        atom = np.exp(self.log_atom(zero))
        rest = Truncated(self.latent, np.where(atom > 0, 0, self.low), self.high)
        terms = zip(_NODES, special.softmax(-(_NODES**2) / 2), strict=True)
        total = sum(w * function(rest.at_score(np.array(z))) for z, w in terms)
        return atom * function(zero) + (1 - atom) * total


class Clipped(_Restricted):
    """The distribution of Y, recorded as `low` if it is below that and as `high` if above."""

    def mean(self) -> Floats:
        return self._averaged(lambda y: y, Truncated.mean)

    def var(self) -> Floats:
        mean = self.mean()
        return self._averaged(lambda y: (y - mean) ** 2, lambda d: d.var() + (d.mean() - mean) ** 2)

    def logpdf(self, y: Floats) -> Floats:
        return self._with_ends(y, self.latent.logpdf(y))

    def log_atom(self, y: Floats) -> Floats:
        return self._with_ends(y, self.latent.log_atom(y))

    def log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        beyond = np.where(y < self.low, -np.inf, np.where(y >= self.high, np.inf, y))
        return log_tails(self.latent, beyond)

    def at_score(self, z: Floats) -> Floats:
        return np.clip(self.latent.at_score(z), self.low, self.high)

    def sample(self, rng: np.random.Generator) -> Floats:
        return np.clip(self.latent.sample(rng), self.low, self.high)

    def _with_ends(self, y: Floats, inside: Floats) -> Floats:
        at_low = log_tails(self.latent, self.low)[0]
        at_high = log_tails(self.latent, just_below(self.high, self.discrete))[1]
        inside = np.where((y < self.low) | (y > self.high), -np.inf, inside)
        return np.where(y == self.low, at_low, np.where(y == self.high, at_high, inside))

    def _averaged(
        self, at_limit: Callable[[Floats], Floats], between: Callable[[Truncated], Floats]
    ) -> Floats:
        middle = Truncated(self.latent, self.low, self.high)
        parts = (
            (log_tails(self.latent, self.low)[0], at_limit(self.low)),
            (middle.log_mass, between(middle)),
            (log_tails(self.latent, self.high)[1], at_limit(self.high)),
        )
        return np.sum([np.where(p < -700, 0, np.exp(p) * value) for p, value in parts], axis=0)


def within(latent: Distribution, limits: Floats) -> Distribution:
    """Return a distribution truncated at the first two limits, and then clipped at the others."""
    for kind, (low, high) in ((Truncated, limits[:2]), (Clipped, limits[2:])):
        if np.isfinite([low, high]).any():
            latent = kind(latent, low, high)
    return latent
