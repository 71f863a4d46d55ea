"""The layout of a formula's terms as named columns, grouped by how they will be stored."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, reduce
from itertools import accumulate, product
from operator import mul
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from glmkit.arrays import Integers, Sparse
from glmkit.design import limits
from glmkit.design.absorbed import is_absorbed
from glmkit.design.columns import Numbers
from glmkit.design.contrast_coding import CodedTerm
from glmkit.design.evaluate import Value
from glmkit.design.factors import Coding, Factor
from glmkit.design.formula import Term
from glmkit.design.transforms import Basis
from glmkit.errors import InputError, shown

_NARROW = 2  # BLAS handles this many columns of a factor faster than a scatter by slot does

Key: TypeAlias = tuple[str, int | None]  # a numeric variable, and which column if it is a basis


class _Size(NamedTuple):
    coefficients: int
    slots: int


class Stored(NamedTuple):
    """The raw values behind some coefficients: numbers, slots, or slots with a number each."""

    positions: Integers
    slots: Integers | None
    numbers: Numbers | None


@dataclass(frozen=True, eq=False)
class ColumnBlock:
    """One product of numeric columns, times all the coded columns of some factors."""

    name: str
    keys: tuple[Key, ...]
    codings: dict[str, Coding]
    matrix: Sparse  # the coded columns by slot; slot 0 gathers the cells that are all zeros
    positions: Integers  # of those columns among the coefficients

    @property
    def slotted(self) -> bool:
        return len(self.positions) > _NARROW

    @property
    def diagonal(self) -> bool:
        return all(coding.diagonal for coding in self.codings.values())

    def has_slots_of(self, other: ColumnBlock) -> bool:
        """Tell whether two blocks put every row in the same slot, with the same value."""
        ours, theirs = ([(k, c.names) for k, c in s.codings.items()] for s in (self, other))
        return (self.keys, ours) == (other.keys, theirs)

    @property
    def computed(self) -> int:
        """The number of new columns of floats that the block stores."""
        if self.slotted:
            return int(bool(self.keys))
        return len(self.positions) if self.codings or len(self.keys) > 1 else 0

    @property
    def stored_positions(self) -> list[Integers]:
        """The positions among the coefficients of each value that `fill` returns."""
        return [self.positions] if self.slotted else list(self.positions[:, None])

    def fill(self, numbers: Mapping[Key, Numbers], codes: Mapping[str, Integers]) -> list[Stored]:
        number = self._product(numbers)
        if not self.codings:
            return [Stored(self.positions, None, number)]
        slots = self._slots(codes)
        if self.slotted:
            return [Stored(self.positions, slots, number)]
        multiplier = 1.0 if number is None else number.values
        return [
            Stored(self.positions[j : j + 1], None, Numbers.of(by_slot[slots] * multiplier))
            for j, by_slot in enumerate(self.matrix.toarray().T)
        ]

    def _product(self, numbers: Mapping[Key, Numbers]) -> Numbers | None:
        if len(self.keys) <= 1:
            return numbers[self.keys[0]] if self.keys else None
        with np.errstate(all="ignore"):
            result = Numbers.of(reduce(np.multiply, (numbers[key].values for key in self.keys)))
        if not result.finite:
            raise InputError(f"The product {shown(self.name)} overflows. Rescale its columns.")
        return result

    def _slots(self, codes: Mapping[str, Integers]) -> Integers:
        (name, first), *others = self.codings.items()
        slots, cells, table = codes[name], first.matrix.shape[0], first.row_of_level + 1
        if others or (table != np.arange(len(table))).any():  # not the usual treatment coding
            slots = table[slots]
        for name, coding in others:
            row = coding.row_of_level[codes[name]]
            slots = np.where((slots > 0) & (row >= 0), slots + cells * row, 0)
            cells *= coding.matrix.shape[0]
        return slots


def lay_out(
    coded_terms: Iterable[tuple[Term, CodedTerm]],
    values: Mapping[str, Value],
    factors: Mapping[str, Factor],
) -> tuple[list[str], list[Term], list[ColumnBlock]]:
    """Return each column's name and term, first variable fastest, and the column blocks."""
    coding = cache(lambda name, reduced: factors[name].coding(reduced))
    names: list[str] = []
    owners: list[Term] = []
    column_blocks: list[ColumnBlock] = []
    slots, absorbed = 0, _Size(0, 0)  # the largest term that can be absorbed as fixed effects
    after_bar = _Size(0, 0)
    for term, coded in coded_terms:
        name = term[0].text if len(term) == 1 else None
        if (
            name and name not in factors and isinstance(values.get(name), Numbers)
        ):  # the commonest term
            column_blocks.append(
                ColumnBlock(name, ((name, None),), {}, None, np.array([len(names)]))
            )
            names.append(name)
            owners.append(term)
            slots += 1
            total = _Size(len(names) - after_bar.coefficients, slots - after_bar.slots)
            _check_width(name, total, absorbed)
            continue
        codings = {
            v.text: factors[v.text].unnamed_coding()
            if is_absorbed(term)
            else coding(v.text, reduced)
            for v, reduced in coded
            if v.text in factors
        }
        keys = {v.text: _keys(v.text, values[v.text], reduced) for v, reduced in coded}
        labels = {
            name: codings[name].names if name in codings else list(map(_label, keys[name]))
            for name in keys
        }
        widths = {name: len(columns) for name, columns in labels.items()}
        numeric = {name: keys[name] for name in keys if name not in codings}
        cells = math.prod(c.matrix.shape[0] for c in codings.values())
        slots += cells * math.prod(map(len, numeric.values()))
        count = math.prod(widths.values())
        single = all(len(columns) == 1 for columns in numeric.values())
        diagonal = single and all(c.diagonal for c in codings.values())
        if diagonal and count > max(1, absorbed.coefficients) and cells <= limits.LEVELS:
            absorbed = _Size(count, cells)
        if is_absorbed(term):  # how many of these can be afforded depends on the family
            after_bar, absorbed = _Size(len(names) + count, slots), _Size(0, 0)
        total = _Size(len(names) + count - after_bar.coefficients, slots - after_bar.slots)
        _check_width(":".join(keys), total, absorbed)
        if coded:
            column_blocks += _column_blocks(widths, numeric, codings, len(names))
        names += _names(list(labels.values()))
        owners += [term] * (len(names) - len(owners))
    return names, owners, column_blocks


