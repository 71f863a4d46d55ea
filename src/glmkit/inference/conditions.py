"""The values at which `at` holds some columns, and tables with a block for each combination."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Mapping, Sequence
from itertools import product
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from glmkit.design import limits
from glmkit.design.columns import Column, Columns, Numbers
from glmkit.errors import InputError, listed, shown
from glmkit.inference.inputs import Input

Condition: TypeAlias = dict[str, Any]  # one value for each of some columns


def split(at: Mapping[str, object] | None) -> tuple[Condition, dict[str, list[Any]]]:
    """Return the columns that `at` holds at one value, and those that it gives a list."""
    if not isinstance(at, Mapping | None):
        raise InputError(f'at must be a dict such as {{"age": [40, 60]}}, not {shown(at)}.')
    single, several = {}, {}
    for name, value in (at or {}).items():
        if not pd.api.types.is_list_like(value, allow_sets=False) or isinstance(value, Mapping):
            single[name] = value
            continue
        values = list(value)  # type: ignore[call-overload]
        if not (values and all(map(pd.api.types.is_scalar, values))):
            raise InputError(
                f"In at, {shown(name)} must be a value or a list of values, not {shown(value)}."
            )
        several[name] = pd.Index(values).unique().tolist()
    return single, several


def crossed(several: Mapping[str, Sequence[Any]]) -> list[Condition]:
    """Return every combination of the columns' values, with the last column changing fastest."""
    if (count := math.prod(map(len, several.values()))) > limits.COEFFICIENTS:
        raise InputError(
            f"The values of {listed(list(several))} make {count:,} combinations, and the limit is "
            f"{limits.COEFFICIENTS:,}. List fewer of them in at."
        )
    return [dict(zip(several, values, strict=True)) for values in product(*several.values())]


def stacked(conditions: Sequence[Condition], tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Join tables, with a leading level of the index for each column of their conditions."""
    if not conditions[0]:
        return tables[0]
    outer = pd.DataFrame(conditions).iloc[np.repeat(range(len(tables)), [*map(len, tables)])]
    joined = pd.concat(tables)
    inner = map(joined.index.get_level_values, range(joined.index.nlevels))
    return joined.set_axis(_in_order([*(pd.Index(outer[name]) for name in outer), *inner]))


def _in_order(levels: Sequence[pd.Index]) -> pd.MultiIndex:
    """Return an index whose levels are ranked as they appear, which pandas needs to slice it."""
    codes, values = zip(*(level.factorize() for level in levels), strict=True)
    return pd.MultiIndex(values, codes, names=[level.name for level in levels])


def held_value(name: str, given: Input, value: object) -> Column:
    """Return a column of one row that has this value."""
    if given.levels and pd.api.types.is_scalar(value) and value in given.names:
        return given.levels.take(np.array([given.names.index(value)]))
    if isinstance(given.column, Numbers) and isinstance(value, dt.date | dt.timedelta):
        dated = Columns.of(pd.DataFrame({name: [value]}), [name]).named[name]
        if isinstance(dated, Numbers) and dated.finite and dated.unit == given.column.unit:
            return dated
    if given.is_factor or not (isinstance(value, Real) and math.isfinite(value)):
        wanted = f"one of {listed(given.names)}" if given.is_factor else "one finite number"
        raise InputError(f"In at, {shown(name)} must be {wanted}, not {shown(value)}.")
    return Numbers.of(np.array([float(value)]))
