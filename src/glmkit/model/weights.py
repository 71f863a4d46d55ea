"""How much each row stands for in an average over rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Floats, is_whole
from glmkit.distributions.base import ROUNDED_COUNT
from glmkit.execution.base import Partitioned
from glmkit.families.base import Family
from glmkit.model.frame import ModelFrame, Part
from glmkit.sources.base import Rows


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

    def tally(rows: Rows) -> tuple[int, int]:
        if rows.prior_weight is None:
            return 0, 0
        y = rows.y if rows.trials is None else rows.y * rows.trials
        totals = y * rows.prior_weight
        whole = is_whole(totals, ROUNDED_COUNT) & ((y == 0) | (totals > 0.5))
        return int((~is_whole(y)).sum()), int((~whole).sum())

    fractional, fractional_once_weighted = parts.sum(tally)
    return bool(fractional and not fractional_once_weighted)


def models_rates(family: Family, model_frame: ModelFrame) -> bool:
    """Tell whether a family of counts is fitted to rates, with their exposure as weights."""
    return family.of_counts and are_rates(model_frame.pieces.map(lambda piece: piece[1]))


@dataclass(frozen=True)
class SingleTrials:
    """Writes a binomial row as a row of successes and a row of failures, each with a frequency."""

    weights_are_trials: bool

    @classmethod
    def of(cls, family: Family, model_frame: ModelFrame) -> SingleTrials | None:
        """Return None unless the rows are groups of trials, with whole numbers of successes."""
        if family.response != "binary":
            return None
        parts = model_frame.pieces.map(lambda piece: piece[1])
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
