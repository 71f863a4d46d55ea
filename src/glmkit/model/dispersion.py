"""The maximum-likelihood dispersion, of the log-likelihood and of each row's distribution."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Generic

import numpy as np

from glmkit.arrays import Floats
from glmkit.execution.base import T
from glmkit.families.base import Family
from glmkit.families.totals import Response, Total


@dataclass(frozen=True, eq=False)
class Lazy(Generic[T]):
    """A value that is computed when it is first read. A pickle holds the value alone."""

    compute: Callable[[], T]

    @classmethod
    def of(cls, value: T) -> Lazy[T]:
        return cls(lambda: value)

    @cached_property
    def value(self) -> T:
        return self.compute()

    def __reduce__(self) -> tuple[object, ...]:
        return Lazy.of, (self.value,)


@np.errstate(all="ignore")
def updated(
    family: Family, phi: float, before: float, deviance: float, nobs: int, new: Total
) -> float:
    """Return the maximum-likelihood dispersion of the earlier rows and the `new` ones together.

    The earlier rows had `phi` at the deviance `before`. Their log-likelihood is taken to be that of
    before / phi normal errors, which is exact for the normal and the inverse Gaussian.
    """
    from scipy.optimize import minimize_scalar  # slow to import

    if family.deviance_is_chi_square or not (phi > 0 and deviance > 0):
        return deviance / nobs
    earlier = deviance - 2 * new(lambda row: row.weight * family.excess_loss(row.y, row.eta))

    def loss(t: float) -> float:
        trial = phi * np.exp(t)

        def logpdf(row: Response) -> Floats:
            ones = np.ones(len(row.y))
            return family.distribution(row.eta, trial * ones / row.weight, ones).logpdf(row.y)

        return float((before / phi * t + earlier / trial) / 2 - new(logpdf))

    return float(phi * np.exp(minimize_scalar(loss, (0, 0.03), tol=1e-6).x))
