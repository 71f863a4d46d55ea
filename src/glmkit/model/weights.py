"""What a fit's weights mean: for each row's distribution, and in averages over the rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import numpy as np

from glmkit.arrays import Floats, Integers, is_whole
from glmkit.distributions.base import ROUNDED_COUNT, Distribution, PerUnit
from glmkit.execution.base import Partitioned
from glmkit.families.base import Family
from glmkit.sources.base import Rows

if TYPE_CHECKING:
    from glmkit.model.frame import ModelFrame, Part

Effect = Literal["none", "dispersion", "exposure", "no_distribution"]  # a later one prevails
Saved = Literal["none", "dispersion", "exposure", "lawless"]
Kind = Literal["none", "precision", "exposure", "units", "sampling"]


class DistributionArguments(NamedTuple):
    """The arguments of `Family.distribution` for each row."""

    eta: Floats
    phi: Floats
    units: Floats  # the trials or exposure that make the response a count


class Irregular(NamedTuple):
    """The numbers of rows in which something that might be a count is not one."""

    responses: int = 0
    weighted_responses: int = 0
    weights: int = 0
    vanishing: int = 0  # positive responses that their weight rounds to zero

    @classmethod
    def tally(cls, rows: Rows) -> Integers:
        """Return the fields as an array, which adds over parts."""
        if (w := rows.given_weights) is None:
            return np.zeros(len(cls._fields), int)
        if rows.y.ndim > 1:  # shares, or the ends of intervals, which are never rates
            return np.array([*cls(weights=int(np.count_nonzero(~is_whole(w) | (w < 0.5))))])
        y = rows.y if rows.trials is None else rows.y * rows.trials
        masks = (
            ~is_whole(y),
            ~is_whole(w * y, ROUNDED_COUNT),
            ~is_whole(w) | (w < 0.5),
            (y > 0) & (w * y < 0.5),
        )
        return np.count_nonzero(masks, axis=1)

    @classmethod
    def of(cls, parts: Partitioned[Rows]) -> Irregular:
        return cls(*parts.sum(lambda rows: (cls.tally(rows),))[0])


@dataclass(frozen=True)
class Weights:
    """The meaning of a fit's `weights`. No other code decides it.

    Attributes:
        effect: What they do to a row's distribution. They divide its dispersion, or are the
            exposure of a rate, or leave a discrete response with no distribution.
        kind: What they measure: the precision of a measurement, an exposure, a number of units such
            as trials, or else they are sampling weights. Only a fit that has its rows knows it.
    """

    effect: Effect = "none"
    kind: Kind = "none"

    @classmethod
    def of(
        cls, family: Family, parts: Partitioned[Rows], all_one: bool, earlier: Weights | None = None
    ) -> Weights:
        """Tell from the family and the rows, which have weights, what those weights mean."""
        support, binary = family.support, family.response == "binary"
        counting: Kind = "units" if binary else "exposure"
        divides = family.free_dispersion or family.weight_effect is not None
        has_zeros = support.low == 0 and support.closed
        # The weights of a model in parts multiply its log-likelihood, as those of a count do.
        in_parts = has_zeros and family.mean_link and not divides
        if not (support.discrete or in_parts):
            return cls("dispersion" if divides else "none", counting if has_zeros else "precision")
        found = Irregular.of(parts)
        kind: Kind = "sampling"
        if not support.discrete:  # and so no rate
            found = found._replace(responses=0)
        if found.responses:
            kind = counting
        elif not found.weights:
            kind = "units"
        elif support.rates and not (binary or found.weighted_responses or found.vanishing):
            kind = "exposure"
        effect: Effect = "none" if all_one else "no_distribution"
        rates = found.responses or (earlier and earlier.are_exposure)
        if rates and not found.weighted_responses:
            effect = "exposure"
        return cls(max(effect, (earlier or cls()).effect, key=get_args(Effect).index), kind)

    @classmethod
    def restored(cls, saved: Saved) -> Weights:
        return cls("no_distribution" if saved == "lawless" else saved)

    @property
    def saved(self) -> Saved:
        """The effect as model files spell it."""
        return "lawless" if self.effect == "no_distribution" else self.effect

    @property
    def have_distribution(self) -> bool:
        """Whether the weighted response still has a distribution."""
        return self.effect != "no_distribution"

    @property
    def in_distribution(self) -> bool:
        """Whether a row's distribution depends on its weight."""
        return self.effect in ("dispersion", "exposure")

    @property
    def are_exposure(self) -> bool:
        """Whether each response is a count divided by its weight."""
        return self.effect == "exposure"

    @property
    def are_sampling(self) -> bool:
        return self.kind == "sampling"

    def in_effects(self, rows: Rows) -> Floats:
        """Return each row's weight in an average effect. A precise measurement is one unit."""
        return rows.frequencies if self.kind == "precision" else averaging_weights(rows)

    def in_means(self, rows: Rows) -> Floats:
        """Return each row's weight in the mean of a predictor or an offset.

        Exposure does not count, so that a rate has the same grid as its count with an offset.
        """
        unexposed = replace(rows, prior_weight=None) if self.kind == "exposure" else rows
        return self.in_effects(unexposed)

    def arguments(
        self, family: Family, eta: Floats, dispersion: float, weights: Floats, trials: Floats
    ) -> DistributionArguments:
        """Return the arguments of each row's distribution, which for a rate is that of a count."""
        if family.weight_effect is not None:
            eta = eta + np.outer(family.weight_effect, np.log(weights))
        units = weights * trials if self.are_exposure else trials
        return DistributionArguments(
            eta,
            dispersion / weights if family.free_dispersion else np.ones(len(weights)),
            np.rint(units) if family.response == "binary" else units,
        )

    def distribution(
        self, family: Family, eta: Floats, dispersion: float, weights: Floats, trials: Floats
    ) -> Distribution:
        """Return the distribution of each row's response, which may be a rate."""
        found = family.distribution(*self.arguments(family, eta, dispersion, weights, trials))
        return PerUnit(found, weights) if self.are_exposure else found


