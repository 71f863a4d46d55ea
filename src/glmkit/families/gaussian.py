"""The normal distribution: V(mu) = 1."""

from __future__ import annotations

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Mask, is_whole
from glmkit.distributions.normal import Normal
from glmkit.families.base import SPREAD, Family, Fault
from glmkit.families.dispersion import WithDispersion
from glmkit.families.likelihood import Curvature, Derivatives
from glmkit.families.location_scale import ExactTails, Standardized
from glmkit.families.totals import Total
from glmkit.families.variance import MeanDerivatives, VarianceFamily


class Gaussian(VarianceFamily):
    name = "gaussian"
    default_link = "identity"
    quasi = False
    deviance_is_chi_square = True
    is_normal = True
    location_scale = True

    @property
    def least_squares(self) -> bool:
        return self.link.name == "identity"

    def variance(self, mu: Floats) -> Floats:
        return np.ones_like(mu)

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> Normal:
        return Normal(self.link.inverse(eta[0]), np.sqrt(phi))

    def half_deviance(self, y: Floats, eta: Floats) -> Floats:
        return (y - self.link.inverse(eta)) ** 2 / 2

    def mean_derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> MeanDerivatives:
        mu = self.link.inverse(eta)
        slope = self.link.slope(eta, mu)
        score = (y - mu) * slope
        if curvature is Curvature.OBSERVED:
            return score, slope**2 - score * self.link.second_derivative_ratio(eta)
        return score, slope**2 if curvature is Curvature.EXPECTED else np.nan

    def pearson(self, y: Floats, eta: Floats) -> Floats:
        return (y - self.link.inverse(eta[0])) ** 2

    def loglik(self, deviance: float, total: Total) -> float:
        phi = deviance / total(lambda row: 1.0)
        return -total(lambda row: np.log(2 * np.pi * phi / row.weight) + 1) / 2

    def remedy(self, fault: Fault, y: Floats | None) -> str:
        """Choose a remedy by the kind of response, since the default family meets every kind."""
        if y is not None and y.min() >= 0:
            other = f'Try family="{_suited(y)}"'
            low, middle, high = np.quantile(y, [0.1, 0.5, 0.9])
            if fault == "right" or (fault == "heavy" and high - middle > 2 * (middle - low)):
                return f"{other}, or log({{y}}) on the left." if y.min() > 0 else f"{other}."
            skewed = np.mean((y - y.mean()) ** 3) > y.std() ** 3
            if fault == "funnel" or (fault == "spread" and skewed):
                return f'{other}, or dispersion="{{terms}}".'
        if fault in ("spread", "funnel"):
            return SPREAD
        return 'Try family="student_t".' if fault == "heavy" else super().remedy(fault, y)

    def with_dispersion(self) -> Family:
        return NormalWithDispersion(self.link, self, "log variance")


class NormalWithDispersion(WithDispersion, ExactTails):
    def standardized(self, y: Floats, eta: Floats) -> Standardized:
        link, mu, precision = self.link, self.link.inverse(eta[0]), np.exp(-0.5 * eta[1])
        slope, bend = -link.slope(eta[0], mu) * precision, link.second_derivative_ratio(eta[0])
        return Standardized((y - mu) * precision, slope, bend, -0.5)

    def error_density(self, z: Floats) -> Derivatives:
        return -z, np.ones(len(z))

    def error_tail(self, z: Floats, upper: Mask) -> Derivatives:
        side = 1.0 - 2 * upper  # which mirrors an upper tail into a lower one
        z = side * z
        hazard = np.sqrt(2 / np.pi) / special.erfcx(z / -np.sqrt(2))
        # The curvature tends to 1 in the far tail, where this sum cancels.
        return side * hazard, np.where(z < -1e5, 1, hazard * (hazard + z))

    def log_error_tail(self, z: Floats, upper: Mask) -> Floats:
        return special.log_ndtr((1.0 - 2 * upper) * z)


def _suited(y: Floats) -> str:
    """A family for a response that is never negative."""
    whole = is_whole(y).all()
    if y.max() <= 1:
        inside = y.min() > 0 and y.max() < 1
        return "binomial" if whole else "quasibinomial" if inside else "ordered_beta"
    return "gamma" if y.min() > 0 else "negative_binomial" if whole else "tweedie"
