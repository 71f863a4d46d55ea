"""The design of the random effects: each group's levels, and the columns that vary between them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers
from glmkit.design import limits
from glmkit.design.column_summary import ColumnSummary
from glmkit.design.columns import Labels
from glmkit.design.design import Design
from glmkit.design.evaluate import Evaluator
from glmkit.design.factors import categorical
from glmkit.design.formula import RandomTerm, Term
from glmkit.design.matrix import GroupedRows, RawMatrix
from glmkit.design.spellings import positions
from glmkit.design.transform_state import TransformFitter
from glmkit.errors import InputError, shown
from glmkit.execution.base import Partitioned

_TABLE = 1 << 22  # possible keys, up to which a table finds them faster than a search


@dataclass(frozen=True, eq=False)
class Grouping:
    """A factor, or the combinations of several that occur."""

    variables: Term
    levels: tuple[pd.Index, ...]  # of each variable
    keys: Integers  # of the combinations, ascending, with the first variable varying slowest

    @classmethod
    def learn(
        cls, variables: Term, fitter: TransformFitter
    ) -> tuple[Grouping, Partitioned[Integers]]:
        """Return the grouping, and the level of each row."""
        fitter.learn(variables)
        labels = fitter.map(partial(_labels, variables)).cached()
        names = [variable.text for variable in variables]
        summaries = labels.sum(lambda part: tuple(map(ColumnSummary.of, names, part)))
        values: list[Any] = [summary.value for summary in summaries]
        levels = tuple(x.levels if x.declared else x.levels.sort_values() for x in values)
        grouping = cls(variables, levels, np.arange(len(levels[0])))
        if (possible := math.prod(map(len, levels))) >= 1 << 62:
            raise InputError(
                f"The group {shown(grouping.name)} has too many possible levels. Make one column "
                "that names each combination."
            )
        keys = labels.map(grouping._keys_of).cached()
        if len(variables) > 1:
            found = keys.reduce(partial(distinct, possible=possible), np.union1d)
            grouping = replace(grouping, keys=found)
        return grouping, keys.map(grouping._codes_of)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def name(self) -> str:
        return ":".join(variable.text for variable in self.variables)

    @cached_property
    def labels(self) -> pd.Index:
        """The levels as users see them. Those of several variables are joined by colons."""
        if len(self.levels) == 1:
            return self.levels[0].rename(self.name)
        codes = np.unravel_index(self.keys, tuple(map(len, self.levels)))
        parts = (np.array([*map(str, x)])[at] for x, at in zip(self.levels, codes, strict=True))
        return pd.Index([*map(":".join, zip(*parts, strict=True))], name=self.name)

    def codes(self, evaluator: Evaluator) -> Integers:
        """Return each row's level, or -1 for a new one."""
        return self._codes_of(self._keys_of(_labels(self.variables, evaluator)))

    def _keys_of(self, labels: Sequence[Labels]) -> Integers:
        keys: Any = None
        for x, levels in zip(labels, self.levels, strict=True):
            same = x.levels.dtype == levels.dtype != object
            table = levels.get_indexer(x.levels) if same else np.full(len(x.levels), -1)
            if (missing := table < 0).any():
                table[missing] = positions(x.levels[missing].tolist(), levels.tolist())
            codes = table[x.codes]
            if keys is not None:
                keys = keys * len(levels) + codes
                keys[codes < 0] = -1
            keys = codes if keys is None else keys
        return keys

    def _codes_of(self, keys: Integers) -> Integers:
        if len(self.levels) == 1:
            return keys.astype(np.int32)
        return found_among(self.keys, keys)


class VaryingColumns(NamedTuple):
    """One random term: some columns whose coefficients vary between the levels of a group."""

    formula: str  # "mean", "zeros" or "dispersion"
    design: Design
    group: int
    correlated: bool


@dataclass(frozen=True, eq=False)
class RandomDesign:
    groupings: tuple[Grouping, ...]
    terms: tuple[VaryingColumns, ...]

    @classmethod
    def learn(
        cls, terms: Mapping[str, Sequence[RandomTerm]], fitter: TransformFitter
    ) -> tuple[RandomDesign, Partitioned[GroupedRows]]:
        """Return the design of the random terms of each formula, and its Z."""
        numbers: dict[frozenset[Any], int] = {}
        groupings, varying = [], []
        parts: Partitioned[list[Any]] = fitter.map(lambda _: [])
        slopes = parts
        for formula, term in ((name, term) for name in terms for term in terms[name]):
            if (key := frozenset(term.group)) not in numbers:
                numbers[key], (grouping, codes) = len(numbers), Grouping.learn(term.group, fitter)
                groupings.append(grouping)
                parts = parts.zip(codes, lambda earlier, codes: [*earlier, codes])
            design, raw = Design.learn(term.terms, fitter)
            if len(design.names) > limits.RANDOM_COLUMNS:
                raise InputError(
                    f"{len(design.names):,} effects would vary within each level of "
                    f"{shown(groupings[numbers[key]].name)}; the limit is {limits.RANDOM_COLUMNS}. "
                    "For a factor f with many levels, write (1 | group / f)."
                )
            if not term.correlated:  # it is at x = 0 that the intercept is independent of the slope
                design = replace(design, shift=0 * design.shift)
                raw = raw.map(lambda raw: replace(raw, shift=0 * raw.shift))
            varying.append(VaryingColumns(formula, design, numbers[key], term.correlated))
            slopes = slopes.zip(raw.map(partial(slope_columns, design)), lambda a, b: [*a, b])
        return cls(tuple(groupings), tuple(varying)), parts.zip(slopes, _grouped_rows)

    def encode(self, evaluator: Evaluator) -> GroupedRows:
        """Return Z for any rows."""
        slopes = [
            slope_columns(term.design, term.design.encode(evaluator)[0]) for term in self.terms
        ]
        return _grouped_rows([grouping.codes(evaluator) for grouping in self.groupings], slopes)


def distinct(keys: Integers, possible: int) -> Integers:
    """Return in order the keys that occur, which lie from 0 to below `possible`."""
    if possible <= _TABLE:
        occurs = np.zeros(possible, bool)
        occurs[keys] = True
        return np.flatnonzero(occurs)
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=-1) > 0]


def found_among(known: Integers, keys: Integers) -> Integers:
    """Return each key's position among the known ones, which ascend, or else -1."""
    if known[-1] < min(_TABLE, 8 * len(keys)):
        table = np.full(known[-1] + 3, -1, np.int32)
        table[known + 1] = np.arange(len(known))
        return table.take(keys + 1, mode="clip")
    return pd.Index(known).get_indexer(pd.Index(keys)).astype(np.int32)


def _labels(variables: Term, evaluator: Evaluator) -> list[Labels]:
    found = []
    for variable in variables:
        try:
            found.append(categorical(evaluator.value(variable)).labels)
        except ValueError as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"{shown(variable.text)} has several columns, and so cannot group the rows. Name "
                "one column after the bar."
            ) from None
    return found


def slope_columns(design: Design, raw: RawMatrix) -> Floats:
    """Return a term's columns but for its intercept, in working units."""
    if not design.variables:
        return np.empty((0, len(raw)))
    return (design.coding().T @ raw.dense())[design.intercept :]


def _grouped_rows(codes: list[Integers], slopes: list[Floats]) -> GroupedRows:
    return GroupedRows(np.array(codes), np.vstack(slopes))
