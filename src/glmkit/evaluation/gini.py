"""The area between a Lorenz curve and the diagonal, exactly, wherever the rows lie."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers, Sparse, ordered_keys
from glmkit.execution.base import Partitioned
from glmkit.execution.groups import by_group

_DROPPED_BITS = 16  # of the 52 in a float


class Ranked(NamedTuple):
    key: Floats  # by which the rows are put in order
    group: Integers
    weight: Floats
    excess: Floats  # of each row's total over its share, by weight, of its group's


def without_rounding(x: Floats) -> Floats:
    """Return x to about 11 digits, so that values which differ only by rounding error are tied."""
    bits = np.ascontiguousarray(x).view(np.int64) + (1 << _DROPPED_BITS - 1)
    return (bits >> _DROPPED_BITS << _DROPPED_BITS).view(float)


def lorenz_areas(parts: Partitioned[Ranked], groups: int) -> Floats:
    """Return for each group the sum of the excesses, each times the weight that lies below it.

    That is the area times the group's total and weight. Half of any tied weight lies below.
    """
    earlier, areas = np.zeros(groups), np.zeros(groups)
    for key, group, weight, excess in _in_order(parts, groups):
        new = np.append(True, (key[1:] != key[:-1]) | (group[1:] != group[:-1]))
        if not new.all():
            starts = np.flatnonzero(new)
            group, (weight, excess) = (
                group[starts],
                (np.add.reduceat(x, starts) for x in (weight, excess)),
            )
        sizes = np.bincount(group, weight, groups)
        below = weight.cumsum() - weight / 2 + (earlier + sizes - sizes.cumsum())[group]
        areas += np.bincount(group, excess * below, groups)
        earlier += sizes
    return areas


def _in_order(parts: Partitioned[Ranked], groups: int) -> Iterator[Ranked]:
    """Yield ranges of the keys in turn, each sorted by group and then by key."""
    parts = parts.map(partial(_with_zeros_pooled, groups))
    if parts.in_memory:
        rows = parts.only
        yield _by_group(rows, np.argsort(rows.key), groups)
        return
    parts = parts.persist()
    keys = parts.map(lambda rows: np.array([ordered_keys(rows.key), rows.group.astype(np.uint64)]))
    for totals in by_group(parts, keys, _totals, 2):
        key, group = totals.keys
        rows = Ranked(key, group.astype(np.intp), *totals.values.T)
        yield _by_group(rows, np.arange(len(key)), groups)


def _by_group(rows: Ranked, order: Integers, groups: int) -> Ranked:
    if groups == 1:
        return Ranked(rows.key[order], rows.group, rows.weight[order], rows.excess[order])
    small = rows.group.astype(np.min_scalar_type(groups))  # which NumPy sorts by radix
    order = order[np.argsort(small[order], kind="stable")]
    return Ranked(rows.key[order], small[order], rows.weight[order], rows.excess[order])


def _with_zeros_pooled(groups: int, rows: Ranked) -> Ranked:
    """Return one row for each group's keys of zero, which most claims are, to sort fewer."""
    others = np.flatnonzero(rows.key)
    if len(others) + groups > 0.7 * len(rows.key):
        return rows
    zero = rows.key == 0
    sums = (np.bincount(rows.group, x * zero, groups) for x in (rows.weight, rows.excess))
    pooled = np.zeros(groups), np.arange(groups), *sums
    return Ranked(*(np.append(a, x[others]) for a, x in zip(pooled, rows, strict=True)))


def _totals(part: Ranked, rows: Integers, members: Sparse) -> Floats:
    return members @ np.column_stack([part.weight[rows], part.excess[rows]])
