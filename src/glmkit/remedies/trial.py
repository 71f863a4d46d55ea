"""A revised model, fitted to the sample and judged on the scale of the response."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.errors import ConvergenceError
from glmkit.execution.base import Partitioned
from glmkit.families.base import Family
from glmkit.model import prediction, statistics
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.prediction import PredictOptions
from glmkit.model.tangent import part_for
from glmkit.remedies.revision import Revision
from glmkit.selection import validation
from glmkit.selection.levels import unseen_as_new
from glmkit.selection.response_scale import ComparedFit, OnScale, Scale
from glmkit.selection.rounding import rounded_loglik

# A model that the user never asked for is passed over, whether it is refused or breaks down.
FAILURES = (ConvergenceError, ValueError, ArithmeticError)


@dataclass(frozen=True, eq=False)
class Trial:
    revision: Revision
    estimate: Estimate
    model_frame: ModelFrame  # in memory

    @property
    def part(self) -> Part:
        return self.model_frame.parts.only

    @cached_property
    def scaled(self) -> OnScale:
        return OnScale(self.estimate, self.part, Scale())

    @cached_property
    def df(self) -> float:
        return statistics.parameter_count(self.estimate)

    @cached_property
    def width(self) -> int:
        """The number of columns, apart from those of any factor that the solver eliminates."""
        predictors = self.estimate.predictors
        factors = (absorbed.crossed or [absorbed]) if (absorbed := predictors.absorbed) else []
        eliminated = sum(factor.slots.stop - factor.slots.start for factor in factors)
        return max(len(predictors.names) - eliminated, 1)

    @cached_property
    def compared(self) -> ComparedFit:
        return ComparedFit(self.estimate, self.model_frame)

    @cached_property
    def loglik(self) -> float:
        if self.estimate.family.quasi:
            return -self.estimate.deviance / 2
        return rounded_loglik(self.compared)

    @property
    def design_effect(self) -> float:
        robust = self.estimate.robust
        return robust.design_effect if robust and self.estimate.survey else 1.0

    @cached_property
    def inflation(self) -> float:
        """How much wider the responses are than the family says, where it has no dispersion."""
        estimate, family = self.estimate, self.estimate.family
        if family.quasi:
            return estimate.dispersion
        single = family.response == "binary" and self.part.rows.trials is None
        if family.free_dispersion or not family.variance_function or single or estimate.random:
            return 1.0
        total = statistics.total_of(estimate, self.model_frame)
        pearson = total(lambda row: row.weight * row.trials * family.pearson(row.y, row.eta))
        return float(np.fmax(pearson / max(estimate.df_resid, 1), 1))

    def is_sound_beside(self, other: Trial) -> bool:
        """Tell whether it has a mean for the same rows, and every estimate that the other has."""
        ours, theirs = self.estimate, other.estimate
        lost = [int((~np.isfinite(e.coef)).sum()) for e in (ours, theirs)]
        return bool(
            len(self.model_frame) == len(other.model_frame)
            and ours.has_mean
            and self._weighting == other._weighting
            and lost[0] <= lost[1]
            and not (ours.solution.rows_at_edge or ours.exact)
            and self.df < 0.8 * ours.nobs
            and math.isfinite(self.loglik)
            and np.isfinite(self.fitted).all()
        )

    @property
    def _weighting(self) -> Hashable:
        """What two likelihoods must share, beside their rows, if they are to be compared."""
        return self.compared.measure and self.compared.measure[1]

    @cached_property
    def fitted(self) -> Floats:
        """Each row's mean or, if that is not recorded, its latent mean."""
        if self.estimate.spec.censoring:
            return np.atleast_2d(prediction.mean(self.estimate, self.scaled.linear, False))
        return self.means

    @cached_property
    def means(self) -> Floats:
        return self.scaled.mean(self.estimate, self.scaled.linear)

    @np.errstate(all="ignore")
    def held_out_means(self, out: Mask) -> Floats | float:
        """Return some rows' means by a fit to the others, or NaN if that fails."""
        estimate, compared = self.estimate, self.compared
        try:
            refit = validation.refit_on(compared, Partitioned.of(self.part.take(~out)))
        except FAILURES:
            return math.nan
        part = part_for(refit, self.part.take(out), estimate)
        raw, wanted = unseen_as_new(refit, part.raw), PredictOptions(mean=True)
        linear = prediction.on_raw(refit, raw, part.rows.offset, wanted)
        linear = replace(linear, prior_weight=part.rows.given_weights)
        return OnScale(estimate, part, Scale()).mean(refit, linear)


@np.errstate(all="ignore")
def losses(start: Trial, means: Floats) -> Floats:
    """Return each row's error in its mean: the first model's deviance, if its family has one."""
    family: Family = start.estimate.family
    y, weight = start.scaled.y, start.scaled.weight * start.scaled.count
    if family.response in ("binary", "classes", "ordered") and len(y) > 1:
        return -weight * np.log(np.maximum((y * means).sum(axis=0), 1e-6))
    if start.estimate.transform or not family.variance_function or family.is_normal:
        return weight * ((y - means) ** 2).sum(axis=0)
    low, high = family.means
    inside = np.clip(means, low + 1e-6 * np.abs(y).mean(), high - 1e-6)
    return weight * family.excess_loss(y[0], family.link(inside))
