"""The Wishart distribution, and its mixture over an inverse-Wishart scale."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.gaps import log_det_gap
from glmkit.distributions.matrices import diagonal, inverse, is_definite, log_det, outer
from glmkit.distributions.special import poisson_peak


def half_dfs(df: Floats | float, size: int) -> Floats:
    """The shapes of the independent gamma variates whose product is the determinant."""
    return (np.asarray(df)[..., None] - np.arange(size)) / 2


@dataclass(frozen=True, eq=False)
class Wishart:
    df: Floats
    scale: Floats

    def mean(self) -> Floats:
        return self.df[..., None, None] * self.scale

    def var(self) -> Floats:
        v = self.scale
        return self.df[..., None, None] * (v**2 + outer(diagonal(v), diagonal(v)))

    def logpdf(self, y: Floats) -> Floats:
        d, mean, inside = y.shape[-1], self.mean(), is_definite(y)
        safe = np.where(inside[..., None, None], y, mean)
        # d (a log a - a) - log Gamma_d(a), in pieces that stay small as the df grow
        a, each, h = self.df[..., None] / 2, half_dfs(self.df, d), np.arange(d) / 2
        peak = poisson_peak(each) + np.log(each) + h * np.log(a / np.pi) - each * np.log1p(-h / a)
        kernel = self.df * log_det_gap(safe, mean, safe - mean) + (d + 1) * log_det(safe)
        outside = np.where(np.isnan(y).any(axis=(-2, -1)), np.nan, -np.inf)
        return np.where(inside, (peak - h).sum(axis=-1) - kernel / 2, outside)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        """Draw by Bartlett's decomposition."""
        d = self.scale.shape[-1]
        lower = np.tril(rng.standard_normal((*shape, d, d)), -1)
        lower[..., range(d), range(d)] = np.sqrt(rng.gamma(half_dfs(self.df, d), 2, (*shape, d)))
        root = np.linalg.cholesky(self.scale) @ lower
        return root @ root.mT


@dataclass(frozen=True, eq=False)
class MatrixF:
    """A Wishart with `df` degrees of freedom, whose scale is inverse-Wishart(`nu`, `psi`)."""

    df: float
    nu: float
    psi: Floats

    def mean(self) -> Floats:
        spare = self.nu - len(self.psi) - 1
        return self.df * self.psi / (spare if spare > 0 else np.nan)

    def var(self) -> Floats:
        n, m, psi = self.df, self.nu - len(self.psi) - 1, self.psi
        terms = (m + 2) * psi**2 + m * outer(diagonal(psi), diagonal(psi))
        return terms * (n * (n + m) / ((m + 1) * m**2 * (m - 2)) if m > 2 else np.inf)

    def logpdf(self, y: Floats) -> Floats:
        d, n, nu = len(self.psi), self.df / 2, self.nu / 2
        top, left, right = (special.multigammaln(a, d) for a in (n + nu, n, nu))
        kernel = (n - (d + 1) / 2) * log_det(y) - (n + nu) * log_det(self.psi + y)
        outside = np.where(np.isnan(y).any(axis=(-2, -1)), np.nan, -np.inf)
        inside = top - left - right + nu * log_det(self.psi) + kernel
        return np.where(is_definite(y), inside, outside)

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        precision = Wishart(np.array(self.nu), inverse(self.psi)).sample(rng, shape)
        return Wishart(np.array(self.df), inverse(precision)).sample(rng, shape)
