"""Successes in trials that are correlated by 1 / (1 + theta). y is a proportion.

eta is the link of the mean, the log of the trials, and then log theta. As for the binomial, a row's
weight includes its trials, and so the loss and its derivatives are those of one trial.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.distributions import beta_binomial as distributions
from glmkit.distributions.rising import rising_bend, rising_slope
from glmkit.distributions.special import by_count
from glmkit.families.base import FAR, PINNED, Family, Predictor
from glmkit.families.binomial import Binomial
from glmkit.families.likelihood import NOT_WANTED, Curvature, Derivatives
from glmkit.families.links import PROBABILITY_LINKS
from glmkit.families.negative_binomial import EXTREME_THETAS, JointTheta
from glmkit.families.totals import Average
from glmkit.families.variance import VarianceFamily

_END = 1e20  # of the first predictor, far enough out even for the Cauchy


class _WithTrials(Family):
    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return Predictor(), Predictor("trials", "trials")


class BetaBinomial(JointTheta, _WithTrials):
    name = "beta_binomial"
    support = replace(
        Binomial.support,
        description="counts with trials, or proportions with their trials as weights",
        advice_if_fractional='For a proportion that has no trials, use family="ordered_beta".',
    )
    response = "binary"
    default_link = "logit"
    links = PROBABILITY_LINKS
    log_theta = Predictor(
        "dispersion", "dispersion", "log theta, where a row's trials correlate by 1 / (1 + theta)"
    )
    remedies: ClassVar = {
        "wider": 'Leave theta to be estimated, with family="beta_binomial".',
        "narrower": 'Try family="quasibinomial".',
    }
    needs = 'some rows with more than one trial. For single trials, use family="binomial".'
    advice_if_separated = (
        "An infinite theta means that those rows vary no more than binomial ones would. For "
        "other coefficients, merge the levels or remove the terms at fault."
    )

    @property
    def pilot(self) -> VarianceFamily:
        return Binomial(self.link)

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> distributions.BetaBinomial:
        return distributions.BetaBinomial(*self._shapes(eta), units * np.ones(eta.shape[1]))

    def loss(self, y: Floats, eta: Floats) -> Floats:
        n = _trials(eta)
        return -self.distribution(eta, n, n).logpdf(np.rint(n * y)) / n

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        """Apply the chain rule to the logs of a, b and their sum theta."""
        n, (a, b), theta = _trials(eta), self._shapes(eta), self._bounded_theta(eta)
        k, (p_rate, q_rate) = np.rint(n * y), self.link.tail_rates(eta[0])
        u, v, score = rising_slope(a, k), rising_slope(b, n - k), np.zeros(eta.shape)
        score[0] = u * p_rate - v * q_rate
        score[2:] = u + v - _of_theta(rising_slope, theta, n)
        if curvature is Curvature.NONE:
            return score / n, NOT_WANTED
        du, dv, weight = rising_bend(a, k, u), rising_bend(b, n - k, v), np.zeros((3, 3, len(y)))
        bend = self.link.second_derivative_ratio(eta[0])
        weight[0, 0] = q_rate * (v * (bend + q_rate) - dv * q_rate)
        weight[0, 0] -= p_rate * (u * (bend - p_rate) + du * p_rate)
        weight[0, 2] = weight[2, 0] = dv * q_rate - du * p_rate
        whole = _of_theta(lambda x, m: rising_bend(x, m, rising_slope(x, m)), theta, n)
        weight[2, 2] = whole - du - dv
        return score / n, weight[: len(eta), : len(eta)] / n

    def pearson(self, y: Floats, eta: Floats) -> Floats:
        return self.pilot.pearson(y, eta) / self._inflation(eta)

    def excess_loss(self, y: Floats, eta: Floats) -> Floats:
        """Return the binomial's, over the factor by which the variance exceeds the binomial's."""
        return self.pilot.excess_loss(y, eta) / self._inflation(eta)

    def starts(self, average: Average) -> list[Floats]:
        # This counts the binomial variance too, and so starts below the flat side of the peak.
        share = average(lambda y, mu: (y - mu) ** 2) / average(lambda y, mu: mu * (1 - mu))
        return [np.array([0, 0, np.log(np.fmax(1 / share, 1))])[: len(self.predictors)]]

    def limit_directions(self, y: Floats, margins: Floats) -> tuple[Mask, Mask]:
        falling, rising = np.zeros((2, *margins.shape), bool)
        falling[0], rising[0] = y == 0, y == 1
        falling[2:], rising[2:] = (y == 0) | (y == 1), margins[2:] > FAR + margins[1]
        return falling, rising

    def limit_signs(self, y: Floats, margins: Floats, motion: Floats) -> Floats:
        signs = super().limit_signs(y, margins, motion)
        signs[2:] = np.where(signs[0] == 0, signs[2:], -1)  # a certain outcome cannot hold theta
        return signs

    def informative(self, y: Floats, trials: Floats | None) -> Mask:
        return np.zeros(len(y), bool) if trials is None else trials > 1

    def pinned(self, y: Floats, signs: Floats) -> Floats:
        shift = super().pinned(y, signs)
        shift[0] = _END * signs[0]
        return shift

    def in_the_limit(self, eta: Floats, limits: Floats) -> Floats:
        eta = eta + limits
        eta[2:] = np.where(np.isinf(eta[0]), 0, eta[2:])  # a certain outcome needs no theta
        return eta

    def remarks(self) -> list[str]:
        if self.estimated and self.theta == np.inf:
            return ["Theta is infinite: the successes vary no more than binomial ones would."]
        if self.theta == 0:
            return ["Theta is zero: in each row, either all the trials succeed or none does."]
        return []

    def _bounded_theta(self, eta: Floats) -> Floats:
        return np.clip(self._theta(eta), *EXTREME_THETAS)

    def _shapes(self, eta: Floats) -> tuple[Floats, Floats]:
        p, q = np.exp(np.maximum(self.link.log_tails(np.clip(eta[0], -_END, _END)), -PINNED))
        theta = self._bounded_theta(eta)
        return p * theta, q * theta

    def _inflation(self, eta: Floats) -> Floats:
        return 1 + (_trials(eta) - 1) / (1 + self._theta(eta))


def _trials(eta: Floats) -> Floats:
    return np.rint(np.exp(eta[1]))


def _of_theta(function: Callable[[Floats, Floats], Floats], theta: Floats, n: Floats) -> Floats:
    """Apply a function to theta and the trials, through a table if all rows share their theta."""
    first = theta.flat[:1]
    return by_count(partial(function, first), n) if (theta == first).all() else function(theta, n)
