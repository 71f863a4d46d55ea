"""A fit is a sum over blocks of rows. A source decides where they live and how the sum runs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.design.matrix import GroupedRows, Matrix
from glmkit.execution.base import Sums

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Rows:
    """What each row holds beside its predictors. None means all ones, or no offset."""

    y: Floats
    offset: Floats | None = None  # (J, rows), for the first J predictors
    prior_weight: Floats | None = None
    trials: Floats | None = None
    frequency: Floats | None = None
    precision_weight: Floats | None = (
        None  # prior weights that shift a predictor, in place of `prior_weight`
    )
    pinned: Floats | None = None  # for each margin of each row, the infinity it is held at, or 0
    survey_weight: Floats | None = None  # of one copy, by which `frequency` is multiplied

    def take(self, rows: Any) -> Rows:
        return Rows(**{name: x[..., rows] for name, x in vars(self).items() if x is not None})

    @classmethod
    def joined(cls, parts: Sequence[Rows]) -> Rows:
        columns = {f.name: [getattr(part, f.name) for part in parts] for f in fields(cls)}
        return cls(**{k: np.concatenate(x, -1) for k, x in columns.items() if x[0] is not None})

    @property
    def frequencies(self) -> Floats:
        """How many times each occurred."""
        return np.ones(self.y.shape[-1]) if self.frequency is None else self.frequency

    @property
    def survey_weights(self) -> Floats:
        return np.ones(self.y.shape[-1]) if self.survey_weight is None else self.survey_weight

    @property
    def given_weights(self) -> Floats | None:
        """The user's `weights`, whichever way they enter."""
        return self.prior_weight if self.precision_weight is None else self.precision_weight

    def plus_offsets(self, xb: Floats) -> Floats:
        return plus_offsets(xb, self.offset)

    def weight(self) -> Floats | None:
        """Return what multiplies each row's loss."""
        parts = [x for x in (self.prior_weight, self.trials, self.frequency) if x is not None]
        return np.prod(parts, axis=0) if len(parts) > 1 else parts[0] if parts else None


@dataclass(frozen=True, eq=False)
class Block:
    raw: Matrix
    rows: Rows
    weight: Floats | None
    start: int = 0  # the number of its first row in the source
    groups: GroupedRows | None = None

    def __len__(self) -> int:
        return self.rows.y.shape[-1]

    def weighted(self, x: Floats) -> Floats:
        return x if self.weight is None else x * self.weight

    def weight_of_copy(self) -> Floats:
        """Return the weight of one of the copies that a frequency stands for."""
        weight = self.weighted(np.ones(len(self)))
        return weight if self.rows.frequency is None else weight / self.rows.frequency


Change: TypeAlias = Callable[[Block], Rows]


class Source(Hashable, Protocol):
    """The functions passed in are pure, and may run on any thread or machine."""

    def sum(self, function: Callable[[Block], Sums]) -> Sums:
        """Add the results in the order of the blocks, so that none depends on the workers.

        The arrays must be new ones, since they may be added to in place.
        """
        ...

    @property
    def in_memory(self) -> bool: ...

    @property
    def compiled(self) -> bool:
        """Whether its blocks are `Compiled`."""
        ...

    def __len__(self) -> int: ...

    def take(self, rows: Callable[[Block], Mask]) -> Source: ...

    def amended(self, change: Change) -> Source:
        """Return the same R, with other values beside it."""
        ...

    def sample(self) -> Source | None:
        """Some rows to find a starting point on, or None if there are too few for that to pay."""
        ...

    def subsample(self, count: int) -> Source:
        """Return about this many of the rows, or all if they are not many more, in memory."""
        ...


def plus_offsets(xb: Floats, offsets: Floats | None) -> Floats:
    """Add offsets for the leading predictors to X b, whose first axis is the predictors."""
    if offsets is None:
        return xb
    if len(offsets) >= len(xb):
        return xb + offsets[: len(xb)]
    return np.concatenate([xb[: len(offsets)] + offsets, xb[len(offsets) :]])


def collect(source: Source, function: Callable[[Block], Result]) -> list[Result]:
    """Return a function's result for each block, which must be small or in memory."""
    return source.sum(lambda block: ([function(block)],))[0]
