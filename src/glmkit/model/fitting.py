"""Maximise a model's likelihood, or say in the model's terms why that cannot be done."""

from __future__ import annotations

from glmkit.arrays import Mask
from glmkit.errors import ConvergenceError, shown
from glmkit.families.base import Family
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.model.predictors import LinearPredictors
from glmkit.smoothing import fit as smoothing
from glmkit.smoothing.penalty import Smoothed
from glmkit.solver import outer
from glmkit.solver.penalty import NO_PENALTY, Penalty
from glmkit.solver.problem import NoMaximum, Problem, Solution
from glmkit.sources.base import Source


def maximise(
    family: Family,
    predictors: LinearPredictors,
    source: Source,
    kept: Mask | None = None,
    penalty: Penalty = NO_PENALTY,
) -> tuple[Family, Solution]:
    """Return the family as fitted, and the solution. Coefficients not `kept` are held at zero.

    The smoothness of any smooths is chosen too, unless the penalty already holds it.
    """
    problem = Problem(source, family, predictors.regressors(kept), penalty)
    try:
        if predictors.smooths and not isinstance(penalty, Smoothed):
            return smoothing.fit(problem, predictors.roughness)
        return outer.fit(problem)
    except NoMaximum as failure:
        if (last := predictors.roles[-1]).hidden and failure.column == predictors.parts[-1].start:
            raise ConvergenceError(
                f"These data say too little to estimate {last.name}. Give it, as in "
                f'gk.family("{family.name}", {last.name}=4), or use a simpler family.'
            ) from None
        cause = (
            "a group whose mean response the link cannot give, or an offset that is not on the "
            "scale of the link"
            if failure.column < predictors.parts[0].stop and not family.classes
            else "rows that the model can fit exactly, such as a level with one row"
        )
        raise ConvergenceError(
            f"The {family.name} likelihood with the {family.link.name} link has no maximum within "
            f"reach: the coefficient of {shown(predictors.names[failure.column])} does not "
            f"settle. Look for {cause}; or try a simpler model."
        ) from None


def problem_of(estimate: Estimate, model_frame: ModelFrame) -> Problem:
    """Return the problem that an estimate solves, with any profiled constant held."""
    family, predictors = estimate.family.with_fixed_constant(), estimate.predictors
    source = model_frame.source(len(predictors.roles))
    return Problem(source, family, predictors.regressors(), estimate.solution.penalty)
