"""What a fit's `weights` stand for, and so how its rows count in effects and marginal means."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from glmkit.arrays import Floats, is_whole
from glmkit.distributions.base import ROUNDED_COUNT
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.model.weights import averaging_weights
from glmkit.sources.base import Rows
from glmkit.sources.partitioned import EncodedRows

WeightKind = Literal["none", "precision", "exposure", "units", "sampling"]


def weight_kind(estimate: Estimate, model_frame: ModelFrame) -> WeightKind:
    """Tell from the family and the rows what the weights are.

    They are the precision of a measurement, the exposure of a rate, a number of units such as
    trials, or sampling weights. The last are what is left: not whole, on a discrete response that
    is no rate.
    """
    family, support = estimate.family, estimate.family.support
    binary = family.response == "binary"
    if not estimate.spec.weights:
        return "none"
    if not (support.discrete or (support.low == 0 and support.closed)):
        return "precision"
    if not support.discrete:
        return "units" if binary else "exposure"

    def tally(piece: EncodedRows) -> tuple[int, int, int]:
        rows = piece[1]
        w = np.ones(len(rows.y)) if rows.given_weights is None else rows.given_weights
        y = rows.y if rows.trials is None else rows.y * rows.trials
        no_count = ~is_whole(w * y, ROUNDED_COUNT) | ((y > 0) & (w * y < 0.5))
        return int((~is_whole(y)).sum()), int((~is_whole(w) | (w < 0.5)).sum()), int(no_count.sum())

    fractional_responses, fractional_weights, no_counts = model_frame.pieces.sum(tally)
    if fractional_responses:
        return "units" if binary else "exposure"
    if not fractional_weights:
        return "units"
    return "exposure" if support.rates and not (binary or no_counts) else "sampling"


def in_effects(kind: WeightKind, rows: Rows) -> Floats:
    """Return each row's weight in an average effect. A precise measurement is still one unit."""
    return rows.frequencies if kind == "precision" else averaging_weights(rows)


def in_means(kind: WeightKind, rows: Rows) -> Floats:
    """Return each row's weight in the mean of a predictor or an offset.

    Exposure does not count, so that a rate has the same grid as its count with an offset.
    """
    return in_effects(kind, replace(rows, prior_weight=None) if kind == "exposure" else rows)
