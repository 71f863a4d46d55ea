"""Responses beside the distributions that a fit gives them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Integers, runs
from glmkit.distributions.base import Distribution
from glmkit.distributions.restricted import Truncated
from glmkit.families.base import PINNED, Family
from glmkit.families.beta import Beta
from glmkit.families.binomial import Binomial
from glmkit.families.censored import Censored, Record
from glmkit.families.likelihood import Curvature
from glmkit.families.links import Logit
from glmkit.model.estimate import Estimate
from glmkit.model.frame import Part
from glmkit.model.prediction import PredictOptions, on_fitted_rows
from glmkit.threads import in_order

_RUN = 1 << 14  # rows that a thread takes at a time


@dataclass(frozen=True, eq=False)
class Fitted:
    """Responses with their fitted parameters. The last axis of every array runs over rows."""

    family: Family
    y: Floats  # as the family takes it, so a proportion if there are trials
    eta: Floats  # (K, rows), with infinite limits made finite
    weight: Floats  # what multiplies a row's loss
    units: Floats  # the trials or exposure that make y a count
    phi: Floats

    @classmethod
    def of(cls, estimate: Estimate, part: Part) -> Fitted:
        family, rows = estimate.family, part.rows
        ones = np.ones(len(part))
        prior_weight, trials = (ones if x is None else x for x in (rows.prior_weight, rows.trials))
        eta = on_fitted_rows(estimate, part, PredictOptions()).eta
        remote, eta = np.isinf(eta[0]), np.where(np.isinf(eta), np.sign(eta) * PINNED, eta)
        kind = cls
        if isinstance(family, Censored):
            kind, eta[0, remote] = RecordedFitted, np.sign(eta[0, remote]) * family.remote
        given = ones if rows.given_weights is None else rows.given_weights
        eta, _, units = estimate.weights.arguments(family, eta, 1.0, given, trials)
        phi = estimate.dispersion if family.free_dispersion else 1.0
        return kind(family, rows.y, eta, prior_weight * trials, units, phi * ones)

    def __len__(self) -> int:
        return len(self.phi)

    def take(self, rows: Any) -> Fitted:
        return type(self)(self.family, *(x[..., rows] for x in self._arrays))

    @classmethod
    def joined(cls, parts: Sequence[Fitted]) -> Fitted:
        columns = zip(*(part._arrays for part in parts), strict=True)
        return type(parts[0])(parts[0].family, *(np.concatenate(x, axis=-1) for x in columns))

    def each(self, function: Callable[..., Floats], *beside: Floats) -> Floats:
        """Apply a function to these rows and to arrays beside them, in batches on every core."""

        @np.errstate(all="ignore")
        def on(run: slice) -> Floats:
            return function(self.take(run), *(x[..., run] for x in beside))

        return np.concatenate([*in_order(on, runs(len(self), _RUN))], axis=-1)

    @property
    def distribution(self) -> Distribution:
        """The distribution of `counted`."""
        phi = self.phi / self.weight if self.family.free_dispersion else self.phi
        return self.family.distribution(self.eta, phi, self.units)

    @property
    def counted(self) -> Floats:
        return np.rint(self.y * self.units) if self.family.support.discrete else self.y

    def with_counted(self, counted: Floats) -> Fitted:
        """Return the same rows with these responses."""
        return replace(self, y=counted / self.units)

    @property
    def parameters(self) -> tuple[Floats, ...]:
        """What each row's distribution depends on."""
        return *self.eta, self.weight

    @property
    def mean(self) -> Floats:
        return self.family.mean(self.eta)

    @property
    def error(self) -> Floats:
        """The response less its mean; for classes, in the indicator of each."""
        mean = self.mean
        classes = mean.ndim > self.y.ndim
        return (self.y == np.arange(len(mean))[:, None] if classes else self.y) - mean

    @property
    def pearson(self) -> Floats:
        """The Pearson residuals. Where there is one dispersion, it is not divided out."""
        return np.sign(self.error) * np.sqrt(self.weight * self.family.pearson(self.y, self.eta))

    def derivatives(self) -> tuple[Floats, Floats]:
        """Return the score, (K, rows), and the information that the covariance is based on."""
        score, information = self.family.derivatives(self.y, self.eta, Curvature.EXPECTED)
        gain = self.weight / self.phi
        if self.family.has_excess and (variance := self.family.variance_function):
            gain = self.weight * variance(self.mean) / self.distribution.var()
        return gain * score, gain * information

    def drawn(self, rng: np.random.Generator) -> Fitted:
        """Return the same rows with new responses, none rounded to an impossible value."""
        y, support = self.distribution.sample(rng), self.family.support
        if not support.closed:
            y = np.clip(y, support.low + 1e-300, np.nextafter(support.high, 0))
        return self.with_counted(y)

    def components(self) -> list[Fitted]:
        """Return ordered responses whose conditional distributions multiply to this one's."""
        match self.family.response:
            case "classes":  # is it class k, given that it is not an earlier one?
                log_p = np.log(self.mean + 1e-300)
                later = np.logaddexp.accumulate(log_p[:0:-1])[::-1]
                return [
                    self._of(Binomial(Logit()), 1.0 * (self.y == k), logit[None])
                    for k, logit in enumerate(np.where(self.settled, -np.inf, log_p[:-1] - later))
                ]
            case "shares":  # share k of what the earlier ones leave
                left = np.cumsum(self.y[::-1], axis=0)[::-1]
                total = np.logaddexp.accumulate(self.eta[::-1])[::-1]
                shares = np.minimum(self.y / left, special.expit(36))
                return [
                    self._of(Beta(Logit()), y, np.array([self.eta[k] - total[k + 1], total[k]]))
                    for k, y in enumerate(shares[:-1])
                ]
        return [self]

    @property
    def settled(self) -> Any:
        """The rows whose class an earlier component has decided, for each component."""
        return self.y < np.arange(len(self.family.classes) - 1)[:, None]

    def _of(self, family: Family, y: Floats, eta: Floats) -> Fitted:
        return replace(self, family=family, y=y, eta=np.maximum(eta, -700))

    @property
    def _arrays(self) -> tuple[Floats, ...]:
        return self.y, self.eta, self.weight, self.units, self.phi


