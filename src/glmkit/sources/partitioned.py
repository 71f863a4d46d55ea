"""Rows in parts, on disk or on a cluster. Each part is summed as memory is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

from glmkit.arrays import Mask, slices, starts
from glmkit.design.matrix import RawMatrix
from glmkit.execution.base import Partitioned, Sums
from glmkit.jit import would_save
from glmkit.sources.base import Block, Change, Rows, Source
from glmkit.sources.memory import (
    ROWS_FOR_A_COLUMN,
    RUN,
    Memory,
    is_large,
    kernels_save,
    sampled_rows,
    sampled_runs,
)

EncodedRows: TypeAlias = tuple[RawMatrix, Rows]

GATHERED_VALUES = 1 << 22  # of a sample that is brought into memory


def source_of(
    encoded: Partitioned[EncodedRows], lengths: list[int], width: int, predictors: int
) -> Source:
    if encoded.in_memory:
        return Memory(*encoded.only, predictors)
    compiled = is_large(sum(lengths), width)
    return PartitionedSource(encoded, lengths, width, predictors, compiled)


@dataclass(frozen=True, eq=False)
class PartitionedSource:
    encoded: Partitioned[EncodedRows]
    lengths: list[int]
    width: int
    predictors: int
    compiled: bool

    in_memory = False

    def __len__(self) -> int:
        return sum(self.lengths)

    def sum(self, function: Callable[[Block], Sums]) -> Sums:
        if self.compiled:  # a guess at the entries, since few of the columns of factors are filled
            would_save(kernels_save(len(self), min(self.width, 32), self.predictors))
        return self._memories.sum(lambda memory: memory.sum(function))

    def take(self, rows: Callable[[Block], Mask]) -> PartitionedSource:
        encoded = self._memories.map(lambda memory: _pair(memory.take(rows))).persist()
        return self._of(encoded, encoded.collect(lambda pair: len(pair[0])))

    def amended(self, change: Change) -> PartitionedSource:
        changed = self._memories.map(lambda memory: memory.amended(change).rows).persist()
        return replace(self, encoded=self.encoded.zip(changed, lambda pair, rows: (pair[0], rows)))

    def sample(self) -> Source | None:
        return self._sample

    def subsample(self, count: int) -> Memory:
        whole = len(self) <= 2 * count
        return self._gathered(self.encoded if whole else self._sampled(-(-count // RUN)))

    def _gathered(self, encoded: Partitioned[EncodedRows], compiled: bool = False) -> Memory:
        raws, rows = zip(*encoded.collect(lambda pair: pair), strict=True)
        raw = replace(RawMatrix.joined(raws), compiled=compiled or raws[0].compiled)
        return Memory(raw, Rows.joined(rows), self.predictors)

    @cached_property
    def _sample(self) -> Source | None:
        """The rows that memory would take, or fewer. Narrow ones are gathered, to spare passes."""
        total = len(self)
        if not (self.compiled and (count := sampled_runs(total, self.width))):
            return None
        if (most := GATHERED_VALUES // self.width) >= ROWS_FOR_A_COLUMN * self.width:
            return self._gathered(self._sampled(min(count, most // RUN)), compiled=True)
        lengths = [
            len(sampled_rows(total, count, at.start, at.stop)) for at in slices(self.lengths)
        ]
        return self._of(self._sampled(count).persist(), lengths)

    def _sampled(self, runs: int) -> Partitioned[EncodedRows]:
        total = len(self)

        def sampled(pair: EncodedRows, start: int) -> EncodedRows:
            rows = sampled_rows(total, runs, start, start + len(pair[0]))
            return pair[0].take(rows), pair[1].take(rows)

        return self.encoded.beside(self._starts, sampled)

    @property
    def _starts(self) -> list[int]:
        return starts(self.lengths)

    @property
    def _memories(self) -> Partitioned[Memory]:
        predictors, compiled = self.predictors, self.compiled
        return self.encoded.beside(
            self._starts,
            lambda pair, start: Memory(
                replace(pair[0], compiled=compiled), pair[1], predictors, start
            ),
        )

    def _of(self, encoded: Partitioned[EncodedRows], lengths: list[int]) -> PartitionedSource:
        live = [length > 0 or (k == 0 and not any(lengths)) for k, length in enumerate(lengths)]
        return replace(self, encoded=encoded.where(live), lengths=[*filter(None, lengths)] or [0])

    def __getstate__(self) -> dict[str, object]:
        """A task that closes over an objective has no use for its source."""
        return {}


def _pair(memory: Memory) -> EncodedRows:
    return memory.raw, memory.rows
