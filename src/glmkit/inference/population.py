"""The error that an average effect has because a survey's rows are only a sample.

Each row moves the average in two ways: through its own effect, and through the coefficients
(Graubard and Korn, 1999). The delta method counts only the second.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.execution.base import Partitioned
from glmkit.inference.scores import row_scores
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part
from glmkit.solver.model_matrix import predictors_of
from glmkit.sources.base import collect
from glmkit.sources.memory import Memory


class RowEffects(NamedTuple):
    values: Floats  # (components of the mean, rows)
    share: Floats  # of each row in the average


def averaging_variance(
    estimate: Estimate,
    model_frame: ModelFrame,
    each: Partitioned[RowEffects],
    average: Floats,
    gradient: Floats,
) -> Floats:
    """Return what to add to the delta method's variance of each component of an average.

    That is the variance of the first way, and twice its covariance with the second. A mixed fit
    has no score for a single row, and gets the variance alone.
    """
    assert estimate.survey is not None
    bread = estimate.solution.covariance.along(gradient)
    solved = bread.factor @ (gradient @ bread.factor).T + bread.levels_times(gradient.T)
    directions = [estimate.predictors.raw_coefficients(b) for b in solved.T]

    def influences(part: Part, effects: RowEffects) -> tuple[Part, Floats]:
        direct = (effects.values - average[:, None]) * effects.share
        if estimate.random:
            return part, np.vstack([direct, 0 * direct])
        source, scores = Memory(part.raw, part.rows), row_scores(estimate, part)
        moves = collect(source, lambda block: [predictors_of(block.raw, b) for b in directions])
        return part, np.vstack([direct, (np.concatenate(moves, axis=-1) * scores).sum(axis=1)])

    variance = estimate.survey.variance_of_sum(model_frame.parts.zip(each, influences))
    return variance.diagonal()[: len(average)] + 2 * variance.diagonal(len(average))
