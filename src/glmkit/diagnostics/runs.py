"""Passes over many rows a run at a time, and samples that do not depend on where the rows lie."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers, runs
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.execution.base import Partitioned, Sums, T, add
from glmkit.model.estimate import Estimate
from glmkit.model.frame import Part
from glmkit.progress import counting
from glmkit.threads import in_order

RUN_ROWS = 1 << 15


def each_run(estimate: Estimate, function: Callable[[FittedRows], T], part: Part) -> Iterator[T]:
    """Yield a function of each run of rows, skipping runs that are wholly separated."""

    @np.errstate(all="ignore")
    def on(run: slice) -> list[T]:
        rows = part.take(run)
        rows = replace(rows, raw=replace(rows.raw, compiled=True), start=part.start + run.start)
        return [function(cases)] if len(cases := FittedRows.of(estimate, rows)) else []

    # Wide sums are costly to add, so their runs are longer.
    batches = runs(len(part), RUN_ROWS * min(1 + part.raw.width // 256, 16))
    for found in counting(in_order(on, batches), len(batches)):
        yield from found


def summed(
    estimate: Estimate, parts: Partitioned[Part], function: Callable[[FittedRows], Sums]
) -> Sums:
    """Return a function's sums over all the runs, which are empty if every row is separated."""
    return parts.reduce(lambda part: reduce(_add, each_run(estimate, function, part), ()), _add)


def _add(left: Sums, right: Sums) -> Sums:
    return add(left, right) if left and right else left or right


def row_uniforms(cases: FittedRows, seed: int) -> Floats:
    """Return a uniform number for each row, which depends on only its place in the fit."""
    return pd.util.hash_array(cases.numbers.astype(np.uint64) + np.uint64(seed)) / 2.0**64


@dataclass(frozen=True, eq=False)
class TopRows:
    """The rows that are least in a key, in order, with other values of theirs. They add up."""

    columns: dict[Any, Any]
    labels: pd.Index
    most: int

    @classmethod
    def of(
        cls,
        cases: FittedRows,
        key: Floats,
        most: int,
        more: Callable[[Integers], dict[Any, Any]] | None = None,
        rows: Integers | None = None,
    ) -> TopRows:
        """Keep the least keys that are not NaN. `more` gives other values for those kept.

        Each key is of one of the `rows`, and by default there is one for each.
        """
        kept = np.flatnonzero(~np.isnan(key))
        if len(kept) > most:
            kept = kept[key[kept] <= np.partition(key[kept], most - 1)[most - 1]]
        kept = kept[np.argsort(key[kept], kind="stable")][:most]
        positions = cases.positions[kept if rows is None else rows[kept]]
        columns = {"key": key[kept], "number": cases.part.start + positions}
        return cls(columns | (more(kept) if more else {}), cases.part.index[positions], most)

    def __add__(self, other: TopRows) -> TopRows:
        if not (len(self.labels) and len(other.labels)):
            return self if len(self.labels) else other
        both = {name: np.append(x, other.columns[name]) for name, x in self.columns.items()}
        kept = np.argsort(both["key"], kind="stable")[: self.most]
        labels = self.labels.append(other.labels)[kept]
        return TopRows({name: x[kept] for name, x in both.items()}, labels, self.most)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The rows under their labels, with each one's number among the rows of the fit."""
        return pd.DataFrame(self.columns, self.labels)
