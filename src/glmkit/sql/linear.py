"""Linear predictors in SQL."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.design import Design
from glmkit.design.layout import ColumnBlock
from glmkit.design.transforms import Basis
from glmkit.sql.expression import NULL, Value, as_number, total
from glmkit.sql.splines import Piecewise, Tensor
from glmkit.sql.variables import Variables, by_level

_CANCELS = 1e3  # a column's shift adds more than this to the intercept, and so is kept in its term


@dataclass(frozen=True, eq=False)
class Product:
    """The product X b of a design and some coefficients, which are in the data's units."""

    variables: Variables
    design: Design
    b: Floats
    rounding: float = 0.0  # if given, smaller values are left out, and a new level adds 0

    def value(self, between: str = " + ") -> Value:
        """Return it with each column shifted, as it is in working units."""
        design, b = self.design, self.b
        constant = b[0] * design.intercept - b @ np.where(self._shifted, 0, design.shift)
        terms = [0.0 if abs(constant) <= self.rounding else constant]
        for _, blocks in groupby(design.column_blocks, self._family):
            terms.append(self._term([*blocks]))
        return total(terms, between)

    @cached_property
    def _values(self) -> dict[str, Callable[[], Value]]:
        return {v.text: lambda v=v: self.variables[v] for v in self.design.variables}  # type: ignore[misc]

    @cached_property
    def _shifted(self) -> Floats:
        found = np.zeros(len(self.b), bool)
        for block in self.design.column_blocks:
            if abs(self.b[j := block.positions[0]] * self.design.shift[j]) > _CANCELS:
                found[j] = not (block.codings or self._spline(block))
        return found

    def _spline(self, block: ColumnBlock) -> str | None:
        """Name the block's first variable that is a spline."""
        bases = (name for name, k in block.keys if k is not None)
        return next((k for k in bases if isinstance(self._values[k](), Piecewise | Tensor)), None)

    def _family(self, block: ColumnBlock) -> object:
        """Return what the blocks that differ only in the column of a spline have in common."""
        spline = self._spline(block)
        return (id(block.codings), [k for k in block.keys if k[0] != spline]) if spline else block

    def _term(self, blocks: Sequence[ColumnBlock]) -> Value:
        first, spline = blocks[0], self._spline(blocks[0])
        by_slot = np.column_stack([self._by_slot(block) for block in blocks])
        if not (first.codings or by_slot.any()):
            return 0.0
        numbers = math.prod(self._column(*key) for key in first.keys if key[0] != spline)
        if self._shifted[j := first.positions[0]]:
            numbers = numbers - self.design.shift[j]
        if not spline:
            return (
                self._by_cell(first, [*first.codings], 0, lambda slot: by_slot[slot, 0]) * numbers
            )
        basis = self._values[spline]()
        weights = np.zeros((len(by_slot), len(basis.labels)))
        weights[:, [basis.labels.index(dict(block.keys)[spline]) for block in blocks]] = by_slot
        cells = self._by_cell(first, [*first.codings], 0, lambda slot: basis.times(weights[slot]))
        return cells * numbers

    def _by_slot(self, block: ColumnBlock) -> Floats:
        """Return the block's coefficient in each slot. Slot 0 is that of the reference levels."""
        b, scale = self.b[block.positions], self.design.scale[block.positions].min()
        found = block.matrix @ b if block.codings else np.append(0, b)
        return np.where(np.abs(found) <= self.rounding * scale, 0, found)

    def _by_cell(
        self, block: ColumnBlock, names: list[str], cell: float, result: Callable[[int], Value]
    ) -> Value:
        """Choose a result by some factors, given the cell of the later ones or -inf for none."""
        if not names:
            return result(int(max(cell + 1, 0)))
        *earlier, name = names
        coding, factor = block.codings[name], self.design.factors[name]
        cells = np.where(coding.row_of_level < 0, -np.inf, coding.row_of_level)
        cells = cells + cell * max(coding.matrix.shape[0], 1)
        results = [self._by_cell(block, earlier, each, result) for each in cells.tolist()]
        otherwise = results.pop() if coding.averaged else 0.0 if self.rounding else NULL
        return by_level(self._values[name](), factor.levels.tolist(), results, otherwise)

    def _column(self, name: str, k: int | None) -> Value:
        value = self._values[name]()
        if k is None:
            return as_number(value)
        if isinstance(value, Basis):
            return value.columns[k]
        return value.times(1.0 * (np.array(value.labels) == k))


def fixed_part(variables: Variables, k: int) -> list[Value]:
    """Return what the coefficients and the offsets add to a predictor."""
    estimate = variables.estimate
    predictors, spec = estimate.predictors, estimate.spec
    design = predictors.designs[predictors.roles[k].formula]
    b = estimate.solution.coefficients[predictors.parts[k]] * design.scale
    offsets = [*spec.offsets_by_predictor, *[()] * (k + 1)][k]
    if k or not (curve := spec.curve):
        found = [as_number(variables[offset]) for offset in offsets]
        return [Product(variables, design, b).value("\n  + ") if len(b) else 0.0, *found]
    # The fit is a tangent plane, which is the curve itself but for what lies far from its point.
    at, theta = [design.owners.index((term,)) for term in curve.terms], curve.point(estimate.state)
    assert theta is not None
    theta = np.where(np.isclose(b[at], theta, 1e-5, 0), b[at], theta)
    b[at] -= theta
    found = [variables.curve(curve, theta), -theta @ design.shift[at]]
    found += [as_number(variables[offset]) for offset in spec.offsets]
    return [Product(variables, design, b).value("\n  + "), *found]
