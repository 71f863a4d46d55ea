"""Score-type tests: a sum whose mean is zero under the model, set against its variance."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.incomplete import log_gamma_tails
from glmkit.execution.base import Sums
from glmkit.families.base import Fault

_SPANNED = (
    1e-8  # of an added variable's variance; the model already holds one that has less of it left
)
_LASTING = 0.15  # standard deviations of a row, if each had a coefficient of its own


class Finding(NamedTuple):
    effect: str
    matters: bool
    advice: str
    columns: tuple[str, ...] = ()  # of the data, which it points at
    fault: Fault | None = None
    term: str | None = None  # the variable, pair, smooth or offset, as a formula writes it
    formula: str | None = None  # that lacks a curve: "mean", or the name of a sub-model


class Statistic(Protocol):
    @property
    def z(self) -> Floats:
        """A normal score for each sample, which is large where the model is wrong."""
        ...

    @property
    def robust(self) -> float:
        """The data's normal score by a sandwich variance."""
        ...

    def centred(self, rank: float, rows: float, share: float) -> Statistic:
        """Return the data's statistic, less the bias that a few replicates show.

        A replicate has this `share` of the rows.
        """
        ...


@dataclass(frozen=True, eq=False)
class Test:
    share: float  # of its check's chance of a false alarm
    scores: Statistic
    explain: Callable[[bool], Finding]  # told whether it fired, since good advice can be costly
    searched: float = 1.0  # the number of tests that it stands for, if it was chosen as promising
    allowed: bool = False  # whether the fit's robust errors allow for its fault


@dataclass(frozen=True, eq=False)
class ScoreStatistic:
    """A sum in each sample, with its variance under the model and by the squares of its terms."""

    total: Floats  # (samples, q)
    modelled: Floats  # (samples, q, q)
    observed: Floats
    side: int = 0  # for one sum, the sign that counts against the model; 0 for both
    skewness: Floats | None = None
    axes: Floats | None = None  # (added columns, q): the combination of them behind each sum

    @classmethod
    def of(cls, sums: Sequence[Sums], side: int) -> ScoreStatistic:
        """Return the statistic from `MomentFunction.sums`, of the data and of any replicates."""
        total, modelled, observed = np.hstack([each[0] for each in sums])[..., None]
        return cls(total, modelled[..., None], observed[..., None], side)

    @classmethod
    def unspanned(
        cls, total: Floats, modelled: Floats, observed: Floats, scale: Floats, rounding: float = 0.0
    ) -> ScoreStatistic | None:
        """Return the statistic of columns that were multiplied by `scale` to have unit variance."""
        if (t := whitening(modelled[0], rounding)) is None:
            return None
        return cls(total @ t, t.T @ modelled @ t, t.T @ observed @ t, axes=scale[:, None] * t)

    @property
    def step(self) -> Floats:
        """The added columns' coefficients, after one Newton step."""
        assert self.axes is not None
        return self.axes @ self.total[0]

    @cached_property
    def z(self) -> Floats:
        """The normal scores. A third of the observed variance cancels the sum's skewness."""
        values, vectors = _spectrum(self.modelled)
        blend = (2 * (vectors * values[:, None]) @ vectors.mT + self.observed) / 3
        return self._normal(np.minimum(self._chi_square(self.modelled), self._chi_square(blend)))

    @cached_property
    def robust(self) -> float:
        sandwich = self._normal(self._chi_square(self.observed))[0]
        return float(min(sandwich, self.z[0]))

    @property
    def excess(self) -> float:
        """The data's chi-square beyond what chance would give it."""
        chance = np.trace(np.linalg.pinv(self.modelled[0], hermitian=True) @ self.observed[0])
        return max(float(self._chi_square(self.modelled)[0] - abs(chance)), 0.0)

    def centred(self, rank: float, rows: float, share: float) -> ScoreStatistic:
        """Return the statistic less its bias, with a margin for the noise in bias and variance."""
        if len(self.total) == 1:
            return self
        bias, replicates = self.total[1:].mean(axis=0), len(self.total) - 1
        scatter = (self.total[1:] - bias).T @ (self.total[1:] - bias) / replicates
        doubt = (share * self.modelled[0] + scatter) / replicates + np.outer(bias, bias) / 4
        doubt += lasting_doubt(rank, rows) * self.modelled[0]
        variances = {k: getattr(self, k)[:1] + doubt for k in ("modelled", "observed")}
        skewness = None if self.skewness is None else self.skewness[:1]
        return replace(self, total=self.total[:1] - bias, skewness=skewness, **variances)

    def _chi_square(self, variance: Floats) -> Floats:
        floor = 1e-10 * np.abs(variance).max(axis=(1, 2)) + 1e-300
        return np.nan_to_num((self.total * solve_absolute(variance, self.total, floor)).sum(axis=1))

    def _normal(self, chi_square: Floats) -> Floats:
        if not self.side:
            if (df := self.total.shape[1]) == 1:
                return from_log_p(np.log(2) + special.log_ndtr(-np.sqrt(chi_square)))
            return from_log_p(log_gamma_tails(np.array(df / 2), chi_square / 2)[1])
        z = self.side * np.sign(self.total[:, 0]) * np.sqrt(chi_square)
        if self.skewness is None:
            return z
        g = np.maximum(self.skewness, 1e-6)  # Wilson and Hilferty's cube root of a gamma variate
        return 6 / g * (np.cbrt(1 + g * z / 2) - 1) + g / 6


def lasting_doubt(rank: float, rows: float) -> float:
    """Return the square of the bias that no replicate shows, in variances of a sum.

    With a few rows to each coefficient, some bias stays in every row however many they are.
    """
    return (3 * rank + (_LASTING * rank) ** 2) / rows


def solve_absolute(matrices: Floats, vectors: Floats, ridge: Floats) -> Floats:
    """Solve symmetric systems as if each eigenvalue were its size plus that system's ridge."""
    if matrices.shape[-1] == 1:
        return vectors / (np.abs(matrices[:, 0]) + ridge[:, None])
    with suppress(np.linalg.LinAlgError):  # nearly all are positive, and need no eigenvalues
        shifted = matrices + ridge[:, None, None] * np.eye(matrices.shape[-1])
        if np.isfinite(np.linalg.cholesky(shifted)).all():
            return np.asarray(np.linalg.solve(shifted, vectors[..., None])[..., 0], float)
    size, axes = _spectrum(matrices)
    along = (vectors[:, None] @ axes)[:, 0] / (size + ridge[:, None])
    return (axes @ along[..., None])[..., 0]


def whitening(variance: Floats, rounding: float = 0.0) -> Floats | None:
    """Return axes of unit variance, in those directions that have kept some of theirs."""
    values, vectors = np.linalg.eigh(np.nan_to_num(variance))
    kept = np.abs(values) > max(_SPANNED, rounding)
    return vectors[:, kept] / np.sqrt(np.abs(values[kept])) if kept.any() else None


def _spectrum(variance: Floats) -> tuple[Floats, Floats]:
    """Return absolute eigenvalues and their vectors: observed information may be indefinite."""
    variance = np.nan_to_num(variance, posinf=1e300, neginf=1e300)
    if variance.shape[-1] == 1:
        return np.abs(variance[..., 0]), np.ones(variance.shape)
    values, vectors = np.linalg.eigh(variance)
    return np.abs(values), vectors


def from_log_p(log_p: Floats) -> Floats:
    return -special.ndtri_exp(np.clip(log_p, -1e300, -1e-12))
