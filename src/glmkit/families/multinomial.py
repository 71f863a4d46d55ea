"""Unordered classes, by the softmax of their log odds against the first."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.distributions.categorical import Categorical
from glmkit.errors import InputError, listed, shown
from glmkit.families import options as checked
from glmkit.families.base import Family, Predictor
from glmkit.families.likelihood import NOT_WANTED, Curvature, Derivatives
from glmkit.families.links import Link, Logit
from glmkit.families.support import Support
from glmkit.families.totals import Average

_OUT = 800.0  # a class this far below another has probability exactly zero


@dataclass(frozen=True)
class OfClasses(Family):
    """y is the number of a row's class."""

    levels: tuple[object, ...] = ()
    unused: tuple[object, ...] = ()  # classes that were declared but have no rows
    support = Support("classes", discrete=True)
    default_link = "logit"

    def configured(self, **options: object) -> Self:
        return replace(self, levels=checked.levels(options))

    def with_classes(self, classes: tuple[object, ...], unused: tuple[object, ...] = ()) -> Self:
        return replace(self, levels=classes, unused=unused)

    @property
    def classes(self) -> tuple[object, ...]:
        return self.levels

    def mean(self, eta: Floats) -> Floats:
        return self.distribution(eta, eta, eta).mean()

    @property
    def mean_link(self) -> Link:
        return Logit()

    def limit_directions(self, y: Floats, margins: Floats) -> tuple[Mask, Mask]:
        """Each margin is one by which the row's own class wins."""
        return np.zeros(margins.shape, bool), np.ones(margins.shape, bool)

    def remarks(self) -> list[str]:
        return [f"Left out, having no rows: class {listed(self.unused)}."] if self.unused else []

    def _indicators(self, y: Floats) -> Floats:
        return 1.0 * (y == np.arange(len(self.levels))[:, None])


@dataclass(frozen=True)
class Multinomial(OfClasses):
    reference: object = None
    name = "multinomial"
    response = "classes"
    links = ("logit",)
    options = ("levels", "reference")

    def configured(self, **options: object) -> Self:
        return replace(super().configured(**options), reference=options.get("reference"))

    def with_classes(self, classes: tuple[object, ...], unused: tuple[object, ...] = ()) -> Self:
        first = checked.position(self.reference, classes) if self.reference is not None else 0
        if first is None:
            raise InputError(
                f"The reference class {shown(self.reference)} is not among those in the rows used, "
                f"{listed(classes)}. Choose one of them."
            )
        return super().with_classes(
            (classes[first], *classes[:first], *classes[first + 1 :]), unused
        )

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        meaning = f"log odds of each class against {shown(self.levels[0])}" if self.levels else ""
        return tuple(Predictor(str(level), "mean", meaning) for level in self.levels[1:])

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> Categorical:
        utility = _below_the_best(eta)
        return Categorical(utility - np.log(np.exp(utility).sum(axis=0)))

    def mean(self, eta: Floats) -> Floats:
        odds = np.exp(_below_the_best(eta))
        return np.divide(odds, odds.sum(axis=0), out=odds)

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        p, observed = self.mean(eta), y == np.arange(1.0, len(self.levels))[:, None]
        if curvature is Curvature.NONE:
            return observed - p[1:], NOT_WANTED
        # 1 - p as the sum of the others, so that a class near certainty keeps its digits.
        rest = (1 - np.eye(len(p))[1:]) @ p
        weight = -p[1:] * p[1:, None]
        weight[np.diag_indices(len(eta))] = p[1:] * rest
        return observed * rest - ~observed * p[1:], weight

    def starts(self, average: Average) -> list[Floats]:
        log_share = np.log(average(lambda y, mu: self._indicators(y)))
        return [log_share[1:] - log_share[0]]

    def margins(self, y: Floats) -> Floats:
        """Return the row's class less each class. That against itself is zero and never moves."""
        return self._indicators(y)[None, 1:] - np.eye(len(self.levels))[:, 1:, None]

    def pinned(self, y: Floats, signs: Floats) -> Floats:
        return _OUT * (signs[0] - signs[1:])

    @property
    def contrasts(self) -> Floats:
        unit = np.eye(len(self.levels))[:, 1:]
        return np.array([unit[j] - unit[k] for j, k in combinations(range(len(unit)), 2)])

    def in_the_limit(self, eta: Floats, limits: Floats) -> Floats:
        """A class that another beats without limit is out, and the rest keep their odds."""
        j, k = np.array(list(combinations(range(len(self.levels)), 2))).T
        out = np.zeros((len(self.levels), eta.shape[1]), bool)
        np.logical_or.at(out, j, limits == -np.inf)
        np.logical_or.at(out, k, limits == np.inf)
        open_ = (np.isnan(limits) & ~out[j] & ~out[k]).any(axis=0)
        utility = np.vstack([np.zeros_like(eta[:1]), eta])
        utility = np.where(out, -_OUT, utility - np.where(out, -np.inf, utility).max(axis=0))
        return np.where(open_, np.nan, utility[1:] - utility[0])


def _below_the_best(eta: Floats) -> Floats:
    """Return each class's log odds against the row's likeliest."""
    utility = np.vstack([np.zeros_like(eta[:1]), eta])
    utility -= utility.max(axis=0)
    return utility
