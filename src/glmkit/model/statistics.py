"""Statistics that need another look at the rows, and so are computed only on request."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats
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
from glmkit.sources.base import Block, Rows, Source, collect
from glmkit.sources.memory import Memory

_TABULATED = 1024  # values of a discrete response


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
        source = constant.source(count := len(predictors.roles))
        if family.support.discrete or family.response in ("classes", "ordered"):
            source = _tabulated(source, count)
        return 2 * maximise(family, predictors, source)[1].loss
    except (InputError, ConvergenceError):
        return math.nan


@np.errstate(all="ignore")
def _about_the_mean(source: Source, family: Family) -> float:
    """Return the deviance about the mean response, or NaN if that is no possible mean.

    As a sum of squares does, it divides into parts within the blocks and between their means.
    """
    low, high = family.means

    def loss(y: Floats, mean: float) -> Floats:
        return family.loss(y, family.link(np.full((1, 1), mean)).repeat(len(y), 1))

    def within(block: Block) -> tuple[float, float, float]:
        y, weight = block.rows.y, block.weighted(np.ones(len(block))).sum()
        mean = block.weighted(y).sum() / weight
        if not low < mean < high:  # every response is then at that edge
            return weight, mean, 0.0
        return (
            weight,
            mean,
            block.weighted(loss(y, mean)).sum() - weight * loss(mean[None], mean)[0],
        )

    weights, means, losses = np.array(collect(source, within)).T.copy()
    if not low < (mean := weights @ means / weights.sum()) < high:
        return math.nan
    return 2 * float(losses.sum() + weights @ loss(means, mean))


def _tabulated(source: Source, predictors: int) -> Source:
    """Return one row for each value of a response that is a class or a small count.

    The rows come back as they are if they differ in more than that and their weights.
    """

    def table(block: Block) -> tuple[Floats]:
        rows, y = block.rows, block.rows.y
        bare = y.ndim == 1 and all(
            x is None for x in (rows.offset, rows.trials, rows.precision_weight)
        )
        if not (bare and ((y >= 0) & (y < _TABULATED) & (y == np.rint(y))).all()):
            return (np.full(_TABULATED, np.nan),)
        return (np.bincount(y.astype(np.intp), block.weight, _TABULATED).astype(float),)

    if len(source) <= _TABULATED or np.isnan(totals := source.sum(table)[0]).any():
        return source
    y = np.flatnonzero(totals)
    rows = Rows(y.astype(float), frequency=totals[y])
    return Memory(RawMatrix.of(np.empty((0, len(y)))), rows, predictors)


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
