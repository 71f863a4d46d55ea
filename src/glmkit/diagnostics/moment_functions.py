"""Functions of each response whose mean is zero if the model is right.

Arrays end in the axes (sample, row). Sample 0 is the data, and any others are replicates.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from glmkit.arrays import Floats, Integers, Mask
from glmkit.diagnostics.bootstrap import has_phi, phi_score
from glmkit.diagnostics.fitted import Fitted
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.normal_scores import Interval
from glmkit.diagnostics.variables import Bins
from glmkit.execution.base import Sums
from glmkit.families.base import PINNED

_NODES = np.arange(-5, 6.1, 0.5)  # normal scores, far enough up to meet a rare count of 2
_ABSORBED = 1e-7  # of a function's variance; any less is left only by rounding
MOST_COMPONENTS = 6

Aspect: TypeAlias = Literal["width", "skew", "tails", "zeros"]
_ASPECTS = get_args(Aspect)
_FIRST = 3  # where `_raw` puts the function for the first of them


@dataclass(frozen=True, eq=False)
class MomentFunction:
    values: Floats
    variance: Floats | None  # of each row under the model, if a law gives it

    def sums(self, count: Floats) -> Sums:
        """For each sample: the total, its variance, and its sum of squares."""
        assert self.variance is not None
        each = self.values @ count, self.variance @ count, self.values**2 @ count
        return (np.array(np.broadcast_arrays(*each)),)

    def varies(self, study: FittedRows) -> bool:
        return study.average((self.values[0] - study.average(self.values[0])) ** 2) > 1e-12

    def pooled(self, study: FittedRows) -> tuple[Floats, Floats]:
        """The values about their level, and a variance for them."""
        excess = self.values - (self.values @ study.count / study.nobs)[:, None]
        # Each row's own square counts too, lest a long tail's variance be understated.
        return excess, (study.average(excess[0] ** 2) + excess**2) / 2


@dataclass(frozen=True, eq=False)
class MomentFunctions:
    study: FittedRows
    samples: Fitted
    _bins: dict[str, Integers] = field(default_factory=dict)

    @classmethod
    def of(cls, study: FittedRows) -> MomentFunctions:
        return cls(study, study.fitted)

    @property
    def count(self) -> int:
        """Of the samples."""
        return len(self.samples) // len(self.study)

    def binned(self, bins: Bins) -> Integers:
        from glmkit.design.kernels import tally  # numba is slow to import

        if bins.name not in self._bins:
            x = bins.source(self.study)
            own = (
                tally.bins(x, bins.edges)
                if bins.of_level is None
                else bins.of_level[x.astype(np.intp)]
            )
            self._bins[bins.name] = own
        return self._bins[bins.name]

    @cached_property
    def slopes(self) -> tuple[Floats, Floats]:
        """The scores, and their covariance under the model."""
        score, information = self.samples.slopes()
        if self.study.estimate.weights.effect == "none" and not self.samples.family.free_dispersion:
            information = information * self.samples.weight / self.samples.units
        return self.by_sample(score), self.by_sample(information)

    @cached_property
    def parts(self) -> list[DistributionMoments]:
        """One for each component of the response; none if the family states no law."""
        components = [] if self.samples.family.quasi else self.samples.components()
        return [DistributionMoments(self.study, part) for part in components[:MOST_COMPONENTS]]

    @cached_property
    def errors(self) -> Floats:
        """(components, sample, row): residuals whose mean is zero even if the shape is wrong."""
        errors = []
        for part in self.samples.components()[:MOST_COMPONENTS]:
            plain = part.family.variance_function
            errors.append(self.by_sample(part.pearson if plain else part.slopes()[0][0]))
        return np.array(errors)

    @property
    def error_sizes(self) -> Floats:
        return np.sqrt([self.study.average(e[0] ** 2) or 1 for e in self.errors])

    def by_sample(self, values: Floats) -> Floats:
        return _by_sample(values, len(self.study))


class DistributionMoments:
    """What a response says of its law that the law's own parameters could not take up.

    Each function is made uncorrelated with its row's scores, so that estimating the parameters
    leaves its sum alone (Neyman's C(alpha) principle). A wrong mean then hardly moves it either.
    """

    def __init__(self, study: FittedRows, samples: Fitted) -> None:
        self.study, self.samples = study, samples
        self.observed = samples.take(slice(len(study)))
        self._cell: Integers | None = None

    @cached_property
    def cells(self) -> Cells:
        return Cells.of(self.observed)

    @property
    def log_extremity(self) -> Floats:
        if "_raw" in vars(self):
            return self._raw[0]
        return _by_sample(self.samples.each(_extremity), len(self.study))

    @property
    def squares(self) -> Floats:
        """Of the data's normal scores."""
        return 1 + self._raw[_FIRST, 0]

    def moments(self) -> Floats:
        """The sums of those squares, of He(3) and of He(4)."""
        return np.array([self.squares, *self._raw[1:_FIRST, 0]]) @ self.study.count

    def shows(self, aspect: Aspect) -> bool:
        """Whether a regression on the scores leaves anything of that function."""
        if self.observed.family.response == "binary" and self.observed.units.max() <= 1:
            return False
        return bool(self._able(aspect, self.cells).any())

    def of(self, aspect: Aspect, cells: Cells) -> MomentFunction:
        """What it leaves. The cells may be those of a sample of the rows."""
        k, cell, able = _ASPECTS.index(aspect), self._cell_in(cells), self._able(aspect, cells)
        slopes, left = cells.regression(k)
        values = self._raw[_FIRST + k] - np.einsum("nj,jbn->bn", slopes[cell], self._scores)
        return MomentFunction(values * able, left[cell] * able)

    def phi(self, cells: Cells) -> MomentFunction:
        """The score of the one estimated dispersion."""
        variance = cells.moments[self._cell_in(cells), -1, -1]
        return MomentFunction(self._scores[-1] * (variance > 0), variance)

    def _able(self, aspect: Aspect, cells: Cells) -> Mask:
        k = _ASPECTS.index(aspect)
        able = (cells.regression(k)[1] > _ABSORBED * cells.moments[:, k, k])[self._cell_in(cells)]
        if self.observed.family.response == "binary":  # one trial has a mean and nothing more
            able &= self.observed.units > 1
        return able

    def _cell_in(self, cells: Cells) -> Integers:
        if self._cell is None:
            self._cell = cells.numbers[_place(cells.edges, self.observed)]
        return self._cell

    @cached_property
    def _raw(self) -> Floats:
        return _by_sample(self.samples.each(_raw), len(self.study))

    @cached_property
    def _scores(self) -> Floats:
        return _like_observed(self._raw[_FIRST + 4 :])


@dataclass(frozen=True, eq=False)
class Cells:
    """Cells of like laws, and in each the covariance of the functions and the scores.

    A coarse value costs a little power, but cannot move a mean from zero. Two rows stand for a
    cell, so that the differences within it count towards the variance.
    """

    edges: dict[int, Floats]  # along those of the predictors and the weight that vary
    numbers: Integers  # of the cell at each place; the last, where no row was, shows nothing
    moments: Floats
    inverse: Floats  # of the scores' part of those

    @classmethod
    def of(cls, fitted: Fitted) -> Cells:
        """More rows can show a smaller fault, and so get finer cells."""
        axes = {k: x for k, x in enumerate((*fitted.eta, fitted.weight)) if x.min() < x.max()}
        levels = max(2, int(np.clip(len(fitted) // 50, 16, 1024) ** (1 / max(len(axes), 1))))
        shares = np.arange(1, levels) / levels
        edges: dict[int, Any] = {
            k: np.quantile(x[:: 1 + len(x) // 20_000], shares) for k, x in axes.items()
        }
        place = _place(edges, fitted)
        filled = np.bincount(place, minlength=levels ** len(axes)) > 0
        numbers = np.where(filled, np.cumsum(filled) - 1, filled.sum())
        moments = np.pad(_moments(fitted, numbers[place]), [(0, 1), (0, 0), (0, 0)])
        information = moments[:, 4:, 4:]
        scale = np.sqrt(np.einsum("cjj->cj", information)) + 1e-100
        outer = scale[:, :, None] * scale[:, None]
        inverse = np.linalg.pinv(information / outer, rtol=1e-9, hermitian=True) / outer
        return cls(edges, numbers, moments, inverse)

    def regression(self, k: int) -> tuple[Floats, Floats]:
        """Of a function on the scores: the slopes, and the variance left."""
        moments = self.moments
        slopes = np.einsum("cjk,ck->cj", self.inverse, moments[:, 4:, k])
        return slopes, moments[:, k, k] - (slopes * moments[:, 4:, k]).sum(axis=1)


def _place(edges: dict[int, Floats], fitted: Fitted) -> Integers:
    place, axes = np.zeros(len(fitted), int), (*fitted.eta, fitted.weight)
    for k, own in edges.items():
        # An edge is often a value that many rows share, and rounding must not part them.
        place = place * (len(own) + 1) + np.searchsorted(own + 1e-12 * np.abs(own), axes[k])
    return place


def _moments(fitted: Fitted, cell: Integers) -> Floats:
    rows, members = np.arange(len(fitted)), np.empty((cell.max() + 1, 2), int)
    members[cell[::-1], 0], members[cell, 1] = rows[::-1], rows
    nodes = fitted.take(np.repeat(members, len(_NODES)))
    y = nodes.each(lambda run, z: run.law.at_score(z), np.tile(_NODES, members.size))
    values = replace(nodes, y=y / nodes.units).each(_raw)[_FIRST:]
    values = values.reshape(-1, members.size, len(_NODES))
    mass = _masses(nodes, y) * np.isfinite(values).all(axis=0)
    values, mass = np.where(mass > 0, values, 0), mass / (mass.sum(axis=1)[:, None] + 1e-300)
    values -= (values * mass).sum(axis=-1, keepdims=True)
    moments = np.einsum("jmn,kmn,mn->mjk", values, values, mass)
    return (moments[::2] + moments[1::2]) / 2


def _extremity(fitted: Fitted) -> Floats:
    if fitted.family.response == "binary" and (fitted.units == 1).all():  # each is its own tail
        return np.log(2) - fitted.family.excess_loss(fitted.counted, fitted.eta)
    return Interval(fitted.law, fitted.counted).log_extremity()


def _raw(fitted: Fitted) -> Floats:
    """The extremity, He(3) and He(4); a function for each aspect; and then the scores."""
    family, law, y = fitted.family, fitted.law, fitted.counted
    interval = Interval(law, y)
    zeros = (y == 0) - np.exp(law.log_atom(np.zeros(len(y))))
    score, information = fitted.slopes()
    if family.variance_function:
        scores = [score[0] / np.sqrt(information[0, 0] + 1e-300)]
        if (constant := family.constant) and constant.estimated and family.free_dispersion:
            scores.append(_constant_score(fitted, constant.name, constant.value))
        scores += [phi_score(fitted)] if has_phi(fitted) else []
    else:
        scores = [score[0], *np.where(np.abs(fitted.eta[1:]) < PINNED / 2, score[1:], 0)]
    _, width, skew, tails, third, fourth = interval.moments()
    return np.array([interval.log_extremity(), third, fourth, width, skew, tails, zeros, *scores])


def _constant_score(fitted: Fitted, name: str, value: float) -> Floats:
    below, above = (
        replace(fitted, family=fitted.family.configured(**{name: x})).law.logpdf(fitted.y)
        for x in (value - 1e-5, value + 1e-5)
    )
    return (above - below) / 2e-5


def _masses(nodes: Fitted, y: Floats) -> Floats:
    """(members, nodes): the probability that each node stands for."""
    grid = y.reshape(-1, len(_NODES))
    if (nodes.law.log_atom(y) == -np.inf).all():
        return np.broadcast_to(np.exp(-(_NODES**2) / 2), grid.shape)
    halfway = np.column_stack([(grid[:, :-1] + grid[:, 1:]) / 2, np.full(len(grid), np.inf)])
    beyond = np.exp(nodes.each(lambda run, at: run.law.log_tails(at)[1], halfway.ravel()))
    return -np.diff(beyond.reshape(grid.shape), axis=1, prepend=1)


def _like_observed(scores: Floats) -> Floats:
    """A score such as that of log theta changes size with the estimate, which would be noise."""
    size = np.sqrt((scores**2).mean(axis=-1, keepdims=True))
    return scores * np.divide(size[:, :1], size, out=np.ones_like(size), where=size > 0)


def _by_sample(values: Floats, rows: int) -> Floats:
    """A row whose law is a single point gives 0 / 0, and says nothing."""
    return np.where(np.isfinite(values), values, 0).reshape(*values.shape[:-1], -1, rows)
