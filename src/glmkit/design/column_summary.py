"""The summary of a column: its kind, and its levels or range. Summaries of partitions add up."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.design import limits
from glmkit.design.columns import Labels, Numbers
from glmkit.design.evaluate import Value
from glmkit.design.factors import Categorical
from glmkit.errors import InputError, listed, shown


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    name: str
    value: Value  # any labels have only the levels that occur
    declared: pd.Index | None = None  # all the levels, where their order is the user's

    @classmethod
    def of(cls, name: str, value: Value) -> ColumnSummary:
        match value:
            case Numbers(exact=exact):
                if (missing := value.missing()) is not None:
                    value = value.take(~missing)
                none = None if exact is None else np.empty(0, exact.dtype)
                return cls(name, Numbers(np.empty(0), value.low, value.high, none, value.unit))
            case Labels():
                bare = replace(value, codes=np.empty(0, int), levels=value.occurring())
                return cls(name, bare, value.levels if value.declared else None)
            case Categorical():
                inner: Any = cls.of(name, value.labels)
                return replace(inner, value=replace(value, labels=inner.value))
        return cls(name, replace(value, columns=dict.fromkeys(value.columns, np.empty(0))))

    def __add__(self, other: ColumnSummary) -> ColumnSummary:
        a, b = self.value, other.value
        if isinstance(a, Numbers) and isinstance(b, Numbers):
            return replace(self, value=replace(a, low=min(a.low, b.low), high=max(a.high, b.high)))
        if isinstance(a, Labels) and isinstance(b, Labels):
            return replace(self, value=self._union(a, b))
        if isinstance(a, Categorical) and isinstance(b, Categorical):
            return replace(self, value=replace(a, labels=self._union(a.labels, b.labels)))
        return self

    def _union(self, a: Labels, b: Labels) -> Labels:
        if a.levels.equals(b.levels):
            return a
        levels, declared = union(self.name, a.levels, b.levels), self.declared
        return replace(a, levels=levels if declared is None else declared[declared.isin(levels)])


def union(name: str, a: pd.Index, b: pd.Index) -> pd.Index:
    """Return the levels of both lists, in order of appearance."""
    if a.equals(b):
        return a
    if len(levels := a.append(b).unique()) > limits.LEVELS:
        raise InputError(
            f"{shown(name)} has over {limits.LEVELS:,} levels, such as "
            f"{listed(levels[:3].tolist())}, which is the limit. If they are times, convert them "
            "to dates. Otherwise merge the rare ones, or leave the column out."
        )
    return levels
