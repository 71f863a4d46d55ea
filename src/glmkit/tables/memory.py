"""Tables in memory, of which only the columns that a model uses are converted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa

from glmkit.errors import InputError

_INDEXES = ("__index_level_", "__null_dask_index__")


@dataclass(frozen=True, eq=False)
class Pandas:
    data: pd.DataFrame

    @cached_property
    def names(self) -> list[str]:
        return [str(name) for name in self.data.columns.tolist()]

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        # All the columns stay: picking some would copy them, while this shares them until written.
        plain = self.data.columns.dtype == "str" and not self.data.columns.hasnans
        return self.data if plain else self.data.set_axis(self.names, axis=1)


@dataclass(frozen=True, eq=False)
class Arrow:
    data: Any

    @property
    def names(self) -> list[str]:
        return [name for name in self.data.column_names if not name.startswith(_INDEXES)]

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        from_pandas = b"pandas" in (self.data.schema.metadata or ())
        columns = {name: _series(self.data[name], from_pandas) for name in names}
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


def _series(column: Any, from_pandas: bool) -> pd.Series:
    if pa.types.is_dictionary(column.type):
        index, value, ordered = pa.int32(), column.type.value_type, column.type.ordered
        value = pa.large_string() if pa.types.is_string_view(value) else value
        series = column.cast(pa.dictionary(index, value, ordered)).to_pandas()
        # Any other dictionary is in order of appearance, which would let row order pick the base.
        declared = ordered or from_pandas
        return series if declared else series.cat.reorder_categories(sorted(series.cat.categories))
    gapped = pa.types.is_integer(column.type) and column.null_count  # would become floats
    return column.to_pandas(types_mapper=pd.ArrowDtype if gapped else None)


def snapshot(data: Any) -> Pandas | Arrow | Polars:
    """A table that no later change to `data` can reach. No values are copied for that."""
    if isinstance(data, pd.DataFrame):
        return Pandas(data.copy(deep=False))
    if isinstance(data, Mapping):
        try:
            scalars = all(map(pd.api.types.is_scalar, data.values()))
            return Pandas(pd.DataFrame([dict(data)] if scalars else dict(data), copy=True))
        except (ValueError, TypeError) as error:
            raise InputError(f"The dict of columns does not make a table: {error}.") from None
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):  # a series has one
        return Polars(data.clone()) if hasattr(data, "get_column") else Arrow(_to_arrow(data))
    advice = "Call .collect() on it." if hasattr(data, "collect_schema") else ""
    raise InputError(
        "data must be a pandas, polars or Arrow table, a dict of columns, a file's path, "
        f"gk.scan(files) or a Dask frame, not {type(data).__name__}. {advice}".strip()
    )
