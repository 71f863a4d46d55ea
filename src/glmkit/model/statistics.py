"""Statistics that need another look at the rows, and so are computed only on request."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd

from glmkit.design.columns import Columns
from glmkit.design.evaluate import Evaluator
from glmkit.design.matrix import Encoded
from glmkit.errors import ConvergenceError, InputError
from glmkit.families.variance import VarianceFamily
from glmkit.model.estimate import Estimate, Training
from glmkit.model.fitting import held, maximise
from glmkit.model.predictors import Predictors
from glmkit.solver.profile import total_over
from glmkit.sources.base import Rows
from glmkit.sources.memory import Memory


def null_deviance(estimate: Estimate, training: Training) -> float:
    """Of the model with only the offset and the intercepts. NaN if that has no fit."""
    family, designs = held(estimate.family), estimate.predictors.designs
    terms = {formula: [()] * design.intercept for formula, design in designs.items()}
    no_columns = Evaluator(Columns({}, pd.RangeIndex(len(training.z))))
    try:
        return (
            2
            * maximise(family, *Predictors.learn(family, terms, no_columns), training.rows)[1].loss
        )
    except (InputError, ConvergenceError):
        return math.nan


def loglik(estimate: Estimate, training: Training) -> float:
    """Of the response on its own scale."""
    jacobian = estimate.transform.log_jacobian if estimate.transform else 0.0
    return family_loglik(estimate, training.z, training.rows) + jacobian


def family_loglik(estimate: Estimate, z: Encoded, rows: Rows) -> float:
    family = estimate.family
    if family.quasi:
        return math.nan
    if not isinstance(family, VarianceFamily):
        return -estimate.solution.loss
    if family.free_dispersion and estimate.df_resid == 0:
        return math.inf  # the dispersion can shrink to nothing, whatever rounding left of it
    (in_z,) = estimate.predictors.in_z(estimate.solution.coefficients)
    with np.errstate(all="ignore"):
        return family.loglik(estimate.deviance, total_over(Memory(z, rows), in_z))


def parameter_count(estimate: Estimate) -> float:
    family = estimate.family
    profiled = family.estimated and not estimate.predictors.roles[-1].hidden
    return estimate.df_model + family.free_dispersion + profiled + estimate.spec.free_power
