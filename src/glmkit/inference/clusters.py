"""Clusters that hold whole levels of every random group, and so are independent of each other."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Integers, Mask
from glmkit.errors import InputError, shown
from glmkit.execution.base import Partitioned
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.random_terms import RandomTerms


def outermost(terms: RandomTerms, model_frame: ModelFrame) -> tuple[str, Partitioned[Integers]]:
    """Return the name of the group with the fewest levels, and each row's level as a key."""
    groupings = terms.design.groupings
    g = min(range(len(groupings)), key=lambda g: len(groupings[g]))
    return groupings[g].name, model_frame.parts.map(lambda part: _codes(part, g).astype(np.uint64))


def require_whole_levels(
    terms: RandomTerms, model_frame: ModelFrame, name: str, keys: Partitioned[Integers]
) -> None:
    for g, grouping in enumerate(terms.design.groupings):
        if by_level(model_frame, g, len(grouping), keys) is None:
            raise InputError(
                "Robust errors need clusters that are independent, but some levels of "
                f"{shown(grouping.name)} lie in several clusters of {shown(name)}, whose rows then "
                "share a random effect. Cluster by a column that holds whole levels of every "
                "group; crossed groups may have none."
            )


def by_level(
    model_frame: ModelFrame, g: int, levels: int, keys: Partitioned[Integers]
) -> Integers | None:
    """Return the key that each level's rows share, along the last axis, or None if they differ."""
    table = partial(_table, g, levels)
    found = model_frame.parts.zip(keys, table).reduce(lambda x: x, _merged)
    return None if found is None else found.keys


class _Table(NamedTuple):
    keys: Integers  # zero for a level with no rows
    seen: Mask


def _table(g: int, levels: int, part: Part, keys: Integers) -> _Table | None:
    codes, table = _codes(part, g), np.zeros((*keys.shape[:-1], levels), keys.dtype)
    table[..., codes] = keys
    seen = np.bincount(codes, minlength=levels) > 0
    return _Table(table, seen) if np.array_equal(table[..., codes], keys) else None


def _merged(a: _Table | None, b: _Table | None) -> _Table | None:
    if a is None or b is None or ((a.keys != b.keys) & a.seen & b.seen).any():
        return None
    return _Table(np.where(a.seen, a.keys, b.keys), a.seen | b.seen)


def _codes(part: Part, g: int) -> Integers:
    assert part.raw.groups is not None
    return part.raw.groups.codes[g]