def _names(labels: list[list[str]]) -> list[str]:
    if len(labels) == 1:
        return labels[0]
    return [":".join(reversed(parts)) or "Intercept" for parts in product(*reversed(labels))]


def _column_blocks(
    widths: dict[str, int], numeric: dict[str, list[Key]], codings: dict[str, Coding], first: int
) -> Iterator[ColumnBlock]:
    stride = dict(zip(widths, accumulate(widths.values(), mul, initial=1), strict=False))
    offsets = np.array([first])
    for name in codings:
        offsets = np.add.outer(stride[name] * np.arange(widths[name]), offsets).ravel()
    matrix = _by_slot(list(codings.values())) if codings else None
    for choice in product(*map(enumerate, numeric.values())):
        positions = offsets + sum(k * stride[name] for k, (name, _) in choice)
        yield ColumnBlock(
            ":".join(widths), tuple(key for _, key in choice), codings, matrix, positions
        )


def _by_slot(codings: list[Coding]) -> Sparse:
    """Return the products of the factors' coded columns in each cell, after a row of zeros."""
    if all(c.diagonal and c.matrix.data.tolist() == [1] * len(c.names) for c in codings):
        return _identity_by_slot(math.prod(len(c.names) for c in codings))
    matrix = reduce(lambda a, b: sparse.kron(b, a, "csr"), (c.matrix for c in codings))
    parts = (matrix.data, matrix.indices, np.append(0, matrix.indptr))
    return sparse.csr_array(parts, shape=(1 + matrix.shape[0], matrix.shape[1]))


@lru_cache(8)
def _identity_by_slot(count: int) -> Sparse:
    return sparse.eye_array(1 + count, count, k=-1, format="csr")


def _keys(name: str, value: Value, reduced: bool) -> list[Key]:
    if isinstance(value, Basis):
        return [(name, k) for k in value.columns if not (reduced and k == value.redundant)]
    return [(name, None)]


def _label(key: Key) -> str:
    name, column = key
    return name if column is None else f"{name}[{column}]"


def _check_width(term: str, total: _Size, absorbed: _Size) -> None:
    coefficients, slots = total
    others = coefficients - absorbed.coefficients
    if others > limits.COEFFICIENTS or slots - absorbed.slots > 2 * limits.COEFFICIENTS:
        raise InputError(
            f"With {shown(term)} the model has {coefficients:,} coefficients over {slots:,} cells; "
            f"the limits are {limits.COEFFICIENTS:,} and {2 * limits.COEFFICIENTS:,}, beside one "
            f"term of up to {limits.LEVELS:,} levels. Remove that term, or merge levels."
        )
    if absorbed.coefficients * others > limits.BORDER_VALUES:
        raise InputError(
            f"With {shown(term)} the model has a term of {absorbed.coefficients:,} coefficients "
            f"and {others:,} others, whose product is past the limit of {limits.BORDER_VALUES:,}. "
            "Remove terms, or merge levels."
        )
