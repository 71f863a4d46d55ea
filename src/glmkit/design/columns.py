"""The two forms that every input column is brought to: numbers or labels."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd
from pandas.api import types

from glmkit.arrays import Floats, Integers, Mask
from glmkit.arrow_columns import readable
from glmkit.errors import InputError, shown
from glmkit.row_location import ORIGIN, RowLocation, located
from glmkit.threads import in_order

_RUN = 1 << 16
_THREADED_CELLS = 1 << 21
# For each exponent of a float32, 10 to the most decimals that its spacing can tell apart.
_DECIMAL_SCALES = 10 ** np.floor((150 - np.arange(256)) * math.log10(2)).clip(0, 22)


@dataclass(frozen=True, eq=False)
class Numbers:
    values: Floats
    low: float  # NaN if any value is. A run of rows keeps the bounds of them all
    high: float
    exact: np.ndarray[Any, Any] | None = None  # integers or booleans, to name levels by
    unit: str | None = None  # for dates and durations

    @classmethod
    def of(cls, values: Floats) -> Numbers:
        values = np.ascontiguousarray(values, dtype=float)
        run = values[:_RUN]
        low, high = run.min(initial=math.inf), run.max(initial=-math.inf)
        for start in range(_RUN, len(values), _RUN):  # the second look finds the run in cache
            run = values[start : start + _RUN]
            low, high = np.minimum(low, run.min()), np.maximum(high, run.max())
        return cls(values, float(low), float(high))

    @property
    def finite(self) -> bool:
        return self.low > -math.inf and self.high < math.inf

    @property
    def boolean(self) -> bool:
        return self.exact is not None and self.exact.dtype == bool

    def missing(self) -> Mask | None:
        return np.isnan(self.values) if math.isnan(self.low) else None

    def take(self, rows: Mask | Integers | slice) -> Numbers:
        exact = None if self.exact is None else self.exact[rows]
        if isinstance(rows, slice) and self.finite:
            return Numbers(self.values[rows], self.low, self.high, exact, self.unit)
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
    origin: RowLocation | None = None

    @classmethod
    def of(cls, frame: pd.DataFrame, names: Sequence[str]) -> Columns:
        found = _of_one_row(frame) if len(frame) == 1 else {}
        series = {name: readable(frame[name]) for name in names if name not in found}
        each = in_order if len(frame) * len(names) > _THREADED_CELLS else map
        found.update(zip(series, list(each(_convert, series.values())), strict=True))
        return cls({name: found[name] for name in names}, frame.index, frame.attrs.get(ORIGIN))

    @classmethod
    def none(cls) -> Columns:
        return cls({}, pd.RangeIndex(0))

    @staticmethod
    def joined(parts: Sequence[Columns]) -> Columns:
        """Concatenate partitions whose labels have the same levels."""
        first, *others = parts
        named = {k: _joined([part.named[k] for part in parts]) for k in first.named}
        return Columns(named, first.index.append([part.index for part in others]))

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Mask | Integers | slice) -> Columns:
        if not isinstance(rows, slice) and rows.dtype == bool and rows.all():
            return self
        named = {name: column.take(rows) for name, column in self.named.items()}
        return replace(self, named=named, index=self.index[rows])

    def with_units(self, units: Mapping[str, str]) -> Columns:
        """Convert ISO text in the columns that are known to hold dates or durations."""
        converted = {
            name: _from_text(name, column, units[name], self)
            for name, column in self.named.items()
            if name in units
            and isinstance(column, Labels)
            and column.levels.inferred_type == "string"
        }
        return replace(self, named=self.named | converted) if converted else self

    def complete(self) -> tuple[Mask, dict[str, int]]:
        """Return a mask of the complete rows, and how many values each column lacks."""
        keep, gaps = np.ones(len(self), bool), {}
        for name, column in self.named.items():
            if (missing := column.missing()) is not None:
                keep &= ~missing
                gaps[name] = int(missing.sum())
        return keep, gaps

    def where(self, bad: Mask) -> str:
        """Locate offending rows for a message."""
        return located(self.origin, self.index[int(bad.argmax())], int(bad.sum()))

    def refuse(self, bad: Mask, values: Floats, rule: str, advice: str) -> None:
        if bad.any():
            example = shown(float(values[bad.argmax()]))
            raise InputError(f"{rule}. It has values such as {example} {self.where(bad)}. {advice}")

    def require_finite(self, names: Sequence[str]) -> None:
        for name in names:
            column = self.named[name]
            if isinstance(column, Numbers) and not column.finite:
                if not (bad := np.isinf(column.values)).any():  # it has only gaps
                    continue
                raise InputError(
                    f"Column {shown(name)} is infinite ({column.values[bad][0]}) "
                    f"{self.where(bad)}. Correct those values, or make them missing to drop them."
                )


def _joined(columns: Sequence[Any]) -> Column:
    if isinstance(first := columns[0], Labels):
        return replace(first, codes=np.concatenate([column.codes for column in columns]))
    whole = all(column.exact is not None for column in columns)
    exact = np.concatenate([column.exact for column in columns]) if whole else None
    values = np.concatenate([column.values for column in columns])
    return replace(Numbers.of(values), exact=exact, unit=first.unit)


def _of_one_row(frame: pd.DataFrame) -> dict[str, Column]:
    """Convert a row's plain numbers and text, at less cost than making a Series of each."""
    kinds = frame.dtypes.tolist()
    if not all(isinstance(kind, np.dtype | pd.StringDtype | pd.CategoricalDtype) for kind in kinds):
        return {}
    found: dict[str, Column] = {}
    (cells,) = frame.to_numpy(object).tolist()
    for name, kind, cell in zip(frame.columns, kinds, cells, strict=True):
        if isinstance(kind, pd.CategoricalDtype):
            continue
        if isinstance(cell, str):
            found[name] = Labels(
                np.zeros(1, np.intp), pd.Index([cell], dtype=object), declared=False
            )
        elif kind.kind in "iub" or kind.type is np.float64:
            exact = None if kind.kind == "f" else np.array([cell], kind)
            found[name] = Numbers(np.array([value := float(cell)]), value, value, exact)
    return found


