"""Folds for cross-validation, which are the same wherever the rows lie and however they are cut.

Each copy of a row is numbered within its class, and its fold depends only on that number and the
seed. A row with a frequency therefore splits as its copies would, and every class is in every fold.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers, Mask
from glmkit.errors import InputError, counted, shown
from glmkit.execution.base import Partitioned
from glmkit.families.base import Family
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.groups import keyed
from glmkit.model.survey import CLUSTER, with_cluster_folds

MOST_LABELS = 1000  # of a column of folds
_SHUFFLED = 1 << 16  # a class of up to this many copies is shared out evenly


@dataclass(frozen=True, eq=False)
class Folds:
    """A class that would lie wholly in one fold is never held out: no fit could predict it."""

    held: list[Partitioned[Floats]]  # for each fold, how many copies of each row it holds out
    unscored: Partitioned[Mask]  # the rows of such classes

    @classmethod
    def of(
        cls,
        family: Family,
        model_frame: ModelFrame,
        folds: object,
        rng: np.random.Generator,
        rewrite: Callable[[Part], Part] | None = None,
    ) -> Folds:
        """Make `folds`, a number or a column's name, of the rows as `rewrite` leaves them."""
        parts = (keyed(model_frame, fold=folds) if isinstance(folds, str) else model_frame).parts
        column = folds if isinstance(folds, str) else None
        if column is None and parts.first(lambda part: CLUSTER in part.keys):
            # A cluster's rows are alike, and would flatter a fit that had seen some of them.
            parts = with_cluster_folds(parts, _count(folds), int(rng.integers(1 << 62)))
            column = CLUSTER
        parts = parts.map(rewrite) if rewrite else parts
        copies = parts.map(partial(_Copies.of, family)).persist()
        held, confined = (
            _at_random(copies, folds, rng) if column is None else _by_column(copies, column)
        )
        if len(held) < 2:
            raise InputError(
                "Fewer than two folds have rows whose class is also in another fold. Merge the "
                "classes, or choose other folds."
            )
        return cls(held, copies.map(lambda rows: confined[rows.classes]))

    def __len__(self) -> int:
        return len(self.held)

    def split(
        self, parts: Partitioned[Part], k: int
    ) -> tuple[Partitioned[Part], Partitioned[Part]]:
        """Return the rows that are fitted in fold k, and those that are held out."""
        held = self.held[k].persist()
        return (
            parts.zip(held, lambda part, out: _with_copies(part, part.rows.frequencies - out)),
            parts.zip(held, _with_copies),
        )


def model_frame_of(parts: Partitioned[Part]) -> ModelFrame:
    """Return one side of a split as rows to fit."""
    parts = parts.cached()
    encoded = parts.map(lambda part: (part.raw, part.rows)).persist()
    lengths, widths = zip(*encoded.collect(lambda p: (len(p[0]), p[0].width)), strict=True)
    return ModelFrame(
        parts.where(lengths), encoded.where(lengths), [*filter(None, lengths)], widths[0]
    )


def has_classes(family: Family) -> bool:
    """Tell whether a fit needs rows of each of several outcomes, if only zero and not zero."""
    two_part = any(predictor.formula == "zeros" for predictor in family.predictors)
    return two_part or family.response in ("binary", "classes", "ordered")


def _with_copies(part: Part, copies: Floats) -> Part:
    return replace(part, rows=replace(part.rows, frequency=copies)).take(np.flatnonzero(copies > 0))


@dataclass(frozen=True, eq=False)
class _Copies:
    """The frequencies, classes and fold labels of some rows."""

    count: Floats
    classes: Integers
    class_count: int
    keys: Integers | None  # of a column of folds

    @classmethod
    def of(cls, family: Family, part: Part) -> _Copies:
        y, count, keys = part.rows.y, part.rows.frequencies, part.keys.get("fold")
        if not has_classes(family):
            return cls(count, np.zeros(len(part), np.intp), 1, keys)
        classes = (y if family.classes else y > 0).astype(np.intp)
        return cls(count, classes, len(family.classes) or 2, keys)

    def by_class(self, copies: Floats) -> Integers:
        return np.ceil(np.bincount(self.classes, copies, self.class_count)).astype(np.int64)


