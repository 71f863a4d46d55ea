"""Conjugate priors for a variance or a covariance, and for the mean that goes with it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.gamma import Gamma
from glmkit.distributions.matrices import diagonal, inverse, is_definite, log_det, outer
from glmkit.distributions.multivariate_normal import MultivariateT
from glmkit.distributions.student_t import StudentT
from glmkit.distributions.wishart import MatrixF, half_dfs
from glmkit.errors import InputError, shown
from glmkit.expfam.batches import Batch
from glmkit.expfam.inputs import floats, number
from glmkit.expfam.prior import OPEN, Prior
from glmkit.expfam.summary import Summary
from glmkit.expfam.triangles import SINGULAR, from_precision, unpack

if TYPE_CHECKING:
    from glmkit.expfam.wishart import WishartScale


@dataclass(frozen=True, eq=False)
class NormalInverseGamma(Prior):
    """variance ~ InverseGamma(alpha, beta), and mean ~ Normal(mu, variance / kappa)."""

    mu: float = 0.0
    kappa: float = 1.0
    alpha: float = 1.0
    beta: float = 1.0
    synonyms: ClassVar[dict[str, str]] = {"mean": "mu", "shape": "alpha", "scale": "beta"}

    def __post_init__(self) -> None:
        self._set(mu=number(self.mu, "mu", -np.inf))
        self._positive("kappa", "alpha", "beta")

    def _given(self, summary: Summary) -> Self:
        mu, kappa, surprise = _located(self.mu, self.kappa, summary)
        beta = self.beta + (summary.gap[1] + surprise**2) / 2
        return replace(self, mu=mu, kappa=kappa, alpha=self.alpha + summary.count / 2, beta=beta)

    def _log_normaliser(self) -> float:
        return special.gammaln(self.alpha) - self.alpha * np.log(self.beta) - np.log(self.kappa) / 2

    def _expected_natural(self) -> Floats:
        return self.alpha / self.beta * np.array([self.mu, -0.5])

    def _expected_log_partition(self) -> float:
        log_variance = np.log(self.beta) - special.digamma(self.alpha)
        return float(self.mu * self._expected_natural()[0] + 1 / self.kappa + log_variance) / 2

    def _predictive(self) -> Batch:
        return self._student(1 + 1 / self.kappa)

    def _means(self) -> dict[str, Any]:
        variance = self.beta / (self.alpha - 1) if self.alpha > 1 else np.inf
        return {"mean": self._student(1).mean(), "variance": variance}

    def _quantiles(self, q: Floats) -> dict[str, Floats]:
        mean = self._student(1 / self.kappa).rows.ppf(q)[:, 0]
        return {"mean": mean, "variance": self.beta / _gamma_quantiles(self.alpha, 1 - q)[:, 0]}

    def _student(self, spread: float) -> Batch:
        return Batch.of(StudentT, self.mu, np.sqrt(spread * self.beta / self.alpha), 2 * self.alpha)


class OfCovariance(Prior):
    """Sigma ~ InverseWishart(df, scale).

    Until the dimension d is known, `scale` is a multiple of the identity and `df` None for d + 2.
    """

    df: Any
    scale: Any
    synonyms: ClassVar[dict[str, str]] = {"mean": "mu", "nu": "df", "psi": "scale"}

    def _check(self, d: int | None) -> None:
        scale = floats(self.scale, "scale")
        if d is None and scale.ndim == 0:
            self._positive("scale", *([] if self.df is None else ["df"]))
            return
        d = len(scale) if d is None else d
        scale = scale if scale.ndim else number(scale, "scale") * np.eye(d)
        if not (d and scale.shape == (d, d) and is_definite(scale)):
            raise InputError(
                f"scale must be a positive number, or a symmetric positive definite {d} x {d} "
                f"matrix, not {shown(scale.tolist())}."
            )
        df = number(d + 2 if self.df is None else self.df, "df", d - 1)
        self._set(df=df, scale=(scale + scale.T) / 2)

    def _sized(self, summary: Summary) -> Self:
        d = len(summary.centre)
        if not np.ndim(self.scale):
            return replace(self, scale=self.scale * np.eye(d))  # type: ignore[call-arg]
        if d != self._d:
            raise InputError(f"The prior has dimension {self._d}, but the data have {d}.")
        return self

    def _log_normaliser(self) -> float:
        return special.multigammaln(self.df / 2, self._d) - self.df / 2 * log_det(self.scale / 2)

    def _require_dimension(self) -> None:
        if not np.ndim(self.scale):
            raise InputError(f"{OPEN} give scale as a matrix.")

    @property
    def _d(self) -> int:
        return len(self.scale)

    def _expected_precision(self) -> Floats:
        return self.df * inverse(self.scale)

    def _expected_log_det(self) -> float:
        return log_det(self.scale / 2) - special.digamma(half_dfs(self.df, self._d)).sum()

    def _expected_sigma(self) -> Floats:
        spare = self.df - self._d - 1
        return self.scale / (spare if spare > 0 else np.nan)

    def _diagonal_quantiles(self, q: Floats) -> Floats:
        gamma = _gamma_quantiles((self.df - self._d + 1) / 2, 1 - q)
        return diagonal(self.scale) / (2 * gamma)


@dataclass(frozen=True, eq=False)
class NormalInverseWishart(OfCovariance):
    """covariance ~ InverseWishart(df, scale), and mean ~ Normal(mu, covariance / kappa)."""

    mu: Any = 0.0
    kappa: float = 1.0
    df: Any = None
    scale: Any = 1.0

    def __post_init__(self) -> None:
        mu = floats(self.mu, "mu")
        if mu.ndim > 1 or not np.isfinite(mu).all():
            raise InputError(f"mu must be a finite number or vector, not {shown(mu.tolist())}.")
        self._check(len(mu) if mu.ndim else None)
        self._positive("kappa")
        self._set(mu=mu + np.zeros(np.shape(self.scale)[:1]))

    def _given(self, summary: Summary) -> Self:
        mu, kappa, surprise = _located(self.mu, self.kappa, summary)
        scale = self.scale + unpack(summary.gap[self._d :]) + outer(surprise, surprise)
        if not is_definite(scale, SINGULAR):
            raise InputError(
                "The posterior's scale matrix is singular to rounding, because the data dwarf the "
                "prior. Give the prior a mu near the data's mean, and a scale in their units."
            )
        return replace(self, mu=mu, kappa=kappa, df=self.df + summary.count, scale=scale)

    def _log_normaliser(self) -> float:
        return super()._log_normaliser() - self._d / 2 * np.log(self.kappa)

    def _expected_natural(self) -> Floats:
        precision = self._expected_precision()
        return np.append(precision @ self.mu, from_precision(precision))

    def _expected_log_partition(self) -> float:
        distance = self._d / self.kappa + self.mu @ self._expected_precision() @ self.mu
        return float(distance + self._expected_log_det()) / 2

    def _predictive(self) -> MultivariateT:
        return self._student(1 + 1 / self.kappa)

    def _means(self) -> dict[str, Any]:
        return {"mean": self._student(1).mean(), "covariance": self._expected_sigma()}

    def _quantiles(self, q: Floats) -> dict[str, Floats]:
        mean = self._student(1 / self.kappa).margins.ppf(q)
        return {"mean": mean, "variance": self._diagonal_quantiles(q)}

    def _student(self, spread: float) -> MultivariateT:
        df = self.df - self._d + 1
        return MultivariateT(self.mu, spread * self.scale / df, df)


@dataclass(frozen=True, eq=False)
class InverseWishart(OfCovariance):
    """The Wishart's scale ~ InverseWishart(df, scale)."""

    family: WishartScale
    df: Any = None
    scale: Any = 1.0

    def __post_init__(self) -> None:
        self._check(None)
        if np.ndim(self.scale):
            self.family.require_room(self._d)

    def _given(self, summary: Summary) -> Self:
        n = summary.count
        return replace(self, df=self.df + n * self.family.df, scale=self.scale + n * summary.mean)

    def _expected_natural(self) -> Floats:
        return from_precision(self._expected_precision())

    def _expected_log_partition(self) -> float:
        return float(self.family.df / 2 * self._expected_log_det())

    def _predictive(self) -> MatrixF:
        return MatrixF(self.family.df, self.df, self.scale)

    def _means(self) -> dict[str, Any]:
        return {"scale": self._expected_sigma()}

    def _quantiles(self, q: Floats) -> dict[str, Floats]:
        return {"diagonal": self._diagonal_quantiles(q)}


def _located(mu: Any, kappa: float, summary: Summary) -> tuple[Any, float, Any]:
    """Return the posterior's mu and kappa, and what the mean's shift adds to the spread."""
    n, delta = summary.count, (summary.centre - mu) + summary.residue
    total = kappa + n
    # From the heavier of the two, so that a far but light one costs no digits.
    middle = mu + delta * (n / total) if kappa > n else summary.mean - delta * (kappa / total)
    return middle, total, delta * np.sqrt(kappa * (n / total))


def _gamma_quantiles(shape: float, q: Floats) -> Floats:
    return Gamma(np.array([shape]), np.array([shape])).ppf(q)
