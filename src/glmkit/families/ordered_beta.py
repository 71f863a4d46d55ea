"""Proportions that reach 0 or 1. eta is the logit, the log precision, and two cut points.

The logit sorts a row into 0, between or 1 as an ordinal model would, and is also that of its mean
if it lies between.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Mask
from glmkit.distributions import ordered_beta as distributions
from glmkit.distributions.special import log_complement
from glmkit.families.base import PINNED, Family, Predictor
from glmkit.families.beta import Beta
from glmkit.families.binomial import QuasiBinomial
from glmkit.families.likelihood import NOT_WANTED, Curvature, Derivatives
from glmkit.families.links import Link
from glmkit.families.totals import Average
from glmkit.families.variance import VarianceFamily


class OrderedBeta(Family):
    name = "ordered_beta"
    support = replace(
        QuasiBinomial.support,
        advice="Correct or remove those rows.",
        advice_if_above=Beta.support.advice_if_above,
    )
    default_link = "logit"
    links = ("logit",)
    remedies = Beta.remedies
    cut_at_zero = True
    needs = 'some responses between 0 and 1. For nothing but 0 and 1, use family="binomial".'
    advice_if_separated = (
        "An infinite cut means only that no response lies at that end; the other estimates hold. "
        "If another coefficient is infinite, merge the levels or remove the terms at fault."
    )

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return (
            Predictor(meaning="logit of the mean of the responses between 0 and 1"),
            Predictor("dispersion", "dispersion", "log precision of those responses"),
            Predictor("cut:zero", None),
            Predictor("cut:one", None),
        )

    @property
    def pilot(self) -> VarianceFamily:
        return QuasiBinomial(self.link)

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> distributions.OrderedBeta:
        beta = Beta(self.link).distribution(eta, phi, units)
        return distributions.OrderedBeta(beta, *self._log_classes(eta))

    def mean(self, eta: Floats) -> Floats:
        return self.distribution(eta, eta, eta).mean()

    @property
    def mean_link(self) -> Link:
        return self.link

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        """Add the beta's derivatives to those of a logistic model at each cut, and of their gap."""
        rows, score = np.flatnonzero(_between(y)), np.zeros(eta.shape)
        wanted = curvature is not Curvature.NONE
        u, w = Beta(self.link).derivatives(
            y[rows], eta[:2].take(rows, axis=1), Curvature.OBSERVED if wanted else curvature
        )
        score[0][rows], score[1][rows] = u
        (q0, p0), (q1, p1) = (self.link.tail_rates(eta[0] - cut) for cut in eta[2:])
        low = np.where(y == 0, -p0, q0) * (y < 1)
        high = np.where(y == 1, q1, -p1) * (y > 0)
        gap = np.where(_between(y), 1 / np.expm1(eta[3] - eta[2]), 0)
        score[0] += low + high
        score[2], score[3] = -low - gap, gap - high
        if not wanted:
            return score, NOT_WANTED
        weight = np.zeros((4, *eta.shape))
        weight[:2, :2, rows] = w
        w0, w1, w_gap = p0 * q0 * (y < 1), p1 * q1 * (y > 0), gap * (1 + gap)
        weight[0, 0] += w0 + w1
        weight[2, 2], weight[3, 3] = w0 + w_gap, w1 + w_gap
        weight[0, 2] = weight[2, 0] = -w0
        weight[0, 3] = weight[3, 0] = -w1
        weight[2, 3] = weight[3, 2] = -w_gap
        return score, weight

    def starts(self, average: Average) -> list[Floats]:
        def parts(y: Floats, mu: Floats) -> Floats:
            inside = _between(y)
            return np.array([y == 0, y == 1, mu, inside * (y - mu) ** 2, inside * mu * (1 - mu)])

        zeros, ones, mean, squares, most = average(parts)
        ends = special.logit(np.clip([zeros, 1 - ones], [0.01, 0.02], [0.98, 0.99]))
        ends[1] = max(ends[1], ends[0] + 0.1)
        cuts = ends + special.logit(np.clip(mean, 0.01, 0.99))
        return [np.array([0, np.log(np.fmax(most / squares - 1, 0.5)), *cuts])]

    @property
    def contrasts(self) -> Floats:
        """The logit, the log precision, and the logit less each cut."""
        return np.array([[1.0, 0, 0, 0], [0, 1, 0, 0], [1, 0, -1, 0], [1, 0, 0, -1]])

    def informs(self, y: Floats) -> Mask:
        return np.array([y >= 0, _between(y), y >= 0, y >= 0])

    def informative(self, y: Floats, trials: Floats | None) -> Mask:
        return _between(y)

    def margins(self, y: Floats) -> Floats:
        return super().margins(y) * np.array([_between(y), _between(y), y < 1, y > 0])[:, None]

    def limit_directions(self, y: Floats, margins: Floats) -> tuple[Mask, Mask]:
        falling, rising = np.zeros((2, *margins.shape), bool)
        falling[2:], rising[2:] = (y == 0, _between(y)), (_between(y), y == 1)
        return falling, rising

    def pinned(self, y: Floats, signs: Floats) -> Floats:
        return -PINNED * signs

    def in_the_limit(self, eta: Floats, limits: Floats) -> Floats:
        logit, precision, low, high = np.clip(self.contrasts @ eta + limits, -PINNED, PINNED)
        # A certain 0 or 1 needs nothing else.
        zero, one = low == -PINNED, high == PINNED
        low, high = np.where(one, PINNED, low), np.where(zero, -PINNED, high)
        logit, precision = np.where(zero | one, 0, [logit, precision])
        return np.array([logit, precision, logit - low, logit - high])

    def loss(self, y: Floats, eta: Floats) -> Floats:
        zero, between, one = self._log_classes(eta)
        rows, loss = np.flatnonzero(_between(y)), -np.where(y == 0, zero, one)
        loss[rows] = Beta(self.link).loss(y[rows], eta[:2].take(rows, axis=1)) - between[rows]
        return loss

    def _log_classes(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the log probabilities of 0, of a value between, and of 1."""
        (positive, zero), (one, below) = (self.link.log_tails(eta[0] - cut) for cut in eta[2:])
        return zero, positive + below + log_complement(eta[2] - eta[3]), one


def _between(y: Floats) -> Mask:
    return (y > 0) & (y < 1)
