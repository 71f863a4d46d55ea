"""Infinite estimates in a family with several predictors.

A row's likelihood depends on eta through a few linear forms, such as the margin between two
classes. Taken as the rows of one tall matrix, these have the same geometry as the rows of a
separated logistic fit, and the same rank and cone routines apply.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from glmkit.arrays import Floats, Integers, Sparse, slices
from glmkit.families.joint import JointFamily
from glmkit.solver import cone
from glmkit.solver.basis import Basis, Working
from glmkit.solver.rank import NullSpace, Regressors, identify
from glmkit.solver.separation import Separation
from glmkit.sources.base import Block, Rows, Source, Sums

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

    def escaping(self, source: Source, b: Floats, step: Floats) -> Floats | None:
        """For each form of each row, the infinity that it runs to, or 0; None if none is new."""
        x = self.regressors
        in_z, step_in_z = x.coding @ b, x.coding @ step

        def suspected(block: Block) -> tuple[Floats, Floats]:
            z, y = _Stacked(self, block), block.rows.y
            value, motion = (z.times(v).reshape(-1, len(block)) for v in (in_z, step_in_z))
            value += z.forms[:, 0] * block.plus_offset(np.zeros(len(block)))
            falling, rising = self.family.escapes(y, value)
            heading = np.sign(np.where(np.abs(motion) > _MOVING, motion, value))
            sign = np.where(falling & rising, heading, 1.0 * rising - falling)
            far = (sign * value > _FAR_OUT) & (sign * motion > -_RETURNING)
            known = np.zeros_like(sign) if block.rows.pinned is None else block.rows.pinned
            return known, np.where(known == 0, sign * ((sign * motion > _MOVING) | far), known)

        before, signs = zip(*source.collect(suspected), strict=True)
        known = np.hstack(before)
        if (np.hstack(signs) == known).all():
            return None
        trial = source.amended(pinned=np.hstack(signs))
        if (free := self.still_identified(trial)[1]) is None:
            return None
        moved = cone.separable(self._constraints(trial, free), lsqr(free.directions, b)[0])
        ends = np.cumsum([np.count_nonzero(block) for block in signs])
        for block, keep in zip(signs, np.split(moved, ends[:-1]), strict=True):
            block[block != 0] *= keep
        found = np.where(known == 0, np.hstack(signs), known)
        return found if (found != known).any() else None

    def still_identified(self, source: Source) -> tuple[Integers, NullSpace | None]:
        """The columns that the forms not pinned can tell apart, and the directions they cannot."""
        basis, free = identify(
            _Tall(source, self), self.regressors, lambda tall: 1.0 * (tall.rows.y == 0)
        )
        return basis.columns, free

    def separation(self, source: Source, free: NullSpace) -> Separation:
        pinned = np.hstack(source.collect(_pinned))
        return Separation.of(
            np.asarray(pinned.any(axis=0)), free, self._constraints(source, free), pinned
        )

    def _constraints(self, source: Source, free: NullSpace) -> Sparse:
        def signed(block: Block) -> Sparse:
            signs = _pinned(block).ravel()
            rows = _Stacked(self, block).sparse()[signs != 0] @ self.regressors.coding
            return free.project(rows) * signs[signs != 0, None]

        return sparse.vstack(source.collect(signed), format="csr")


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

    def sparse(self) -> Sparse:
        z = self._block.z.sparse()
        own = [z[:, : part.stop - part.start] for part in self._parts]

        def scaled(rows: Sparse, by: Floats) -> Sparse:
            return sparse.diags_array(by) @ rows  # a product stores none of the zeros

        return sparse.block_array(
            [list(map(scaled, own, form)) for form in self.forms], format="csr"
        )


@dataclass(frozen=True, eq=False)
class _Tall:
    """Sums over the tall matrix, with each form's pinned sign in place of a response."""

    source: Source
    forms: Forms

    def sum(self, function: Callable[[Block], Sums]) -> Sums:
        def on_forms(block: Block) -> Sums:
            signs = Rows(_pinned(block).ravel())
            return function(Block(_Stacked(self.forms, block), signs, None))

        return self.source.sum(on_forms)