def _convert(series: pd.Series) -> Column:
    if isinstance(series.dtype, pd.CategoricalDtype):
        categories = series.dtype.categories
        if categories.dtype == np.float32:
            categories = pd.Index(widened(categories.to_numpy()))
        return Labels(np.array(series.array.codes), categories, True, bool(series.dtype.ordered))
    if series.dtype == np.float64:
        return Numbers.of(np.asarray(series.values))  # which is far quicker than to_numpy
    if getattr(series.dtype, "numpy_dtype", series.dtype) == np.float32:
        return Numbers.of(widened(series.to_numpy(dtype=np.float32, na_value=np.nan)))
    kind = types.infer_dtype(series, skipna=True)
    if kind == "string":
        codes, levels = series.factorize()
        return Labels(codes, pd.Index(levels), declared=False)
    if kind == "decimal" and all(x.as_tuple().exponent == 0 for x in series.dropna()):
        # As databases store identifiers, of which long ones would merge as floats.
        ints = [None if pd.isna(x) else int(x) for x in series]
        series, kind = pd.Series(ints, dtype=object), "integer"
    if kind in ("integer", "boolean"):
        numbers = Numbers.of(series.to_numpy(dtype=float, na_value=np.nan))
        whole = series.fillna(False if kind == "boolean" else 0) if series.hasnans else series
        exact = whole.infer_objects().to_numpy(dtype=bool if kind == "boolean" else None)
        return replace(numbers, exact=exact)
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


def widened(x: np.ndarray[Any, Any]) -> Floats:
    """Convert float32 to float64, giving 0.2 for the value that stands for 0.2.

    A plain cast gives 0.20000000298, which is above 0.2. No value moves by more than its rounding.
    """
    wide = np.empty(len(x))
    for start in range(0, len(x), _RUN // 4):
        run, out = x[start : start + _RUN // 4], wide[start : start + _RUN // 4]
        scale = _DECIMAL_SCALES.take((run.view(np.uint32) >> 23).astype(np.uint8))
        out[:] = run
        decimal = np.rint(out * scale) / scale
        short = np.flatnonzero(decimal.astype(np.float32) == run)
        out[short] = decimal[short]
    return wide


def _from_text(name: str, column: Labels, unit: str, data: Columns) -> Numbers:
    texts = pd.Series(column.levels)
    values: pd.Series
    if unit == "days":
        values = pd.to_timedelta(texts.where(texts.str.contains(r"[:a-zA-Z]")), errors="coerce")
    else:
        iso = texts.where(texts.str.match(r"\d{4}-\d\d-\d\d"))
        values = pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce")
    if (bad := np.append(values.isna(), False)[column.codes]).any():
        form = "durations, as in 1 days 02:30:00" if unit == "days" else "dates, as in 2024-03-25"
        raise InputError(
            f"Column {shown(name)} has {shown(column.at(int(bad.argmax())))} {data.where(bad)}, "
            f"but the model needs {form}."
        )
    days = cast(Numbers, _convert(values)).values
    return replace(Numbers.of(np.append(days, np.nan)[column.codes]), unit=unit)


def _days(duration: pd.Series, since_epoch: bool) -> Numbers:
    days = duration.dt.total_seconds().to_numpy(dtype=float, na_value=np.nan) / 86_400
    return replace(Numbers.of(days), unit="days since 1970-01-01" if since_epoch else "days")
