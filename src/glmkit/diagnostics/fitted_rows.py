"""The rows that the checks examine, with their design and their predictors' values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Integers, Sparse
from glmkit.design import gaps
from glmkit.design.columns import Labels, Numbers
from glmkit.design.curve import TangentTerm
from glmkit.design.evaluate import Evaluator
from glmkit.design.expression import Expression
from glmkit.design.factors import Categorical, Factor
from glmkit.design.matrix import RawMatrix
from glmkit.design.transforms import Basis
from glmkit.diagnostics.fitted import Fitted
from glmkit.diagnostics.variables import Variable
from glmkit.diagnostics.wording import MISSING_PREDICTOR, ROBUST_IF_NESTED, without_quasi
from glmkit.families.base import ROBUST, Fault
from glmkit.linalg.covariance import Covariance
from glmkit.model.estimate import Estimate
from glmkit.model.frame import Part
from glmkit.model.prediction import separated


@dataclass(frozen=True, eq=False)
class FittedRows:
    """The cases that the checks examine, which leave out separated rows."""

    estimate: Estimate
    part: Part
    positions: Integers  # of these rows in it
    fitted: Fitted
    raw: RawMatrix
    count: Floats  # how many times each occurred, or how many rows it stands for in a sample
    total: float | None = None  # of the rows that a sample is from
    evaluated: dict[tuple[Expression, bool], Floats] = field(default_factory=dict)  # by `values_of`

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, estimate: Estimate, part: Part) -> FittedRows:
        fitted = Fitted.of(estimate, part)
        cases = cls(estimate, part, np.arange(len(fitted)), fitted, part.raw, part.rows.frequencies)
        keep = ~np.isnan(fitted.eta).any(axis=0)
        if (perfect := separated(estimate, part)) is not None:
            keep &= ~perfect
        return cases if keep.all() else cases.take(np.flatnonzero(keep))

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def nobs(self) -> float:
        return self.total or float(self.count.sum())

    @property
    def rank(self) -> float:
        """The number of coefficients that were free to move, or their effective number."""
        return self.estimate.n_free

    @property
    def df_resid(self) -> float:
        return self.nobs - self.rank

    @cached_property
    def survey_weights(self) -> Floats:
        return self.on_rows(self.part.rows.survey_weights)

    def take(self, rows: Integers) -> FittedRows:
        fitted, raw, count = self.fitted.take(rows), self.raw.take(rows), self.count[rows]
        return FittedRows(self.estimate, self.part, self.positions[rows], fitted, raw, count)

    def at(self, phi: float) -> FittedRows:
        return replace(self, fitted=replace(self.fitted, phi=np.full(len(self), phi)))

    def expanded(self) -> FittedRows:
        """Return each row as many times as it occurred, so that each copy can be redrawn."""
        if self.nobs == len(self):
            return self
        copies = self.take(np.repeat(np.arange(len(self)), self.count.astype(int)))
        return replace(copies, count=np.ones(len(copies)))

    @property
    def covariance(self) -> Covariance:
        """The inverse information, at the dispersion here."""
        return self.estimate.covariance.times(float(self.fitted.phi[0] / self.estimate.scale))

    def roots(self) -> list[Floats]:
        """Return a factor of that covariance as coefficients of R, for each predictor."""
        return self.estimate.predictors.raw_coefficients(self.covariance.written_out().factor)

    def smoothing_root(self) -> Floats | None:
        """Return the root of any smooths' penalty, on the coordinates that `roots` have."""
        if (strengths := self.estimate.solution.penalty.smoothing) is None:
            return None
        factor, used = self.covariance.written_out().factor, strengths > 0
        used &= factor.any(axis=1)
        phi = float(self.fitted.phi[0])
        return np.sqrt(strengths[used, None] / phi) * factor[used]

    @property
    def smoothed(self) -> bool:
        return self.estimate.solution.penalty.smoothing is not None

    def average(self, values: Floats) -> float:
        return float(values @ self.count / self.count.sum())

    @cached_property
    def trials(self) -> Floats:
        """The number of single trials in each row, which is `count` unless it is binomial."""
        binary = self.fitted.family.response == "binary"
        return self.count * self.fitted.weight if binary else self.count

    def remedy(self, fault: Fault) -> str:
        advice, spec = self._remedy(fault), self.estimate.spec
        if spec.random_terms or spec.censoring:
            advice = without_quasi(advice, fault, self.fitted.family)
        if self.estimate.penalty == "firth" and "family=" in advice:
            advice += ' Leave out penalty="firth" then.'
        return advice.replace(ROBUST, ROBUST_IF_NESTED) if spec.random_terms else advice

    def _remedy(self, fault: Fault) -> str:
        spec, family = self.estimate.spec, self.fitted.family
        if fault == "left" and family.support.discrete and self.fitted.counted.min() > 0:
            return f"{MISSING_PREDICTOR} {ROBUST}"  # and no hurdle, which needs zeros
        if not spec.left:
            response = spec.formula.responses[0].code
            return family.remedy(fault, self.fitted.y).replace("{y}", response)
        if fault in ("right", "left"):
            y, curve = spec.left.response.code, spec.left.curve
            positive = curve.low == 0 and curve.kind != "sqrt"
            other = f"boxcox({y}) on the left, or " if positive and not spec.left.free else ""
            name = "tweedie" if not positive else "weibull" if spec.censoring else "gamma"
            return f'Try {other}{y} itself with family="{name}".'
        if fault == "heavy":  # Student's t would leave the response itself with no mean
            return f"{MISSING_PREDICTOR} {ROBUST}"
        return family.remedy(fault, None)

    @property
    def numbers(self) -> Integers:
        """The numbers of these rows among those of the fit."""
        return self.part.start + self.positions

    def on_rows(self, values: Any) -> Any:
        """Return these rows' values, given those of the whole part."""
        return values if self.raw is self.part.raw else values[..., self.positions]

    def variable(self, name: str, source: Callable[[FittedRows], Floats], **more: Any) -> Variable:
        return Variable(name, source, source(self), self.trials, **more)

    @cached_property
    def variables(self) -> list[Variable]:
        """The model's columns and expressions. Several functions of a column count as one."""
        uses: dict[tuple[str, ...], dict[Expression, list[str | None]]] = defaultdict(dict)
        factors: dict[str, Factor] = {}
        for formula, design in self.estimate.predictors.designs.items():
            factors |= design.factors
            for e in design.variables:
                for each in _inputs(e):
                    uses[tuple(each.columns)].setdefault(each, []).append(formula)
        evaluator, found = Evaluator(self.part.data.take(slice(1)), self.estimate.state), []
        for names, expressions in uses.items():
            formulas = tuple({f: None for each in expressions.values() for f in each})
            values = {e: evaluator.value(e) for e in expressions}
            terms = sum(len(v.columns) if isinstance(v, Basis) else 1 for v in values.values())
            expanded = terms > 1 or any(isinstance(v, Basis) for v in values.values())
            if any(map(gaps.optional, expressions)):  # the column itself has no value in some rows
                values = {e: evaluator.value(e) for e in map(gaps.filled, expressions)}
            elif len(names) == 1 and expanded:
                values = {(e := Expression.column(names[0])): evaluator.value(e)}
            for e, value in values.items():
                value = value.labels if isinstance(value, Categorical) else value
                variable = partial(self.variable, formulas=formulas, columns=tuple(e.columns))
                if isinstance(value, Numbers):
                    source = partial(values_of, e, None)
                    found.append(variable(e.code, source, terms=terms))
                elif isinstance(value, Labels):
                    factor = factors.get(e.text) or Factor(e.text, value.levels, None)
                    x = variable(e.code, partial(values_of, e, factor))
                    found.append(replace(x, levels=factor.levels, declared=value.declared))
        return found


def _inputs(variable: Expression) -> list[Expression]:
    """Return a variable itself, or for a curve's parameter the columns that have no gaps."""
    if not isinstance(variable, TangentTerm):
        return [variable]
    return [Expression.column(k) for k in variable.columns if k not in gaps.optional(variable)]


def values_of(expression: Expression, factor: Factor | None, cases: FittedRows) -> Floats:
    """Return an expression's numbers on these rows, or the numbers of a factor's levels."""
    if (key := (expression, factor is None)) not in cases.evaluated:
        value: Any = Evaluator(cases.part.data, cases.estimate.state).value(expression)
        value = value.labels if isinstance(value, Categorical) else value
        values = factor.codes(value, cases.part.data).astype(float) if factor else value.values
        cases.evaluated[key] = cases.on_rows(values)
    return cases.evaluated[key]


def matrix(raw: RawMatrix, rows: slice) -> Floats | Sparse:
    """Return some rows of R, in whichever form multiplies faster."""
    part, filled = raw.take(rows), raw.filled
    return part.dense().T if raw.width < 12 * filled else part.sparse()
