"""The beta distribution, by its mean and its precision."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions import dirichlet as distributions
from glmkit.families.base import Family, Predictor
from glmkit.families.binomial import QuasiBinomial
from glmkit.families.likelihood import NOT_WANTED, Curvature, Derivatives
from glmkit.families.links import PROBABILITY_LINKS
from glmkit.families.support import Support
from glmkit.families.totals import Average
from glmkit.families.variance import VarianceFamily


class Beta(Family):
    name = "beta"
    support = Support(
        "strictly between 0 and 1",
        low=0,
        high=1,
        closed=False,
        advice='For shares that reach 0 or 1, use family="ordered_beta" or "quasibinomial".',
        advice_if_above="These look like percentages: divide them by 100.",
    )
    default_link = "logit"
    links = (*PROBABILITY_LINKS, "log")
    remedies = dict.fromkeys(
        ("right", "left", "heavy", "light"), 'Try family="quasibinomial", which assumes no shape.'
    )

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        meaning = "log precision, where the variance is mu (1 - mu) / (1 + precision)"
        return Predictor(), Predictor("dispersion", "dispersion", meaning)

    @property
    def pilot(self) -> VarianceFamily:
        return QuasiBinomial(self.link)

    @property
    def weight_effect(self) -> Floats:
        return np.array([0.0, 1.0])

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> distributions.Beta:
        return distributions.Beta(self._shares(eta))

    def starts(self, average: Average) -> list[Floats]:
        share = average(lambda y, mu: (y - mu) ** 2) / average(lambda y, mu: mu * (1 - mu))
        return [np.array([0, np.log(np.maximum(1 / share - 1, 0.1))])]

    def _shares(self, eta: Floats) -> distributions.Dirichlet:
        return distributions.Dirichlet(np.exp(np.array(self.link.log_tails(eta[0])) + eta[1]))

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        """Apply the chain rule to log alpha = (log p, log q) + log precision."""
        observed, shares = curvature is not Curvature.EXPECTED, self._shares(eta)
        p_rate, q_rate = self.link.tail_rates(eta[0])
        if curvature is Curvature.NONE:
            u, v = shares.score(np.array([y, 1 - y]))
            return np.array([u * p_rate - v * q_rate, u + v]), NOT_WANTED
        score, weight = shares.slopes(np.array([y, 1 - y]))
        ones = np.ones_like(y)
        jacobian = np.array([[p_rate * ones, ones], [-q_rate, ones]])
        if observed:
            weight = weight - np.eye(2)[..., None] * score
        weight = np.einsum("ajn,akn->jkn", jacobian, np.einsum("abn,bkn->akn", weight, jacobian))
        if observed:
            bend = self.link.second_derivative_ratio(eta[0])
            weight[0, 0] -= score[0] * p_rate * (bend - p_rate) - score[1] * q_rate * (
                bend + q_rate
            )
        return np.einsum("an,ajn->jn", score, jacobian), weight
