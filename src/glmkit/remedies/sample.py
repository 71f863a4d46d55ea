"""The rows on which changes are tried, and their folds. Both keep groups and times together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from glmkit.arrays import Integers
from glmkit.design.columns import Column, Columns, Labels
from glmkit.model.frame import ModelFrame, Part

MOST_ROWS = 20_000
FOLDS = 5
_RUN = 64  # adjacent rows that are sampled together, so that a series keeps its correlation
_SPELLS = 4  # of time in each fold

_Table: TypeAlias = tuple[int, Mapping[str, Column]]  # the number of its first row, and its columns


def sampled(
    model_frame: ModelFrame, time: str | None, groups: Sequence[str], rng: np.random.Generator
) -> pd.DataFrame:
    """Return the model's columns and these, on all rows or on whole levels of the first group."""
    share, salt = MOST_ROWS / len(model_frame), rng.integers(1 << 62, dtype=np.uint64)
    tables = model_frame.parts.map(_table)
    for name in filter(None, dict.fromkeys([time, *groups])):
        if name not in tables.first(lambda table: [*table[1]]):
            tables = tables.zip(model_frame.columns([name], codes=name != time), _joined)

    def kept(group: str | None, table: _Table) -> pd.DataFrame:
        start, columns = table
        frame = pd.DataFrame({name: _values(column) for name, column in columns.items()})
        if share >= 1:
            return frame
        units = frame[group].astype(str) if group else (start + frame.index) // _RUN
        hashes = pd.util.hash_array(pd.util.hash_array(units.to_numpy()) + salt)
        return frame[hashes / 2.0**64 < share]

    for group in [*groups[:1], None]:
        found = pd.concat(tables.map(partial(kept, group)), ignore_index=True)
        if share >= 1 or MOST_ROWS / 2 < len(found) < 2 * MOST_ROWS:
            break  # otherwise the groups are too few to sample
    return found


def _table(part: Part) -> _Table:
    return part.start, part.data.named


def _joined(table: _Table, data: Columns) -> _Table:
    return table[0], {**data.named, **table[1]}


class Folds(NamedTuple):
    fold: Integers  # of each row
    unit: Integers  # each row's group, or else its own number: what is independent of the rest

    @classmethod
    def of(
        cls, data: pd.DataFrame, time: str | None, group: str | None, rng: np.random.Generator
    ) -> Folds:
        """Return folds between which no group, or else no spell of time, is divided."""
        rows = np.arange(len(data))
        if group:
            units = pd.factorize(data[group], use_na_sentinel=False)[0]
            return cls((rng.permutation(units.max() + 1) % FOLDS)[units], units)
        if time:
            ranks = np.asarray(data[time].rank(method="min", na_option="top") - 1, np.intp)
            return cls(ranks * FOLDS * _SPELLS // len(data) % FOLDS, rows)
        return cls(rng.permutation(rows) % FOLDS, rows)


def _values(column: Column) -> Any:
    """Return a column as a user might have given it."""
    if isinstance(column, Labels):
        labels = pd.Categorical.from_codes(column.codes, column.levels, column.ordered)
        return labels if column.declared else np.asarray(labels)
    if column.unit:
        days = pd.to_timedelta(column.values, unit="D")
        return days if column.unit == "days" else pd.Timestamp(0) + days
    return column.values if column.exact is None or column.missing() is not None else column.exact
