"""A response carried through its own CDF to the normal scale, where every law looks the same.

A value with a probability of its own covers an interval there. Everything is taken from the smaller
tail, in logs, so that it holds however far out the value lies.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.base import Distribution
from glmkit.distributions.special import log_complement


class Interval:
    """The probabilities below, at and above y, in logs."""

    def __init__(self, law: Distribution, y: Floats) -> None:
        self.up_to, self.above = law.log_tails(y)
        self.at = np.minimum(law.log_atom(y), self.up_to)
        gap = np.where(self.at > -np.inf, self.at - self.up_to, -np.inf)
        self.below = self.up_to + log_complement(np.where(gap > -1e-13, 0, gap))

    def score(self, share: Floats | float) -> Floats:
        """The normal score at that share of the way across."""
        lower = np.logaddexp(self.below, self.at + np.log(share))
        upper = np.logaddexp(self.above, self.at + np.log1p(-share))
        return np.sign(upper - lower) * special.ndtri_exp(np.minimum(lower, upper))

    def log_extremity(self) -> Floats:
        """Of twice the probability of a value as far out in its own tail."""
        return np.log(2) + np.minimum(self.up_to, np.logaddexp(self.above, self.at))

    def hermite(self) -> Floats:
        """The orthonormal Hermite polynomials 1 to 4, averaged over the interval.

        Each has mean zero under the law, and needs no random tie-breaking. The average is in closed
        form, as the integral of He(k) times the normal density is -He(k - 1) times that density.
        """
        high = np.clip(self.score(1.0), -1e6, 1e6)
        if (self.at == -np.inf).all():
            return _hermite(high)[1:] / _NORMS
        low = np.clip(self.score(0.0), -1e6, 1e6)
        ends = [_hermite(z)[:-1] * np.exp(-(z**2) / 2 - self.at) for z in (low, high)]
        averaged = (ends[0] - ends[1]) / np.sqrt(2 * np.pi)
        if (narrow := (high - low) < 1e-3).any():  # the ends would cancel
            averaged[:, narrow] = _hermite((low + high)[narrow] / 2)[1:]
        return averaged / _NORMS


_NORMS = np.sqrt([[1.0], [2.0], [6.0], [24.0]])


def _hermite(z: Floats) -> Floats:
    square = z * z
    return np.array([np.ones_like(z), z, square - 1, z * (square - 3), square * (square - 6) + 3])
