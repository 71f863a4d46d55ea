"""Totals by group, in order, however many groups there are and wherever their rows lie."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array
from scipy import sparse

from glmkit.arrays import Floats, Integers, Sparse, runs
from glmkit.execution.base import Partitioned, T

VALUES = 1 << 22  # in the totals that are held at once
_MARKS = 16  # sampled keys to each range of them
_LARGE = 32  # rows in a group on average, from which they are numbered and not sorted


@dataclass(frozen=True, eq=False)
class Totals:
    keys: Integers  # (1 or 2, groups), in order
    values: Floats | Sparse  # a row for each group

    def __add__(self, other: Totals) -> Totals:
        return Totals.joined([self, other])

    @staticmethod
    def joined(each: list[Totals]) -> Totals:
        if len(each) == 1:
            return each[0]
        keys, values = np.hstack([t.keys for t in each]), [t.values for t in each]
        stacked = sparse.vstack(values, "csr") if sparse.issparse(values[0]) else np.vstack(values)
        return Totals.merged(keys, stacked)

    @staticmethod
    def merged(keys: Integers, values: Floats | Sparse) -> Totals:
        """Return the totals of the rows of `values` that share their keys."""
        order = np.lexsort(keys[::-1])
        distinct, members = _members(keys[:, order])
        return Totals(distinct, members @ values[order])


def by_group(
    parts: Partitioned[T],
    keys: Partitioned[Integers],
    totals: Callable[[T, Integers, Sparse], Floats | Sparse],
    width: int,
) -> Iterator[Totals]:
    """Yield the totals of a range of groups at a time, never parting those with one first key.

    Args:
        keys: For each part, one for each row, or two as (2, rows).
        totals: Given some rows of a part, and a 0 or 1 for each group and row, their totals.
        width: The most values that a group's total can have.
    """
    ordered, most = keys.map(_ordered).persist(), max(_MARKS, VALUES // width)
    # Whether a key is sampled depends on it alone, so a group in many parts counts once.
    marks = ordered.reduce(lambda part: _sampled(part.keys, most // _MARKS), _union)
    bounds = [None, *np.unique(marks[0, _MARKS::_MARKS]), None]
    for low, high in pairwise(bounds):
        within = parts.zip(ordered, partial(_within, totals, width, low, high))
        if (found := within.reduce(lambda each: each, operator.add)).keys.shape[1]:
            yield found


def count_groups(keys: Partitioned[Integers]) -> int:
    found = by_group(keys, keys, lambda part, rows, members: np.empty((members.shape[0], 0)), 1)
    return sum(each.keys.shape[1] for each in found)


class _Sorted(NamedTuple):
    order: Integers
    keys: Integers  # of the rows in that order


class _Numbered(NamedTuple):
    codes: Integers  # each row's place among the keys
    keys: Integers  # the distinct ones, in order


def _ordered(keys: Integers) -> _Sorted | _Numbered:
    keys = np.atleast_2d(keys)
    if len(keys) == 1 and 0 < 2 * len(pd.unique(head := keys[0, : 1 << 14])) < len(head):
        codes, distinct = pd.factorize(keys[0], sort=True)
        if _LARGE * len(distinct) <= len(codes):
            return _Numbered(codes, distinct[None])
    order = np.lexsort(keys[::-1])
    return _Sorted(order, keys[:, order])


def _sampled(keys: Integers, every: int) -> Integers:
    mixed = hash_array(keys[0])
    mixed = mixed if len(keys) == 1 else hash_array(mixed ^ keys[1])
    return np.unique(keys[:, mixed % every == 0], axis=1)


def _union(a: Integers, b: Integers) -> Integers:
    return np.unique(np.hstack([a, b]), axis=1)


def _within(
    totals: Callable[[T, Integers, Sparse], Floats | Sparse],
    width: int,
    low: int | None,
    high: int | None,
    part: T,
    ordered: _Sorted | _Numbered,
) -> Totals:
    keys, length = ordered.keys, max(VALUES // width, 1 << 15)
    inside = slice(*(None if key is None else np.searchsorted(keys[0], key) for key in (low, high)))
    if isinstance(ordered, _Numbered):  # the rows are then read in their own order
        first, stop, _ = inside.indices(keys.shape[1])
        rows = np.flatnonzero((first <= ordered.codes) & (ordered.codes < stop))

        def of_run(run: slice) -> Floats | Sparse:
            count = run.stop - run.start
            layout = np.ones(count), ordered.codes[rows[run]] - first, np.arange(count + 1)
            return totals(part, rows[run], sparse.csc_array(layout, (stop - first, count)))

        return Totals(keys[:, inside], reduce(operator.add, map(of_run, runs(len(rows), length))))
    order, keys, found = ordered.order[inside], keys[:, inside], []
    for run in runs(len(order), length):
        distinct, members = _members(keys[:, run])
        found.append(Totals(distinct, totals(part, order[run], members)))
    return Totals.joined(found)


def _members(keys: Integers) -> tuple[Integers, Sparse]:
    """Return the distinct keys among sorted ones, and a 0 or 1 for each of them and each row."""
    rows = keys.shape[1]
    starts = np.flatnonzero(np.append(True, (keys[:, 1:] != keys[:, :-1]).any(axis=0))[:rows])
    layout = (np.ones(rows), np.arange(rows), np.append(starts, rows))
    return keys[:, starts], sparse.csr_array(layout, shape=(len(starts), rows))
