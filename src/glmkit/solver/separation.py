"""Find the rows that infinite coefficients would fit perfectly.

Newton's method only says where to look. The verdict comes from linear algebra and a linear
program, never from the size of a coefficient.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from glmkit.arrays import Floats, Mask, Sparse
from glmkit.families.variance import VarianceFamily
from glmkit.solver import cone
from glmkit.solver.edges import edges
from glmkit.solver.rank import NullSpace, Regressors, identify
from glmkit.solver.signs import limits
from glmkit.sources.base import Block, Source


@dataclass(frozen=True, eq=False)
class Separation:
    rows: Mask  # empty in a loaded fit
    count: int  # of those rows
    complete: bool  # whether that is all of them
    free: NullSpace  # the directions that leave all other rows alone
    constraints: Sparse  # the separated rows in those directions, signed so that up is better
    pinned: Floats | None = None  # with several predictors, `Rows.pinned` at the limit

    @classmethod
    def of(
        cls, rows: Mask, free: NullSpace, constraints: Sparse, pinned: Floats | None = None
    ) -> Separation:
        return cls(rows, int(rows.sum()), bool(rows.all()), free, constraints, pinned)

    def fewest_constraints(self) -> Sparse:
        """Those that the others do not imply, which are all that a loaded fit has."""
        return edges(self.constraints) if len(self.rows) else self.constraints

    def limits(self, functionals: Sparse) -> Floats:
        """What separation adds to each linear function of the coefficients: 0, +-inf or NaN."""
        return limits(self.constraints, self.free.project(functionals))


def separated_rows(
    source: Source, family: VarianceFamily, x: Regressors, b: Floats, step: Floats | None
) -> Mask:
    """Rows still moving under `step`, or all but fitted, are suspects; with no step, all are."""
    in_z, step_in_z = x.coding @ b, None if step is None else x.coding @ step

    def suspect(block: Block) -> Mask:
        able = family.drift(block.rows.y) != 0
        if step_in_z is None or not able.any():
            return able
        eta = block.plus_offset(block.z.times(in_z))
        loss = family.half_deviance(block.rows.y, eta)
        return able & ((np.abs(block.z.times(step_in_z)) > 0.01) | (loss < 1e-7))

    suspects = np.concatenate(source.collect(suspect))
    if not suspects.any():
        return suspects
    _, free = identify(source, x, lambda block: (~suspect(block)).astype(float))
    if free is None:
        return np.zeros_like(suspects)
    guess = lsqr(free.directions, b)[0]
    suspects[suspects] = cone.separable(constraints(source.take(suspects), family, x, free), guess)
    return suspects


def constraints(source: Source, family: VarianceFamily, x: Regressors, free: NullSpace) -> Sparse:
    def signed(block: Block) -> Sparse:
        return free.project(block.z.sparse() @ x.coding) * family.drift(block.rows.y)[:, None]

    return sparse.vstack(source.collect(signed), format="csr")
