"""The path of an elastic net whose loss is exactly quadratic, which needs no rows but their sums.

The lasso's path is then piecewise linear, and is followed from one knot to the next (Osborne,
Presnell and Turlach, 2000). Each knot sweeps one column of the Gram matrix in or out.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas

from glmkit.arrays import Floats, Integers
from glmkit.families.likelihood import Curvature
from glmkit.linalg.information import DenseInformation
from glmkit.penalties.active_set import SummedHessian, minimise
from glmkit.solver.model_matrix import RowTerms
from glmkit.solver.objective import Loss
from glmkit.sources.base import Block

_LEAST_PIVOT = 1e-6  # at a unit diagonal; a column that is more dependent ends the sweeps
_SLACK = 1e-8  # in the conditions for a minimum, beside the penalty's own slope


@dataclass(frozen=True, eq=False)
class Squares:
    """The loss of some rows at centre + d, which is `loss` - score'd + d' gram d / 2."""

    weight: float  # the rows' total
    sums: Floats  # of each column
    loss: float
    score: Floats
    gram: Floats

    @classmethod
    def of(cls, loss: Loss, centre: Floats) -> Squares:
        def weights(block: Block, _: Floats) -> RowTerms:
            w = block.weighted(np.ones((1, len(block))))
            return RowTerms(w.sum(), w)

        weight, sums, _ = loss.matrix.sums(loss.source, None, weights)
        point = loss.at(centre, Curvature.EXPECTED)
        assert isinstance(point.information, DenseInformation)
        return cls(float(weight), sums, point.loss, point.score, point.information.matrix)

    def __add__(self, other: Squares) -> Squares:
        return Squares(*(getattr(self, name) + x for name, x in vars(other).items()))

    def of_columns(self, columns: Integers) -> Squares:
        if len(columns) == len(self.score):
            return self
        gram = self.gram[np.ix_(columns, columns)]
        return Squares(self.weight, self.sums[columns], self.loss, self.score[columns], gram)

    def losses(self, d: Floats) -> Floats:
        """Return the loss at each row of d."""
        return np.maximum(self.loss - ((self.score - d @ self.gram / 2) * d).sum(axis=1), 0)

    def path(
        self, centre: Floats, alphas: Floats, lasso: Floats, ridge: Floats, fixed_ridge: Floats
    ) -> Floats:
        """Return the minimum at each of some falling alphas, which multiply `lasso` and `ridge`."""
        minima = []
        if not (ridge.any() or centre[lasso > 0].any()):
            gram, score = self.gram + np.diag(fixed_ridge), self.score - fixed_ridge * centre
            minima = list(centre + _lasso_path(gram, score, lasso, alphas))
        hessian = SummedHessian(DenseInformation(self.gram))
        for alpha in alphas[len(minima) :]:
            b, strengths = (
                minima[-1] if minima else centre,
                (alpha * lasso, alpha * ridge + fixed_ridge),
            )
            for _ in range(2):  # the second undoes the damping of the first
                b = minimise(hessian, centre, self.score, *strengths, b)
            minima.append(b)
        return np.reshape(minima, (len(alphas), len(centre)))


def _lasso_path(gram: Floats, score: Floats, lasso: Floats, alphas: Floats) -> Floats:
    """Minimise b' gram b / 2 - score'b + alpha lasso'|b|, for as many alphas as sweeps can."""
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    gram, score, lasso = gram / norms / norms[:, None], score / norms, lasso / norms
    b = _followed(gram, score, lasso, alphas)
    slope, bound = score - b @ gram, np.outer(alphas[: len(b)], lasso)
    excess = np.where(b == 0, np.abs(slope) - bound, np.abs(slope - bound * np.sign(b)))
    met = (excess <= _SLACK * bound + 1e-12 * np.abs(score).max(initial=0)).all(axis=1)
    return b[np.logical_and.accumulate(met)] / norms


def _followed(gram: Floats, score: Floats, lasso: Floats, alphas: Floats) -> Floats:
    """Follow the knots. Between two, u - alpha v is an active column's b, and any other's slope."""
    count, most = len(score), 3 * len(score) + 20
    u, v, signs, active = score.copy(), np.zeros(count), np.zeros(count), np.zeros(count, bool)
    # The swept matrix is the Gram matrix less each h h' / pivot, and less 2 on an active diagonal.
    swept, scaled = np.empty((2, most, count))
    free, falling = np.flatnonzero(lasso == 0).tolist(), alphas.tolist()
    b, done, bound = np.zeros((len(alphas), count)), 0, np.where(lasso > 0, lasso, np.inf)
    for k in range(most if count else 0):
        if k < len(free):
            j = free[k]
        else:
            # An active column leaves where its b is zero, and so is given a bound of zero.
            knots = u / (v + np.copysign(bound, u))
            knots[signs * u > 0] = 0
            knot = float(knots[j := int(knots.argmax())])
            while done < len(falling) and falling[done] >= knot:
                np.multiply(u - falling[done] * v, active, out=b[done])
                done += 1
            if done == len(falling):
                break
        h, way = (
            np.subtract(gram[j], scaled[:k, j] @ swept[:k], out=swept[k]),
            1 - 2 * int(active[j]),
        )
        if not way * (pivot := float(h[j]) + way - 1) > _LEAST_PIVOT:
            break
        h[j], held = pivot - way, signs[j] * lasso[j]
        if lasso[j]:
            signs[j], bound[j] = (np.sign(u[j]), 0) if way > 0 else (0, lasso[j])
        v[j] += signs[j] * lasso[j]
        column = np.divide(h, pivot, out=scaled[k])
        u, v = blas.daxpy(column, u, a=-u[j]), blas.daxpy(column, v, a=-v[j])
        v[j], active[j] = v[j] - held, way > 0
    return b[:done]
