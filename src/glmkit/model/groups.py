"""Groups and times as integers that mean the same in every part of the rows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Integers, ordered_keys
from glmkit.design.columns import Columns, Labels
from glmkit.errors import InputError, shown
from glmkit.execution.base import Partitioned
from glmkit.model.frame import ModelFrame


def keys(model_frame: ModelFrame, name: str, role: str) -> Partitioned[Integers]:
    """Return a key for each row's cluster, fold, group or time. Those of times are in order."""
    columns = model_frame.columns([name], levels=role == "time", codes=role != "time")
    return columns.map(partial(keys_of, name, role)).persist()


def keyed(model_frame: ModelFrame, **names: str | None) -> ModelFrame:
    """Return the rows with the keys of these columns in each part, by role."""
    parts = model_frame.parts
    for role, name in names.items():
        if name is not None:
            parts = parts.zip(keys(model_frame, name, role), partial(_with_keys, role))
    return replace(model_frame, parts=parts.cached())


def _with_keys(role: str, part: Any, values: Integers) -> Any:
    return replace(part, keys={**part.keys, role: values})


def keys_of(name: str, role: str, data: Columns) -> Integers:
    """Return the keys of one part's rows."""
    column = data.named[name]
    if (missing := column.missing()) is not None:
        raise InputError(
            f"The {role} column {shown(name)} is missing {data.where(missing)}. Fill those values "
            "in, or leave the rows out of the fit."
        )
    if not isinstance(column, Labels):
        if column.exact is not None and column.exact.dtype != object:
            return ordered_keys(column.exact)
        if role != "time":
            rule = f"The {role} column {shown(name)} has too many digits to be exact as numbers"
            data.refuse(np.abs(column.values) > 2**53, column.values, rule, "Read it as text.")
        return ordered_keys(column.values)
    if role == "time":
        return _ranks(name, column).astype(np.uint64)[column.codes]
    return hashes(column.levels.infer_objects())[column.codes]


def hashes(levels: pd.Index) -> Integers:
    """Return hashes that are equal for equal values, whichever type each part keeps them in."""
    if levels.dtype.kind in "iuf":
        x = levels.to_numpy()
        whole, bits = x.astype(np.int64), x.astype(float).view(np.int64)
        return pd.util.hash_array(np.where((whole == x) | (x.dtype.kind == "u"), whole, bits))
    texts = levels if levels.inferred_type == "string" else levels.map(str)
    return pd.util.hash_pandas_object(texts, categorize=False).to_numpy()


def _ranks(name: str, column: Labels) -> Integers:
    levels = column.levels
    if column.ordered or (column.declared and not levels.is_monotonic_increasing):
        return np.arange(len(levels))
    # The alphabet orders 2024-01 or t1 rightly, but not Jan or t10.
    pattern = r".*\d" if column.declared else r"\d{4}\D?\d"
    if levels.inferred_type == "string" and not (
        levels.str.match(pattern).all() and levels.str.len().nunique() == 1
    ):
        raise InputError(
            f"The time column {shown(name)} holds text, such as {shown(column.at(0))}, whose "
            "order is unclear. Convert it to dates, numbers or an ordered categorical."
        )
    return levels.argsort().argsort()
