"""How folds treat the levels of random effects: whole levels held out, or some rows of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.design.matrix import RawMatrix
from glmkit.errors import listed, shown
from glmkit.execution.base import Partitioned
from glmkit.model.estimate import Estimate
from glmkit.model.folds import Folds
from glmkit.model.frame import Part


class FoldedGroup(NamedTuple):
    name: str
    fit: int  # the first that has it
    group: int  # its place among that fit's groups
    levels: int
    held_whole: bool  # whether each level lies in one fold, and so is new when it is scored


def folded_groups(
    estimates: Sequence[Estimate], parts: Sequence[Partitioned[Part]], folds: Folds
) -> Iterator[FoldedGroup]:
    """Yield each group of any fit once, given each fit's rows as the folds share them out."""
    seen = set()
    for j, estimate in enumerate(estimates):
        terms = estimate.predictors.random
        for g, grouping in enumerate(terms.design.groupings if terms else ()):
            if grouping.name not in seen:
                seen.add(grouping.name)
                count = partial(_copies_by_level, g, len(grouping))
                spanned = sum(parts[j].zip(held, count).sum(tuple)[0] > 0 for held in folds.held)
                yield FoldedGroup(grouping.name, j, g, len(grouping), bool(np.max(spanned) <= 1))


def clusters(groups: Sequence[FoldedGroup]) -> FoldedGroup | None:
    """Return the coarsest group that is held out whole, whose rows share an unknown effect."""
    return min((g for g in groups if g.held_whole), key=lambda g: g.levels, default=None)


def described(groups: Sequence[FoldedGroup]) -> list[str]:
    """Return notes that say which kind of level the held-out scores are about."""
    notes = []
    if coarsest := clusters(groups):
        notes.append(
            "The held-out scores are for new levels of "
            f"{listed([g.name for g in groups if g.held_whole])}, and their standard errors are "
            f"clustered by {shown(coarsest.name)}."
        )
    if shared := [g.name for g in groups if not g.held_whole]:
        notes.append(
            f"The held-out scores are for further rows in known levels of {listed(shared)}. To "
            "score new levels, give as folds a column that keeps each level's rows together."
        )
    return notes


def unseen_as_new(refit: Estimate, raw: RawMatrix) -> RawMatrix:
    """Return the rows with every level marked as new on which `refit` had no information."""
    if not (refit.random and raw.groups):
        return raw
    layout = refit.random.layout
    tables = layout.by_pair(refit.random.gram)[: len(layout.groups)]
    codes = [
        np.where(np.abs(table).sum(axis=(0, 1))[level] > 0, level, -1)
        for table, level in zip(tables, raw.groups.codes, strict=False)
    ]
    return replace(raw, groups=replace(raw.groups, codes=np.array(codes)))


def codes_of(part: Part) -> Integers:
    """Return each row's level in each group, with shape (groups, rows)."""
    return part.raw.groups.codes if part.raw.groups else np.empty((0, len(part)), np.int32)


def _copies_by_level(group: int, levels: int, part: Part, copies: Floats) -> tuple[Floats]:
    return (np.bincount(codes_of(part)[group], copies, levels).astype(float),)
