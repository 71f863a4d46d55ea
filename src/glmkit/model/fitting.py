"""Maximise a model's likelihood, or say in its own terms why that cannot be done."""

from __future__ import annotations

from dataclasses import replace

from glmkit.arrays import Mask
from glmkit.errors import ConvergenceError, shown
from glmkit.families.base import Family
from glmkit.families.joint import JointFamily
from glmkit.families.variance import VarianceFamily
from glmkit.model.predictors import Predictors
from glmkit.solver.firth import solve_firth
from glmkit.solver.joint import solve_joint
from glmkit.solver.profile import solve_tuned
from glmkit.solver.solve import NoMaximum, Solution
from glmkit.sources.base import Source


def held(family: Family) -> Family:
    """With any profiled constant fixed, since two deviances compare only at one theta or power."""
    return replace(family, estimated=False) if isinstance(family, VarianceFamily) else family


def maximise(
    family: Family,
    predictors: Predictors,
    source: Source,
    kept: Mask | None = None,
    firth: bool = False,
) -> tuple[Family, Solution]:
    """Coefficients that are not `kept` are held at zero."""
    xs = predictors.regressors(kept)
    try:
        if firth:
            return family, solve_firth(source, family, xs)
        if isinstance(family, VarianceFamily):
            family, solution = solve_tuned(source, family, replace(xs[0], apart=predictors.apart))
            return (
                family,
                solution if predictors.vast or not predictors.apart else solution.written_out(),
            )
        assert isinstance(family, JointFamily)
        return family, solve_joint(source, family, xs)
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
