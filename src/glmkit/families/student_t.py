"""Student's t distribution, for regression that resists outliers."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.distributions import student_t as distributions
from glmkit.distributions.special import log_minus_digamma, trigamma_excess
from glmkit.families.base import FAR, Constant, Family, Predictor
from glmkit.families.gaussian import Gaussian
from glmkit.families.likelihood import Curvature, Derivatives
from glmkit.families.options import number
from glmkit.families.totals import Average
from glmkit.families.variance import VarianceFamily


@dataclass(frozen=True)
class StudentT(Family):
    df: float = 4.0
    df_se: float | None = None
    name = "student_t"
    default_link = "identity"
    options = ("df",)
    heavy_tailed = True
    location_scale = True
    remedies: ClassVar = {
        "heavy": 'Try family=gk.family("student_t", df="estimate").',
        "light": 'Try family="gaussian".',
        "right": 'For a positive response, try family="gamma".',
    }

    def configured(self, **options: object) -> Self:
        df = number({"df": self.df, **options}, "df", 0, math.inf, "a positive number", closed=True)
        return replace(self, df=df or math.nan, estimated=df is None)

    @property
    def constant(self) -> Constant:
        return Constant("df", self.df, self.df_se, self.estimated)

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        scale = Predictor("dispersion", "dispersion", "log scale (not the standard deviation)")
        return Predictor(), scale, *[Predictor("df", None, hidden=True)] * self.estimated

    @property
    def pilot(self) -> VarianceFamily:
        return Gaussian(self.link)

    @property
    def weight_effect(self) -> Floats:
        return np.array([0.0, -0.5, 0.0][: 2 + self.estimated])

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> distributions.StudentT:
        df = np.exp(eta[2]) if self.estimated else np.array(self.df)
        return distributions.StudentT(self.link.inverse(eta[0]), np.exp(eta[1]), df)

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        t = self.distribution(eta, y, y)
        df, sigma = np.minimum(t.df, 1e100), t.scale
        r = (y - t.location) / sigma
        m, v = (df + 1) / (df + r**2), r**2 / (df + r**2)  # a row's weight, and how far out it is
        k = 2 + self.estimated
        score, weight = np.empty((k, len(y))), np.empty((k, k, len(y)))
        score[0], score[1] = m * r / sigma, m * r**2 - 1
        weight[0, 0], weight[1, 1] = m * (1 - 2 * v) / sigma**2, 2 * m * r**2 * (1 - v)
        weight[0, 1] = weight[1, 0] = 2 * m * r * (1 - v) / sigma
        if self.estimated:
            a, h, dm = df / 2, 1 / df, (1 - v) * (r**2 - 1) / (df + r**2)
            first = log_minus_digamma(a) - log_minus_digamma(a + 0.5) + (np.log1p(h) - h)
            first += (v - np.log1p(r**2 * h)) + v * h
            second = trigamma_excess(a + 0.5) - trigamma_excess(a)
            second += (h**2 / (1 + h) + v**2 - v * (2 - v) * h) / a
            score[2], weight[2, 2] = a * first, -a * (a * second + first)
            weight[0, 2] = weight[2, 0] = -dm * r / sigma
            weight[1, 2] = weight[2, 1] = -dm * r**2
        slope = self.link.slope(eta[0], t.location)  # so far the first coordinate was mu
        score[0] *= slope
        weight[0] *= slope
        weight[:, 0] *= slope
        weight[0, 0] -= score[0] * self.link.second_derivative_ratio(eta[0])
        return score, weight

    def starts(self, average: Average) -> list[Floats]:
        # The mean root of the residuals is moved little by outliers, and not at all by exact fits.
        scale = average(lambda y, mu: np.abs(y - mu) ** 0.25) ** 4
        return [np.array([0, np.log(1.5 * scale), np.log(4)][: 2 + self.estimated])]

    def limit_directions(self, y: Floats, margins: Floats) -> tuple[Mask, Mask]:
        falling, rising = np.zeros((2, *margins.shape), bool)
        rising[2:] = margins[2:] > FAR
        return falling, rising

    def remarks(self) -> list[str]:
        if self.estimated and self.df == math.inf:
            return [
                "The degrees of freedom are infinite: the tails are no heavier than the normal's."
            ]
        if self.df <= 1:
            return [
                "With so few degrees of freedom there is no mean; predictions are the location."
            ]
        return []
