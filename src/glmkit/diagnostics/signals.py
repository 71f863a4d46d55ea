"""Functions of each response whose mean is zero if the model is right.

Arrays end in the axes (sample, row). Sample 0 is the data, and any others are replicates.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias, get_args

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.diagnostics.fitted import Fitted
from glmkit.diagnostics.normal_scores import Interval
from glmkit.diagnostics.replicates import has_phi, phi_score
from glmkit.diagnostics.study import Study
from glmkit.families.joint import PINNED
from glmkit.families.variance import VarianceFamily

_NODES = np.arange(-5, 6.1, 0.5)  # normal scores, far enough up to meet a rare count of 2
_ABSORBED = 1e-7  # of a function's variance; any less is left only by rounding
MOST_COMPONENTS = 6

Aspect: TypeAlias = Literal["width", "skew", "tails", "zeros"]
_FIRST = 3  # where `_raw` puts the function for the first of them


@dataclass(frozen=True, eq=False)
class Signal:
    values: Floats
    variance: Floats  # of each row under the model; for each sample, if it is estimated

    @classmethod
    def pooled(cls, values: Floats, study: Study) -> Signal | None:
        """For values whose level and variance no law gives. None if they do not vary."""
        excess = values - (values @ study.count / study.nobs)[:, None]
        pooled = study.average(excess[0] ** 2)
        # Each row's own square counts too, lest a long tail's variance be understated.
        return cls(excess, (pooled + excess**2) / 2) if pooled > 1e-12 else None


@dataclass(frozen=True, eq=False)
class Signals:
    study: Study
    samples: Fitted

    @cached_property
    def slopes(self) -> tuple[Floats, Floats]:
        """The scores, and their covariance under the model."""
        score, information = self.samples.slopes()
        if self.study.estimate.weighting == "none" and not self.samples.family.free_dispersion:
            information = information * self.samples.weight / self.samples.units
        return self.by_sample(score), self.by_sample(information)

    @cached_property
    def parts(self) -> list[LawSignals]:
        """One for each component of the response; none if the family states no law."""
        components = [] if self.samples.family.quasi else self.samples.components()
        return [LawSignals(self.study, part) for part in components[:MOST_COMPONENTS]]

    @cached_property
    def errors(self) -> Floats:
        """(components, sample, row): residuals whose mean is zero even if the shape is wrong."""
        errors = []
        for part in self.samples.components()[:MOST_COMPONENTS]:
            plain = isinstance(part.family, VarianceFamily)
            e = self.by_sample(part.pearson if plain else part.slopes()[0][0])
            errors.append(e / np.sqrt(self.study.average(e[0] ** 2) or 1))
        return np.array(errors)

    def by_sample(self, values: Floats) -> Floats:
        return _by_sample(values, len(self.study))


class LawSignals:
    """What a response says of its law that the law's own parameters could not take up.

    Each function is made uncorrelated with its row's scores, so that estimating the parameters
    leaves its sum alone (Neyman's C(alpha) principle). A wrong mean then hardly moves it either.
    """

    def __init__(self, study: Study, samples: Fitted) -> None:
        self.study, self.observed = study, samples.take(slice(len(study)))
        raw = _by_sample(samples.each(_raw), len(study))
        self.log_extremity = raw[0]
        self._hermite, self._functions = raw[1:_FIRST, 0], raw[_FIRST : _FIRST + 4]
        self._scores = _like_observed(raw[_FIRST + 4 :])

    @property
    def squares(self) -> Floats:
        """Of the data's normal scores."""
        return 1 + self._functions[0, 0]

    def skewness_and_kurtosis(self) -> tuple[float, float]:
        variance, third, fourth = map(self.study.average, (self.squares, *self._hermite))
        return third / variance**1.5, (fourth - 3 * (variance - 1) ** 2) / variance**2

    def of(self, aspect: Aspect) -> Signal | None:
        """What a regression on the scores leaves of that function, if anything."""
        k, (cell, moments) = get_args(Aspect).index(aspect), self._moments
        slopes = np.einsum("cjk,ck->cj", self._inverse, moments[:, 4:, k])
        left = moments[:, k, k] - (slopes * moments[:, 4:, k]).sum(axis=1)
        able = (left > _ABSORBED * moments[:, k, k])[cell]
        if self.observed.family.response == "binary":  # one trial has a mean and nothing more
            able &= self.observed.units > 1
        if not able.any():
            return None
        values = self._functions[k] - np.einsum("nj,jbn->bn", slopes[cell], self._scores)
        return Signal(values * able, left[cell] * able)

    def phi(self) -> Signal:
        """The score of the one estimated dispersion."""
        cell, moments = self._moments
        return Signal(self._scores[-1], moments[cell, -1, -1])

    @cached_property
    def _inverse(self) -> Floats:
        information = self._moments[1][:, 4:, 4:]
        scale = np.sqrt(np.einsum("cjj->cj", information)) + 1e-100
        outer = scale[:, :, None] * scale[:, None]
        return np.linalg.pinv(information / outer, rtol=1e-9, hermitian=True) / outer

    @cached_property
    def _moments(self) -> tuple[Integers, Floats]:
        """Each row's cell of like laws, and each cell's covariance of functions and scores.

        A coarse value costs a little power, but cannot move a mean from zero. Two rows stand for
        a cell, so that the differences within it count towards the variance.
        """
        cell, rows = _cells(self.observed), np.arange(len(self.observed))
        members = np.empty((cell.max() + 1, 2), int)
        members[cell[::-1], 0], members[cell, 1] = rows[::-1], rows
        nodes = self.observed.take(np.repeat(members, len(_NODES)))
        y = nodes.each(lambda run, z: run.law.at_score(z), np.tile(_NODES, members.size))
        values = (
            replace(nodes, y=y / nodes.units)
            .each(_raw)[_FIRST:]
            .reshape(-1, members.size, len(_NODES))
        )
        mass = _masses(nodes, y) * np.isfinite(values).all(axis=0)
        values, mass = np.where(mass > 0, values, 0), mass / (mass.sum(axis=1)[:, None] + 1e-300)
        values -= (values * mass).sum(axis=-1, keepdims=True)
        moments = np.einsum("jmn,kmn,mn->mjk", values, values, mass)
        return cell, (moments[::2] + moments[1::2]) / 2


def _raw(fitted: Fitted) -> Floats:
    """The extremity, He(3) and He(4); a function for each aspect; and then the scores."""
    family, law, y = fitted.family, fitted.law, fitted.counted
    interval = Interval(law, y)
    zeros = (y == 0) - np.exp(law.log_atom(np.zeros(len(y))))
    score, information = fitted.slopes()
    if isinstance(family, VarianceFamily):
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


def _cells(fitted: Fitted) -> Integers:
    """More rows can show a smaller fault, and so get finer cells."""
    axes = [x for x in (*fitted.eta, fitted.weight) if x.min() < x.max()]
    levels = max(2, int(np.clip(len(fitted) // 50, 16, 1024) ** (1 / max(len(axes), 1))))
    cell = np.zeros(len(fitted), int)
    for x in axes:
        edges = np.quantile(x[:: 1 + len(x) // 20_000], np.arange(1, levels) / levels)
        cell = cell * levels + np.searchsorted(edges, x)
    return (np.cumsum(np.bincount(cell) > 0) - 1)[cell]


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
    return np.nan_to_num(values, posinf=0, neginf=0).reshape(*values.shape[:-1], -1, rows)
