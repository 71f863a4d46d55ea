"""Rows put into groups: by the levels of a column, or by bands of about equal weight."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers
from glmkit.design.columns import Column, Labels, Numbers
from glmkit.errors import InputError, shown
from glmkit.execution.base import Partitioned
from glmkit.execution.values import Values

BANDS, MOST_BANDS = 10, 1000
_FEW_VALUES = 20  # of a column of numbers, each of which is then a level

Bands = int | Floats | None  # how many, or their edges


@dataclass(frozen=True, eq=False)
class Groups:
    """The label of each group, and how a column's values find theirs. Gaps come last."""

    name: str
    labels: pd.Index
    keys: Any = None  # in order: the distinct numbers, or the upper edges of all bands but the last
    places: Integers | None = None  # of each level, where the column holds labels
    is_ordered: bool = True

    def __len__(self) -> int:
        return len(self.labels) + 1

    @property
    def is_banded(self) -> bool:
        return self.keys is not None and isinstance(self.labels, pd.IntervalIndex)

    def codes(self, column: Column) -> Integers:
        if isinstance(column, Labels):
            assert self.places is not None
            return np.append(self.places, len(self.labels))[column.codes]
        x = column.values if self.keys.dtype == float or column.exact is None else column.exact
        found, missing = np.searchsorted(self.keys, x), column.missing()
        return found if missing is None else np.where(missing, len(self.labels), found)

    def index(self, kept: Integers) -> pd.Index:
        """Return the labels of some groups, with NaN for that of the gaps."""
        known = self.labels[kept[kept < len(self.labels)]]
        if len(known) == len(kept):
            return known
        plain = known if isinstance(known, pd.IntervalIndex) else known.astype(object)
        return plain.insert(len(known), np.nan)


def checked_bands(bands: object) -> Bands:
    if bands is None:
        return None
    if isinstance(bands, Integral) and not isinstance(bands, bool):
        if 1 <= int(bands) <= MOST_BANDS:
            return int(bands)
    elif isinstance(bands, list | tuple | range | np.ndarray) and np.iterable(bands):
        edges = np.array([x if isinstance(x, Real) else np.nan for x in bands], float)
        if len(edges) and not np.isnan(edges).any() and (np.diff(edges) > 0).all():
            return edges[np.isfinite(edges)]
    raise InputError(
        f"bands must be a whole number from 1 to {MOST_BANDS:,}, or a list of rising edges such as "
        f"[25, 35, 50], not {shown(bands)}."
    )


def groups_of(
    parts: Partitioned[tuple[Column, Floats]], name: str, bands: Bands, is_factor: bool
) -> Groups:
    """Return the groups of a column, given its rows' weights. A factor's numbers are levels."""
    first = parts.first(lambda part: part[0].take(slice(0, 0)))
    if isinstance(first, Labels):
        if bands is not None:
            raise InputError(f"Only numbers have bands, and {shown(name)} is not. Leave bands out.")
        order = np.arange(len(first.levels)) if first.declared else first.levels.argsort()
        return Groups(name, first.levels[order], None, np.argsort(order), first.ordered)
    unit = parts.reduce(lambda part: getattr(part[0], "unit", None), lambda a, b: a or b)
    if bands is None:
        most = None if is_factor else _FEW_VALUES + 1
        distinct = parts.reduce(partial(_distinct, most), partial(_union, most))
        if most is None or len(distinct) < most:
            return Groups(name, _as_given(distinct, unit), distinct, is_ordered=not is_factor)
    values = Values(parts.map(_finite))
    if isinstance(bands, np.ndarray):
        edges = bands
    else:
        edges = _rounded(quantiles(values, bands or BANDS), values, whole=unit is not None)
    if unit is None or not values.count:
        return Groups(name, pd.IntervalIndex.from_breaks([-np.inf, *edges, np.inf]), edges)
    edges = edges[(values.low <= edges) & (edges < values.high)]
    ends = np.array([np.ceil(values.low) - 1, *edges, values.high])  # no date is infinite
    return Groups(name, pd.IntervalIndex.from_breaks(_as_given(ends, unit)), edges)


def quantiles(values: Values, bands: int) -> Floats:
    """Return the upper edges of all but the last band of equal weight. Ties merge some bands."""
    if bands == 1 or not values.count:
        return np.empty(0)
    # Weights are counted in units so small that no quantile falls between two values.
    scale = 2.0**40 / values.count
    counted = Values(values.parts.map(lambda part: (part[0], part[1] * scale)))
    edges = np.unique(counted.quantiles(np.arange(1, bands) / bands - 1e-9))
    return edges[edges < values.high]


def _rounded(edges: Floats, values: Values, whole: bool) -> Floats:
    """Round each edge to a digit or so of the narrower band beside it, or for dates to a day."""
    gaps = np.diff([values.low, *edges, values.high])
    gaps[:1] = np.where(gaps[:1] > 0, gaps[:1], np.inf)
    with np.errstate(all="ignore"):
        digits = np.ceil(-np.log10(np.minimum(gaps[:-1], gaps[1:]) / 4))
    digits = np.where(whole & (digits <= 1), 0, digits)
    found = np.array([round(float(x), int(k)) for x, k in zip(edges, digits, strict=True)])
    return np.unique(np.where(found < values.low, edges, found))


def _distinct(most: int | None, part: tuple[Column, Floats]) -> Any:
    column = part[0]
    assert isinstance(column, Numbers)
    x, missing = column.values if column.exact is None else column.exact, column.missing()
    x = x if missing is None else x[~missing]
    if most and len(some := np.unique(x[:1000])) >= most:  # which spares sorting them all
        return some[:most]
    return np.sort(pd.unique(x))[:most]


def _union(most: int | None, a: Any, b: Any) -> Any:
    if not (len(a) and len(b)):  # an empty part may have another type
        return a if len(a) else b
    return np.union1d(a, b)[:most]


def _finite(part: tuple[Column, Floats]) -> tuple[Floats, Floats]:
    column, weight = part
    assert isinstance(column, Numbers)
    kept = slice(None) if column.finite else np.isfinite(column.values)
    return column.values[kept], weight[kept]


def _as_given(x: Any, unit: str | None) -> pd.Index:
    """Return numbers as an index, and days as the dates or durations that they came from."""
    if unit is None:
        return pd.Index(x)
    spans = pd.TimedeltaIndex(np.rint(x * 86_400_000).astype("timedelta64[ms]"))
    return spans if unit == "days" else pd.Timestamp(0, unit="s") + spans


def label(level: object) -> str:
    """Return a group's label as a reader would write it."""
    if isinstance(level, pd.Interval):
        low, high = (label(x) for x in (level.left, level.right))
        if level.right == np.inf:
            return "any" if level.left == -np.inf else f"over {low}"
        return f"up to {high}" if level.left == -np.inf else f"{low} to {high}"
    if isinstance(level, float):
        return "(missing)" if np.isnan(level) else f"{level:.12g}"
    return "(missing)" if level is pd.NaT else str(level).removesuffix(" 00:00:00")
