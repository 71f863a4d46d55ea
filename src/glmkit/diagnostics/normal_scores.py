"""Normal scores: a response carried through its CDF to the standard normal scale.

A value with a probability of its own covers an interval there. Everything is taken from the smaller
tail, in logs, so that it holds however far out the value lies.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.base import Distribution
from glmkit.distributions.special import log_complement


class Interval:
    """The probabilities below, at and above y, in logs."""

    def __init__(self, dist: Distribution, y: Floats) -> None:
        self.up_to, self.above = dist.log_tails(y)
        self.at = np.minimum(dist.log_atom(y), self.up_to)
        self._continuous = (self.at == -np.inf).all()

    @cached_property
    def below(self) -> Floats:
        gap = np.where(self.at > -np.inf, self.at - self.up_to, -np.inf)
        return self.up_to + log_complement(np.where(gap > -1e-13, 0, gap))

    def score(self, share: Floats | float) -> Floats:
        """Return the normal score at that share of the way across."""
        lower = np.logaddexp(self.below, self.at + np.log(share))
        upper = np.logaddexp(self.above, self.at + np.log1p(-share))
        return _score(lower, upper)

    @cached_property
    def _from(self) -> Floats:
        return self.above if self._continuous else np.logaddexp(self.above, self.at)

    def log_extremity(self) -> Floats:
        """Return the log of twice the probability of a value as far out in the same tail."""
        return np.log(2) + np.minimum(self.up_to, self._from)

    def moments(self) -> Floats:
        """Return z, z^2 - 1, a skew and a tail function, He(3) and He(4), each averaged.

        Each has mean zero under the model, and needs no random tie-breaking. The skew and tail
        functions are He(3) and He(4) tamed, so that a few far values cannot drown out the rest.
        """
        high = np.clip(_score(self.up_to, self.above), -1e6, 1e6)
        if self._continuous:
            return _functions(high)
        low = np.clip(_score(self.below, self._from), -1e6, 1e6)
        flip = low + high > 0  # to the left, where the integrals keep their digits
        low, high = np.where(flip, (-high, -low), (low, high))
        averaged = _integrals(high, self.at) - _integrals(low, self.at)
        averaged[2], averaged[3] = averaged[2] + averaged[0] / 2, averaged[3] + averaged[1] / 4 - 1
        if (narrow := (high - low) < 1e-3).any():  # the ends would cancel
            averaged[:, narrow] = _functions((low + high)[narrow] / 2)
        averaged[::2] *= np.where(flip, -1, 1)
        return averaged


def _score(lower: Floats, upper: Floats) -> Floats:
    return np.sign(upper - lower) * special.ndtri_exp(np.minimum(lower, upper))


def _functions(z: Floats) -> Floats:
    he2, bell = z * z - 1, np.sqrt(2) * np.exp(-z * z / 2)
    return np.array(
        [z, he2, z / 2 - z * bell, bell - 1 + he2 / 4, z * (he2 - 2), he2 * (he2 - 4) - 2]
    )


def _integrals(z: Floats, log_mass: Floats) -> Floats:
    """Return each function's integral against the normal density up to z, over the mass."""
    he2, density = z * z - 1, np.exp(-z * z / 2 - log_mass) / np.sqrt(2 * np.pi)
    skew = density * np.exp(-z * z / 2) / np.sqrt(2)
    bell = np.exp(special.log_ndtr(np.sqrt(2) * z) - log_mass)
    return np.array([-density, -z * density, skew, bell, -he2 * density, -z * (he2 - 2) * density])
