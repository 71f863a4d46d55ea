"""Tables in memory, of which only the columns that a model uses are converted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from glmkit.errors import InputError, reading

_INDEXES = ("__index_level_", "__null_dask_index__")
_AS_TEXT = (pa.binary(), pa.large_binary(), pa.binary_view(), pa.string_view())


@dataclass(frozen=True, eq=False)
class Pandas:
    data: pd.DataFrame

    @cached_property
    def names(self) -> list[str]:
        return [str(name) for name in self.data.columns.tolist()]

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        # All the columns stay: picking some would copy them, while this shares them until written.
        plain = self.data.columns.dtype == "str" and not self.data.columns.hasnans
        frame = self.data if plain else self.data.set_axis(self.names, axis=1)
        if encoded := [name for name in names if name in self._encoded]:
            frame = frame.copy(deep=False)
            for name in encoded:
                frame[name] = _series(cast(Any, frame[name].array).__arrow_array__(), False).array
        return frame

    @cached_property
    def _encoded(self) -> set[str]:
        """The columns in Arrow types that pandas holds but can do little with."""
        return {
            name
            for name, dtype in zip(self.names, self.data.dtypes.tolist(), strict=True)
            if isinstance(dtype, pd.ArrowDtype)
            and (dtype.pyarrow_dtype in _AS_TEXT or pa.types.is_dictionary(dtype.pyarrow_dtype))
        }


@dataclass(frozen=True, eq=False)
class Arrow:
    data: Any
    declared: bool = False  # whether its dictionaries are in an order that someone chose

    @property
    def names(self) -> list[str]:
        return [name for name in self.data.column_names if not name.startswith(_INDEXES)]

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        declared = self.declared or b"pandas" in (self.data.schema.metadata or ())
        columns = {name: _series(self.data[name], declared) for name in names}
        return pd.DataFrame(columns, index=pd.RangeIndex(self.data.num_rows), copy=False)


@dataclass(frozen=True, eq=False)
class Polars:
    data: Any

    @property
    def names(self) -> list[str]:
        return self.data.columns

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        if not names:
            return pd.DataFrame(index=pd.RangeIndex(len(self.data)))
        return Arrow(_to_arrow(self.data[list(names)])).frame(names)


def _to_arrow(data: Any) -> Any:
    try:
        return pa.table(data)
    except pa.ArrowException as error:
        raise InputError(
            f"A column has a type that Arrow lacks ({error}). Cast it to Float64."
        ) from None


def common_type(*types: Any) -> Any:
    """Return the Arrow type that holds all of these, or None."""
    schemas = [pa.schema([("", kind)]) for kind in types]
    with suppress(pa.ArrowException):
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]


def is_text(kind: Any) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def decoded(column: Any) -> Any:
    """Convert views to plain text, and also bytes in UTF-8, which some writers leave unmarked."""
    if column.type in _AS_TEXT:
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.large_string())
    return column


def _series(column: Any, declared: bool) -> pd.Series:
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


def snapshot(data: Any) -> Pandas | Arrow | Polars:
    """Return a table that no later change to `data` can reach, without copying its values."""
    if isinstance(data, pd.DataFrame):
        return Pandas(data.copy(deep=False))
    if isinstance(data, Mapping):
        try:
            scalars = all(map(pd.api.types.is_scalar, data.values()))
            return Pandas(pd.DataFrame([dict(data)] if scalars else dict(data), copy=True))
        except (ValueError, TypeError) as error:
            raise InputError(f"The dict of columns does not make a table: {error}.") from None
    if hasattr(type(data), "collect_schema") and hasattr(type(data), "collect"):
        with reading("the polars LazyFrame"):  # once, since another run may give other rows
            data = data.collect()
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):  # a series has one
        return Polars(data.clone()) if hasattr(data, "get_column") else Arrow(_to_arrow(data))
    raise InputError(
        "data must be a pandas, polars or Arrow table, a dict of columns, a file's path, "
        f"gk.scan(files) or a Dask frame, not {type(data).__name__}."
    )
