"""Families in which y, or a function of it, is a location plus a scale times a fixed error."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.families.likelihood import Derivatives


class Standardized(NamedTuple):
    """The standardized error z = (t(y) - m(eta[0])) exp(power eta[1]), where m is its location."""

    z: Floats
    slope: Floats  # of z in eta[0]
    bend: Floats | float  # m'' / m'
    power: float

    def derivatives(self, score: Floats, information: Floats | float) -> Derivatives:
        """Return the derivatives in eta of a log-likelihood that has these in z."""
        z, slope, bend, power = self
        scores, matrix = np.empty((2, len(z))), np.empty((2, 2, len(z)))
        scores[0], scores[1] = score * slope, power * score * z
        in_scale = power * (information * z - score)
        matrix[0, 0] = information * slope**2 - scores[0] * bend
        matrix[0, 1] = matrix[1, 0] = slope * in_scale
        matrix[1, 1] = power * z * in_scale
        return scores, matrix


class Terms(NamedTuple):
    """The log of a probability in each row, with its derivatives in eta."""

    log: Floats
    score: Floats
    information: Floats


class ExactTails(ABC):
    """A continuous family whose tails have derivatives in closed form."""

    @abstractmethod
    def tail(self, y: Floats, eta: Floats, upper: Mask) -> Terms:
        """Return the terms of P(Y > y) in the `upper` rows, and of P(Y <= y) in the others."""
