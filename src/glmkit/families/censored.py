"""Any family with a distribution function, when its response is censored or truncated.

A row's likelihood is its density, or the probability of its interval if it is censored, over the
probability of being within the limits of truncation. So y has several numbers for each row, which
`Record` names. The family's `mean` and `distribution` are those of the latent response.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np

from glmkit.arrays import Floats, Integers, Mask
from glmkit.distributions.base import Distribution, LocationScale
from glmkit.distributions.restricted import just_below
from glmkit.families.base import PINNED, Constant, Family, Fault, Predictor
from glmkit.families.interval_probability import interval_terms, log_probability
from glmkit.families.likelihood import NOT_WANTED, Curvature, Derivatives
from glmkit.families.links import Link
from glmkit.families.location_scale import ExactTails
from glmkit.families.totals import Average

_SHARED = (
    *("name", "default_link", "links", "options", "is_normal", "location_scale"),
    *("heavy_tailed", "mixture", "advice_if_separated", "longest_step", "special_case_of"),
)
_MOVING, _FAR_OUT = 1e-5, 30.0  # on a log or logit scale, or else in standard deviations
# A shape of 0.05 leaves a tail of e^-10 at a mean of e^200, so its log is raised by this much.
_NARROWING = 4.0


class Record(NamedTuple):
    """What is known of each response: lower <= Y <= upper, given that floor < Y <= ceiling.

    Any end may be infinite. With trials, all four are counts of successes.
    """

    lower: Floats
    upper: Floats
    floor: Floats
    ceiling: Floats
    trials: Floats | None = None

    @property
    def censored(self) -> Mask:
        return self.lower < self.upper

    @property
    def units(self) -> Floats:
        return np.broadcast_to(1.0, len(self.lower)) if self.trials is None else self.trials

    def stacked(self) -> Floats:
        """Return the array that the family takes as y."""
        return np.array([x for x in self if x is not None])

    def interval(self, discrete: bool) -> tuple[Floats, Floats]:
        """Return the ends of low < Y <= high, which is what a censored row says."""
        low = np.maximum(just_below(self.lower, True) if discrete else self.lower, self.floor)
        # Zero and one are the only values at which a continuous family can have a probability.
        if not discrete and (atoms := (self.lower > self.floor) & np.isin(low, (0, 1))).any():
            low[atoms] = just_below(low[atoms], False)
        return low, np.minimum(self.upper, self.ceiling)


class _Factor(NamedTuple):
    """The probability of an interval, in the likelihood of some rows."""

    rows: Integers
    low: Floats
    high: Floats
    divides: bool  # as that of truncation does; otherwise it stands in place of the density


class _Tails(NamedTuple):
    """The censored rows, if each has a tail for its likelihood and no row is truncated."""

    family: ExactTails
    values: Floats
    lower: Mask  # the rows whose response is at most its value
    upper: Mask


@dataclass(frozen=True)
class Censored(Family):
    """The wrapper of a `base` family. Its dispersion and constant move with the coefficients."""

    base: Family

    def __post_init__(self) -> None:
        for key in _SHARED:
            object.__setattr__(self, key, getattr(self.latent, key))
        object.__setattr__(self, "support", replace(self.latent.support, rates=False))
        if constant := self.constant:
            object.__setattr__(self, constant.name, constant.value)
            object.__setattr__(self, f"{constant.name}_se", constant.se)

    @classmethod
    def of(cls, base: Family) -> Self:
        return cls(base.link, base, estimated=base.estimated)

    @cached_property
    def latent(self) -> Family:
        """The base family, with a predictor for everything that is estimated."""
        base = replace(self.base, link=self.link)
        return (base.at_constant_predictor(0, 0) if base.profiled else base).with_joint_constants()

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        *first, last = self.latent.predictors
        if self.base.profiled and self.constant:
            last = Predictor(self.constant.name, None, hidden=True)
        return *first, last

    @property
    def constant(self) -> Constant | None:
        return self.base.constant

    def configured(self, **options: object) -> Self:
        return self.of(self.base.configured(**options))

    def with_constant(self, value: float, se: float | None = None) -> Self:
        return replace(self, base=self.base.with_constant(value, se))

    def at_constant_predictor(self, eta: float, se: float) -> Self:
        return replace(self, base=self.base.at_constant_predictor(eta, se))

    def with_dispersion(self) -> Family:
        return self.of(self.base.with_dispersion())

    def values(self, y: Floats) -> Floats:
        """Return one number for each row: its response, or an end of its interval."""
        record = Record(*y)
        found = np.where(record.upper < np.inf, record.upper, record.lower)
        found = found if record.trials is None else found / record.trials
        low, high = self.support.low, self.support.high
        if not low < found.min(initial=np.inf) <= found.max(initial=-np.inf) < high:
            odd = np.isinf(found) | ~self.support.contains(found)  # such as the end of a support
            found[odd] = np.where(record.lower[odd] > low, record.lower[odd], min(1, high) / 2)
        return found

    def loss(self, y: Floats, eta: Floats) -> Floats:
        record, latent = Record(*y), self.latent
        if tails := self._only_tails(y):
            family, values, lower, upper = tails
            return self._inside(family.loss_with_tails(values, eta, lower, upper), eta)
        units, values = record.units, self.values(y)
        if latent.variance_function:  # whose own loss leaves out the normaliser
            loss = -latent.distribution(eta, np.ones(1), units).logpdf(values * units) / units
        else:
            loss = latent.loss(values, eta)
        for rows, low, high, divides in self._factors(record):
            log = log_probability(latent, low, high, eta[:, rows], units[rows]) / units[rows]
            loss[rows] = loss[rows] + log if divides else -log
        return self._inside(np.where(loss == -np.inf, np.inf, loss), eta)

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        """Return the score and the observed information. A plain y is a latent response."""
        wanted = curvature is not Curvature.NONE
        curvature = Curvature.OBSERVED if wanted else curvature
        if y.ndim == 1:
            return self.latent.derivatives(y, eta, curvature)
        if tails := self._only_tails(y):
            return tails.family.with_tails(tails.values, eta, tails.lower, tails.upper, curvature)
        record, values = Record(*y), self.values(y)
        score, information = self.latent.derivatives(values, eta, curvature)
        information = np.require(information, requirements="O") if wanted else NOT_WANTED
        for rows, low, high, divides in self._factors(record):
            units = record.units[rows]
            terms = interval_terms(self.latent, low, high, eta.take(rows, 1), units, curvature)
            pairs = [(score, terms.score), *([(information, terms.information)] * wanted)]
            for whole, part in pairs:
                part = part if record.trials is None else part / units
                for k in np.ndindex(whole.shape[:-1]):  # quicker than indexing the last axis
                    whole[k][rows] = whole[k][rows] - part[k] if divides else part[k]
        return score, information

    def _only_tails(self, y: Floats) -> _Tails | None:
        """Return the censored rows in the commonest case, in which one pass serves all rows."""
        if not isinstance(self.latent, ExactTails):
            return None
        record = Record(*y)
        if (
            record.floor.max(initial=-np.inf) > -np.inf
            or record.ceiling.min(initial=np.inf) < np.inf
        ):
            return None
        upper = (record.upper == np.inf) & (record.lower > self.support.low)
        lower = (record.lower == -np.inf) & (record.upper < np.inf)
        if (record.censored != (lower | upper)).any():
            return None
        values = (
            record.lower if not lower.any() else self.values(y) if upper.any() else record.upper
        )
        return _Tails(self.latent, values, lower, upper)

    def _factors(self, record: Record) -> Iterator[_Factor]:
        if len(rows := np.flatnonzero(record.censored)):
            some = Record(*(x[rows] for x in record[:4]))
            yield _Factor(rows, *some.interval(self.support.discrete), divides=False)
        if len(rows := np.flatnonzero((record.floor > -np.inf) | (record.ceiling < np.inf))):
            yield _Factor(rows, record.floor[rows], record.ceiling[rows], divides=True)

    def starts(self, average: Average) -> list[Floats]:
        def of_values(function: Callable[[Floats, Floats], Floats]) -> Floats:
            return average(lambda y, mu: function(self.values(y), mu))

        # Values that are all alike, as when every row has one limit, show no spread.
        found = self.latent.starts(of_values)
        found = [np.pad(start, (0, len(self.predictors) - len(start))) for start in found]
        return [np.where(np.abs(start) < PINNED, start, 0) for start in found]

    def distribution(self, eta: Floats, phi: Floats, units: Floats) -> Distribution:
        return self.latent.distribution(eta, phi, units)

    def mean(self, eta: Floats) -> Floats:
        return self.latent.mean(eta)

    @property
    def pilot(self) -> Family | None:
        return self.latent.pilot

    @property
    def weight_effect(self) -> Floats | None:
        return self.latent.weight_effect

    @property
    def mean_link(self) -> Link | None:
        return self.latent.mean_link

    @property
    def contrasts(self) -> Floats:
        return self.latent.contrasts

    def informs(self, y: Floats) -> Mask:
        record = Record(*y)
        found = self.latent.informs(self.values(y)) | (record.upper == np.inf)
        if self.support.high == np.inf:  # the probability of zero then cancels if zero is cut off
            found[[role.formula == "zeros" for role in self.predictors]] &= record.floor < 0
        return found

    def margins(self, y: Floats) -> Floats:
        margins, informs = super().margins(y), self.informs(y)
        return margins if informs.all() else margins * informs

    def separation_sign(self, y: Floats) -> Floats:
        """A row is certain in the limit if its interval reaches an end of the possible values."""
        record, support = Record(*y), self.support
        least, most = record.floor, record.ceiling
        if support.discrete:
            least, most = np.floor(least) + 1, np.floor(most)
        has_mass = record.censored | support.discrete
        bottom = has_mass & (record.lower <= np.maximum(least, support.low))
        top = has_mass & (record.upper >= np.minimum(most, support.high * record.units))
        ends = np.array(self.eta_range)
        means = self.link.inverse(np.where(np.isinf(ends), ends, np.nan))
        falling, rising = (
            (bottom & (mu <= support.low)) | (top & (mu >= support.high)) for mu in means
        )
        return np.where(rising, 1.0, -1.0 * falling)

    def limit_signs(self, y: Floats, margins: Floats, motion: Floats) -> Floats:
        """Suspect a row that could become certain if it still moves, or is far from its limit."""
        record, latent, values = Record(*y), self.latent, self.values(y)
        signs, unit = latent.limit_signs(values, margins, motion), np.ones(1)
        if self.location_scale and self.link.name == "identity":
            unit = cast(LocationScale, latent.distribution(margins, values, values)).scale
        moving = np.abs(motion[0]) > _MOVING * unit
        suspected = moving | ~(np.abs(margins[0] - self.link(values)) < _FAR_OUT * unit)
        zeros, may_be_zero = self._of_zeros, record.censored & (record.lower <= 0)
        if zeros.any() and may_be_zero.any():
            rising = latent.limit_signs(0 * values, margins, motion)[zeros] > 0
            signs[zeros] = np.where(may_be_zero & rising, 1, signs[zeros])
        if not (signs.any() or suspected.any()):
            return signs
        sign = self.separation_sign(y) * suspected
        # Once the mean has made such a row certain, nothing holds its probability of zero.
        signs[zeros] += (signs[zeros] == 0) & may_be_zero & (sign != 0)
        for m in np.flatnonzero(self.contrasts[:, 0] > 0):
            signs[m] = np.where(record.censored | (sign != 0), sign, signs[m])
        for k, role in enumerate(self.predictors):
            if role.formula == "dispersion":  # such a row is as certain with no spread at all
                signs[k] = np.where(record.censored & (sign != 0), self._narrower[k], signs[k])
        return signs * self.margins(y).any(axis=1)

    @cached_property
    def _of_zeros(self) -> Mask:
        """Which of the latent family's margins, if any, is the logit of zero."""
        which = np.array([role.formula == "zeros" for role in self.predictors])
        return np.count_nonzero(self.latent.contrasts[:, which], axis=1) > 0

    @cached_property
    def _narrower(self) -> Floats:
        """The sign of the change in each predictor that lessens the spread, if it sets that."""
        effect = self.weight_effect
        return np.ones(len(self.predictors)) if effect is None else np.sign(effect)

    @property
    def remote(self) -> float:
        """A first predictor that stands for infinity, which may have the response's units."""
        return PINNED if self.link.unit(2.0) == 1 else 1e30

    def pinned(self, y: Floats, signs: Floats) -> Floats:
        certain = (signs[0] != 0) & (self.separation_sign(y) != 0)
        # No mean makes up for a probability of zero, so that still has to reach its limit.
        shift = self.latent.pinned(self.values(y), signs * (~certain | self._of_zeros[:, None]))
        shift[0] += certain * signs[0] * self.remote
        if (spread := self.scale_direction(shift)) is not None:
            shift += _NARROWING * self._narrower[:, None] * spread * (certain & Record(*y).censored)
        return shift

    def in_the_limit(self, eta: Floats, limits: Floats) -> Floats:
        return self.latent.in_the_limit(eta, limits)

    def scale_direction(self, eta: Floats) -> Floats | None:
        return self.latent.scale_direction(eta)

    def remedy(self, fault: Fault, y: Floats | None) -> str:
        """Return the base family's advice, less any quasi family, which has no tails."""
        advice = self.base.remedy(fault, None if y is None else self.values(y))
        advice = advice.partition(', or family="quasi')[0].removesuffix(".") + "."
        return super().remedy(fault, None) if "quasi" in advice else advice

    def remarks(self) -> list[str]:
        return self.base.remarks()
