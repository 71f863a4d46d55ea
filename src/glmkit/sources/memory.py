"""Rows held in memory, summed by a thread per core."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from glmkit.arrays import Floats, Integers, Mask, runs
from glmkit.design.compiled import Compiled
from glmkit.design.matrix import Dense, RawMatrix
from glmkit.execution.base import Sums
from glmkit.jit import would_save
from glmkit.progress import counting
from glmkit.sources.base import Block, Change, Rows, collect
from glmkit.sources.budget import count_pass
from glmkit.threads import in_order

DENSE_VALUES = 3 << 17  # up to here R is written out,
DENSE_WORK = 1 << 22  # if its Gram matrix also multiplies no more zeros than this
_FEW_VALUES = 1 << 14
BLOCK_ROWS = 1 << 15  # enough that the threads seldom wait for the GIL
_BLOCK_WORK, _WIDE_ROWS = 1 << 30, 5120  # a wide block's multiplications, and its fewest rows
_WEIGHT_VALUES = 1 << 21  # in a block's information, which is K x K for each row
_GROUP = 4  # entries of R that cost as much as a row's random effects in one group
SAMPLE_SHARE = 16
SAMPLE_ROWS = 4096  # at the least
ROWS_FOR_A_COLUMN = 50  # of a sample, at the least
RUN = 64  # adjacent rows are quick to gather, and short runs are a fair sample of sorted data


class Memory:
    in_memory = True

    def __init__(self, raw: RawMatrix, rows: Rows, predictors: int = 1, start: int = 0) -> None:
        self.raw, self.rows, self._predictors = raw, rows, predictors
        self.compiled = raw.compiled or is_large(len(raw), raw.width, raw.filled)
        # A block returns a sum that grows with the width, and must stay cheap beside its rows.
        most = max(8 * BLOCK_ROWS, min(16 * raw.width, len(raw) // 4))
        if len(raw.slots) > 1:  # and so do its cells, but two blocks keep two threads busy
            most = max(most, min(10 * raw.width, -(-len(raw) // 2)))
        size = min(max(raw.width**2 // 4, BLOCK_ROWS), most) if self.compiled else len(raw)
        if (
            self.compiled and raw.width < 2 * raw.filled
        ):  # dense rows cost as much as their sum does
            size = min(size, max(_WIDE_ROWS, _BLOCK_WORK // raw.width**2))
        size = max(size, raw.groups.least_block if raw.groups else 0)
        entries = raw.filled * self.compiled + (_GROUP * len(raw.groups.codes) if raw.groups else 0)
        self._saved = kernels_save(len(raw), entries, predictors)
        self._blocks = []
        for run in runs(len(raw), min(size, _WEIGHT_VALUES // predictors**2)):
            whole = run.stop - run.start == len(raw)
            matrix = (
                Compiled(raw, run.start, run.stop)
                if self.compiled
                else Dense((raw if whole else raw.take(run)).dense())
            )
            part = rows if whole else rows.take(run)
            groups = raw.groups and raw.groups.take(run)
            self._blocks.append(Block(matrix, part, part.weight(), start + run.start, groups))

    def __len__(self) -> int:
        return len(self.raw)

    @np.errstate(all="ignore")  # overflow and 0/0 at a trial point are read from the sums
    def sum(self, function: Callable[[Block], Sums]) -> Sums:
        count_pass()
        would_save(self._saved)
        if len(self._blocks) == 1:
            return function(self._blocks[0])
        results = in_order(np.errstate(all="ignore")(function), self._blocks)
        return reduce(_add_to, counting(results, len(self._blocks)))

    def take(self, rows: Callable[[Block], Mask]) -> Memory:
        kept = np.concatenate(collect(self, rows))
        return Memory(self.raw.take(kept), self.rows.take(kept), self._predictors)

    def amended(self, change: Change) -> Memory:
        return Memory(self.raw, Rows.joined(collect(self, change)), self._predictors)

    def sample(self) -> Memory | None:
        return self._sample

    def subsample(self, count: int) -> Memory:
        if len(self) <= 2 * count:
            return self
        rows = sampled_rows(len(self), -(-count // RUN), 0, len(self))
        return Memory(self.raw.take(rows), self.rows.take(rows), self._predictors)

    @cached_property
    def _sample(self) -> Memory | None:
        count = sampled_runs(len(self), self.raw.width) if self.compiled else 0
        if not count:
            return None
        rows = sampled_rows(len(self), count, 0, len(self))
        raw = replace(self.raw.take(rows), compiled=True)
        return Memory(raw, self.rows.take(rows), self._predictors)


def products(raw: RawMatrix, coefficients: Sequence[Floats]) -> Floats:
    """Return R b for each b. Only a few rows are worth writing out for so little."""
    if len(raw) * raw.width <= _FEW_VALUES:
        return np.array(coefficients) @ raw.dense()
    source = Memory(replace(raw, compiled=True), Rows(np.broadcast_to(np.nan, len(raw))))
    return np.hstack(collect(source, lambda x: np.array([*map(x.raw.matvec, coefficients)])))


def is_large(rows: int, width: int, filled: int = 0) -> bool:
    """Tell whether R is best not written out, given how many of a row's entries need not be 0."""
    return rows * width > DENSE_VALUES or rows * (width**2 - filled**2) > DENSE_WORK


def kernels_save(rows: int, entries: int, predictors: int) -> float:
    """Return about how many seconds the kernels save in a pass, given the entries in each row."""
    return 1e-9 * rows * entries * predictors


def sampled_runs(rows: int, width: int) -> int:
    """Return how many runs of rows a sample takes, or 0 if it would not pay."""
    wanted = max(rows // SAMPLE_SHARE, SAMPLE_ROWS, ROWS_FOR_A_COLUMN * width)
    return wanted // RUN if 4 * wanted <= rows else 0


def sampled_rows(rows: int, count: int, start: int, stop: int) -> Integers:
    """Spread `count` runs over the rows, and return their rows from `start` to `stop`, from 0."""
    gap = (rows - RUN) / max(count - 1, 1)
    near = np.arange(max(int((start - RUN) / gap), 0), min(int(stop / gap) + 1, count))
    found = np.add.outer((near * gap).astype(np.intp), np.arange(RUN)).ravel()
    return found[(start <= found) & (found < stop)] - start


def _add_to(left: Sums, right: Sums) -> Sums:
    total = list(left)
    for k, more in enumerate(right):
        total[k] += more
    return tuple(total)
