"""Symmetric matrices in which the block of one factor with many levels is diagonal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from glmkit.arrays import Floats, Mask

Symmetric: TypeAlias = Any  # an array, or a Bordered


class Apart(NamedTuple):
    """That factor."""

    number: int  # among those of Z
    slots: slice  # its columns there


@dataclass(frozen=True, eq=False)
class Bordered:
    apart: Mask
    own: Floats  # the diagonal of that block
    border: Floats  # its rows, in the other columns
    corner: Floats  # the other rows and columns

    __array_ufunc__ = None  # so that NumPy does not take it for a number

    def __len__(self) -> int:
        return len(self.apart)

    def __add__(self, other: Bordered) -> Bordered:
        sums = self.own + other.own, self.border + other.border, self.corner + other.corner
        return Bordered(self.apart, *sums)

    def __matmul__(self, x: Floats) -> Floats:
        ours, rest, out = x[self.apart], x[~self.apart], np.empty(x.shape)
        out[self.apart] = (self.own * ours.T).T + self.border @ rest
        out[~self.apart] = self.border.T @ ours + self.corner @ rest
        return out

    def diagonal(self) -> Floats:
        out = np.empty(len(self))
        out[self.apart], out[~self.apart] = self.own, self.corner.diagonal()
        return out

    def eliminated(self) -> tuple[Floats, Floats]:
        """The other columns' regression on the factor, and the Gram matrix of what that leaves."""
        slopes = self.border / np.where(self.own == 0, np.inf, self.own)[:, None]
        return slopes, self.corner - self.border.T @ slopes


def restricted(gram: Symmetric, kept: Mask) -> Symmetric:
    if not isinstance(gram, Bordered):
        return gram[np.ix_(kept, kept)]
    ours, rest = kept[gram.apart], kept[~gram.apart]
    blocks = gram.border[np.ix_(ours, rest)], gram.corner[np.ix_(rest, rest)]
    return Bordered(gram.apart[kept], gram.own[ours], *blocks)
