"""The trials of a family whose likelihood depends on them by more than a factor."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glmkit.arrays import is_whole
from glmkit.design.columns import Columns
from glmkit.distributions.base import ROUNDED_COUNT
from glmkit.errors import shown
from glmkit.model.specification import Specification
from glmkit.sources.base import Rows


def with_trials(spec: Specification, data: Columns, rows: Rows) -> Rows:
    """Return the rows with the log of their trials as the offset of that predictor, if any."""
    if not spec.family.correlated_trials:
        return rows
    trials = rows.trials
    if trials is None:
        assert spec.weights
        assert rows.prior_weight is not None
        trials = rows.prior_weight
        rule = (
            f"For the {spec.family.name} family the weights, {shown(spec.weights.text)}, must be "
            "whole numbers of trials in which each proportion is a whole number of successes"
        )
        whole = is_whole(trials) & (trials > 0.5) & is_whole(trials * rows.y, ROUNDED_COUNT)
        data.refuse(~whole, trials, rule, "Give the successes, with trials, for other weights.")
    offset = rows.plus_offsets(np.zeros((len(spec.family.predictors), len(trials))))
    offset[1] = np.log(trials)
    return replace(rows, offset=offset)