def _by_column(copies: Partitioned[_Copies], name: str) -> tuple[list[Partitioned[Floats]], Mask]:
    """Return what each fold holds out, and which classes are in only one fold."""
    keys: Integers = copies.reduce(
        lambda rows: pd.unique(np.asarray(rows.keys))[: MOST_LABELS + 1],
        lambda first, second: pd.unique(np.append(first, second))[: MOST_LABELS + 1],
    )
    if not 2 <= len(keys) <= MOST_LABELS:
        raise InputError(
            f"As folds, {shown(name)} needs 2 to {MOST_LABELS:,} different values. Give a column "
            "that labels each row's fold, or a number of folds."
        )
    (sizes,) = copies.sum(
        lambda rows: (np.array([rows.by_class(rows.count * (rows.keys == key)) for key in keys]),)
    )
    confined = np.count_nonzero(sizes, axis=0) == 1

    def held(key: int, rows: _Copies) -> Floats:
        return rows.count * (rows.keys == key) * ~confined[rows.classes]

    return [copies.map(partial(held, key)) for key in keys[sizes @ ~confined > 0]], confined


def _count(folds: object) -> int:
    if not isinstance(folds, Integral) or (count := int(folds)) < 2:
        raise InputError(f"folds must be a column or a whole number from 2 up, not {shown(folds)}.")
    return count


def _at_random(
    copies: Partitioned[_Copies], folds: object, rng: np.random.Generator
) -> tuple[list[Partitioned[Floats]], Mask]:
    """Return what each fold holds out, and which classes have only one row."""
    by_part = np.array(copies.collect(lambda rows: rows.by_class(rows.count)))
    sizes, earlier = by_part.sum(axis=0), by_part.cumsum(axis=0) - by_part
    if (count := _count(folds)) > sizes.sum():
        raise InputError(
            f"{counted(sizes.sum())} cannot make {count:,} folds. Ask for fewer folds."
        )
    shuffled, dealt = {}, 0
    for c in np.flatnonzero((sizes > 1) & (sizes <= _SHUFFLED)):
        shuffled[c] = (dealt + rng.permutation(sizes[c]).argsort()) % count
        dealt += sizes[c]
    seeds = rng.integers(1 << 62, size=len(sizes))

    def held(k: int, rows: _Copies, earlier: Integers) -> Floats:
        out = np.zeros(len(rows.count))
        for c in np.flatnonzero((sizes > 1) & (rows.by_class(rows.count) > 0)):
            n = rows.count[members := rows.classes == c].astype(np.int64)
            first = earlier[c] + np.cumsum(n) - n
            if c in shuffled:
                below = np.append(0, np.cumsum(shuffled[c] == k))
                out[members] = below[first + n] - below[first]
            else:
                out[members] = _multinomial(first + seeds[c], n, count, k)
        return out

    found = [copies.beside(earlier, partial(held, k)) for k in range(count)]
    return [fold for fold in found if any(fold.collect(np.any))], sizes == 1


def _multinomial(numbers: Integers, n: Integers, count: int, k: int) -> Integers:
    """Return how many of each row's n copies fall in fold k of `count`, by a hash of its number.

    The folds are halved until only k is left, with a binomial draw at each step.
    """
    from scipy import stats  # slow to import

    state, low, high = numbers.astype(np.uint64), 0, count
    while high - low > 1:
        state, middle = pd.util.hash_array(state + np.uint64(1)), (low + high) // 2
        u, p = ((state >> 12) + 0.5) / 2.0**52, (middle - low) / (high - low)
        lower, several = n * (u > 1 - p), n > 1
        lower[several] = stats.binom.ppf(u[several], n[several], p)
        n, low, high = (lower, low, middle) if k < middle else (n - lower, middle, high)
    return n
