"""The rows that the checks examine, with their design and their predictors' values."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers, Sparse
from glmkit.design.columns import Labels, Numbers
from glmkit.design.evaluate import Evaluator
from glmkit.design.expression import Expression, quoted
from glmkit.design.factors import Categorical
from glmkit.design.matrix import Encoded
from glmkit.design.transforms import Basis
from glmkit.diagnostics.fitted import Fitted
from glmkit.families.base import Fault
from glmkit.families.variance import VarianceFamily
from glmkit.model.estimate import Estimate, Training

_KNOTS = 64
_KNOT_ROWS = 20_000  # quantiles only shape a probe, so a sample's will do


@dataclass(frozen=True, eq=False)
class Variable:
    """A predictor as a formula has it, or the fitted values."""

    name: str
    values: Floats  # for a factor, the number of each row's level
    count: Floats
    levels: pd.Index | None = None
    formulas: tuple[str | None, ...] = ()
    terms: int = 1  # the columns through which it already enters
    declared: bool = False  # the order of its levels is the user's

    @cached_property
    def _knots(self) -> tuple[Floats, Floats]:
        some = np.arange(len(self.values))
        if len(some) > _KNOT_ROWS:
            drawn = np.random.default_rng(0).integers(len(some), size=_KNOT_ROWS)
            some = np.append(drawn, [self.values.argmin(), self.values.argmax()])
        distinct, which = np.unique(self.values[some], return_inverse=True)
        mass = np.bincount(which, self.count[some]) / self.count[some].sum()
        middle = np.cumsum(mass) - mass / 2
        if len(distinct) <= _KNOTS:
            return distinct, middle
        kept = np.unique(np.searchsorted(middle, np.linspace(0, middle[-1], _KNOTS)))
        return distinct[kept], middle[kept]

    @property
    def distinct(self) -> int:
        """Counted only roughly above a few."""
        return len(self._knots[0])

    def commonest(self, most: int) -> Integers:
        """The numbers of a factor's largest levels."""
        sizes = np.bincount(self.values.astype(int), self.count)
        return np.argsort(-sizes, kind="stable")[: min(most, np.count_nonzero(sizes))]

    def rank(self, rows: slice = slice(None)) -> Floats:
        """From 0 to 1. Unlike the values, ranks have no far outliers."""
        return np.interp(self.values[rows], *self._knots)


@dataclass(frozen=True, eq=False)
class Study:
    """Rows that a limit of the coefficients fits perfectly are left out: they test nothing."""

    estimate: Estimate
    training: Training
    positions: Integers  # of these rows among those of the fit
    fitted: Fitted
    z: Encoded
    count: Floats  # how many times each occurred

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, estimate: Estimate, training: Training) -> Study:
        fitted, frequency = Fitted.of(estimate, training), training.rows.frequency
        count = np.ones(len(fitted)) if frequency is None else frequency
        study = cls(estimate, training, np.arange(len(fitted)), fitted, training.z, count)
        keep = ~np.isnan(fitted.eta).any(axis=0)
        if isinstance(estimate.family, VarianceFamily) and estimate.solution.separation:
            keep &= ~estimate.solution.separation.rows
        return study if keep.all() else study.take(np.flatnonzero(keep))

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def nobs(self) -> float:
        return float(self.count.sum())

    @property
    def rank(self) -> int:
        """The coefficients that were free to move."""
        return self.estimate.root.shape[1]

    def take(self, rows: Integers) -> Study:
        parts = (self.positions[rows], self.fitted.take(rows), self.z.take(rows), self.count[rows])
        return Study(self.estimate, self.training, *parts)

    def expanded(self) -> Study:
        """With each row written as many times as it occurred, so that each copy can be redrawn."""
        if self.nobs == len(self):
            return self
        copies = self.take(np.repeat(np.arange(len(self)), self.count.astype(int)))
        return replace(copies, count=np.ones(len(copies)))

    def roots(self) -> list[Floats]:
        """For each predictor, F as coefficients of Z, where F F' is the inverse information."""
        root = self.estimate.root
        if self.estimate.family.free_dispersion:
            root = root * np.sqrt(self.fitted.phi[0] / self.estimate.dispersion)
        return self.estimate.predictors.in_z(root)

    def average(self, values: Floats) -> float:
        return float(values @ self.count / self.nobs)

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

    def labels(self, rows: Integers) -> pd.Index:
        """Each once, though a row may have been written out as copies."""
        return self.training.index[pd.unique(self.positions[rows])]

    def on_rows(self, values: Floats) -> Floats:
        """From the rows of the fit to these."""
        return values if self.z is self.training.z else values[..., self.positions]

    @cached_property
    def variables(self) -> list[Variable]:
        """One for each column or expression. Several functions of a column count as one."""
        uses: dict[tuple[str, ...], dict[Expression, list[str | None]]] = defaultdict(dict)
        for formula, design in self.estimate.predictors.designs.items():
            for e in design.variables:
                uses[tuple(e.columns)].setdefault(e, []).append(formula)
        data = self.training.columns([*{name: None for names in uses for name in names}])
        evaluator, found = Evaluator(data, self.estimate.state), []
        for names, expressions in uses.items():
            formulas = tuple({f: None for each in expressions.values() for f in each})
            values = {e.code: evaluator.value(e) for e in expressions}
            terms = sum(len(v.columns) if isinstance(v, Basis) else 1 for v in values.values())
            if len(names) == 1 and (
                terms > 1 or any(isinstance(v, Basis) for v in values.values())
            ):
                values = {quoted(names[0]): data.named[names[0]]}
            for name, value in values.items():
                value = value.labels if isinstance(value, Categorical) else value
                if isinstance(value, Numbers):
                    x = self.on_rows(value.values)
                    found.append(Variable(name, x, self.count, None, formulas, terms))
                elif isinstance(value, Labels):
                    x = self.on_rows(value.codes.astype(float))
                    found.append(
                        Variable(name, x, self.count, value.levels, formulas, 1, value.declared)
                    )
        return found


def matrix(z: Encoded, rows: slice) -> Floats | Sparse:
    """Some rows of Z, in whichever form multiplies faster."""
    part = z.take(rows)
    return part.dense().T if z.width < 12 * (1 + len(z.numeric) + len(z.slots)) else part.sparse()
