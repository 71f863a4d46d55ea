"""The binomial distribution, V(mu) = mu (1 - mu), and its quasi-likelihood. y is a proportion."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from glmkit.arrays import Floats, for_kernel, is_whole
from glmkit.distributions import binomial as distributions
from glmkit.distributions.base import Distribution
from glmkit.distributions.special import binomial_peak, poisson_divergence
from glmkit.families.likelihood import Curvature, Derivatives, ScoreForm
from glmkit.families.links import Logit
from glmkit.families.support import Support
from glmkit.families.totals import Response, Total
from glmkit.families.variance import MeanDerivatives, VarianceFamily
from glmkit.jit import otherwise

_BEYOND = (
    "Name the event, as in I(y == 2) ~ x; for counts of successes give trials; "
    "divide percentages by 100."
)
_WIDER = 'Try family="beta_binomial", or family="quasibinomial" if only the mean matters.'


class Binomial(VarianceFamily):
    name = "binomial"
    support = Support(
        "0 or 1, two classes, or counts with trials",
        low=0,
        high=1,
        discrete=True,
        rates=True,
        advice=_BEYOND,
        advice_if_fractional=(
            "For a proportion, give its number of trials as weights; "
            'otherwise use family="ordered_beta" or "quasibinomial".'
        ),
    )
    default_link = "logit"
    free_dispersion = False
    quasi = False
    response = "binary"
    remedies: ClassVar = {
        "wider": _WIDER,
        "narrower": 'Try family="quasibinomial".',
        "heavy": _WIDER,
    }

    def variance(self, mu: Floats) -> Floats:
        return mu * (1 - mu)

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> Distribution:
        if self.quasi:
            return super().distribution(eta, phi, units)
        return distributions.Binomial(*self.link.log_tails(eta[0]), units)

    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        (log_p, log_q), z = self.link.log_tails(eta), 1 - y
        if (y * z).any():
            return poisson_divergence(y, log_p) + poisson_divergence(z, log_q)
        return -(y * log_p + z * log_q)

    def mean_derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> MeanDerivatives:
        p_rate, q_rate = self.link.tail_rates(eta)
        rise, fall = y * p_rate, (1 - y) * q_rate
        if curvature is Curvature.OBSERVED and not self.canonical:
            bend = self.link.second_derivative_ratio(eta)
            return rise - fall, rise * (p_rate - bend) + fall * (q_rate + bend)
        return rise - fall, np.nan if curvature is Curvature.NONE else p_rate * q_rate

    def loss_and_derivatives(
        self, y: Floats, eta: Floats, curvature: Curvature
    ) -> tuple[Floats, Floats, Floats]:
        if not self.canonical:
            return super().loss_and_derivatives(y, eta, curvature)
        odds = np.exp(np.copysign(eta[0], -1))  # of the less likely outcome
        loss, score = np.log1p(odds), np.empty(len(y))
        if _logistic(y, eta[0], odds, loss, score):  # a fraction's loss would lose its digits
            loss = self.loss(y, eta)
        return loss, score[None], odds[None, None]

    def information_slope(
        self, y: Floats, eta: Floats, k: int, step: Floats, derivatives: Derivatives
    ) -> Floats:
        if not self.canonical:
            return super().information_slope(y, eta, k, step, derivatives)
        score, weight = derivatives
        return weight * (1 - 2 * (y - score))

    @property
    def canonical(self) -> bool:
        return type(self.link) is Logit

    @property
    def score_form(self) -> ScoreForm | None:
        return ScoreForm(1.0, 1.0, 1.0) if self.canonical else None

    def pearson(self, y: Floats, eta: Floats) -> Floats:
        p, q = np.exp(self.link.log_tails(eta[0]))
        residual = y * q - (1 - y) * p
        return np.where(residual == 0, 0.0, residual**2 / (p * q))

    def loglik(self, deviance: float, total: Total) -> float:
        def peaks(row: Response) -> Floats:
            y, m, w = row.y, row.trials, row.weight
            return np.array([~is_whole(y * m), w * _peak(y, m), _peak(y, w * m)])

        fractional, of_counts, of_proportions = total(peaks)  # whose weights are the trials
        return (of_proportions if fractional else of_counts) - deviance / 2


class QuasiBinomial(Binomial):
    name = "quasibinomial"
    support = Support("proportions from 0 to 1", low=0, high=1, advice=_BEYOND)
    free_dispersion = True
    quasi = True
    remedies: ClassVar = {}


def _peak(y: Floats, m: Floats | float) -> Floats:
    """Return the log-probability of m y successes in m trials at p = y."""
    return binomial_peak(m * y, m * (1 - y)) if (y * (1 - y)).any() else np.zeros(len(y))


def _logistic_by_arrays(y: Floats, eta: Floats, odds: Floats, loss: Floats, score: Floats) -> bool:
    rest = (eta > 0) - y  # up to its sign, the share of the less likely outcome
    loss += rest * eta
    likely = 1 / (1 + odds)
    odds *= likely
    np.subtract(odds * (2.0 * (eta > 0) - 1), rest, out=score)
    odds *= likely
    return bool(y @ (1 - y))


@otherwise(_logistic_by_arrays)
def _logistic(y: Floats, eta: Floats, odds: Floats, loss: Floats, score: Floats) -> bool:
    from glmkit.families import kernels

    return kernels.logistic(for_kernel(y), eta, odds, loss, score)
