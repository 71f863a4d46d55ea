"""Factors: their levels, and the contrasts that turn levels into columns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from numbers import Number
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import UNSET, Contrasts, CustomContrasts, TreatmentContrasts
from scipy import sparse

from glmkit.arrays import Integers, Sparse
from glmkit.design import limits
from glmkit.design.columns import Columns, Labels, Numbers
from glmkit.design.spellings import positions
from glmkit.errors import InputError, listed, shown
from glmkit.execution.base import Partitioned

Monotone: TypeAlias = Literal["increasing", "decreasing"]

OTHER, MISSING = "(other)", "(missing)"  # the levels that C's lump and missing make

_NUMERAL = re.compile(
    "\\s*[-+\u2212(]?" r"[$€£¥]?\s?-?\.?\d[\d.,'\s]*([eE][-+]?\d+)?\s?[%$€£)]?\s*"
)


@dataclass(frozen=True, eq=False)
class Categorical:
    """A column marked as a factor by C(...), with any contrasts and levels stated there."""

    labels: Labels
    contrasts: Any = None
    levels: Sequence[object] | None = None
    monotone: Monotone | None = None


def categorical(
    data: object, contrasts: Any = None, *, levels: Sequence[object] | None = None
) -> Categorical:
    """Return a column as a factor. One that is a factor already is returned as it is."""
    if isinstance(data, Categorical):
        return data
    if isinstance(data, Numbers):
        codes, values = pd.factorize(data.values if data.exact is None else data.exact)
        data = Labels(codes, pd.Index(values), declared=False)
    if not isinstance(data, Labels):
        raise ValueError("its first argument must be a column")
    if levels is not None and (not isinstance(levels, list) or len(set(levels)) < len(levels)):
        raise ValueError("levels must be a list with no repeats")
    if isinstance(contrasts, list | dict):
        contrasts = CustomContrasts(contrasts)
    elif callable(contrasts):
        contrasts = contrasts()
    if contrasts is not None and not isinstance(contrasts, Contrasts):
        raise ValueError("its second argument must be a contrast, such as contr.treatment('b')")
    return Categorical(data, contrasts, levels)


@dataclass(frozen=True, eq=False)
class Coding:
    """A factor's columns: their names, and their values at each level."""

    names: list[str]
    matrix: Sparse  # one row for each level that is not all zeros
    row_of_level: Integers  # -1 for the others
    averaged: bool = False  # its last row is an average of the others, for levels that are new

    @property
    def diagonal(self) -> bool:
        """Whether the coding is one-hot: a column has one level, and a level one column at most."""
        matrix = self.matrix[:-1] if self.averaged else self.matrix
        columns = matrix.indices
        return len(columns) == matrix.shape[0] and bool((columns[1:] > columns[:-1]).all())


class SingleLevel(InputError):
    def __init__(self, name: str, level: object) -> None:
        super().__init__(
            f"{shown(name)} has the single level {shown(level)} in the rows used, so it "
            "can explain nothing. Remove it from the formula."
        )
        self.name, self.level = name, level

    def __reduce__(self) -> tuple[object, ...]:
        return SingleLevel, (self.name, self.level)


