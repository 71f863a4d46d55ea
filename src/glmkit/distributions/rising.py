"""The log of the rising factorial, log Gamma(a + k) - log Gamma(a), as a function of log a."""

from __future__ import annotations

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.special import log_minus_digamma, trigamma_excess

_LARGE = 1e3  # from here on, a difference of digammas has lost too many digits


def rising_slope(a: Floats, k: Floats) -> Floats:
    """Return its first derivative, which keeps its digits however large a is."""
    if not (a > _LARGE).any():
        return a * (special.digamma(a + k) - special.digamma(a))
    return a * (np.log1p(k / a) + (log_minus_digamma(a) - log_minus_digamma(a + k)))


def rising_bend(a: Floats, k: Floats, slope: Floats) -> Floats:
    """Return its second derivative, given the first."""
    return slope - k * (a / (a + k)) + a * (a * (trigamma_excess(a + k) - trigamma_excess(a)))