class RecordedFitted(Fitted):
    """Rows whose y is a `Record`. Their distribution is truncated, but not censored."""

    @property
    def record(self) -> Record:
        return Record(*self.y)

    @property
    def distribution(self) -> Distribution:
        latent, limits = super().distribution, self.y[2:4]
        return Truncated(latent, *limits) if np.isfinite(limits).any() else latent

    @property
    def counted(self) -> Floats:
        values = self.family.values(self.y)
        return np.rint(values * self.units) if self.family.support.discrete else values

    def with_counted(self, counted: Floats) -> RecordedFitted:
        return replace(self, y=np.vstack([counted, counted, self.y[2:]]))

    @property
    def parameters(self) -> tuple[Floats, ...]:
        return *super().parameters, *np.clip(self.y[2:4], -1e300, 1e300)

    @property
    def mean(self) -> Floats:
        return (
            self.distribution.mean() / self.units
            if np.isfinite(self.y[2:4]).any()
            else super().mean
        )

    @property
    def error(self) -> Floats:
        """The response, or its mean within a censored interval, less the row's mean."""
        expected, rows = self.counted.copy(), np.flatnonzero(self.record.censored)
        if len(rows):
            expected[rows] = self.within_interval(rows).mean()
        return expected / self.units - self.mean

    @property
    def pearson(self) -> Floats:
        return self.error * np.sqrt(self.weight * self.units / self.distribution.var())

    def within_interval(self, rows: Integers, truncated: bool = False) -> Truncated:
        """Return the distribution of some censored responses, given their intervals."""
        some = cast(RecordedFitted, self.take(rows))
        whole = some.distribution if truncated else super(RecordedFitted, some).distribution
        return Truncated(whole, *some.record.interval(self.family.support.discrete))

    def completed(self, shares: Floats) -> RecordedFitted:
        """Return the rows with each censored response at this quantile within its interval."""
        counted, rows = self.counted.copy(), np.flatnonzero(self.record.censored)
        if len(rows):
            counted[rows] = self.within_interval(rows).ppf(shares[rows])
        return self.with_counted(counted)
