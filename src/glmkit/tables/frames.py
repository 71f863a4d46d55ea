"""Open whatever was passed as data, and convert only the columns that a model uses."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pandas as pd
import pyarrow as pa

from glmkit.errors import InputError, shown, unknown
from glmkit.tables.delimited import Delimited, TextOptions


class Table(Protocol):
    @property
    def names(self) -> list[str]: ...

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        """These columns, safe from any later change to the user's data."""
        ...


@dataclass(frozen=True, eq=False)
class _Pandas:
    data: pd.DataFrame

    @property
    def names(self) -> list[str]:
        return [str(name) for name in self.data.columns]

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        # All the columns stay: picking some would copy them, while this shares them until written.
        return self.data.set_axis(self.names, axis=1)


@dataclass(frozen=True, eq=False)
class _Arrow:
    data: Any

    @property
    def names(self) -> list[str]:
        return [name for name in self.data.column_names if not name.startswith("__index_level_")]

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        from_pandas = self.data.schema.pandas_metadata is not None
        columns = {name: _series(self.data[name], from_pandas) for name in names}
        return pd.DataFrame(columns, index=pd.RangeIndex(self.data.num_rows), copy=False)


@dataclass(frozen=True, eq=False)
class _Polars:
    data: Any

    @property
    def names(self) -> list[str]:
        return self.data.columns

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        if not names:
            return pd.DataFrame(index=pd.RangeIndex(len(self.data)))
        return _Arrow(_to_arrow(self.data[list(names)])).frame(names)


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
    return column.to_pandas()


def open_table(data: Any) -> Table:
    """A table that no later change to `data` can reach. No values are copied for that."""
    if isinstance(data, _Pandas | _Arrow | _Polars | Delimited):
        return data
    if isinstance(data, pd.DataFrame):
        return _Pandas(data.copy(deep=False))
    if isinstance(data, str | os.PathLike):
        return open_file(Path(data), TextOptions())
    if isinstance(data, Mapping):
        try:
            scalars = all(map(pd.api.types.is_scalar, data.values()))
            return _Pandas(pd.DataFrame([dict(data)] if scalars else dict(data), copy=True))
        except (ValueError, TypeError) as error:
            raise InputError(f"The dict of columns does not make a table: {error}.") from None
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):  # a series has one
        return _Polars(data.clone()) if hasattr(data, "get_column") else _Arrow(_to_arrow(data))
    advice = "Call .collect() on it." if hasattr(data, "collect_schema") else ""
    raise InputError(
        "data must be a pandas, polars or Arrow table, a dict of columns or a file's path, "
        f"not {type(data).__name__}. {advice}".strip()
    )


def open_file(path: Path, options: TextOptions) -> Table:
    path = path.expanduser()
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            from pyarrow import parquet  # slow to import

            if options != TextOptions():
                raise InputError("Parquet needs no encoding, decimal or na option. Leave it out.")
            path.stat()  # for the system's own words if there is no such file
            return _Arrow(parquet.read_table(path))
        return Delimited.read(path, options)
    except (OSError, EOFError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"Cannot read {shown(str(path))}: {cause}.") from None


def select(table: Table, names: Sequence[str]) -> pd.DataFrame:
    counts = Counter(table.names)
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"A column is given by its name, not by a {type(name).__name__}.")
        if name not in counts:
            raise unknown("column", name, counts)
        if counts[name] > 1:
            raise InputError(f"{counts[name]} columns are named {shown(name)}. Rename all but one.")
    return table.frame(names)


def read(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    na: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV or Parquet file as `glm` would.

    Args:
        path: The file. Text may be gzipped, and split by commas, semicolons, tabs or bars.
        columns: The columns to read; all by default.
        encoding: Of a text file, if it is not UTF-8; for example "gbk" or "cp1252".
        decimal: "." or ",", where numbers such as 1,234 leave the decimal mark unclear.
        na: "missing" or "label": what NA means in a column of text.
    """
    table = open_file(Path(path), TextOptions(encoding, decimal, na))
    return select(table, table.names if columns is None else columns)
