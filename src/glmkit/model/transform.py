"""A transformed response as fitted: all that is needed to carry a prediction back to y."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats, Integers
from glmkit.distributions.base import LocationScale
from glmkit.distributions.transformed import ResponseTransform, Transformed, require_mean

_NODES = 32
_BINS = 128  # to each unit of asinh(e), so about 0.01 standard deviations wide at the centre


@dataclass(frozen=True, eq=False)
class Smear:
    """The standardized residuals, reduced to a few values with the same first 63 moments."""

    nodes: Floats
    weights: Floats
    summarized: bool = False  # as in a model file, where they share only a few means

    @classmethod
    def of(cls, residuals: Bins) -> Smear:
        """Return Gauss's quadrature rule for the residuals, by Lanczos's recurrence."""
        e, mass = residuals.points()
        basis, a, b = [np.sqrt(mass)], [], []
        while True:
            a.append(e @ basis[-1] ** 2)
            after = e * basis[-1]
            for _ in range(2):
                after -= np.array(basis) @ after @ np.array(basis)
            if len(a) == _NODES or (size := np.linalg.norm(after)) < 1e-9:
                break
            b.append(size)
            basis.append(after / size)
        nodes, vectors = linalg.eigh_tridiagonal(a, b)
        return cls(nodes, vectors[0] ** 2)


@dataclass(frozen=True, eq=False)
class Bins:
    """The mass, the mean and the variance of some values in each narrow bin. They add up."""

    bins: Integers
    mass: Floats
    mean: Floats
    variance: Floats

    @classmethod
    def of(cls, e: Floats, mass: Floats) -> Bins:
        return cls(np.rint(_BINS * np.arcsinh(e)).astype(int), mass, e, np.zeros(1))._pooled()

    def __add__(self, other: Bins) -> Bins:
        return Bins(*map(np.append, vars(self).values(), vars(other).values()))._pooled()

    def points(self) -> tuple[Floats, Floats]:
        """Return two points for each bin, which have its mean and variance, and their shares."""
        both = self.mean + [[-1], [1]] * np.sqrt(self.variance)
        return both.ravel(), np.tile(self.mass / self.mass.sum() / 2, 2)

    def _pooled(self) -> Bins:
        bins = self.bins - self.bins.min()
        mass = np.bincount(bins, self.mass).astype(float)
        mean = np.bincount(bins, self.mass * self.mean) / np.where(mass > 0, mass, 1)
        squares = np.bincount(bins, self.mass * (self.variance + (self.mean - mean[bins]) ** 2))
        filled = np.flatnonzero(mass)
        return Bins(
            filled + self.bins.min(), mass[filled], mean[filled], squares[filled] / mass[filled]
        )


@dataclass(frozen=True, eq=False)
class Transform:
    """The transform of a response, with what is needed to carry predictions back.

    Attributes:
        smearing_factor: For a log, the mean of the back-transformed residuals; otherwise None.
        power_interval: The 95% profile interval of an estimated Box-Cox power; otherwise None,
            as it is with a penalty or a survey.
    """

    smearing_factor: float | None
    power_interval: tuple[float, float] | None
    curve: ResponseTransform = field(repr=False)
    smear: Smear = field(repr=False)
    log_jacobian: float = field(repr=False)
    usual_weight: float = field(repr=False)  # whose variance is the rows' mean variance
    usual_location: float = field(repr=False)  # the mean over the rows, or NaN if it is not known
    usual_scale: float = field(repr=False)  # the root of their errors' mean variance

    @property
    def power(self) -> float:
        """The power: 0 for a log, 0.5 for the square root, or Box and Cox's."""
        return self.curve.power

    def plus(self, new: Transform, share: float, rescale: float) -> Transform:
        """Add new rows, which are this share of all. No exact smearing factor is left."""
        old, added = self.smear, new.smear
        # The new estimate moved the old residuals, by as much as keeps the mean of all in place.
        moved = share / (1 - share) * (old.weights @ old.nodes - added.weights @ added.nodes)
        nodes = np.append(old.nodes * np.nan_to_num(rescale) + moved, added.nodes)
        weights = np.append((1 - share) * old.weights, share * added.weights)
        return replace(
            self,
            smearing_factor=None,
            smear=Smear.of(Bins.of(nodes, weights)),
            usual_scale=self.usual_scale / rescale,
            usual_weight=1 / ((1 - share) / self.usual_weight + share / new.usual_weight),
        )

    def mean(self, errors: LocationScale, smeared: bool) -> Floats:
        """Return Duan's (1983) smearing estimate, or the mean under the errors' distribution."""
        if not smeared:
            return Transformed(errors, self.curve).mean()
        require_mean(self.curve, errors.tail_index)
        return self.curve.average(errors, self.smear.nodes, self.smear.weights)

    def smearing_variance(self, errors: LocationScale, rows: float) -> Floats:
        """Return the variance that a smeared mean gets from its residuals being only a sample.

        It is that of their back-transform, less the linear part, which the predictor's has counted.
        """
        curve, (location, scale) = self.curve, (errors.location, np.nan_to_num(errors.scale))
        mean, square, slope = self.mean(errors, smeared=True), 0.0, 0.0
        for e, w in zip(self.smear.nodes, self.smear.weights, strict=True):
            y = curve.inverse(location + scale * e)
            square = square + w * (y - mean) ** 2
            slope = slope + w * np.where(y > curve.low, np.exp(-curve.log_slope(y)), 0)
        linear = (slope * scale) ** 2 * (self.smear.weights @ self.smear.nodes**2)
        return np.maximum(square - linear, 0) / rows
