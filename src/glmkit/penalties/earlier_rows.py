"""The quadratic that stands for the rows of an earlier fit when it is updated.

Their loss is replaced by its expansion about their estimate b0, |A (b - b0)|^2 / 2, where A'A is
their information. For the normal linear model that is the loss itself. The rows of A also stand
in for them where the solver judges the design, so rank and conditioning are decided as in any fit.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import inv

from glmkit.arrays import Floats, Sparse
from glmkit.linalg.information import densified
from glmkit.penalties.quadratic import Quadratic
from glmkit.solver.problem import Solution
from glmkit.solver.regressors import Regressors


@dataclass(frozen=True, eq=False)
class EarlierRows(Quadratic):
    rows: Floats | Sparse  # A with each predictor's columns on rows of their own
    sizes: Floats  # what brings each column of those to the size of the data's

    @classmethod
    def of(cls, earlier: Solution, x: Regressors, nobs: int, ridge: Floats | None) -> EarlierRows:
        """Return their quadratic, with any `ridge` strengths that the new rows add."""
        a, b = _information_root(earlier, x), earlier.coefficients
        rows = sparse.block_diag([a[:, part] for part in x.parts], "csr") if x.parts[1:] else a
        squares, sizes = (a**2).sum(axis=0), np.ones(len(x))
        for part in x.parts:
            sizes[part] = np.sqrt(nobs / (squares[part].max(initial=0) or 1))
        at_centre = np.zeros(a.shape[0])
        if ridge is not None:
            more = sparse.diags_array(np.sqrt(ridge), format="csr")[ridge > 0]
            a, at_centre = (
                sparse.vstack([sparse.csr_array(a), more], "csr"),
                np.append(at_centre, more @ b),
            )
        return cls(a, b, at_centre, rows, sizes)

    def prior_rows(self, weighted: bool) -> Floats | Sparse:
        return self.rows if weighted else self.rows @ sparse.diags_array(self.sizes)


def _information_root(earlier: Solution, x: Regressors) -> Floats | Sparse:
    """Return A, with each aliased column filled in as the combination of the others that it was."""
    a = earlier.covariance.precision_root()
    if not earlier.aliased:
        return a
    null, dropped = earlier.aliased.directions, np.setdiff1d(x.used, earlier.estimable)
    onto_dropped = sparse.csr_array(inv(sparse.csc_array(null[dropped])).reshape(len(dropped), -1))
    filled = (
        sparse.csr_array(a @ null) @ onto_dropped @ sparse.eye_array(len(x), format="csr")[dropped]
    )
    return a - filled if sparse.issparse(a) else a - densified(filled)
