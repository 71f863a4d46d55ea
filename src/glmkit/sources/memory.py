"""Rows held in memory, summed by a thread per core."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from glmkit.arrays import Mask
from glmkit.design.matrix import Compiled, Dense, Encoded
from glmkit.sources.base import Block, Result, Rows, Sums
from glmkit.threads import in_order

DENSE_VALUES = 1 << 21  # up to here Z is written out,
DENSE_WORK = 1 << 30  # if its Gram matrix also takes no more multiplications than this
BLOCK_ROWS = 1 << 15  # enough that the threads seldom wait for the GIL
SAMPLE_SHARE = 16
SAMPLE_ROWS = 4096  # at the least, and 50 for each column
_RUN = 64  # adjacent rows are quick to gather, and short runs are a fair sample of sorted data


class Memory:
    def __init__(self, z: Encoded, rows: Rows, compiled: bool = False) -> None:
        self._z, self._rows = z, rows
        values = len(z) * z.width
        self._compiled = compiled or values > DENSE_VALUES or values * z.width > DENSE_WORK
        if not self._compiled:
            self._blocks = [Block(Dense(z.dense()), rows, rows.weight())]
            return
        # Each block returns a width x width sum, which must stay cheap beside its rows.
        size = int(np.clip(z.width**2 // 4, BLOCK_ROWS, 8 * BLOCK_ROWS))
        self._blocks = []
        for start in range(0, max(len(z), 1), size):
            stop = min(start + size, len(z))
            part = rows.take(slice(start, stop))
            self._blocks.append(Block(Compiled(z, start, stop), part, part.weight()))

    def __len__(self) -> int:
        return len(self._z)

    def sum(self, function: Callable[[Block], Sums]) -> Sums:
        with np.errstate(all="ignore"):
            return reduce(_add, self._each(function))

    def collect(self, function: Callable[[Block], Result]) -> list[Result]:
        return list(self._each(function))

    def take(self, rows: Mask) -> Memory:
        return Memory(self._z.take(rows), self._rows.take(rows))

    def sample(self) -> Memory | None:
        wanted = max(len(self) // SAMPLE_SHARE, SAMPLE_ROWS, 50 * self._z.width)
        if not self._compiled or 4 * wanted > len(self):
            return None
        starts = np.linspace(0, len(self) - _RUN, wanted // _RUN).astype(np.intp)
        rows = np.add.outer(starts, np.arange(_RUN)).ravel()
        return Memory(self._z.take(rows), self._rows.take(rows), compiled=True)

    def _each(self, function: Callable[[Block], Result]) -> Iterator[Result]:
        # Overflow and 0/0 at a trial point are expected: the solver reads them from the sums.
        return in_order(np.errstate(all="ignore")(function), self._blocks)


def _add(left: Sums, right: Sums) -> Sums:
    return tuple(map(operator.iadd, left, right))
