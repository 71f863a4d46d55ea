"""A design: what a formula has learnt from its data, and the encoding of any rows by it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, count, starmap
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats, Integers, Sparse, unit_scale
from glmkit.design import limits
from glmkit.design.absorbed import Absorbed
from glmkit.design.column_summary import ColumnSummary
from glmkit.design.columns import Columns, Labels, Numbers
from glmkit.design.contrast_coding import coded_terms
from glmkit.design.evaluate import Evaluator, State, Value
from glmkit.design.expression import Expression
from glmkit.design.factors import Categorical, Factor, categorical, refuse_numbers_as_text
from glmkit.design.formula import Term
from glmkit.design.layout import ColumnBlock, Key, Stored, lay_out
from glmkit.design.matrix import AbsorbedFactor, RawMatrix
from glmkit.design.regrouping import short_name
from glmkit.design.smooth_terms import is_smooth
from glmkit.design.smooths import Smooth
from glmkit.design.splines import Splines
from glmkit.design.term_factors import as_written, learn_factors, spanning_variables, variables_of
from glmkit.design.transform_state import TransformFitter, planned_basis
from glmkit.design.transforms import Basis
from glmkit.errors import InputError, counted
from glmkit.execution.base import Partitioned
from glmkit.execution.values import Extent

ABSORBED_LEVELS = 250
CROSSED_WORK = 2e7  # multiplications to eliminate the largest factor from the others densely
_FEW_COLUMNS = 40


class _Evaluated(NamedTuple):
    values: dict[str, Value]
    data: Columns


class _Filled(NamedTuple):
    stored: list[Stored]
    rows: int
    curves: list[Floats]  # the variable of each of the design's `curves`


@dataclass(frozen=True, eq=False)
class Design:
    """The columns of X. The solver sees each in working units: (value - shift) * scale."""

    variables: tuple[Expression, ...]
    factors: dict[str, Factor]
    column_blocks: tuple[ColumnBlock, ...]
    names: tuple[str, ...]
    owners: tuple[Term, ...]  # the term of each column
    intercept: bool
    shift: Floats
    scale: Floats
    smooths: dict[Term, Smooth]

    @classmethod
    def learn(
        cls, terms: Sequence[Term], fitter: TransformFitter
    ) -> tuple[Design, Partitioned[RawMatrix]]:
        """Fit the transforms and factors of some terms, and return the design with its R."""
        variables = variables_of(terms)
        fitter.learn(variables)
        evaluated = fitter.map(partial(_evaluated, variables)).cached()
        values = _summarized(variables, evaluated, fitter.numbers)
        for name, value in values.items():
            if isinstance(value, Labels) and not value.declared:
                refuse_numbers_as_text(name, value.levels, evaluated.map(partial(_labels, name)))
        plain = cls._unscaled(terms, values, learn_factors(terms, values, fitter.count))
        filled = evaluated.map(partial(plain._filled, _computed(variables, values))).cached()
        if plain._stores_as_given(values):  # the summaries then have the ranges, and spare a pass
            design = plain._scaled(_extents(plain._fill(values, Columns.none())))
        else:
            design = plain._scaled(filled.sum(_extents))
        return design, filled.map(design._assemble)

    def _stores_as_given(self, values: Mapping[str, Value]) -> bool:
        """Tell whether each column that R stores is the value of one variable."""
        blocks = self.column_blocks
        plain = all(len(s.keys) <= 1 and (s.slotted or not s.codings) for s in blocks)
        return plain and not any(isinstance(value, Basis) for value in values.values())

    @classmethod
    def planned(cls, terms: Sequence[Term], fitter: TransformFitter) -> Design:
        """Lay a design out without making its bases, so as to refuse it if it is past a limit."""
        variables = variables_of(terms)
        values: dict[str, Value] = {v.text: b for v in variables if (b := planned_basis(v))}
        others = [v for v in variables if v.text not in values]
        fitter.learn(others)
        summaries = fitter.map(
            lambda rows: tuple(ColumnSummary.of(v.text, rows.value(v)) for v in others)
        )
        values |= {summary.name: summary.value for summary in summaries.sum(tuple)}
        design = cls._unscaled(terms, values, learn_factors(terms, values, fitter.count))
        columns = _computed(variables, values) + sum(s.computed for s in design.column_blocks)
        _check_memory(columns, fitter.parts.reduce(lambda part: len(part[0]), max))
        return design

    def _filled(self, computed: int, part: _Evaluated) -> _Filled:
        rows = len(part.data)
        _check_memory(computed + sum(block.computed for block in self.column_blocks), rows)
        return self._fill(part.values, part.data)

    def _fill(self, values: Mapping[str, Any], data: Columns) -> _Filled:
        codes = {k: f.codes(categorical(values[k]).labels, data) for k, f in self.factors.items()}
        numbers: dict[Key, Numbers] = {}
        curves = []
        for name, value in values.items():
            if smooth := self.curves.get(name):  # whose columns need only a size
                sizes = (Numbers(np.empty(0), -size, size) for size in smooth.curves.reach)
                numbers.update(zip(((name, k) for k in value.columns), sizes, strict=True))
                curves.append(smooth.margins[0].wrapped(*value.columns.x))
            elif isinstance(value, Basis):
                numbers.update({(name, k): Numbers.of(x) for k, x in value.columns.items()})
            elif isinstance(value, Numbers):
                numbers[name, None] = value
        stored = [stored for block in self.column_blocks for stored in block.fill(numbers, codes)]
        return _Filled(stored, len(data), curves)

    def _scaled(self, extents: Sequence[Extent]) -> Design:
        """Return the design with a shift and scale that suit the range of each stored value."""
        shift, reach = self.shift.copy(), self.scale.copy()
        stored = [(block, at) for block in self.column_blocks for at in block.stored_positions]
        for (block, positions), x in zip(stored, extents, strict=True):
            if x != Extent():
                # Towards zero only: that removes a large offset and never costs a digit.
                shifted = self.intercept and not block.slotted
                origin = min(max(0.0, x.low), x.high) if shifted else 0.0
                if origin and x.low < x.high and self._joins_columns(positions[0]):
                    step = 1 / (16 * unit_scale(x.high - x.low))
                    origin = float(np.trunc(origin / step) * step)
                shift[positions], reach[positions] = origin, max(x.high - origin, origin - x.low)
        return replace(self, shift=shift, scale=unit_scale(reach))

    def _joins_columns(self, position: int) -> bool:
        """Tell whether an extreme of this column, once saved, would pair up one row's values."""
        return len({name for variable in self.owners[position] for name in variable.columns}) > 1

    @classmethod
    def from_state(
        cls, terms: Sequence[Term], levels: Mapping[str, pd.Index], state: State
    ) -> Design:
        """Rebuild a design from saved levels and transforms, without its shift or scale."""
        evaluator = Evaluator(Columns.none(), state)
        values = {
            v.text: evaluator.without_rows(v, levels.get(v.text)) for v in variables_of(terms)
        }
        factors = {
            name: Factor.of(as_written(name, terms), levels[name], categorical(value))
            for name, value in values.items()
            if isinstance(value, Labels | Categorical)
        }
        return cls._unscaled(terms, values, factors)

    @classmethod
    def _unscaled(
        cls, terms: Sequence[Term], values: Mapping[str, Value], factors: dict[str, Factor]
    ) -> Design:
        short = {v.text: name for v in variables_of(terms) if (name := short_name(v))}
        factors = {k: replace(f, short_name=short.get(k, "")) for k, f in factors.items()}
        spanning = spanning_variables(values, factors)
        names, owners, column_blocks = lay_out(coded_terms(terms, spanning), values, factors)
        columns = tuple(column_blocks), tuple(names), tuple(owners)
        shift, scale = np.zeros(len(names)), np.ones(len(names))
        bases: Any = values
        smooths = {term: bases[term[0].text].smooth for term in terms if is_smooth(term)}
        return cls(variables_of(terms), factors, *columns, () in terms, shift, scale, smooths)

    def encode(self, evaluator: Evaluator) -> tuple[RawMatrix, dict[str, int]]:
        """Return R for any rows, and for each B-spline the number of rows extrapolated to."""
        values = {variable.text: evaluator.value(variable) for variable in self.variables}
        for variable in self.variables:
            if isinstance(values[variable.text], Labels) and variable.text not in self.factors:
                values[variable.text] = evaluator.numbers(variable, "predictor")
        outside = {k: v.outside for k, v in values.items() if isinstance(v, Basis) and v.outside}
        return self._assemble(self._fill(values, evaluator.data)), outside

    def no_rows(self) -> RawMatrix:
        """Return R with its columns but no rows."""
        none = np.empty(0, int)
        numbers = {
            key: Numbers.of(np.empty(0)) for block in self.column_blocks for key in block.keys
        }
        codes = dict.fromkeys(self.factors, none)
        stored = [x for block in self.column_blocks for x in block.fill(numbers, codes)]
        return self._assemble(_Filled(stored, 0, [np.empty(0)] * len(self.curves)))

    def coding(self) -> Sparse:
        """Return C in X = R C, where R lists the constant, the numeric columns, then the slots."""
        slotted = [block for block in self.column_blocks if block.slotted]
        plain = [0] if self.intercept else []
        numeric = (block for block in self.column_blocks if not block.slotted)
        in_order = sorted(numeric, key=lambda block: block.name in self.curves)
        plain += [j for block in in_order for j in block.positions]
        values = [np.ones(len(plain)), *(s.matrix.data for s in slotted)]
        targets = [np.array(plain, int), *(s.positions[s.matrix.indices] for s in slotted)]
        counts = [[0] if self.intercept else [0, 0], [1] * len(plain)]
        starts = np.concatenate([*counts, *(np.diff(s.matrix.indptr) for s in slotted)]).cumsum()
        parts = (np.concatenate(values), np.concatenate(targets), starts.astype(int))
        return sparse.csr_array(parts, shape=(len(starts) - 1, len(self.names)))

    def to_original(self, working: Floats) -> Floats:
        """Convert coefficients, along the first axis, from working units to the data's units."""
        original = (working.T * self.scale).T
        if self.intercept:
            shifted = np.flatnonzero(self.shift)
            original[0] -= self.shift[shifted] @ original[shifted]
        return original

    def original(self) -> Sparse:
        """Return the matrix that `to_original` applies."""
        every, shifted = np.arange(len(self.names)), np.flatnonzero(self.shift)
        values = np.append(self.scale, -(self.shift * self.scale)[shifted])
        places = np.append(every, 0 * shifted), np.append(every, shifted)
        return sparse.csr_array((values, places), shape=(len(every), len(every)))

    @property
    def absorbed_blocks(self) -> tuple[ColumnBlock, ...]:
        return self.column_blocks[: sum(isinstance(v, Absorbed) for v in self.variables)]

    @property
    def hidden(self) -> int:
        """The number of leading columns that absorbed factors take, with the intercept."""
        blocks = self.absorbed_blocks
        return int(blocks[-1].positions[-1]) + 1 if blocks else 0

    @cached_property
    def curves(self) -> dict[str, Smooth]:
        """The smooths of one variable with no `by`, whose columns R does not write out."""
        return {t[0].text: s for t, s in self.smooths.items() if len(t) == len(s.margins) == 1}

    @cached_property
    def _curve_columns(self) -> list[Integers]:
        blocks = self.column_blocks
        return [np.hstack([b.positions for b in blocks if b.name == name]) for name in self.curves]

    @property
    def plain(self) -> int:
        """The number of columns that come before any smooth's."""
        return self.owners.index(next(iter(self.smooths))) if self.smooths else len(self.owners)

    @property
    def absorbable(self) -> ColumnBlock | None:
        """The term with the most levels, if it has many and its part of X'WX is diagonal."""
        large = [
            s for s in self.column_blocks if len(s.positions) >= ABSORBED_LEVELS and s.diagonal
        ]
        return max((s for s in large if s.slotted), key=lambda s: len(s.positions), default=None)

    @property
    def crossed(self) -> tuple[ColumnBlock, ...]:
        """The factors, with the largest, that are best solved for by conjugate gradients.

        They are the absorbed factors, or else the two largest plain ones.
        """
        if not (largest := self.absorbable):
            return ()
        if self.absorbed_blocks:
            few = max(ABSORBED_LEVELS // 10, 2)  # columns, which cost less as dense ones
            found = [block for block in self.absorbed_blocks if len(block.positions) > few]
        else:
            large = [s for s in self.column_blocks if len(s.positions) >= ABSORBED_LEVELS]
            large = [s for s in large if s.diagonal and not s.keys and (s.matrix.data == 1).all()]
            two = sorted(large, key=lambda s: -len(s.positions))[:2]
            found = [block for block in large if block in two]
        others = sum(len(block.positions) for block in found if block is not largest)
        worthwhile = largest in found and len(largest.positions) * others**2 > CROSSED_WORK
        return tuple(found) if worthwhile else ()

    def place_of(self, block: ColumnBlock) -> AbsorbedFactor:
        """Return where a term that is stored by slots lies in R."""
        slotted = [s for s in self.column_blocks if s.slotted]
        number = slotted.index(block)
        start = 1 + sum(len(s.positions) for s in self.column_blocks if not s.slotted)
        start += sum(s.matrix.shape[0] for s in slotted[:number])
        return AbsorbedFactor(number, slice(start, start + block.matrix.shape[0]))

    def _assemble(self, filled: _Filled) -> RawMatrix:
        stored, rows, curves = filled
        numeric = {at[0]: x.values for at, slots, x in stored if slots is None and x is not None}
        leading, splines = 1 + len(numeric), None
        if curves:
            pairs = zip(self.curves.values(), self._curve_columns, strict=True)
            splines = Splines.of([s.curves.times(self.scale[at]) for s, at in pairs], curves)
            for j in np.concatenate(self._curve_columns):
                del numeric[j]
        slotted = [(at[0], slots, x) for at, slots, x in stored if slots is not None]
        sizes = [block.matrix.shape[0] for block in self.column_blocks if block.slotted]
        starts = [*accumulate(sizes, initial=leading)]
        slots = np.empty((len(slotted), rows), np.uint32)
        for row, start, (_, local, _) in zip(slots, starts, slotted, strict=False):
            np.add(local, start, out=row, dtype=np.uint32, casting="unsafe")
        multipliers = [x.values * self.scale[j] for j, _, x in slotted if x is not None]
        numbers, places = count(), np.array(list(numeric), int)
        return RawMatrix(
            starts[-1],
            list(numeric.values()),
            self.shift[places],
            self.scale[places],
            slots,
            np.array(multipliers).reshape(len(multipliers), rows),
            np.array([-1 if x is None else next(numbers) for _, _, x in slotted], np.int64),
            splines=splines,
        )


def computes_much(terms: Sequence[Term]) -> bool:
    """Tell whether the terms compute so many columns that they are worth counting beforehand."""
    bases = (planned_basis(variable) for variable in variables_of(terms) if not variable.is_column)
    return sum(len(basis.columns) if basis else 1 for basis in bases) > _FEW_COLUMNS


def _evaluated(variables: Sequence[Expression], evaluator: Evaluator) -> _Evaluated:
    values: dict[str, Value] = {}
    computed = 0
    for variable in variables:
        values[variable.text] = evaluator.value(variable)
        computed += _computed([variable], values)
        _check_memory(computed, len(evaluator.data))
    return _Evaluated(values, evaluator.data)


def _summarized(
    variables: Sequence[Expression], parts: Partitioned[_Evaluated], known: Mapping[str, Numbers]
) -> dict[str, Value]:
    """Return each variable's levels or range, with no pass if all are columns that are `known`."""
    plain = [v for v in variables if type(v) is Expression and v.is_column]
    found: dict[str, Value] = {
        v.text: x for v in plain if (x := known.get(v.columns[0])) and x.finite
    }
    if len(found) == len(variables):
        return found
    summaries = parts.sum(lambda part: tuple(starmap(ColumnSummary.of, part.values.items())))
    return {summary.name: summary.value for summary in summaries}


def _computed(variables: Sequence[Expression], values: Mapping[str, Value]) -> int:
    made = (values[variable.text] for variable in variables if not variable.is_column)
    return sum(_stored_columns(x) if isinstance(x, Basis) else isinstance(x, Numbers) for x in made)


def _stored_columns(basis: Basis) -> int:
    return 1 if basis.smooth and len(basis.smooth.margins) == 1 else len(basis.columns)


def _labels(name: str, part: _Evaluated) -> tuple[Labels, Columns]:
    return categorical(part.values[name]).labels, part.data


def _extents(filled: _Filled) -> tuple[Extent, ...]:
    return tuple(Extent() if x is None else Extent(x.low, x.high) for _, _, x in filled.stored)


def _check_memory(columns: int, rows: int) -> None:
    if columns * rows > limits.COMPUTED_VALUES:
        raise InputError(
            f"The formula computes {columns:,} columns of {counted(rows)}, past the limit of "
            f"{limits.COMPUTED_VALUES:,} values. Ask for fewer interactions or smaller splines."
        )
