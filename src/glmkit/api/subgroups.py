"""The argument `by`: rows divided by the levels or the bands of some columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers
from glmkit.design.columns import Column
from glmkit.errors import InputError, listed, shown
from glmkit.evaluation.groups import Groups, checked_bands, groups_of
from glmkit.execution.base import Partitioned
from glmkit.inference.population import Subgroups
from glmkit.model.codes import code_columns
from glmkit.model.specification import Specification

By: TypeAlias = str | Sequence[str] | None
Weighted: TypeAlias = tuple[Column, Floats]


def names_in(by: By) -> list[str]:
    names = [] if by is None else list(by) if isinstance(by, list | tuple) else [by]
    if not all(isinstance(name, str) for name in names):
        raise InputError(
            f"by takes the name of a column, or a list of names, not {shown(by)}. Add the values "
            "to the data as a column."
        )
    return list(dict.fromkeys(map(str, names)))


def divided(
    spec: Specification,
    names: list[str],
    bands: object,
    column: Callable[[str], Partitioned[Weighted]],
) -> Subgroups | None:
    """Return the combinations of the columns' groups that have rows. A gap is a group too."""
    if (edges := checked_bands(bands)) is not None and len(names) != 1:
        raise InputError('bands divides one column. Name it, as in by="age".')
    codes, found = None, []
    for name in names:
        values = column(name).cached()
        found.append(groups := groups_of(values, name, edges, name in code_columns(spec)))
        own = values.map(partial(_codes, groups))
        codes = own if codes is None else codes.zip(own, partial(_crossed, len(groups)))
    if codes is None:
        return None
    if np.prod([*map(len, found)], dtype=float) >= 2**62:
        raise InputError(f"{listed(names)} have too many combinations. Name fewer columns in by.")
    present = (codes := codes.persist()).reduce(lambda x: np.sort(pd.unique(x)), np.union1d)
    levels = [*map(_labels, found, np.unravel_index(present, [*map(len, found)]))]
    index = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
    return Subgroups(index, codes.map(present.searchsorted).cached())


def _codes(groups: Groups, column: Weighted) -> Integers:
    return groups.codes(column[0]).astype(np.int64)


def _crossed(count: int, outer: Integers, inner: Integers) -> Integers:
    return outer * count + inner


def _labels(groups: Groups, codes: Integers) -> pd.Index:
    kept, places = np.unique(codes, return_inverse=True)
    return groups.index(kept)[places].rename(groups.name)
