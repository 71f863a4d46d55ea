"""The mean of each family in SQL, given its linear predictors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, singledispatch

import numpy as np
from scipy import special

from glmkit.errors import InputError
from glmkit.families.base import Family
from glmkit.families.censored import Censored
from glmkit.families.dirichlet import Dirichlet
from glmkit.families.hurdle_amounts import HurdleLogNormal
from glmkit.families.links import CLogLog, LogLog
from glmkit.families.multinomial import Multinomial
from glmkit.families.ordered_beta import OrderedBeta
from glmkit.families.ordinal import Ordinal
from glmkit.families.weibull import Weibull
from glmkit.families.zeros import HurdlePoisson, ZeroModified
from glmkit.sql.expression import NULL, Value, case, total
from glmkit.sql.functions import HUGE
from glmkit.sql.limits import Limits


@dataclass(frozen=True, eq=False)
class Predictors:
    values: Sequence[Value]  # their finite parts
    limits: Limits

    def __len__(self) -> int:
        return len(self.values)

    def through(
        self, f: Callable[[Value], Value], contrast: Mapping[int, int], infinity: float = NULL
    ) -> Value:
        """Return a function of a combination of the predictors, or of its limit."""
        ends = [float(f(np.float64(end))) for end in (-np.inf, np.inf)]
        low, high = (infinity if np.isinf(end) else end for end in ends)
        finite = f(total(c * self.values[k] for k, c in contrast.items()))
        weights = np.array([contrast.get(k, 0) for k in range(len(self))], float)
        return self.limits.applied(weights, finite, low, high)


@singledispatch
def mean(family: Family, eta: Predictors, event: int) -> Value:
    """Return the mean or, where there are several classes or shares, that of one of them."""
    return eta.through(partial(_inverse_link, family), {0: 1})


def _inverse_link(family: Family, eta: Value) -> Value:
    try:
        return Family.mean(family, [eta])  # type: ignore[arg-type]
    except (TypeError, ValueError, AttributeError) as error:  # in a link that the user wrote
        raise InputError(
            f"The inverse of the {family.link.name} link calls a function that has no SQL. Write "
            "it with NumPy's elementwise functions, such as np.exp and np.where."
        ) from error


@mean.register
def _censored(family: Censored, eta: Predictors, event: int) -> Value:
    return mean(family.latent, eta, event)


@mean.register
def _weibull(family: Weibull, eta: Predictors, event: int) -> Value:
    scale = eta.through(partial(_inverse_link, family), {0: 1})
    inverse_shape = eta.through(np.exp, {1: -1}) if len(eta) > 1 else 1 / family.shape
    return scale * np.exp(special.gammaln(1 + inverse_shape))


@mean.register
def _with_zeros(family: ZeroModified, eta: Predictors, event: int) -> Value:
    chance, size = eta.through(special.expit, {1: -1}), eta.through(np.exp, {0: 1})
    if isinstance(family, HurdleLogNormal):
        size = size * np.exp(eta.through(np.exp, {2: 1}) / 2)
    elif isinstance(family, HurdlePoisson):
        theta = getattr(family, "theta", np.inf)
        ratio = eta.through(np.exp, {0: 1, 2: -1}) if len(eta) > 2 else size * (1 / theta)
        size = _mean_if_positive(size, ratio)
    return case([(eta.limits.separated and chance == 0, 0.0)], chance * size)


def _mean_if_positive(mu: Value, ratio: Value) -> Value:
    """Return that of a negative binomial count. It holds as mu, or its ratio to theta, nears 0."""
    share = case([(ratio == 0, 1.0)], np.log1p(ratio) / np.positive(ratio))
    rate = mu * share  # minus the log of the probability of zero
    return case([(rate == 0, 1.0)], rate / -np.expm1(-rate)) / share


@mean.register
def _ordered_beta(family: OrderedBeta, eta: Predictors, event: int) -> Value:
    positive, one = (eta.through(special.expit, {0: 1, cut: -1}) for cut in (2, 3))
    between = (positive - one) * eta.through(special.expit, {0: 1})
    return one + case([(positive == one, 0.0)], between)


@mean.register(Dirichlet)
@mean.register(Multinomial)
def _softmax(family: Family, eta: Predictors, event: int) -> Value:
    numbers = range(len(eta) - len(family.classes), len(eta))  # a reference class has -1, and none
    ours = numbers[event]
    contrasts = ({j: c for j, c in ((k, 1), (ours, -1)) if j >= 0} for k in numbers if k != ours)
    return 1 / total([1, *(eta.through(np.exp, contrast, HUGE) for contrast in contrasts)])


@mean.register
def _ordinal(family: Ordinal, eta: Predictors, event: int) -> Value:
    link, last = family.link, len(eta) - 1
    mirrored = {"cloglog": LogLog(), "loglog": CLogLog()}.get(link.name, link)

    def below(cut: int) -> Value:
        return eta.through(link.inverse, {cut: 1, 0: -1})

    def above(cut: int) -> Value:
        return eta.through(mirrored.inverse, {0: 1, cut: -1})

    if event in (0, last):
        return above(last) if event else below(1)
    lower = below(event)  # the smaller tails are subtracted, to keep the digits
    return case([(lower < 0.5, below(event + 1) - lower)], above(event) - above(event + 1))
