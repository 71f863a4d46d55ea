"""Functions of each response whose mean is zero if the model is right.

Arrays end in the axes (sample, row). Sample 0 is the data, and any others are replicates.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from glmkit.arrays import Floats, Integers, Mask
from glmkit.diagnostics.bootstrap import has_phi, phi_score
from glmkit.diagnostics.fitted import Fitted
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.normal_scores import Interval
from glmkit.diagnostics.survey import DesignSums
from glmkit.diagnostics.variables import Binning
from glmkit.execution.base import Sums, T
from glmkit.families.base import PINNED

_NODES = np.arange(-5, 6.1, 0.5)  # normal scores, far enough up to meet a rare count of 2
_ABSORBED = 1e-7  # of a function's variance; any less is left only by rounding
MOST_COMPONENTS = 6

Aspect: TypeAlias = Literal["width", "skew", "tails", "zeros"]
_ASPECTS = get_args(Aspect)
# The rows of what `_functions` returns.
_EXTREMITY, _HERMITE, _BY_ASPECT, _SCORES = 0, slice(1, 3), slice(3, 7), slice(7, None)
_NUISANCE = slice(len(_ASPECTS), None)  # the scores' place in a covariance of aspects and scores


@dataclass(frozen=True, eq=False)
class MomentFunction:
    values: Floats
    variance: Floats | None  # of each row under the model, if a distribution gives it

    def sums(self, cases: FittedRows) -> Sums:
        """Return the total, its variance and its sum of squares, for each sample."""
        assert self.variance is not None
        if cases.estimate.survey:
            variance = self.variance[None, None]
            return (DesignSums.of(cases, self.values, variance, np.ones(variance.shape)),)
        count = cases.count
        each = self.values @ count, self.variance @ count, self.values**2 @ count
        return (np.array(np.broadcast_arrays(*each)),)

    def varies(self, cases: FittedRows) -> bool:
        return cases.average((self.values[0] - cases.average(self.values[0])) ** 2) > 1e-12

    def pooled(self, cases: FittedRows) -> tuple[Floats, Floats]:
        """Return the values less their mean, and a variance for them."""
        excess = self.values - (self.values @ cases.count / cases.nobs)[:, None]
        # Each row's own square counts too, lest a long tail's variance be understated.
        return excess, (cases.average(excess[0] ** 2) + excess**2) / 2


@dataclass(frozen=True, eq=False)
class MomentFunctions:
    cases: FittedRows
    samples: Fitted
    is_replicate: bool = False  # which shows only a bias, so that no variance is asked of it
    _shared: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, cases: FittedRows) -> MomentFunctions:
        return cls(cases, cases.fitted)

    @property
    def count(self) -> int:
        """The number of samples."""
        return len(self.samples) // len(self.cases)

    def binned(self, bins: Binning) -> Integers:
        return self.shared(("bins", bins.name), lambda: bins.on(self.cases))

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return what several checks need of these rows, computed for the first to ask."""
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]

    @cached_property
    def derivatives(self) -> tuple[Floats, Floats]:
        """The scores, and their covariance under the model."""
        score, information = self.samples.derivatives()
        if self.cases.estimate.weights.effect == "none" and not self.samples.family.free_dispersion:
            information = information * self.samples.weight / self.samples.units
        return self.by_sample(score), self.by_sample(information)

    @cached_property
    def parts(self) -> list[DistributionMoments]:
        """The moments of each component of the response; none for a quasi family."""
        components = [] if self.samples.family.quasi else self.samples.components()
        return [DistributionMoments(self.cases, part) for part in components[:MOST_COMPONENTS]]

    @cached_property
    def errors(self) -> Floats:
        """Residuals, (components, sample, row), whose mean is zero even if the shape is wrong."""
        errors = []
        for part in self.samples.components()[:MOST_COMPONENTS]:
            plain = part.family.variance_function
            errors.append(self.by_sample(part.pearson if plain else part.derivatives()[0][0]))
        return np.array(errors)

    @property
    def error_sizes(self) -> Floats:
        return np.sqrt([self.cases.average(e[0] ** 2) or 1 for e in self.errors])

    def by_sample(self, values: Floats) -> Floats:
        return _by_sample(values, len(self.cases))


