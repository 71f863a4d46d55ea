"""Find what infinite coefficients would fit perfectly.

A row's likelihood depends on eta through a few margins: eta itself if there is one predictor, or
for instance the gap between two classes. Newton's method only says which margins to suspect. The
verdict comes from the null space of the others and a linear program on the recession cone, never
from the size of a coefficient.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Mask, Sparse
from glmkit.families.base import Family
from glmkit.solver.model_matrix import predictors_of
from glmkit.solver.rank import NullSpace, WeightedRows, rank_reveal
from glmkit.solver.regressors import Regressors
from glmkit.solver.reparametrization import Reparametrization
from glmkit.solver.separation import cone
from glmkit.solver.separation.eliminate_levels import limits
from glmkit.solver.separation.extreme_rays import edges
from glmkit.solver.separation.gather import gathered
from glmkit.sources.base import Block, Source

# For each margin of each row, (M, rows), the sign of the infinity that it runs to, or 0.
Pins: TypeAlias = Callable[[Block], Floats]


@dataclass(frozen=True, eq=False)
class Separation:
    rounds: tuple[Pins, ...]  # each adds to those before it; a loaded fit has none
    count: int  # of the rows pinned
    complete: bool  # whether that is all of them
    free: NullSpace  # the directions that leave all other margins alone
    constraints: Sparse  # the pinned margins in those directions, signed so that up is better

    def pins(self, block: Block) -> Floats:
        return _all_pins(self.rounds, block)

    def rows(self, block: Block) -> Mask:
        return np.asarray(self.pins(block).any(axis=0))

    def fewest_constraints(self) -> Sparse:
        """Return those that the others do not imply, which are all that a loaded fit has."""
        return edges(self.constraints) if self.rounds else self.constraints

    def limits(self, functionals: Sparse) -> Floats:
        """Return what separation adds to each linear function of b: 0, +-inf or NaN."""
        moved = self.free.project(functionals)
        return limits(self.constraints, moved) if moved.nnz else np.zeros(moved.shape[0])


class Limit(NamedTuple):
    """A problem with some more of its margins at infinity."""

    pins: Pins
    source: Source
    basis: Reparametrization  # of the columns that the other margins still identify
    free: NullSpace


def held_at_limit(source: Source, family: Family, pins: Pins) -> Source:
    """Return the rows with these margins pinned. Rows that are then fitted exactly are left out."""
    if family.exact_limits:
        return source.take(lambda block: np.asarray(~pins(block).any(axis=0)))
    return source.amended(lambda block: replace(block.rows, pinned=pins(block)))


@dataclass(frozen=True, eq=False)
class Margins:
    """The margins of all rows, as linear functions of the coefficients that no penalty holds."""

    family: Family
    x: Regressors
    prior: Floats | Sparse | None  # further rows, which are never separated

    def separate(self, source: Source, b: Floats, step: Floats) -> Limit | None:
        """Return the limit that Newton's method is heading for from `b`, or None if it has none."""
        moving = np.isin(np.arange(len(step)), self.x.used)
        candidates = _Candidates(
            self.family, self.x.raw_coefficients(b), self.x.raw_coefficients(step * moving)
        )
        if not source.sum(lambda block: (np.count_nonzero(candidates(block)),))[0]:
            return None
        basis, free = self._identified(source, candidates)
        if free is None:
            return None
        a = gathered(source, partial(self._signed_by, free, candidates))
        span = cone.span(a, free.components(b, np.setdiff1d(self.x.used, basis.columns)))
        if not (moved := span.moves(a)).any():
            return None
        confirmed = _Confirmed(self, candidates, free, span)
        source = held_at_limit(source, self.family, confirmed)
        # Out of core, candidates that no direction moves have been left out of `a`.
        if not (moved.all() and source.in_memory):
            basis, free = self._identified(source, None)
        return Limit(confirmed, source, basis, free) if free else None

    def separation(self, source: Source, rounds: tuple[Pins, ...], free: NullSpace) -> Separation:
        """Return the record of all that was found, given all the rows."""
        (count,) = source.sum(lambda block: (int(_all_pins(rounds, block).any(axis=0).sum()),))
        a = gathered(source, partial(self._signed_by, free, partial(_all_pins, rounds)))
        return Separation(rounds, count, count == len(source), free, a)

    def signed(self, free: NullSpace, block: Block, signs: Floats) -> Sparse:
        """Return each margin that has a sign, times that sign, in the free directions."""
        rows = np.asarray(signs.any(axis=0))
        margin, row = np.nonzero(signs := signs[:, rows])
        contrasts = self.family.margins(block.rows.y[..., rows])[margin, :, row].T
        raw = block.raw.sparse(rows)[row]
        return sparse.csr_array(
            free.project(self.x.functionals(raw, contrasts * signs[margin, row]))
        )

    def _signed_by(self, free: NullSpace, pins: Pins, block: Block) -> Sparse:
        return self.signed(free, block, pins(block))

    def _identified(
        self, source: Source, more: Pins | None
    ) -> tuple[Reparametrization, NullSpace | None]:
        """Return the rank of the margins that are not pinned, nor among `more`."""
        family = self.family

        def weights(block: Block) -> Floats:
            margins = family.margins(block.rows.y)
            finite = (_pinned(block) == 0) & (more(block) == 0 if more else True)
            kept = margins * np.expand_dims(finite, 1)
            if margins.shape[1] == 1:
                return (kept**2).sum(axis=0)
            return np.einsum("mjn,mkn->jkn", kept, margins)

        return rank_reveal(WeightedRows(source, weights, self.prior), self.x)


@dataclass(frozen=True, eq=False)
class _Candidates:
    """The margins, not yet pinned, that may be running to infinity."""

    family: Family
    raw_coefficients: list[Floats]
    raw_step: list[Floats]

    def __call__(self, block: Block) -> Floats:
        rows, margins = block.rows, self.family.margins(block.rows.y)
        eta = rows.plus_offsets(predictors_of(block.raw, self.raw_coefficients))
        change = predictors_of(block.raw, self.raw_step)
        value, motion = (np.einsum("mkn,kn->mn", margins, v) for v in (eta, change))
        return self.family.limit_signs(rows.y, value, motion) * (_pinned(block) == 0)


@dataclass(frozen=True, eq=False)
class _Confirmed:
    """What was pinned already, and the candidates that some direction in the cone moves."""

    margins: Margins
    candidates: _Candidates
    free: NullSpace
    span: cone.Span

    def __call__(self, block: Block) -> Floats:
        signs = self.candidates(block)
        signs[signs != 0] *= self.span.moves(self.margins.signed(self.free, block, signs))
        return signs + _pinned(block)


def _pinned(block: Block) -> Floats:
    return np.zeros((1, 1)) if block.rows.pinned is None else block.rows.pinned


def _all_pins(rounds: tuple[Pins, ...], block: Block) -> Floats:
    for found in rounds:
        block = replace(block, rows=replace(block.rows, pinned=found(block)))
    return _pinned(block)
