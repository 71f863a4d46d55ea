"""The multivariate normal, and Student's t, which mixes it over its scale.

Vectors and matrices lie along the last axes, as NumPy's linear algebra wants them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.matrices import diagonal, log_det, times, whitener
from glmkit.distributions.student_t import StudentT


@dataclass(frozen=True, eq=False)
class MultivariateNormal:
    mu: Floats
    covariance: Floats

    def mean(self) -> Floats:
        return self.mu

    def var(self) -> Floats:
        return diagonal(self.covariance)

    def distance(self, y: Floats) -> Floats:
        """Return the squared Mahalanobis distance."""
        squared = (times(whitener(self.covariance), y - self.mu) ** 2).sum(axis=-1)
        return np.where(np.isinf(y).any(axis=-1), np.inf, squared)

    def logpdf(self, y: Floats) -> Floats:
        return -(self.distance(y) + log_det(2 * np.pi * self.covariance)) / 2

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        z = rng.standard_normal((*shape, self.mu.shape[-1]))
        root = np.asarray(np.linalg.cholesky(self.covariance), float)
        return self.mu + times(root, z)


@dataclass(frozen=True, eq=False)
class MultivariateT:
    location: Floats
    scale: Floats
    df: float

    @property
    def margins(self) -> StudentT:
        return StudentT(self.location, np.sqrt(diagonal(self.scale)), np.array(self.df))

    def mean(self) -> Floats:
        return self.margins.mean()

    def var(self) -> Floats:
        return self.margins.var()

    def logpdf(self, y: Floats) -> Floats:
        a, h = self.df / 2, len(self.location) / 2
        distance = MultivariateNormal(self.location, self.scale).distance(y)
        ratio = special.gammaln(h) - special.betaln(a, h)  # Gamma(a + h) / Gamma(a)
        kernel = (a + h) * np.log1p(distance / self.df)
        return ratio - log_det(np.pi * self.df * self.scale) / 2 - kernel

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        z = MultivariateNormal(np.zeros_like(self.location), self.scale).sample(rng, shape)
        return self.location + z * np.sqrt(self.df / rng.chisquare(self.df, (*shape, 1)))
