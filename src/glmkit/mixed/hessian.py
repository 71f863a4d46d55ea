"""The Hessian in beta of the marginal loss, in a few passes however many coefficients there are."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature, Derivatives
from glmkit.linalg.information import DenseInformation
from glmkit.mixed.layout import Column
from glmkit.mixed.marginal import Elimination
from glmkit.mixed.mode import Mode
from glmkit.mixed.quadrature import Integral
from glmkit.mixed.rows import RowState
from glmkit.solver.model_matrix import RowTerms

_STEP = 5e-3  # of a second difference in a predictor, in units of its standard deviation


def laplace_hessian(
    mode: Mode, elimination: Elimination, covariance: Floats, adjoint: Floats
) -> Floats:
    """Return the Schur complement plus the second derivative of log|H| / 2.

    That is tr(C d2H) / 2 - tr(C dH C dH) / 2. The last trace leaves out C between levels, and so
    is exact only for one group.
    """
    conditional, system, layout = mode.rows, mode.system, mode.system.layout
    family, slope = conditional.loss.family, conditional.information_slope()
    moves, predictors = system.effects(elimination.response), layout.predictors

    def bend(rows: RowState) -> Floats:
        y, count = rows.block.rows.y, len(rows.eta)
        v, shift, total = rows.z.variances(covariance, count), rows.z.matvec(adjoint, count), 0.0
        for j in predictors:
            step = np.zeros(rows.eta.shape)
            step[j] = _STEP * np.sqrt(np.abs(v[j, j])) + 1e-6
            ends = (rows.eta + step, rows.eta - step)
            above, below = (
                RowState(*rows[:2], x, *family.loss_and_derivatives(y, x, Curvature.OBSERVED))
                for x in ends
            )
            total = total + slope(rows, j, v[j, j]) * shift[j]
            for k in predictors:
                change = slope(above, k, v[k, k]) - slope(below, k, v[k, k])
                total = total + change * (v[j, k] / (4 * step[j]))
        return np.asarray(total)

    def twist(column: Column, rows: RowState) -> Floats:
        k = column.predictor
        change = slope(rows, k, rows.z.variances(covariance, len(rows.eta))[k, k])
        return change if column.slope < 0 else change * rows.z.rows.values[column.slope]

    def along_moves(
        weights: Callable[[RowState], Floats], with_gram: bool
    ) -> tuple[Floats, Floats]:
        """Return X'AX, and Z'A times each coefficient's total effect on eta."""
        sums, table = conditional.weighted_sums(weights, with_gram)
        return (
            sums.gram + sums.cross @ moves.T if with_gram else sums.gram,
            sums.cross + layout.pattern.multiply(table, moves),
        )

    of_x, of_z = along_moves(bend, with_gram=True)
    hessian = elimination.schur + of_x + moves @ of_z.T
    columns = dict.fromkeys(column for group in layout.groups for column in group.columns)
    changes = {
        c: layout.by_group(along_moves(partial(twist, c), with_gram=False)[1]) for c in columns
    }
    for g, (group, c) in enumerate(zip(layout.groups, layout.by_pair(covariance), strict=False)):
        change = np.stack([changes[column][g] for column in group.columns], axis=1)
        product = np.einsum("abq,pbcq->pacq", c, change)
        hessian -= (
            product.reshape(len(moves), -1) @ product.swapaxes(1, 2).reshape(len(moves), -1).T / 2
        )
    return (hessian + hessian.T) / 2


def louis_hessian(mode: Mode, integral: Integral) -> Floats:
    """Return the information's posterior mean, less the posterior variance of the score."""
    conditional, family = mode.rows, mode.rows.loss.family
    widths = [coding.shape[0] for coding in conditional.loss.basis.x.codings]

    shifts, posterior = integral.shifts, integral.posterior

    def at_node(shift: Floats, rows: RowState, curvature: Curvature) -> Derivatives:
        eta = rows.eta + rows.z.matvec(shift, len(rows.eta))
        return family.loss_and_derivatives(rows.block.rows.y, eta, curvature)[1:]

    def level_scores(k: int, rows: RowState) -> RowTerms:
        block, score = rows.block, rows.block.weighted(integral.node_scores(rows, k))
        sums = [rows.z.level_sums(u, block.raw, n) for u, n in zip(score, widths, strict=True)]
        return RowTerms(np.vstack(sums) if sums[1:] else sums[0])

    def mean_information(rows: RowState) -> RowTerms:
        total = np.zeros(rows.information.shape)
        for shift, share in zip(shifts, posterior, strict=True):
            term = at_node(shift, rows, Curvature.OBSERVED)[1] * share.take(rows.z.rows.codes[0])
            total += term if posterior.all() else np.nan_to_num(term)
        return RowTerms(0.0, None, rows.block.weighted(total))

    information = conditional.over_rows(mean_information).gram
    assert isinstance(information, DenseInformation)
    hessian, mean = information.matrix, np.zeros((len(information), shifts.shape[1]))
    for k, share in enumerate(posterior):
        scores = conditional.in_coords(conditional.over_rows(partial(level_scores, k)).totals)
        scores[:, share == 0] = 0
        hessian -= scores * share @ scores.T
        mean += scores * share
    return hessian + mean @ mean.T
