"""Rows held in memory, summed by a thread per core."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.design.matrix import Compiled, Dense, Encoded
from glmkit.sources.base import Block, Result, Rows, Sums
from glmkit.threads import in_order

DENSE_VALUES = 1 << 21  # up to here Z is written out,
DENSE_WORK = 1 << 30  # if its Gram matrix also takes no more multiplications than this
BLOCK_ROWS = 1 << 15  # enough that the threads seldom wait for the GIL
_WEIGHT_VALUES = 1 << 21  # in a block's information, which is K x K for each row
SAMPLE_SHARE = 16
SAMPLE_ROWS = 4096  # at the least, and 50 for each column
_RUN = 64  # adjacent rows are quick to gather, and short runs are a fair sample of sorted data


class Memory:
    def __init__(self, z: Encoded, rows: Rows, predictors: int = 1, compiled: bool = False) -> None:
        self._z, self._rows, self._predictors = z, rows, predictors
        values = len(z) * z.width
        work = values * z.width * predictors**2
        self._compiled = compiled or values > DENSE_VALUES or work > DENSE_WORK
        # Each block returns a width x width sum, which must stay cheap beside its rows.
        size = (
            int(np.clip(z.width**2 // 4, BLOCK_ROWS, 8 * BLOCK_ROWS)) if self._compiled else len(z)
        )
        size = max(1, min(size, _WEIGHT_VALUES // predictors**2))
        self._blocks = []
        for start in range(0, max(len(z), 1), size):
            run = slice(start, min(start + size, len(z)))
            matrix = (
                Compiled(z, run.start, run.stop) if self._compiled else Dense(z.take(run).dense())
            )
            part = rows.take(run)
            self._blocks.append(Block(matrix, part, part.weight()))

    def __len__(self) -> int:
        return len(self._z)

    def sum(self, function: Callable[[Block], Sums]) -> Sums:
        with np.errstate(all="ignore"):
            return reduce(_add, self._each(function))

    def collect(self, function: Callable[[Block], Result]) -> list[Result]:
        return list(self._each(function))

    def take(self, rows: Mask) -> Memory:
        return Memory(self._z.take(rows), self._rows.take(rows), self._predictors)

    def amended(self, **fields: Floats | None) -> Memory:
        rows = Rows(**{**vars(self._rows), **fields})
        return Memory(self._z, rows, self._predictors, self._compiled)

    def sample(self) -> Memory | None:
        wanted = max(len(self) // SAMPLE_SHARE, SAMPLE_ROWS, 50 * self._z.width)
        if not self._compiled or 4 * wanted > len(self):
            return None
        starts = np.linspace(0, len(self) - _RUN, wanted // _RUN).astype(np.intp)
        rows = np.add.outer(starts, np.arange(_RUN)).ravel()
        return Memory(self._z.take(rows), self._rows.take(rows), self._predictors, compiled=True)

    def _each(self, function: Callable[[Block], Result]) -> Iterator[Result]:
        # Overflow and 0/0 at a trial point are expected: the solver reads them from the sums.
        return in_order(np.errstate(all="ignore")(function), self._blocks)


def _add(left: Sums, right: Sums) -> Sums:
    return tuple(map(operator.iadd, left, right))
