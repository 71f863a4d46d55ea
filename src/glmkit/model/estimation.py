"""From a specification and a table to an estimate."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from glmkit.design.columns import Columns, Numbers
from glmkit.design.matrix import Encoded
from glmkit.distributions.transformed import Curve
from glmkit.errors import ConvergenceError, InputError, shown
from glmkit.families.base import Family
from glmkit.families.joint import JointFamily
from glmkit.model import box_cox
from glmkit.model.estimate import Estimate, Training
from glmkit.model.fitting import maximise
from glmkit.model.left_side import LeftSide
from glmkit.model.observations import observe
from glmkit.model.penalty import ElasticNet, Penalty, Shrinkage
from glmkit.model.prediction import Wanted, on_encoded
from glmkit.model.predictors import Predictors
from glmkit.model.shrinking import shrink
from glmkit.model.specification import Specification
from glmkit.model.statistics import family_loglik
from glmkit.model.transform import Smear, Transform
from glmkit.sources.base import Rows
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
    columns = evaluator.data.named
    numeric = {
        name: column
        for design in predictors.designs.values()
        for variable in design.variables
        for name in variable.columns
        if variable.text not in design.factors and isinstance(column := columns[name], Numbers)
    }
    record = partial(
        Estimate,
        spec=spec,
        predictors=predictors,
        state=evaluator.state,
        dropped=observed.dropped,
        event=observed.response.event,
        weighting=observed.weighting,
        units={name: c.unit for name, c in columns.items() if isinstance(c, Numbers) and c.unit},
        ranges={name: (column.low, column.high) for name, column in numeric.items()},
    )
    estimate, rows = _Task(record, family, predictors, z, penalty).transformed(spec.left, rows)
    return estimate, Training(frame, evaluator.data.index, z, rows, table, observed.used)


def refit(estimate: Estimate, z: Encoded, rows: Rows) -> Estimate:
    """The same model and columns on other rows, whose responses are not yet transformed."""
    net, record = estimate.shrinkage, partial(replace, estimate, robust=None, transform=None)
    penalty = ElasticNet(net.alpha, net.l1_ratio, net.standardize) if net else estimate.penalty
    assert not isinstance(penalty, Shrinkage)
    task = _Task(record, estimate.family, estimate.predictors, z, penalty)
    return task.transformed(estimate.spec.left, rows)[0]


def with_constant(estimate: Estimate) -> Estimate:
    """With any theta or df that was estimated among the coefficients put on the family."""
    if not (isinstance(estimate.family, JointFamily) and estimate.predictors.roles[-1].hidden):
        return estimate
    value, se = float(estimate.all_coef[-1]), float(estimate.all_se[-1])
    return replace(estimate, family=estimate.family.with_constant(value, se))


def transform_of(estimate: Estimate, curve: Curve, z: Encoded, rows: Rows) -> Transform:
    """From the residuals of these rows, whose responses are not yet transformed."""
    count = np.ones(len(z)) if rows.frequency is None else rows.frequency
    prior = rows.given_weights
    errors = estimate.errors(on_encoded(estimate, z, rows.offset, Wanted()).eta, prior)
    residuals = curve(rows.y) - errors.location
    factor = np.average(np.exp(curve.unit * residuals), weights=count)
    jacobian = float(count @ curve.log_slope(rows.y))
    return Transform(
        None if curve.power else float(factor),
        None,
        curve,
        Smear.of(np.nan_to_num(residuals / errors.scale, posinf=0, neginf=0), count),
        jacobian if math.isfinite(jacobian) else math.nan,
        1.0 if prior is None else float(1 / np.average(1 / prior, weights=count)),
    )


@dataclass(frozen=True, eq=False)
class _Task:
    record: Callable[..., Estimate]
    family: Family
    predictors: Predictors
    z: Encoded
    penalty: Penalty

    @np.errstate(all="ignore")
    def transformed(self, left: LeftSide | None, rows: Rows) -> tuple[Estimate, Rows]:
        """The estimate, and the rows as the family saw them."""
        if left is None:
            return self.solved(rows), rows
        if left.free and self.penalty:
            raise InputError(
                "A Box-Cox power cannot be estimated under a penalty. Give it: boxcox(y, 0.5)."
            )
        curve, interval = left.curve, None
        if left.free:
            curve, interval = box_cox.best(curve, rows.y, partial(self._loglik, rows))
        elif curve.kind == "boxcox":
            box_cox.check(curve, rows.y, left.text)
        if not np.isfinite((seen := replace(rows, y=curve(rows.y))).y).all():
            raise InputError(f"{shown(left.text)} overflows. Divide the response by a constant.")
        estimate = self.solved(seen)
        transform = replace(transform_of(estimate, curve, self.z, rows), power_interval=interval)
        return replace(estimate, transform=transform), seen

    def solved(self, rows: Rows) -> Estimate:
        family, predictors, z, penalty = self.family, self.predictors, self.z, self.penalty
        applied: Literal["firth"] | Shrinkage | None
        if isinstance(penalty, ElasticNet):
            family, solution, applied = shrink(family, predictors, z, rows, penalty)
        else:
            applied = penalty
            family, solution = maximise(family, predictors, z, rows, firth=penalty == "firth")
        nobs = len(z) if rows.frequency is None else int(rows.frequency.sum())
        estimate = self.record(family=family, solution=solution, nobs=nobs, penalty=applied)
        return with_constant(estimate)

    def _loglik(self, rows: Rows, curve: Curve) -> float:
        seen = replace(rows, y=curve(rows.y))
        slopes = curve.log_slope(rows.y)
        try:
            estimate = self.solved(seen)
        except (ConvergenceError, InputError):  # a power far from the best may allow no fit
            return -1e300
        jacobian = float(slopes.sum() if rows.frequency is None else slopes @ rows.frequency)
        return math.inf if estimate.exact else family_loglik(estimate, self.z, seen) + jacobian