@dataclass(frozen=True, eq=False)
class Factor:
    name: str
    levels: pd.Index
    contrasts: Any
    monotone: Monotone | None = None  # how its effects must run along the `ranked` levels
    short_name: str = ""  # what its coefficients are named after, if not its name
    takes_new: bool = False  # as one more level after its own, which its codings then have

    @classmethod
    def learn(cls, name: str, value: Categorical, rows: int) -> Factor:
        """Fix the order of a factor's levels, given labels with only the levels that occur."""
        levels = value.labels.levels
        unique = len(levels) == rows > limits.UNIQUE_LEVELS
        if unique or len(levels) > limits.LEVELS:
            limit = limits.UNIQUE_LEVELS if unique else limits.LEVELS
            raise InputError(
                f"{shown(name)} has {len(levels):,} levels in {rows:,} rows, such as "
                f"{listed(levels[:3].tolist())}; the limit is {limit:,}. If it is an identifier, "
                "remove it from the formula; otherwise merge its rare levels."
            )
        if len(levels) == 1:
            raise SingleLevel(name, levels[0])
        if value.levels is not None:
            named = _spelled(value.levels, levels)
            levels = pd.Index([level for level in dict.fromkeys(named) if level in levels])
        elif not value.labels.declared:
            levels = levels.sort_values()
        return cls.of(name, levels, value)

    @classmethod
    def of(cls, name: str, levels: pd.Index, value: Categorical) -> Factor:
        """Return the factor with these levels, and with what its formula says of them."""
        contrasts = value.contrasts or TreatmentContrasts()
        if isinstance(contrasts, TreatmentContrasts) and isinstance(contrasts.base, str | Number):
            contrasts = replace(contrasts, base=_spelled([contrasts.base], levels)[0])
        return cls(name, levels, contrasts, value.monotone)

    @property
    def label(self) -> str:
        """What its coefficients are named after."""
        return self.short_name or self.name

    @property
    def ranked(self) -> Integers:
        """The positions of the levels that have a place in its order, as gaps and lumps do not."""
        return np.flatnonzero([level not in (OTHER, MISSING) for level in self.levels.tolist()])

    def find(self, labels: Labels) -> Integers:
        """Return the position of each row's level, or -1 for one that the factor lacks."""
        if labels.levels is self.levels or _same(labels.levels, self.levels):
            return labels.codes
        given = labels.levels.tolist()
        found: Integers = np.array([self._position.get(level, -1) for level in given], np.int32)
        if found.min(initial=0) < 0:
            found = positions(given, self.levels.tolist())
        return found[labels.codes]

    @cached_property
    def _position(self) -> dict[object, int]:
        return {level: k for k, level in enumerate(self.levels.tolist())}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_position"}

    def codes(self, labels: Labels, data: Columns) -> Integers:
        codes = self.find(labels)
        if self.takes_new:
            return np.where(codes < 0, len(self.levels), codes.astype(np.intp))
        if codes is not labels.codes and (unseen := codes < 0).any():
            raise InputError(
                f"{shown(self.name)} has a level that the model lacks, "
                f"{shown(labels.at(int(unseen.argmax())))}, {data.where(unseen)}. "
                f"Recode those rows as one of {listed(self.levels.tolist())}, or leave them out. "
                'To predict them, give unseen="average" or "nan" (--unseen).'
            )
        return codes

    def coding(self, reduced: bool) -> Coding:
        levels, contrasts = self.levels.tolist(), self.contrasts
        if len(levels) > limits.COEFFICIENTS and not isinstance(contrasts, TreatmentContrasts):
            raise InputError(
                f"{shown(self.name)} has {len(levels):,} levels, and past {limits.COEFFICIENTS:,} "
                "only treatment contrasts can be used. Leave its contrasts out."
            )
        if isinstance(contrasts, TreatmentContrasts) and contrasts.base not in (UNSET, *levels):
            raise InputError(
                f"The base of {shown(self.name)}, {shown(contrasts.base)}, is not among its levels "
                f"in the rows used. Choose one of {listed(levels)}, or write base='largest'."
            )
        try:
            if type(contrasts) is TreatmentContrasts and contrasts.base is UNSET:
                prefix = f"{self.label}[T." if reduced else f"{self.label}["
                return self._treatment([f"{prefix}{level}]" for level in levels[reduced:]])
            with np.errstate(all="ignore"):
                matrix = contrasts.get_coding_matrix(levels, reduced, sparse=True)
            matrix = sparse.csr_array(matrix, dtype=float)
            fields = contrasts.get_coding_column_names(levels, reduced)
            if matrix.shape != (len(levels), len(fields)) or not np.isfinite(matrix.data).all():
                raise ValueError("they need one row of numbers for each level")
        except (ValueError, TypeError, IndexError) as error:
            raise InputError(
                f"The contrasts of {shown(self.name)} do not suit its levels, {listed(levels)}: "
                f"{error}"
            ) from None
        form = contrasts.get_factor_format(levels, reduced)
        live = np.diff(matrix.indptr) > 0
        parts = (matrix.data, matrix.indices, np.unique(matrix.indptr))
        return Coding(
            [form.format(name=self.label, field=field) for field in fields],
            sparse.csr_array(parts, shape=(int(live.sum()), len(fields))),
            np.where(live, np.cumsum(live) - 1, -1),
        )

    def unnamed_coding(self) -> Coding:
        """Return treatment coding for an absorbed factor, whose columns all have one name."""
        return self._treatment([f"absorbed {self.name}"] * (len(self.levels) - 1))

    def _treatment(self, names: list[str]) -> Coding:
        """Return treatment coding directly, since formulaic's costs a small fit a tenth more."""
        count = len(names)
        return Coding(names, _identity(count), np.arange(count - len(self.levels), count))


@lru_cache(8)
def _identity(count: int) -> Sparse:
    parts = np.ones(count), np.arange(count), np.arange(count + 1)
    return sparse.csr_array(parts, (count, count))


def _spelled(values: Sequence[object], levels: pd.Index) -> list[object]:
    """Return a formula's values as the levels that they stand for, such as "03" for 3."""
    found = positions(values, levels.tolist())
    return [x if k < 0 or x in levels else levels[k] for x, k in zip(values, found, strict=True)]


def _same(ours: pd.Index, theirs: pd.Index) -> bool:
    return len(ours) == len(theirs) and ours.dtype == theirs.dtype != object and ours.equals(theirs)


def refuse_numbers_as_text(
    name: str, levels: pd.Index, parts: Partitioned[tuple[Labels, Columns]]
) -> None:
    """Refuse a numeric column that a stray word made text, lest it pass for a factor."""
    if not any(_NUMERAL.fullmatch(level) for level in levels[:20]):
        return

    def tally(part: tuple[Labels, Columns]) -> tuple[Integers]:
        return (np.bincount(levels.get_indexer(part[0].levels)[part[0].codes], None, len(levels)),)

    def where(level: str, part: tuple[Labels, Columns]) -> str:
        rows = np.asarray(part[0].levels == level)[part[0].codes]
        return part[1].where(rows) if rows.any() else ""

    texts = pd.Series(levels, dtype="str")
    numeral = texts.str.fullmatch(_NUMERAL.pattern)
    odd = texts[~numeral] if not numeral.all() else texts[~texts.str.fullmatch(r"-?\d+")]
    if odd.empty or 2 * numeral.sum() <= len(texts):
        return  # codes such as '01', or mostly words
    if not (plain := odd.str.fullmatch(r"-?[\d.]+")).all():
        odd = odd[~plain]  # show what keeps it from being numbers
    (counts,) = parts.sum(tally)
    rarest = int(odd.index[int(counts[odd.index].argmin())])
    if numeral.all() or numeral.sum() >= 10 or counts[rarest] <= max(2, counts.sum() / 100):
        place = parts.reduce(partial(where, odd[rarest]), lambda first, later: first or later)
        raise InputError(
            f"Column {shown(name)} looks numeric but is text, with {shown(odd[rarest])} "
            f"{place}. Convert it to plain numbers, leaving missing "
            f"values empty, or write C({name}) if it is a factor."
        )
