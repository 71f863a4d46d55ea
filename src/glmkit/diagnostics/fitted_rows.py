"""The rows that the checks examine, with their design and their predictors' values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Integers, Sparse
from glmkit.design.columns import Labels, Numbers
from glmkit.design.evaluate import Evaluator
from glmkit.design.expression import Expression
from glmkit.design.factors import Categorical, Factor
from glmkit.design.matrix import RawMatrix
from glmkit.design.transforms import Basis
from glmkit.diagnostics.fitted import Fitted
from glmkit.diagnostics.variables import Variable
from glmkit.families.base import Fault
from glmkit.linalg.covariance import Covariance
from glmkit.model.estimate import Estimate
from glmkit.model.frame import Part
from glmkit.model.prediction import separated


@dataclass(frozen=True, eq=False)
class FittedRows:
    """Rows that a limit of the coefficients fits perfectly are left out: they test nothing."""

    estimate: Estimate
    part: Part
    positions: Integers  # of these rows in it
    fitted: Fitted
    raw: RawMatrix
    count: Floats  # how many times each occurred, or how many rows it stands for in a sample
    total: float | None = None  # of the rows that a sample is from

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, estimate: Estimate, part: Part) -> FittedRows:
        fitted = Fitted.of(estimate, part)
        study = cls(estimate, part, np.arange(len(fitted)), fitted, part.raw, part.rows.frequencies)
        keep = ~np.isnan(fitted.eta).any(axis=0)
        if (perfect := separated(estimate, part)) is not None:
            keep &= ~perfect
        return study if keep.all() else study.take(np.flatnonzero(keep))

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def nobs(self) -> float:
        return self.total or float(self.count.sum())

    @property
    def rank(self) -> float:
        """The coefficients that were free to move."""
        return self.estimate.n_free

    def take(self, rows: Integers) -> FittedRows:
        parts = (
            self.positions[rows],
            self.fitted.take(rows),
            self.raw.take(rows),
            self.count[rows],
        )
        return FittedRows(self.estimate, self.part, *parts)

    def at(self, phi: float) -> FittedRows:
        return replace(self, fitted=replace(self.fitted, phi=np.full(len(self), phi)))

    def expanded(self) -> FittedRows:
        """With each row written as many times as it occurred, so that each copy can be redrawn."""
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

    def average(self, values: Floats) -> float:
        return float(values @ self.count / self.count.sum())

    @cached_property
    def trials(self) -> Floats:
        """How many single trials each row stands for, which is `count` unless it is binomial."""
        return (
            self.count * self.fitted.weight
            if self.fitted.family.response == "binary"
            else self.count
        )

    def remedy(self, fault: Fault) -> str:
        spec, family = self.estimate.spec, self.fitted.family
        if not spec.left:
            return family.remedy(fault, self.fitted.y).replace(
                "{y}", spec.formula.responses[0].code
            )
        if fault in ("right", "left"):
            y, other = (
                spec.left.response.code,
                f"boxcox({spec.left.response.code}) on the left, or ",
            )
            positive = spec.left.curve.low == 0 and spec.left.curve.kind != "sqrt"
            itself = f'{y} itself with family="{"gamma" if positive else "tweedie"}"'
            return f"Try {other * (positive and not spec.left.free)}{itself}."
        return family.remedy(fault, None)

    @property
    def numbers(self) -> Integers:
        """Of these rows among those of the fit."""
        return self.part.start + self.positions

    def on_rows(self, values: Any) -> Any:
        """From the rows of the part to these."""
        return values if self.raw is self.part.raw else values[..., self.positions]

    def variable(self, name: str, source: Callable[[FittedRows], Floats], **more: Any) -> Variable:
        return Variable(name, source, source(self), self.trials, **more)

    @cached_property
    def variables(self) -> list[Variable]:
        """One for each column or expression. Several functions of a column count as one."""
        uses: dict[tuple[str, ...], dict[Expression, list[str | None]]] = defaultdict(dict)
        factors: dict[str, Factor] = {}
        for formula, design in self.estimate.predictors.designs.items():
            factors |= design.factors
            for e in design.variables:
                uses[tuple(e.columns)].setdefault(e, []).append(formula)
        evaluator, found = Evaluator(self.part.data.take(slice(1)), self.estimate.state), []
        for names, expressions in uses.items():
            formulas = tuple({f: None for each in expressions.values() for f in each})
            values = {e: evaluator.value(e) for e in expressions}
            terms = sum(len(v.columns) if isinstance(v, Basis) else 1 for v in values.values())
            if len(names) == 1 and (
                terms > 1 or any(isinstance(v, Basis) for v in values.values())
            ):
                values = {(e := Expression.column(names[0])): evaluator.value(e)}
            for e, value in values.items():
                value = value.labels if isinstance(value, Categorical) else value
                if isinstance(value, Numbers):
                    source = partial(_values, e, None)
                    found.append(self.variable(e.code, source, formulas=formulas, terms=terms))
                elif isinstance(value, Labels):
                    factor = factors.get(e.text) or Factor(e.text, value.levels, None)
                    own = {
                        "levels": factor.levels,
                        "formulas": formulas,
                        "declared": value.declared,
                    }
                    found.append(self.variable(e.code, partial(_values, e, factor), **own))
        return found


def _values(expression: Expression, factor: Factor | None, study: FittedRows) -> Floats:
    value: Any = Evaluator(study.part.data, study.estimate.state).value(expression)
    if factor is None:
        return study.on_rows(value.values)
    labels = value.labels if isinstance(value, Categorical) else value
    return study.on_rows(factor.codes(labels, study.part.data).astype(float))


def matrix(raw: RawMatrix, rows: slice) -> Floats | Sparse:
    """Some rows of R, in whichever form multiplies faster."""
    part = raw.take(rows)
    return (
        part.dense().T
        if raw.width < 12 * (1 + len(raw.numeric) + len(raw.slots))
        else part.sparse()
    )
