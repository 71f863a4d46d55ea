"""The maximum-likelihood dispersion, at which the log-likelihood and each row's law are taken."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.gaussian import Gaussian
from glmkit.families.inverse_gaussian import InverseGaussian
from glmkit.families.variance import Response, Total, VarianceFamily

_STEP = 1e-4  # of a difference in the log of the deviance


@dataclass(frozen=True, eq=False)
class Lazy:
    """A number that is computed when it is first read. A pickle holds the number alone."""

    compute: Callable[[], float]

    @classmethod
    def of(cls, value: float) -> Lazy:
        return cls(partial(float, value))

    @cached_property
    def value(self) -> float:
        return self.compute()

    def __reduce__(self) -> tuple[object, ...]:
        return Lazy.of, (self.value,)


@np.errstate(all="ignore")
def maximising(family: VarianceFamily, deviance: float, nobs: int, total: Total) -> float:
    """Return the phi at which `family.loglik` has its maximum.

    There the derivative of the log-likelihood in the deviance is -1 / (2 phi).
    """
    if deviance <= 0 or isinstance(family, Gaussian | InverseGaussian):
        return deviance / nobs
    below, above = (family.loglik(deviance * math.exp(t), total) for t in (-_STEP, _STEP))
    return deviance * _STEP / (below - above) if below > above else math.nan


@np.errstate(all="ignore")
def updated(
    family: VarianceFamily, phi: float, before: float, deviance: float, nobs: int, new: Total
) -> float:
    """Return the maximum-likelihood dispersion of the earlier rows and the `new` ones together.

    The earlier rows had `phi` at the deviance `before`. Their log-likelihood is taken to be that of
    before / phi normal errors, which is exact for the normal and the inverse Gaussian.
    """
    from scipy.optimize import minimize_scalar  # slow to import

    if isinstance(family, Gaussian | InverseGaussian) or not (phi > 0 and deviance > 0):
        return deviance / nobs
    earlier = deviance - 2 * new(lambda row: row.weight * family.half_deviance(row.y, row.eta))

    def loss(t: float) -> float:
        trial = phi * np.exp(t)

        def logpdf(row: Response) -> Floats:
            ones = np.ones(len(row.y))
            return family.distribution(row.eta[None], trial * ones / row.weight, ones).logpdf(row.y)

        return float((before / phi * t + earlier / trial) / 2 - new(logpdf))

    return float(phi * np.exp(minimize_scalar(loss, (0, 0.03), tol=1e-6).x))
