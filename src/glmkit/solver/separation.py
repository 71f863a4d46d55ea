"""Find the rows that infinite coefficients would fit perfectly.

Newton's method only says where to look. The verdict comes from linear algebra and a linear
program, never from the size of a coefficient.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy.sparse.linalg import lsqr

from glmkit.arrays import Floats, Mask, Sparse
from glmkit.families.variance import VarianceFamily
from glmkit.solver import cone
from glmkit.solver.constraints import gathered
from glmkit.solver.edges import edges
from glmkit.solver.rank import NullSpace, Regressors, identify
from glmkit.solver.star import limits
from glmkit.sources.base import Block, Source

# For each form of each row, the infinity that it runs to, or 0. One predictor has one form.
Pins: TypeAlias = Callable[[Block], Floats]


@dataclass(frozen=True, eq=False)
class Separation:
    rounds: tuple[Pins, ...]  # each adds to those before it; a loaded fit has none
    count: int  # of the rows pinned
    complete: bool  # whether that is all of them
    free: NullSpace  # the directions that leave all other rows alone
    constraints: Sparse  # the separated rows in those directions, signed so that up is better

    def pins(self, block: Block) -> Floats:
        return pins(self.rounds, block)

    def rows(self, block: Block) -> Mask:
        return np.asarray(self.pins(block).any(axis=0))

    def others(self, block: Block) -> Mask:
        return ~self.rows(block)

    def fewest_constraints(self) -> Sparse:
        """Those that the others do not imply, which are all that a loaded fit has."""
        return edges(self.constraints) if self.rounds else self.constraints

    def limits(self, functionals: Sparse) -> Floats:
        """What separation adds to each linear function of the coefficients: 0, +-inf or NaN."""
        return limits(self.constraints, self.free.project(functionals))


def pins(rounds: Sequence[Pins], block: Block) -> Floats:
    for found in rounds:
        block = replace(block, rows=replace(block.rows, pinned=found(block)))
    assert block.rows.pinned is not None
    return block.rows.pinned


@dataclass(frozen=True, eq=False)
class _Suspects:
    """Rows still moving under a step, or all but fitted; with no step, all that could be."""

    family: VarianceFamily
    in_z: Floats
    step_in_z: Floats | None

    def __call__(self, block: Block) -> Mask:
        able = self.family.drift(block.rows.y) != 0
        if self.step_in_z is None or not able.any():
            return able
        loss = self.family.half_deviance(block.rows.y, block.plus_offset(block.z.times(self.in_z)))
        return able & ((np.abs(block.z.times(self.step_in_z)) > 0.01) | (loss < 1e-7))


@dataclass(frozen=True, eq=False)
class _Convicted:
    suspects: _Suspects
    x: Regressors
    free: NullSpace
    span: cone.Span

    def __call__(self, block: Block) -> Floats:
        family, rows, known = self.suspects.family, self.suspects(block), block.rows.pinned
        rows[rows] = self.span.moves(_signed(family, self.x, self.free, block, rows))
        found = (family.drift(block.rows.y) * rows)[None]
        return found if known is None else np.where(known == 0, found, known)


def separated_rows(
    source: Source, family: VarianceFamily, x: Regressors, b: Floats, step: Floats | None
) -> Pins | None:
    suspects = _Suspects(family, x.coding @ b, None if step is None else x.coding @ step)
    if not source.sum(lambda block: (np.count_nonzero(suspects(block)),))[0]:
        return None
    _, free = identify(source, x, lambda block: (~suspects(block)).astype(float))
    if free is None:
        return None
    a = gathered(source, lambda block: _signed(family, x, free, block, suspects(block)))
    span = cone.span(a, lsqr(free.directions, b)[0])
    return _Convicted(suspects, x, free, span) if span.moves(a).any() else None


def separation(
    source: Source,
    family: VarianceFamily,
    x: Regressors,
    free: NullSpace,
    rounds: tuple[Pins, ...],
    count: int,
) -> Separation:
    a = gathered(source, lambda block: _signed(family, x, free, block, pins(rounds, block)[0] != 0))
    return Separation(rounds, count, count == len(source), free, a)


def _signed(
    family: VarianceFamily, x: Regressors, free: NullSpace, block: Block, rows: Mask
) -> Sparse:
    return free.project(block.z.sparse(rows) @ x.coding) * family.drift(block.rows.y[rows])[:, None]
