"""Convert Arrow columns to the pandas types that a model can read."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from glmkit.errors import reading

_AS_TEXT = (pa.binary(), pa.large_binary(), pa.binary_view(), pa.string_view())


def readable(series: pd.Series) -> pd.Series:
    """Convert a series of an Arrow type that pandas holds but can do little with."""
    kind = series.dtype.pyarrow_dtype if isinstance(series.dtype, pd.ArrowDtype) else None
    if kind is None or not (kind in _AS_TEXT or pa.types.is_dictionary(kind)):
        return series
    return to_series(cast(Any, series.array).__arrow_array__(), False).rename(str(series.name))


def decoded(column: Any) -> Any:
    """Convert views to plain text, and also bytes in UTF-8, which some writers leave unmarked."""
    if column.type in _AS_TEXT:
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.large_string())
    return column


def to_series(column: Any, declared: bool) -> pd.Series:
    """Convert a column. A dictionary's order is kept only if it is `declared` or ordered."""
    if pa.types.is_dictionary(column.type):
        return pd.Series(_categorical(column, declared or column.type.ordered), copy=False)
    gapped = pa.types.is_integer(column.type) and column.null_count  # would become floats
    mapper = pd.ArrowDtype if gapped else None
    return decoded(column).to_pandas(types_mapper=mapper, date_as_object=False)


def _categorical(column: Any, declared: bool) -> pd.Categorical:
    """Merge the dictionaries of the chunks, any of which may hold a null or repeat a value."""
    entries = pa.chunked_array([x.dictionary for x in column.chunks], column.type.value_type)
    with reading("the levels of a factor"):
        values = decoded(entries).to_pandas(integer_object_nulls=True)
        # Undeclared levels are in order of appearance, which would let row order pick the base.
        places, levels = values.factorize(sort=not declared)
    places = places.astype(np.min_scalar_type(-len(levels) - 1))
    codes, start = [places[:0]], 0
    for chunk in column.chunks:
        known, start = places[start : start + len(chunk.dictionary)], start + len(chunk.dictionary)
        indices = chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        codes.append(np.append(known, np.int8(-1))[indices])
    levels = levels.infer_objects()
    return pd.Categorical.from_codes(np.concatenate(codes), levels, column.type.ordered)
