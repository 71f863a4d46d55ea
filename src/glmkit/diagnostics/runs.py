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
    """But for runs in which every row is fitted perfectly."""

    @np.errstate(all="ignore")
    def on(run: slice) -> list[T]:
        own = part.take(run)
        own = replace(own, raw=replace(own.raw, compiled=True), start=part.start + run.start)
        return [function(study)] if len(study := FittedRows.of(estimate, own)) else []

    own = runs(
        len(part), RUN_ROWS * min(1 + part.raw.width // 256, 16)
    )  # wide sums are costly to add
    for found in counting(in_order(on, own), len(own)):
        yield from found


def summed(
    estimate: Estimate, parts: Partitioned[Part], function: Callable[[FittedRows], Sums]
) -> Sums:
    """Empty if there is no row to study."""
    return parts.reduce(lambda part: reduce(_add, each_run(estimate, function, part), ()), _add)


def _add(left: Sums, right: Sums) -> Sums:
    return add(left, right) if left and right else left or right


def lots(study: FittedRows, seed: int) -> Floats:
    """For each row, a uniform number that depends on only its place among the rows of the fit."""
    return pd.util.hash_array(study.numbers.astype(np.uint64) + np.uint64(seed)) / 2.0**64


@dataclass(frozen=True, eq=False)
class Top:
    """The rows that are least in a key, in order, with other values of theirs. They add up."""

    columns: dict[Any, Any]
    labels: pd.Index
    most: int

    @classmethod
    def of(
        cls,
        study: FittedRows,
        key: Floats,
        most: int,
        more: Callable[[Integers], dict[Any, Any]] | None = None,
        rows: Integers | None = None,
    ) -> Top:
        """NaN leaves a key out. Given which keys are kept, `more` has the other values for them.

        Each key is of one of the study's `rows`, and by default there is one for each.
        """
        kept = np.flatnonzero(~np.isnan(key))
        if len(kept) > most:
            kept = kept[key[kept] <= np.partition(key[kept], most - 1)[most - 1]]
        kept = kept[np.argsort(key[kept], kind="stable")][:most]
        positions = study.positions[kept if rows is None else rows[kept]]
        columns = {"key": key[kept], "number": study.part.start + positions}
        return cls(columns | (more(kept) if more else {}), study.part.index[positions], most)

    def __add__(self, other: Top) -> Top:
        if not (len(self.labels) and len(other.labels)):
            return self if len(self.labels) else other
        both = {name: np.append(x, other.columns[name]) for name, x in self.columns.items()}
        kept = np.argsort(both["key"], kind="stable")[: self.most]
        labels = self.labels.append(other.labels)[kept]
        return Top({name: x[kept] for name, x in both.items()}, labels, self.most)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Under their labels, with each one's number among the rows of the fit."""
        return pd.DataFrame(self.columns, self.labels)
