"""Passes over many rows a run at a time, and samples that do not depend on where the rows lie."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, runs
from glmkit.diagnostics.study import Study
from glmkit.model.estimate import Estimate
from glmkit.model.training import Part
from glmkit.parts.base import Parts, Sums, T, add
from glmkit.progress import counting
from glmkit.threads import in_order

RUN_ROWS = 1 << 15


def each_run(estimate: Estimate, function: Callable[[Study], T], part: Part) -> Iterator[T]:
    """But for runs in which every row is fitted perfectly."""

    @np.errstate(all="ignore")
    def on(run: slice) -> list[T]:
        own = part.take(run)
        own = replace(own, z=replace(own.z, compiled=True), start=part.start + run.start)
        return [function(study)] if len(study := Study.of(estimate, own)) else []

    own = runs(len(part), RUN_ROWS * (1 + part.z.width // 2048))  # wide sums are costly to add
    for found in counting(in_order(on, own), len(own)):
        yield from found


def summed(estimate: Estimate, parts: Parts[Part], function: Callable[[Study], Sums]) -> Sums:
    """Empty if there is no row to study."""
    return parts.reduce(lambda part: reduce(_add, each_run(estimate, function, part), ()), _add)


def _add(left: Sums, right: Sums) -> Sums:
    return add(left, right) if left and right else left or right


def lots(study: Study, seed: int) -> Floats:
    """For each row, a uniform number that depends on only its place among the rows of the fit."""
    return pd.util.hash_array(study.numbers.astype(np.uint64) + np.uint64(seed)) / 2.0**64


@dataclass(frozen=True, eq=False)
class Top:
    """The rows of a table that are least in its first column, in order. They add up."""

    table: pd.DataFrame
    most: int

    @classmethod
    def of(cls, key: Floats, most: int, columns: Callable[[np.ndarray], pd.DataFrame]) -> Top:
        """`columns` gives the table for some of the rows."""
        bar = np.partition(key, most - 1)[most - 1] if len(key) > most else np.inf
        rows = np.flatnonzero(key <= np.nan_to_num(bar, nan=np.inf))
        rows = rows[np.argsort(key[rows], kind="stable")][:most]
        (table := columns(rows)).insert(0, "key", key[rows])
        return cls(table, most)

    def __add__(self, other: Top) -> Top:
        if self.table.empty or other.table.empty:
            return other if self.table.empty else self
        both = pd.concat([self.table, other.table]).sort_values("key", kind="stable")
        return Top(both.iloc[: self.most], self.most)