def averaging_weights(rows: Rows) -> Floats:
    """Return each row's frequency times its trials times its `weights`, with shape (rows,).

    Trials, exposure and sampling weights all count people or their time. So does a precision
    weight w, which gives a row the variance of a mean of w units: group means weighted by their
    sizes then average as their members do, and a fit that balances its score equations is unbiased.
    """
    weights = rows.frequencies
    for factor in (rows.trials, rows.given_weights):
        if factor is not None:
            weights = weights * factor
    return weights


def are_rates(parts: Partitioned[Rows]) -> bool:
    """Tell whether the responses are counts divided by the weights, and not themselves counts."""
    found = Irregular.of(parts)
    return bool(found.responses and not (found.weighted_responses or found.vanishing))


def models_rates(family: Family, model_frame: ModelFrame) -> bool:
    """Tell whether a family of counts is fitted to rates, with their exposure as weights."""
    return family.of_counts and are_rates(model_frame.encoded.map(lambda encoded: encoded[1]))


@dataclass(frozen=True)
class SingleTrials:
    """The rewriting of a binomial row as successes and failures, each with a frequency."""

    weights_are_trials: bool

    @classmethod
    def of(cls, family: Family, model_frame: ModelFrame) -> SingleTrials | None:
        """Return None unless the rows are groups of trials, with whole numbers of successes."""
        if family.response != "binary" or family.correlated_trials:
            return None
        parts = model_frame.encoded.map(lambda encoded: encoded[1])
        found = cls(are_rates(parts))

        def tally(rows: Rows) -> tuple[int, int]:
            trials = found._trials(rows)
            whole = is_whole(trials) & is_whole(rows.y * trials, ROUNDED_COUNT)
            return int((trials > 1).sum()), int((~whole).sum())

        grouped, fractional = parts.sum(tally)
        return found if grouped and not fractional else None

    def __call__(self, part: Part) -> Part:
        trials = np.rint(self._trials(part.rows))
        successes = np.rint(part.rows.y * trials)
        copies = np.column_stack([trials - successes, successes]) * part.rows.frequencies[:, None]
        row, y = np.nonzero(copies)
        single = part.take(row)
        prior_weight = None if self.weights_are_trials else single.rows.prior_weight
        rows = Rows(y.astype(float), single.rows.offset, prior_weight, frequency=copies[row, y])
        return replace(single, rows=rows)

    def _trials(self, rows: Rows) -> Floats:
        prior_weight = rows.prior_weight if self.weights_are_trials else None
        return averaging_weights(Rows(rows.y, prior_weight=prior_weight, trials=rows.trials))
