"""Infinite estimates in a family with several predictors.

A row's likelihood depends on eta through a few linear forms, such as the margin between two
classes. Taken as the rows of one tall matrix, these have the same geometry as the rows of a
separated logistic fit, and the same rank and cone routines apply.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from glmkit.arrays import Floats, Integers, Mask, Sparse, slices
from glmkit.design.matrix import Matrix
from glmkit.families.joint import JointFamily
from glmkit.parts.base import Sums
from glmkit.solver import cone
from glmkit.solver.basis import Basis, Working
from glmkit.solver.constraints import gathered
from glmkit.solver.rank import NullSpace, Regressors, identify
from glmkit.solver.separation import Pins, Separation
from glmkit.sources.base import Block, Rows, Source

_MOVING, _RETURNING, _FAR_OUT = 0.01, 0.5, 15.0


@dataclass(frozen=True, eq=False)
class Forms:
    family: JointFamily
    xs: tuple[Regressors, ...]

    @cached_property
    def parts(self) -> list[slice]:
        """Of the coefficients, by predictor."""
        return slices([len(x.origin) for x in self.xs])

    @cached_property
    def regressors(self) -> Regressors:
        """The columns of the tall matrix."""
        return Regressors(
            sparse.block_diag([x.coding for x in self.xs], "csr"),
            np.concatenate(
                [x.used + part.start for x, part in zip(self.xs, self.parts, strict=True)]
            ),
            np.concatenate([x.origin for x in self.xs]),
            intercept=False,
        )

    def escaping(self, source: Source, b: Floats, step: Floats) -> Pins | None:
        """What is already pinned, and whatever else runs to infinity; None if nothing does."""
        suspects = _Suspects(self, *(self.regressors.coding @ v for v in (b, step)))

        def any_new(pins: Pins) -> bool:
            return bool(source.sum(lambda block: ((pins(block) != _known(block)).sum(),))[0])

        if not any_new(suspects):
            return None
        trial = pinned(source, suspects)
        if (free := self.still_identified(trial)[1]) is None:
            return None
        span = cone.span(self._constraints(trial, free), lsqr(free.directions, b)[0])
        return found if any_new(found := _Convicted(suspects, free, span)) else None

    def still_identified(self, source: Source) -> tuple[Integers, NullSpace | None]:
        """The columns that the forms not pinned can tell apart, and the directions they cannot."""
        basis, free = identify(
            _Tall(source, self), self.regressors, lambda tall: 1.0 * (tall.rows.y == 0)
        )
        return basis.columns, free

    def separation(self, source: Source, free: NullSpace, rounds: tuple[Pins, ...]) -> Separation:
        count = int(source.sum(lambda block: (_pinned(block).any(axis=0).sum(),))[0])
        return Separation(
            rounds, count, count == len(source), free, self._constraints(source, free)
        )

    def signed(self, free: NullSpace, block: Block, signs: Floats) -> Sparse:
        signs = signs.ravel()
        rows = _Stacked(self, block).sparse(signs != 0) @ self.regressors.coding
        return free.project(rows) * signs[signs != 0, None]

    def _constraints(self, source: Source, free: NullSpace) -> Sparse:
        return gathered(source, lambda block: self.signed(free, block, _pinned(block)))


@dataclass(frozen=True, eq=False)
class _Suspects:
    forms: Forms
    in_z: Floats
    step_in_z: Floats

    def __call__(self, block: Block) -> Floats:
        z, known = _Stacked(self.forms, block), _known(block)
        value, motion = (z.times(v).reshape(-1, len(block)) for v in (self.in_z, self.step_in_z))
        value += z.forms[:, 0] * block.plus_offset(np.zeros(len(block)))
        falling, rising = self.forms.family.escapes(block.rows.y, value)
        heading = np.sign(np.where(np.abs(motion) > _MOVING, motion, value))
        sign = np.where(falling & rising, heading, 1.0 * rising - falling)
        far = (sign * value > _FAR_OUT) & (sign * motion > -_RETURNING)
        return np.where(known == 0, sign * ((sign * motion > _MOVING) | far), known)


@dataclass(frozen=True, eq=False)
class _Convicted:
    suspects: _Suspects
    free: NullSpace
    span: cone.Span

    def __call__(self, block: Block) -> Floats:
        signs, known = self.suspects(block), _known(block)
        signs[signs != 0] *= self.span.moves(self.suspects.forms.signed(self.free, block, signs))
        return np.where(known == 0, signs, known)


def pinned(source: Source, pins: Pins) -> Source:
    return source.amended(lambda block: replace(block.rows, pinned=pins(block)))


def _known(block: Block) -> Floats:
    return np.zeros(1) if block.rows.pinned is None else block.rows.pinned


def _pinned(block: Block) -> Floats:
    assert block.rows.pinned is not None
    return block.rows.pinned


class _Stacked:
    """A block's rows of the tall matrix: all the first forms, then all the second, and so on."""

    def __init__(self, forms: Forms, block: Block) -> None:
        self.forms = forms.family.forms(block.rows.y)
        self._block = block
        self._zs = [Working(block, Basis.plain(x.coding, x.used)) for x in forms.xs]
        self._parts = slices([x.coding.shape[0] for x in forms.xs])

    def times(self, b: Floats) -> Floats:
        eta = [z.times(b[part]) for z, part in zip(self._zs, self._parts, strict=True)]
        return np.einsum("mkn,kn->mn", self.forms, eta).ravel()

    def transposed(self, u: Floats) -> Floats:
        scores = np.einsum("mkn,mn->kn", self.forms, u.reshape(len(self.forms), -1))
        return np.concatenate([z.transposed(s) for z, s in zip(self._zs, scores, strict=True)])

    def gram(self, w: Floats) -> Floats:
        weight = np.einsum(
            "mjn,mkn->jkn", self.forms * w.reshape(len(self.forms), 1, -1), self.forms
        )
        zs = list(enumerate(self._zs))
        return np.block([[a.cross(b, weight[j, k]) for k, b in zs] for j, a in zs])

    def sparse(self, rows: Mask | None = None) -> Sparse:
        z = self._block.z.sparse()
        own = [z[:, : part.stop - part.start] for part in self._parts]

        def scaled(rows: Sparse, by: Floats) -> Sparse:
            return sparse.diags_array(by) @ rows  # a product stores none of the zeros

        tall = [list(map(scaled, own, form)) for form in self.forms]
        return sparse.block_array(tall, format="csr")[slice(None) if rows is None else rows]


@dataclass(frozen=True, eq=False)
class _Tall:
    """Sums over the tall matrix, with each form's pinned sign in place of a response."""

    source: Source
    forms: Forms

    def sum(self, function: Callable[[Block], Sums]) -> Sums:
        def on_forms(block: Block) -> Sums:
            signs = Rows(_pinned(block).ravel())
            return function(Block(cast(Matrix, _Stacked(self.forms, block)), signs, None))

        return self.source.sum(on_forms)
