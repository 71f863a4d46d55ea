"""Statistics that need another look at the rows, and so are computed only on request."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.design.columns import Columns
from glmkit.design.design import Design
from glmkit.design.evaluate import Evaluator
from glmkit.errors import ConvergenceError, InputError
from glmkit.families.base import Response
from glmkit.model.estimate import Estimate, Training, maximise
from glmkit.sources.base import Block
from glmkit.sources.memory import Memory


def null_deviance(estimate: Estimate, training: Training) -> float:
    """Of the model with the offset and, if there is one, the intercept. NaN if it has no fit."""
    design, source = _without_predictors(estimate, training)
    try:
        return 2 * maximise(estimate.spec, design, source).loss
    except (InputError, ConvergenceError):
        return math.nan


def loglik(estimate: Estimate, training: Training) -> float:
    family = estimate.spec.family
    if family.quasi:
        return math.nan
    if family.free_dispersion and estimate.df_resid == 0:
        return math.inf  # the dispersion can shrink to nothing, whatever rounding left of it
    _, source = _without_predictors(estimate, training)

    def total(function: Callable[[Response], Floats | float]) -> float:
        def sums(block: Block) -> tuple[float]:
            rows = block.rows
            prior, trials = (1.0 if x is None else x for x in (rows.prior, rows.trials))
            values = np.broadcast_to(function(Response(rows.y, prior, trials)), len(block))
            return (values.sum() if rows.frequency is None else values @ rows.frequency,)

        return float(source.sum(sums)[0])

    return family.loglik(estimate.deviance, total)


def parameter_count(estimate: Estimate) -> int:
    return estimate.rank + estimate.spec.family.free_dispersion


def _without_predictors(estimate: Estimate, training: Training) -> tuple[Design, Memory]:
    no_columns = Evaluator(Columns({}, pd.RangeIndex(len(training.z))))
    design, z = Design.learn([()] if estimate.design.intercept else [], no_columns)
    return design, Memory(z, training.rows)