class DistributionMoments:
    """Moment functions for the faults of a distribution that its parameters cannot take up.

    Each function is made uncorrelated with its row's scores, so that estimating the parameters
    leaves its sum alone (Neyman's C(alpha) principle). A wrong mean then hardly moves it either.
    """

    def __init__(self, cases: FittedRows, samples: Fitted) -> None:
        self.cases, self.samples = cases, samples
        self.observed = samples.take(slice(len(cases)))
        self._stratum: Integers | None = None

    @cached_property
    def strata(self) -> Strata:
        return Strata.of(self.observed)

    @property
    def log_extremity(self) -> Floats:
        if "_functions" in vars(self):
            return self._functions[_EXTREMITY]
        return _by_sample(self.samples.each(_extremity), len(self.cases))

    @property
    def squares(self) -> Floats:
        """The squares of the normal scores."""
        return 1 + self._functions[_BY_ASPECT][_ASPECTS.index("width")]

    def moments(self) -> Floats:
        """Return the sums of those squares, and of the Hermite polynomials He(3) and He(4)."""
        return np.array([self.squares[0], *self._functions[_HERMITE, 0]]) @ self.cases.count

    def shows(self, aspect: Aspect) -> bool:
        """Tell whether a regression on the scores leaves anything of an aspect's function."""
        if self.observed.family.response == "binary" and self.observed.units.max() <= 1:
            return False
        return bool(self._testable(aspect, self.strata).any())

    def of(self, aspect: Aspect, strata: Strata) -> MomentFunction:
        """Return an aspect's function less its regression on the scores within each stratum."""
        k, stratum = _ASPECTS.index(aspect), self._stratum_in(strata)
        able = self._testable(aspect, strata)
        slopes, left = strata.regression(k)
        values = self._functions[_BY_ASPECT][k] - np.einsum(
            "nj,jbn->bn", slopes[stratum], self._scores
        )
        return MomentFunction(values * able, left[stratum] * able)

    def phi(self, strata: Strata) -> MomentFunction:
        """Return the score of the one estimated dispersion."""
        variance = strata.moments[self._stratum_in(strata), -1, -1]
        return MomentFunction(self._scores[-1] * (variance > 0), variance)

    def _testable(self, aspect: Aspect, strata: Strata) -> Mask:
        k = _ASPECTS.index(aspect)
        able = (strata.regression(k)[1] > _ABSORBED * strata.moments[:, k, k])[
            self._stratum_in(strata)
        ]
        if self.observed.family.response == "binary":  # one trial has a mean and nothing more
            able &= self.observed.units > 1
        return able

    def _stratum_in(self, strata: Strata) -> Integers:
        if self._stratum is None:
            self._stratum = strata.numbers[_place(strata.edges, self.observed)]
        return self._stratum

    @cached_property
    def _functions(self) -> Floats:
        return _by_sample(self.samples.each(_functions), len(self.cases))

    @cached_property
    def _scores(self) -> Floats:
        return _like_observed(self._functions[_SCORES])


