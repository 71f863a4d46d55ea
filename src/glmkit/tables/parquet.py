"""Read a Parquet file, whole or a block of rows at a time, with the types that were written."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from glmkit.arrow_columns import decoded
from glmkit.tables.base import actual_names
from glmkit.tables.fingerprint import Keys
from glmkit.tables.memory import Arrow


class ParquetReader:
    """One file's columns, followed by those that the `keys` of its folders give."""

    def __init__(self, source: Path | bytes, keys: Keys | None = None) -> None:
        self._file = parquet.ParquetFile(
            pa.BufferReader(source) if isinstance(source, bytes) else source,
            pre_buffer=False,  # it would hold a whole row group, however large
            buffer_size=0 if isinstance(source, bytes) else 1 << 20,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # in nanoseconds, dates after 2262 wrap round
        )
        self._empty = self._file.schema_arrow.empty_table()
        self._keys = {k: v for k, v in (keys or {}).items() if k not in self._empty.column_names}

    @property
    def names(self) -> list[str]:
        return [*Arrow(self._empty).names, *self._keys]

    @property
    def lengths(self) -> list[int]:
        """The number of rows in each row group."""
        footer = self._file.metadata
        return [footer.row_group(k).num_rows for k in range(footer.num_row_groups)]

    def whole(self) -> Any:
        return self._restored(self._file.read(), list(self._keys))

    def blocks(self, names: Sequence[str] | None, groups: range, size: int) -> Iterator[Any]:
        """Yield tables of exactly `size` rows but for the last, whichever columns are read."""
        every = [*self._empty.column_names, *self._keys]
        wanted = every if names is None else actual_names(every, names)
        stored = [name for name in wanted if name not in self._keys]
        batches = self._file.iter_batches(size, list(groups), stored)
        held, footer = self._empty.select(stored), self._file.metadata
        total = sum(footer.row_group(k).num_rows for k in groups)
        for at in range(0, total or 1, size):
            rows = min(size, total - at)
            while stored and len(held) < rows:
                more = pa.Table.from_batches([next(batches)]).select(stored)
                held = pa.concat_tables([held, more]) if len(held) else more
            table, held = held.slice(0, rows), held.slice(min(rows, len(held)))
            table = table if stored else pa.table({"__index_level_0__": pa.nulls(rows)})
            yield self._restored(table, [name for name in wanted if name in self._keys])

    def _restored(self, table: Any, keys: Sequence[str]) -> Any:
        table.validate(full=True)  # the reader trusts the file's offsets
        for k, (name, given) in enumerate(zip(table.column_names, table.columns, strict=True)):
            column = decoded(given)
            if name in self._factors and not pa.types.is_dictionary(column.type):
                column = _factor(column, self._factors[name])
            if column is not given:
                table = table.set_column(k, name, column)
        for key in keys:
            table = table.append_column(key, pa.array(self._keys[key].repeat(len(table))))
        return table

    @cached_property
    def _factors(self) -> dict[str, bool]:
        """The columns that were written as factors, and whether each is ordered.

        Arrow restores only the factors whose levels are text.
        """
        metadata = self._file.metadata.metadata or {}
        if encoded := metadata.get(b"ARROW:schema"):
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))
            return {f.name: f.type.ordered for f in schema if pa.types.is_dictionary(f.type)}
        return {
            column["name"]: column["metadata"]["ordered"]
            for column in (self._empty.schema.pandas_metadata or {}).get("columns", ())
            if column["pandas_type"] == "categorical"
        }


def _factor(column: Any, ordered: bool) -> Any:
    """Encode a column as a factor with sorted levels, since the file does not keep their order."""
    from pyarrow import compute

    if pa.types.is_null(column.type) or isinstance(column.type, pa.BaseExtensionType):
        return column
    levels = column.unique().drop_null().sort()
    codes = compute.index_in(column, levels).combine_chunks()
    return pa.DictionaryArray.from_arrays(codes, levels, ordered=ordered)
