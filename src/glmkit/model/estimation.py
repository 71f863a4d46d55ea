"""From a specification and a table to an estimate."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from glmkit.design.columns import Columns, Numbers
from glmkit.errors import InputError
from glmkit.families.joint import JointFamily
from glmkit.model.estimate import Estimate, Training
from glmkit.model.fitting import maximise
from glmkit.model.observations import observe
from glmkit.model.penalty import ElasticNet, Penalty, Shrinkage
from glmkit.model.predictors import Predictors
from glmkit.model.shrinking import shrink
from glmkit.model.specification import Specification
from glmkit.tables.frames import Table, select


def fit(spec: Specification, table: Table, penalty: Penalty = None) -> tuple[Estimate, Training]:
    frame = select(table, spec.columns)
    observed = observe(spec, Columns.of(frame, spec.columns))
    evaluator, rows, family = observed.evaluator, observed.rows, observed.response.family
    if spec.offsets and sum(role.formula == "mean" for role in family.predictors) > 1:
        raise InputError(
            f"This {family.name} model has a linear predictor for each of several columns, so an "
            "offset has no one place to go. Leave it out, or make it a term."
        )
    predictors, z = Predictors.learn(family, spec.terms, evaluator)
    applied: Literal["firth"] | Shrinkage | None
    if isinstance(penalty, ElasticNet):
        family, solution, applied = shrink(family, predictors, z, rows, penalty)
    else:
        applied = penalty
        family, solution = maximise(family, predictors, z, rows, firth=penalty == "firth")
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
        penalty=applied,
    )
    if isinstance(family, JointFamily) and predictors.roles[-1].hidden:
        family = family.with_constant(float(estimate.all_coef[-1]), float(estimate.all_se[-1]))
        estimate = replace(estimate, family=family)
    return estimate, Training(frame, evaluator.data.index, z, rows, table, observed.used)
