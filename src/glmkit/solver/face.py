"""The smaller problem that is left when some constraints hold as equalities."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.linalg.constraints import Constraints
from glmkit.linalg.covariance import Covariance
from glmkit.solver.model_matrix import predictors_of
from glmkit.solver.problem import Problem, Solution
from glmkit.solver.rank import NullSpace
from glmkit.solver.regressors import Regressors
from glmkit.solver.separation.detect import Pins
from glmkit.sources.base import Block, Rows


@dataclass(frozen=True, eq=False)
class Reduction:
    """The coefficients origin + T z. T has no column for those that are held, and z omits them."""

    whole: Problem
    origin: Floats
    t: Sparse
    held: Integers

    @classmethod
    def of(cls, problem: Problem, active: Constraints) -> Reduction | None:
        """Return the reduction, or None if it would tie one predictor's coefficients to another."""
        x = problem.x
        face = active.face_holding([part.start for part in x.parts])
        i, j = np.nonzero(face.slopes)
        t = sparse.csr_array((face.slopes[i, j], (face.held[i], face.free[j])), (len(x), len(x)))
        if sum(t[part, part].nnz for part in x.parts) < t.nnz:
            return None
        t += sparse.diags_array(1.0 - np.isin(np.arange(len(x)), face.held), format="csr")
        return cls(problem, face.placed(np.zeros(len(x))), t, face.held)

    def problem(self, constraints: Constraints | None = None) -> Problem:
        """Return the problem in z, with the origin as an offset, and any further constraints."""
        x, t, source = self.whole.x, self.t, self.whole.source
        codings = tuple(c @ t[part, part] for c, part in zip(x.codings, x.parts, strict=True))
        if self.origin.any():
            source = source.amended(partial(_with_offset, x.raw_coefficients(self.origin)))
        x = replace(x.using(np.setdiff1d(x.used, self.held)), codings=codings)
        return replace(self.whole, source=source, x=replace(x, constraints=constraints))

    def restored(self, found: Solution) -> Solution:
        """Return a solution in z, whose covariance has no absorbed levels, as one of the whole."""
        x, t = self.whole.x, self.t

        def mapped(space: NullSpace) -> NullSpace:
            return replace(space, directions=t @ space.directions)

        if separation := found.separation:
            offsets = x.raw_coefficients(self.origin)
            rounds = tuple(partial(_pins, offsets, pins) for pins in separation.rounds)
            separation = replace(separation, rounds=rounds, free=mapped(separation.free))
        assert found.basis is not None
        return replace(
            found,
            coefficients=self.origin + t @ found.coefficients,
            covariance=Covariance(t @ found.covariance.factor),
            estimable=np.union1d(found.estimable, self.held),
            aliased=found.aliased and mapped(found.aliased),
            separation=separation,
            basis=replace(found.basis, x=x.using(found.basis.columns)).including(self.held),
        )


def of_shape(constraints: Constraints, x: Regressors, roughness: Floats) -> Mask:
    """Tell which rows restrict the shape of a smooth. On their face its penalty is not diagonal."""
    intercepts = [part.start for k, part in enumerate(x.parts) if x.intercepts[k]]
    rows = constraints.rows
    return np.asarray(rows[:, roughness.any(axis=0)].any(axis=1) & ~rows[:, intercepts].any(axis=1))


def _with_offset(raw_coefficients: list[Floats], block: Block) -> Rows:
    offsets = block.rows.plus_offsets(predictors_of(block.raw, raw_coefficients))
    return replace(block.rows, offset=offsets)


def _pins(raw_coefficients: list[Floats], pins: Pins, block: Block) -> Floats:
    return pins(replace(block, rows=_with_offset(raw_coefficients, block)))
