"""Tables in memory, of which only the columns that a model uses are converted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from glmkit.arrow_columns import to_series
from glmkit.errors import InputError, reading

_INDEXES = ("__index_level_", "__null_dask_index__")


@dataclass(frozen=True, eq=False)
class Pandas:
    data: pd.DataFrame

    @cached_property
    def names(self) -> list[str]:
        return [str(name) for name in self.data.columns]

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        # All the columns stay: picking some would copy them, while this shares them until written.
        columns = self.data.columns
        plain = columns.inferred_type == "string" and not columns.hasnans
        return self.data if plain else self.data.set_axis(self.names, axis=1)


@dataclass(frozen=True, eq=False)
class Arrow:
    data: Any
    declared: bool = False  # whether its dictionaries are in an order that someone chose

    @property
    def names(self) -> list[str]:
        return [name for name in self.data.column_names if not name.startswith(_INDEXES)]

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        declared = self.declared or b"pandas" in (self.data.schema.metadata or ())
        columns = {name: to_series(self.data[name], declared) for name in names}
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
