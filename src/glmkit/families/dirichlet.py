"""Shares of a whole, with a predictor for the log alpha of each."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions import dirichlet as distributions
from glmkit.families.base import Family, Predictor
from glmkit.families.likelihood import Curvature, Derivatives
from glmkit.families.links import Link, Logit
from glmkit.families.support import Support
from glmkit.families.totals import Average


@dataclass(frozen=True)
class Dirichlet(Family):
    shares: tuple[object, ...] = ()
    name = "dirichlet"
    response = "shares"
    support = Support(
        "positive",
        low=0,
        closed=False,
        advice=(
            "A Dirichlet share is never zero: add that column to another, or model each share "
            'with family="quasibinomial".'
        ),
    )
    default_link = "log"
    links = ("log",)

    def with_classes(self, classes: tuple[object, ...], unused: tuple[object, ...] = ()) -> Self:
        return replace(self, shares=classes)

    @property
    def classes(self) -> tuple[object, ...]:
        return self.shares

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        meaning = "log alpha of each column, after each row is divided by its sum"
        return tuple(Predictor(str(share), "mean", meaning) for share in self.shares)

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> distributions.Dirichlet:
        return distributions.Dirichlet(np.exp(eta))

    def mean(self, eta: Floats) -> Floats:
        return special.softmax(eta, axis=0)

    @property
    def mean_link(self) -> Link:
        return Logit()

    def scale_direction(self, eta: Floats) -> Floats:
        return np.ones_like(eta)

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        score, expected = distributions.Dirichlet(np.exp(eta)).slopes(y)
        return score, expected - np.eye(len(eta))[..., None] * score

    def starts(self, average: Average) -> list[Floats]:
        mean = average(lambda y, mu: y)
        spread = average(lambda y, mu: (y - mean[:, None]) ** 2).sum()
        return [np.log(mean * max(mean @ (1 - mean) / spread - 1, 0.1))]
