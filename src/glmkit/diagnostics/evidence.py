"""Score-type tests: a sum whose mean is zero under the model, set against its variance."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from scipy import special

from glmkit.arrays import Floats, runs, slices
from glmkit.diagnostics.replicates import MANY, information
from glmkit.diagnostics.signals import Signal, Signals
from glmkit.diagnostics.study import matrix
from glmkit.distributions.incomplete import log_gamma_tails
from glmkit.threads import in_order

# For some rows, columns that the model might lack: (predictors, columns, rows).
Probe: TypeAlias = Callable[[slice], Floats]

_RUN_VALUES = 1 << 19
_SPANNED = 1e-8  # of a probe's variance; the model already holds one that has less of it left


class Finding(NamedTuple):
    effect: str
    matters: bool
    advice: str


class Scores(Protocol):
    @property
    def z(self) -> Floats:
        """For each sample, a normal score that is large where the model is wrong."""
        ...

    @property
    def robust(self) -> float:
        """The data's, if the model's variances are not to be trusted."""
        ...

    def centred(self, crowding: float) -> Scores:
        """For the data alone, less the bias that a few replicates show.

        `crowding` is the number of coefficients for each row.
        """
        ...


@dataclass(frozen=True, eq=False)
class Test:
    share: float  # of its check's chance of a false alarm
    scores: Scores
    explain: Callable[[bool], Finding]  # told whether it fired, since good advice can be costly


@dataclass(frozen=True, eq=False)
class Evidence:
    """A sum in each sample, with its variance under the model and by the squares of its terms."""

    total: Floats  # (samples, q)
    modelled: Floats  # (samples, q, q)
    observed: Floats
    side: int = 0  # for one sum, the sign that counts against the model; 0 for both
    skewness: Floats | None = None

    @classmethod
    def of(cls, signal: Signal, count: Floats, side: int) -> Evidence:
        total, squares = signal.values @ count, signal.values**2 @ count
        modelled = np.full((len(total), 1, 1), signal.variance @ count)
        return cls(total[:, None], modelled, squares[:, None, None], side)

    @cached_property
    def z(self) -> Floats:
        """A third of the observed variance cancels the sum's skewness, as from rare events."""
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

    def centred(self, crowding: float) -> Evidence:
        """Bias and variance are found at noisy estimates, so both get a margin for doubt."""
        bias, replicates = self.total[1:].mean(axis=0), len(self.total) - 1
        scatter = (self.total[1:] - bias).T @ (self.total[1:] - bias) / replicates
        doubt = (self.modelled[0] + scatter) / replicates + 3 * crowding * self.modelled[0]
        doubt += np.outer(bias, bias) / 4
        variances = {k: getattr(self, k)[:1] + doubt for k in ("modelled", "observed")}
        skewness = None if self.skewness is None else self.skewness[:1]
        return replace(self, total=self.total[:1] - bias, skewness=skewness, **variances)

    def _chi_square(self, variance: Floats) -> Floats:
        size, vectors = _spectrum(variance)
        along = np.einsum("bqr,bq->br", vectors, self.total)
        floor = 1e-10 * size.max(axis=1, keepdims=True) + 1e-300
        return np.nan_to_num((along**2 / np.maximum(size, floor)).sum(axis=1))

    def _normal(self, chi_square: Floats) -> Floats:
        if not self.side:
            upper = log_gamma_tails(np.array(self.total.shape[1] / 2), chi_square / 2)[1]
            return from_log_p(upper)
        z = self.side * np.sign(self.total[:, 0]) * np.sqrt(chi_square)
        if self.skewness is None:
            return z
        g = np.maximum(self.skewness, 1e-6)  # Wilson and Hilferty's cube root of a gamma variate
        return 6 / g * (np.cbrt(1 + g * z / 2) - 1) + g / 6


def _spectrum(variance: Floats) -> tuple[Floats, Floats]:
    """With the sizes of the eigenvalues, since an observed information need not be positive."""
    values, vectors = np.linalg.eigh(np.nan_to_num(variance, posinf=1e300, neginf=1e300))
    return np.abs(values), vectors


def from_log_p(log_p: Floats) -> Floats:
    return -special.ndtri_exp(np.clip(log_p, -1e300, -1e-12))


