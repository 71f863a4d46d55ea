"""The two forms that every input column is brought to: numbers or labels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from glmkit.arrays import Floats, Integers, Mask
from glmkit.errors import InputError, counted, shown
from glmkit.threads import in_order

_THREADED_CELLS = 1 << 21


@dataclass(frozen=True, eq=False)
class Numbers:
    values: Floats
    low: float  # NaN if any value is
    high: float
    exact: np.ndarray[Any, Any] | None = None  # integers or booleans, to name levels by
    unit: str | None = None  # for dates and durations

    @classmethod
    def of(cls, values: Floats) -> Numbers:
        values = np.ascontiguousarray(values, dtype=float)
        low, high = math.inf, -math.inf
        for start in range(0, len(values), 1 << 17):  # the second look finds the run in cache
            run = values[start : start + (1 << 17)]
            low, high = np.minimum(low, run.min()), np.maximum(high, run.max())
        return cls(values, float(low), float(high))

    @property
    def finite(self) -> bool:
        return self.low > -math.inf and self.high < math.inf

    def missing(self) -> Mask | None:
        return np.isnan(self.values) if math.isnan(self.low) else None

    def take(self, rows: Mask | Integers | slice) -> Numbers:
        exact = None if self.exact is None else self.exact[rows]
        return replace(Numbers.of(self.values[rows]), exact=exact, unit=self.unit)

    def at(self, row: int) -> object:
        return float(self.values[row])


@dataclass(frozen=True, eq=False)
class Labels:
    codes: Integers  # -1 where missing
    levels: pd.Index
    declared: bool  # the order of the levels is the user's, not that of first appearance
    ordered: bool = False  # and it ranks them

    def missing(self) -> Mask | None:
        return self.codes < 0 if self.codes.min(initial=0) < 0 else None

    def take(self, rows: Mask | Integers | slice) -> Labels:
        return replace(self, codes=self.codes[rows])

    def at(self, row: int) -> object:
        return self.levels[self.codes[row]]

    def occurring(self) -> pd.Index:
        seen = np.zeros(len(self.levels), bool)
        for start in range(0, len(self.codes), 1 << 16):
            seen[self.codes[start : start + (1 << 16)]] = True
            if seen.all():
                return self.levels
        return self.levels[seen]


Column: TypeAlias = Numbers | Labels


@dataclass(frozen=True, eq=False)
class Columns:
    """Named columns of equal length, with their row labels."""

    named: dict[str, Column]
    index: pd.Index

    @classmethod
    def of(cls, frame: pd.DataFrame, names: Sequence[str]) -> Columns:
        series = [frame[name] for name in names]
        threaded = len(frame) * len(names) > _THREADED_CELLS
        converted = in_order(_convert, series) if threaded else map(_convert, series)
        named = dict(zip(names, list(converted), strict=True))
        if isinstance(lines := frame.attrs.get("lines"), pd.Index):
            return _FromFile(named, frame.index, lines)
        return cls(named, frame.index)

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Mask | slice) -> Columns:
        if not isinstance(rows, slice) and rows.all():
            return self
        named = {name: column.take(rows) for name, column in self.named.items()}
        return replace(self, named=named, index=self.index[rows])

    def complete(self) -> tuple[Mask, dict[str, int]]:
        """The rows with no missing value, and how many values each column lacks."""
        keep, gaps = np.ones(len(self), bool), {}
        for name, column in self.named.items():
            if (missing := column.missing()) is not None:
                keep &= ~missing
                gaps[name] = int(missing.sum())
        return keep, gaps

    def where(self, bad: Mask) -> str:
        """Locate offending rows for a message."""
        first, count = shown(self.index[int(bad.argmax())]), int(bad.sum())
        return f"in {counted(count)}, {'the first ' * (count > 1)}labelled {first}"

    def refuse(self, bad: Mask, values: Floats, rule: str, advice: str) -> None:
        if bad.any():
            example = shown(float(values[bad.argmax()]))
            raise InputError(f"{rule}. It has values such as {example} {self.where(bad)}. {advice}")

    def require_finite(self, names: Sequence[str]) -> None:
        for name in names:
            column = self.named[name]
            if isinstance(column, Numbers) and not column.finite:
                bad = np.isinf(column.values)
                raise InputError(
                    f"Column {shown(name)} is infinite ({column.values[bad][0]}) "
                    f"{self.where(bad)}. Correct those values, or make them missing to drop them."
                )


@dataclass(frozen=True, eq=False)
class _FromFile(Columns):
    lines: pd.Index  # the line, or the row of a sheet, that each row label stands for

    def where(self, bad: Mask) -> str:
        line = f"on {self.lines.name} {self.lines[self.index[int(bad.argmax())]]}"
        return f"in 1 row, {line}" if bad.sum() == 1 else f"in {counted(bad.sum())}, first {line}"


def _convert(series: pd.Series) -> Column:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return Labels(
            np.array(series.array.codes), series.dtype.categories, True, bool(series.dtype.ordered)
        )
    if series.dtype == np.float64:
        return Numbers.of(series.to_numpy())
    if isinstance(series.dtype, pd.ArrowDtype) and pa.types.is_dictionary(
        series.dtype.pyarrow_dtype
    ):
        plain = pa.array(series).to_pandas().rename(series.name)
        return _convert(plain if plain.cat.ordered else plain.astype(object))
    kind = types.infer_dtype(series, skipna=True)
    if kind == "string":
        codes, levels = series.factorize()
        return Labels(codes, pd.Index(levels), declared=False)
    if kind in ("integer", "boolean"):
        numbers = Numbers.of(series.to_numpy(dtype=float, na_value=np.nan))
        whole = series.fillna(False if kind == "boolean" else 0) if series.hasnans else series
        return replace(numbers, exact=whole.to_numpy(dtype=bool if kind == "boolean" else None))
    if kind in ("floating", "mixed-integer-float", "integer-na", "decimal", "empty"):
        return Numbers.of(series.to_numpy(dtype=float, na_value=np.nan))
    if kind in ("datetime64", "datetime", "date"):
        return _days(pd.to_datetime(series, utc=True) - pd.Timestamp(0, unit="s", tz="UTC"), True)
    if kind in ("timedelta64", "timedelta"):
        return _days(pd.to_timedelta(series), False)
    if series.isna().all():
        return Numbers.of(np.full(len(series), np.nan))
    examples = {type(value).__name__: value for value in series.dropna().iloc[::-1]}
    found = " and ".join(f"{name} (such as {shown(value)})" for name, value in examples.items())
    raise InputError(
        f"Column {shown(series.name)} holds {found}. Convert it to numbers alone or text alone."
    )


def _days(duration: pd.Series, since_epoch: bool) -> Numbers:
    days = duration.dt.total_seconds().to_numpy(dtype=float, na_value=np.nan) / 86_400
    return replace(Numbers.of(days), unit="days since 1970-01-01" if since_epoch else "days")