@dataclass(frozen=True, eq=False)
class Strata:
    """Groups of like rows, and in each the covariance of the functions and the scores.

    A coarse value costs a little power, but cannot move a mean from zero. Two rows stand for a
    stratum, so that the differences within it count towards the variance.
    """

    edges: dict[int, Floats]  # along those of the predictors and the weight that vary
    numbers: Integers  # of the stratum at each place; the last, where no row was, shows nothing
    moments: Floats
    inverse: Floats  # of the scores' part of those

    @classmethod
    def of(cls, fitted: Fitted) -> Strata:
        """Group the rows. More rows can show a smaller fault, and so get finer strata."""
        axes = {k: x for k, x in enumerate(fitted.parameters) if x.min() < x.max()}
        levels = max(2, int(np.clip(len(fitted) // 50, 16, 1024) ** (1 / max(len(axes), 1))))
        shares = np.arange(1, levels) / levels
        edges: dict[int, Any] = {
            k: np.quantile(x[:: 1 + len(x) // 20_000], shares) for k, x in axes.items()
        }
        place = _place(edges, fitted)
        filled = np.bincount(place, minlength=levels ** len(axes)) > 0
        numbers = np.where(filled, np.cumsum(filled) - 1, filled.sum())
        moments = np.pad(_moments(fitted, numbers[place]), [(0, 1), (0, 0), (0, 0)])
        information = moments[:, _NUISANCE, _NUISANCE]
        scale = np.sqrt(np.einsum("cjj->cj", information)) + 1e-100
        outer = scale[:, :, None] * scale[:, None]
        inverse = np.linalg.pinv(information / outer, rtol=1e-9, hermitian=True) / outer
        return cls(edges, numbers, moments, inverse)

    def regression(self, k: int) -> tuple[Floats, Floats]:
        """Return the slopes of function k on the scores, and the variance left."""
        moments = self.moments
        slopes = np.einsum("cjk,ck->cj", self.inverse, moments[:, _NUISANCE, k])
        return slopes, moments[:, k, k] - (slopes * moments[:, _NUISANCE, k]).sum(axis=1)


def _place(edges: dict[int, Floats], fitted: Fitted) -> Integers:
    place, axes = np.zeros(len(fitted), int), fitted.parameters
    for k, cuts in edges.items():
        # An edge is often a value that many rows share, and rounding must not part them.
        place = place * (len(cuts) + 1) + np.searchsorted(cuts + 1e-12 * np.abs(cuts), axes[k])
    return place


def _moments(fitted: Fitted, stratum: Integers) -> Floats:
    rows, members = np.arange(len(fitted)), np.empty((stratum.max() + 1, 2), int)
    members[stratum[::-1], 0], members[stratum, 1] = rows[::-1], rows
    nodes = fitted.take(np.repeat(members, len(_NODES)))
    y = nodes.each(lambda run, z: run.distribution.at_score(z), np.tile(_NODES, members.size))
    values = nodes.with_counted(y).each(_functions)[_BY_ASPECT.start :]
    values = values.reshape(-1, members.size, len(_NODES))
    mass = _masses(nodes, y) * np.isfinite(values).all(axis=0)
    values, mass = np.where(mass > 0, values, 0), mass / (mass.sum(axis=1)[:, None] + 1e-300)
    values -= (values * mass).sum(axis=-1, keepdims=True)
    moments = np.einsum("jmn,kmn,mn->mjk", values, values, mass)
    return (moments[::2] + moments[1::2]) / 2


def _extremity(fitted: Fitted) -> Floats:
    if fitted.family.response == "binary" and (fitted.units == 1).all():  # each is its own tail
        return np.log(2) - fitted.family.excess_loss(fitted.counted, fitted.eta)
    return Interval(fitted.distribution, fitted.counted).log_extremity()


def _functions(fitted: Fitted) -> Floats:
    """Return the extremity, He(3) and He(4), a function for each aspect, and the scores."""
    family, dist, y = fitted.family, fitted.distribution, fitted.counted
    interval = Interval(dist, y)
    zeros = (y == 0) - np.exp(dist.log_atom(np.zeros(len(y))))
    score, information = fitted.derivatives()
    if family.variance_function:
        scores = [score[0] / np.sqrt(information[0, 0] + 1e-300)]
        if (constant := family.constant) and constant.estimated and family.free_dispersion:
            scores.append(_constant_score(fitted, constant.name, constant.value))
        if has_phi(fitted):
            scores.append(phi_score(fitted))
    else:
        scores = [score[0], *np.where(np.abs(fitted.eta[1:]) < PINNED / 2, score[1:], 0)]
    _, width, skew, tails, third, fourth = interval.moments()
    return np.array([interval.log_extremity(), third, fourth, width, skew, tails, zeros, *scores])


def _constant_score(fitted: Fitted, name: str, value: float) -> Floats:
    below, above = (
        replace(fitted, family=fitted.family.configured(**{name: x})).distribution.logpdf(fitted.y)
        for x in (value - 1e-5, value + 1e-5)
    )
    return (above - below) / 2e-5


def _masses(nodes: Fitted, y: Floats) -> Floats:
    """Return the probability that each node stands for, with shape (members, nodes)."""
    grid = y.reshape(-1, len(_NODES))
    if (nodes.distribution.log_atom(y) == -np.inf).all():
        return np.broadcast_to(np.exp(-(_NODES**2) / 2), grid.shape)
    halfway = np.column_stack([(grid[:, :-1] + grid[:, 1:]) / 2, np.full(len(grid), np.inf)])
    beyond = np.exp(nodes.each(lambda run, at: run.distribution.log_tails(at)[1], halfway.ravel()))
    return -np.diff(beyond.reshape(grid.shape), axis=1, prepend=1)


def _like_observed(scores: Floats) -> Floats:
    """Rescale each replicate's scores to the data's, as their size moves with the estimates."""
    size = np.sqrt((scores**2).mean(axis=-1, keepdims=True))
    return scores * np.divide(size[:, :1], size, out=np.ones_like(size), where=size > 0)


def _by_sample(values: Floats, rows: int) -> Floats:
    """Split the last axis by sample. A degenerate row gives 0 / 0, and is set to zero."""
    return np.where(np.isfinite(values), values, 0).reshape(*values.shape[:-1], -1, rows)