def against_predictors(signals: Signals, probes: Sequence[Probe]) -> list[Evidence | None]:
    """The score test for adding each probe to the model; None for one that it already holds."""
    study = signals.study
    return _added(
        *signals.slopes, study.count, lambda run: matrix(study.z, run), study.roots(), probes
    )


def against_constant(
    signal: Signal, count: Floats, probes: Sequence[Probe]
) -> list[Evidence | None]:
    """The test of whether a signal follows each probe, whatever its overall level."""
    variance = np.broadcast_to(signal.variance, (1, 1, *signal.values.shape))
    root = np.full((1, 1), (variance[0, 0, 0] @ count) ** -0.5)
    return _added(
        signal.values[None],
        variance,
        count,
        lambda run: np.ones((len(count[run]), 1)),
        [root],
        probes,
    )


def _added(
    s: Floats,
    w: Floats,
    count: Floats,
    design: Callable[[slice], Floats],
    roots: list[Floats],
    probes: Sequence[Probe],
) -> list[Evidence | None]:
    """Two passes: regress the probes on the design, then sum the scores along what is left."""
    if not probes:
        return []
    parts = slices(probe(slice(0, 1)).shape[1] for probe in probes)
    k, samples, n = s.shape
    if samples < MANY:  # these serve only for their sums, which the regression leaves alone
        w = w[:, :, :1]
    # Long enough, however many the probes, that the loop over them costs little beside the sums.
    batches = runs(n, max(max(_RUN_VALUES // parts[-1].stop, 1024) // (k * w.shape[2]), 64))

    def columns(run: slice) -> Floats:
        return np.concatenate([probe(run) for probe in probes], axis=1)

    @np.errstate(all="ignore")
    def cross(run: slice) -> tuple[Floats, ...]:
        a, z = columns(run), design(run)
        weighted = np.einsum("jkbn,kqn->jbqn", w[..., run] * count[run], a)
        sizes = np.abs(np.einsum("kqn,kqn->q", weighted[:, 0], a))
        return _times(weighted, z), sizes

    crosses, sizes = reduce(_add, in_order(cross, batches))
    along = np.sum([c @ root for c, root in zip(crosses, roots, strict=True)], axis=0)
    if w.shape[2] > 1:  # each replicate has its own information, where the data's is 1
        x = np.array([design(slice(None)) @ root for root in roots])
        along = along @ np.linalg.pinv(information(w * count, x), rtol=1e-10, hermitian=True)
    fits, scale = np.array([along @ root.T for root in roots]), 1 / np.sqrt(sizes + 1e-300)

    @np.errstate(all="ignore")
    def sums(run: slice) -> tuple[Floats, ...]:
        left = (columns(run)[:, None] - _times(fits, design(run).T)) * scale[:, None]
        f, out = count[run], []
        terms = np.einsum("kbqn,kbn->bqn", left, s[..., run])
        weighted = np.einsum("jkbn,kbqn->jbqn", w[..., run] * f, left)
        for part in parts:
            t, modelled = terms[:, part], (weighted[:, :, part] @ left[:, :, part].mT).sum(axis=0)
            out += [t @ f, modelled, (t * f) @ t.mT]
        return tuple(out)

    found = reduce(_add, in_order(sums, batches))
    return [_unspanned(*found[at : at + 3]) for at in range(0, len(found), 3)]


def _unspanned(total: Floats, modelled: Floats, observed: Floats) -> Evidence | None:
    values, vectors = np.linalg.eigh(np.nan_to_num(modelled[0]))
    if not (kept := np.abs(values) > _SPANNED).any():
        return None
    t = vectors[:, kept] / np.sqrt(np.abs(values[kept]))
    return Evidence(total @ t, t.T @ modelled @ t, t.T @ observed @ t)


def _times(rows: Floats, matrix: Floats) -> Floats:
    """Along the last axis, by a matrix that may be sparse."""
    return (rows.reshape(-1, rows.shape[-1]) @ matrix).reshape(*rows.shape[:-1], -1)


def _add(left: tuple[Floats, ...], right: tuple[Floats, ...]) -> tuple[Floats, ...]:
    return tuple(map(np.add, left, right))


def waves(rank: Floats, count: int) -> Floats:
    """cos(k pi rank) for k from 1: a smooth basis, gentlest first, that no far value dominates."""
    out = [np.ones_like(rank), np.cos(np.pi * rank)]
    while len(out) <= count:
        out.append(2 * out[1] * out[-1] - out[-2])
    return np.array(out[1:])
