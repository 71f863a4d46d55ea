"""Families in which y, or a function of it, is a location plus a scale times a fixed error."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.families.likelihood import NOT_WANTED, Curvature, Derivatives


class Standardized(NamedTuple):
    """The standardized error z = (t(y) - m(eta[0])) exp(power eta[1]), where m is its location."""

    z: Floats
    slope: Floats  # of z in eta[0]
    bend: Floats | float  # m'' / m'
    power: float

    def derivatives(self, score: Floats, information: Floats, curvature: Curvature) -> Derivatives:
        """Return the derivatives in eta of a log-likelihood that has these in z."""
        z, slope, bend, power = self
        scores, in_log_scale = np.empty((2, len(z))), z if power == 1 else power * z
        np.multiply(score, slope, out=scores[0])
        np.multiply(score, in_log_scale, out=scores[1])
        if curvature is Curvature.NONE:
            return scores, NOT_WANTED
        matrix, in_scale = np.empty((2, 2, len(z))), power * (information * z - score)
        np.subtract(information * slope**2, scores[0] * bend, out=matrix[0, 0])
        matrix[1, 0] = np.multiply(slope, in_scale, out=matrix[0, 1])
        np.multiply(in_scale, in_log_scale, out=matrix[1, 1])
        return scores, matrix


class Terms(NamedTuple):
    """The log of a probability in each row, with its derivatives in eta."""

    log: Floats
    score: Floats
    information: Floats


class ExactTails(ABC):
    """A continuous family whose tails have derivatives in closed form.

    A row's tail is P(Y > y) where `upper` holds, and otherwise P(Y <= y). With only one predictor
    the scale is fixed.
    """

    @abstractmethod
    def loss(self, y: Floats, eta: Floats) -> Floats: ...

    @abstractmethod
    def standardized(self, y: Floats, eta: Floats) -> Standardized: ...

    @abstractmethod
    def error_density(self, z: Floats) -> Derivatives:
        """Return the score and the information in z of the error's log density, as new arrays."""

    @abstractmethod
    def error_tail(self, z: Floats, upper: Mask) -> Derivatives:
        """Return the score and the information in z of `log_error_tail`."""

    @abstractmethod
    def log_error_tail(self, z: Floats, upper: Mask) -> Floats: ...

    def tail(self, y: Floats, eta: Floats, upper: Mask) -> Terms:
        error, k = self.standardized(y, eta), len(eta)
        score, information = error.derivatives(*self.error_tail(error.z, upper), Curvature.OBSERVED)
        return Terms(self.log_error_tail(error.z, upper), score[:k], information[:k, :k])

    def loss_with_tails(self, y: Floats, eta: Floats, lower: Mask, upper: Mask) -> Floats:
        """Return minus the log of a tail in some rows, and of the density in all the others."""
        loss, rows = self.loss(y, eta), np.flatnonzero(lower | upper)
        z = self.standardized(y[rows], eta.take(rows, 1)).z
        loss[rows] = -self.log_error_tail(z, upper[rows])
        return loss

    def error_derivatives(self, z: Floats, lower: Mask, upper: Mask) -> Derivatives:
        """Return the derivatives in z of these rows' tails, and of the other rows' density."""
        (score, information), rows = self.error_density(z), np.flatnonzero(lower | upper)
        score[rows], information[rows] = self.error_tail(z[rows], upper[rows])
        return score, information

    def with_tails(
        self, y: Floats, eta: Floats, lower: Mask, upper: Mask, curvature: Curvature
    ) -> Derivatives:
        """Return the derivatives of a tail in some rows, and of the density in all the others."""
        error, k = self.standardized(y, eta), len(eta)
        in_z = self.error_derivatives(error.z, lower, upper)
        score, information = error.derivatives(*in_z, curvature)
        score[1] += error.power * ~(lower | upper)  # each density has the factor dz / dy
        return score[:k], information[:k, :k]
