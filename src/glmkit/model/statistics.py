"""Statistics that need another look at the rows, and so are computed only on request."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from glmkit.design.matrix import RawMatrix
from glmkit.errors import ConvergenceError, InputError
from glmkit.families.base import Family
from glmkit.families.totals import Total
from glmkit.model.dispersion import Lazy
from glmkit.model.estimate import Estimate
from glmkit.model.fitting import maximise
from glmkit.model.frame import ModelFrame
from glmkit.model.predictors import LinearPredictors
from glmkit.model.tangent import without_curve
from glmkit.solver.objective import total_over
from glmkit.sources.base import Rows, Source


def null_deviance(estimate: Estimate, model_frame: ModelFrame) -> float:
    """Return the deviance with only the offset and the intercepts, or NaN if that has no fit."""
    if estimate.random:  # whose deviance is given the effects, and so does not compare
        return math.nan
    family, designs = estimate.family.with_fixed_constant(), estimate.predictors.designs
    bare = [formula for formula, design in designs.items() if not design.intercept]
    if estimate.spec.curve:  # which is compared with a constant
        bare, model_frame = [k for k in bare if k != "mean"], without_curve(estimate, model_frame)
    constant = replace(model_frame.changed(_without_columns), width=1)
    if family.variance_function and not (bare or estimate.spec.offsets):
        found = _about_the_mean(constant.source(), family)
        if math.isfinite(found):
            return found
    try:
        predictors = LinearPredictors.constants(family, bare)
        return 2 * maximise(family, predictors, constant.source(len(predictors.roles)))[1].loss
    except (InputError, ConvergenceError):
        return math.nan


@np.errstate(all="ignore")
def _about_the_mean(source: Source, family: Family) -> float:
    """Return the deviance about the mean response, or NaN if that is no possible mean."""
    total, weight = source.sum(
        lambda b: (b.weighted(b.rows.y).sum(), b.weighted(np.ones(len(b))).sum())
    )
    if not family.means[0] < total / weight < family.means[1]:
        return math.nan
    eta = family.link(np.full((1, 1), total / weight))
    losses = source.sum(lambda b: (b.weighted(family.loss(b.rows.y, eta.repeat(len(b), 1))).sum(),))
    return 2 * float(losses[0])


def _without_columns(raw: RawMatrix, rows: Rows) -> tuple[RawMatrix, Rows]:
    return RawMatrix.of(np.empty((0, len(raw)))), rows


def loglik(estimate: Estimate, model_frame: ModelFrame) -> float:
    """Return the log-likelihood of the response on its own scale."""
    jacobian = estimate.transform.log_jacobian if estimate.transform else 0.0
    return family_loglik(estimate, model_frame) + jacobian


def family_loglik(estimate: Estimate, model_frame: ModelFrame) -> float:
    family = estimate.family
    if family.quasi:
        return math.nan
    if random := estimate.random:
        # The restricted likelihood depends on the units of X's columns, which are the data's.
        scales, columns = estimate.predictors.designs["mean"].scale, estimate.solution.estimable
        columns = np.setdiff1d(columns, list(estimate.restrictions.held))
        units = float(np.log(scales[columns[columns < len(scales)]]).sum()) if random.reml else 0
        return float(random.loglik + units)
    if family.free_dispersion and estimate.df_resid == 0:
        return math.inf  # the dispersion can shrink to nothing, whatever rounding left of it
    with np.errstate(all="ignore"):
        return family.loglik(estimate.deviance, total_of(estimate, model_frame))


def with_ml_dispersion(estimate: Estimate, model_frame: ModelFrame) -> Estimate:
    """Return the estimate with its maximum-likelihood dispersion, to be found when read."""
    family, deviance = estimate.family, estimate.deviance
    if family.quasi or not family.free_dispersion or estimate.random:
        return estimate
    if estimate.df_resid <= 0:
        return replace(estimate, ml_dispersion=Lazy.of(math.nan))
    phi = Lazy(
        np.errstate(all="ignore")(
            lambda: family.ml_dispersion(deviance, total_of(estimate, model_frame))
        )
    )
    # Rows on a cluster may be gone by the time it is read.
    return replace(
        estimate, ml_dispersion=phi if model_frame.parts.in_memory else Lazy.of(phi.value)
    )


def total_of(estimate: Estimate, model_frame: ModelFrame) -> Total:
    raw_coefficients = estimate.predictors.raw_coefficients(estimate.solution.coefficients)
    return total_over(model_frame.source(len(raw_coefficients)), estimate.family, raw_coefficients)


def information_criteria(estimate: Estimate, loglik: float) -> tuple[float, float]:
    """Return AIC and BIC. A survey has Lumley and Scott's (2015) design-based AIC, and no BIC."""
    count = parameter_count(estimate)
    if estimate.spec.survey:
        effect = estimate.robust.design_effect if estimate.robust else math.nan
        return 2 * effect * count - 2 * loglik, math.nan
    return 2 * count - 2 * loglik, math.log(estimate.nobs) * count - 2 * loglik


def parameter_count(estimate: Estimate) -> float:
    family = estimate.family
    constants = family.free_dispersion + family.profiled + estimate.spec.free_power
    return (
        estimate.df_model + constants + (estimate.random.parameter_count if estimate.random else 0)
    )
