"""The places of several large factors' levels among the coordinates."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.linalg.covariance import gather


@dataclass(frozen=True, eq=False)
class CrossedLayout:
    """Where the factors' slots lie among the coordinates. A factor's first slot has none."""

    factors: tuple[slice, ...]  # the slots of each
    largest: int
    positions: Integers  # the coordinate of each slot, or -1
    intercept: int  # its coordinate, or -1
    others: Mask  # the r coordinates that are neither
    writable: bool  # whether the inverse is small enough to write out
    singular: bool  # whether some levels may still be aliased
    null: Sparse | None  # (slots, k): the null vectors for which slots were left out
    regressions: dict[tuple[int, ...], Floats] = field(default_factory=dict)  # to start from

    @property
    def large(self) -> slice:
        return self.factors[self.largest]

    @cached_property
    def rest(self) -> Integers:
        """The slots of the other factors."""
        return np.r_[: self.large.start, self.large.stop : len(self.positions)]

    @cached_property
    def absent(self) -> Mask:
        """The slots that have no coordinate, not even the intercept's."""
        absent = self.positions < 0
        absent[self.large.start] = self.intercept < 0
        return absent

    @cached_property
    def near_null(self) -> tuple[Sparse, Sparse] | None:
        """The null vectors on the other factors' present slots, and their squares on absent ones.

        Holding a slot at zero leaves its null vector with little curvature, which would slow
        conjugate gradients if the preconditioner did not know of it.
        """
        if self.null is None:
            return None
        present = sparse.diags_array(~self.absent[self.rest] * 1.0) @ self.null[self.rest]
        return present.T.tocsr(), (sparse.diags_array(self.absent * 1.0) @ self.null**2).T.tocsr()

    def effects(self, x: Floats) -> Floats:
        """Return each slot's effect, with the intercept added to those of the largest factor."""
        effects = gather(x, self.positions)
        if self.intercept >= 0:
            effects[self.large] += x[self.intercept]
        return effects

    def totals(self, of_slots: Floats) -> Floats:
        """Return sums by coordinate from those by slot, which is the transpose of `effects`."""
        out = np.zeros((len(self.others) + 1, *of_slots.shape[1:]))
        out[self.positions] = of_slots
        out[self.intercept] = of_slots[self.large].sum(axis=0)
        return out[:-1]

    @cached_property
    def from_effects(self) -> Sparse:
        """The matrix that undoes `effects`, in which the intercept is the first slot's effect."""
        (slots,), first = np.nonzero(self.positions >= 0), self.large.start
        rows, values = self.positions[slots], np.ones(len(slots))
        if self.intercept >= 0:
            relative = rows[(first <= slots) & (slots < self.large.stop)]
            rows = np.concatenate([rows, [self.intercept], relative])
            slots = np.append(slots, np.full(1 + len(relative), first))
            values = np.concatenate([values, [1], -np.ones(len(relative))])
        return sparse.csr_array((values, (rows, slots)), (len(self.others), len(self.positions)))

    def restricted(self, kept: Mask) -> CrossedLayout:
        places = np.append(np.where(kept, kept.cumsum() - 1, -1), -1)
        found = places[self.positions], int(places[self.intercept]), self.others[kept]
        return CrossedLayout(
            self.factors, self.largest, *found, self.writable, self.singular, self.null
        )
