"""From a specification and a table to an estimate."""

from __future__ import annotations

from dataclasses import replace

from glmkit.design.columns import Columns, Numbers
from glmkit.design.matrix import Encoded
from glmkit.errors import ConvergenceError, InputError, shown
from glmkit.families.base import Family
from glmkit.families.joint import JointFamily
from glmkit.families.variance import VarianceFamily
from glmkit.model.estimate import Estimate, Training
from glmkit.model.observations import observe
from glmkit.model.predictors import Predictors
from glmkit.model.specification import Specification
from glmkit.solver.joint import solve_joint
from glmkit.solver.profile import solve_tuned
from glmkit.solver.solve import NoMaximum, Solution
from glmkit.sources.base import Rows
from glmkit.sources.memory import Memory
from glmkit.tables.frames import Table, select


def fit(spec: Specification, table: Table) -> tuple[Estimate, Training]:
    frame = select(table, spec.columns)
    observed = observe(spec, Columns.of(frame, spec.columns))
    evaluator, rows, family = observed.evaluator, observed.rows, observed.response.family
    if spec.offsets and sum(role.formula == "mean" for role in family.predictors) > 1:
        raise InputError(
            f"This {family.name} model has a linear predictor for each of several columns, so an "
            "offset has no one place to go. Leave it out, or make it a term."
        )
    predictors, z = Predictors.learn(family, spec.terms, evaluator)
    family, solution = maximise(family, predictors, z, rows)
    columns = evaluator.data.named
    estimate = Estimate(
        spec,
        family,
        predictors,
        evaluator.state,
        solution,
        len(z) if rows.frequency is None else int(rows.frequency.sum()),
        observed.dropped,
        observed.response.event,
        observed.weighting,
        {name: c.unit for name, c in columns.items() if isinstance(c, Numbers) and c.unit},
    )
    if isinstance(family, JointFamily) and predictors.roles[-1].hidden:
        family = family.with_constant(float(estimate.all_coef[-1]), float(estimate.all_se[-1]))
        estimate = replace(estimate, family=family)
    return estimate, Training(frame, evaluator.data.index, z, rows, table, observed.used)


def maximise(
    family: Family, predictors: Predictors, z: Encoded, rows: Rows
) -> tuple[Family, Solution]:
    source, xs = Memory(z, rows, predictors=len(predictors.roles)), predictors.regressors()
    try:
        if isinstance(family, VarianceFamily):
            return solve_tuned(source, family, xs[0])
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
