"""Adaptive Gauss-Hermite quadrature over a lone scalar random effect."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature
from glmkit.mixed.mode import Mode
from glmkit.mixed.products import add_by_level
from glmkit.mixed.rows import Memo, RowState
from glmkit.solver.model_matrix import RowTerms

_KEPT_VALUES = 1 << 25  # the rows' scores at all the nodes are kept between passes, up to this many


class Integral(NamedTuple):
    """Each level's integral, and expectations under the effect's posterior distribution."""

    losses: Floats  # minus each level's log-likelihood
    score: Floats  # of u, for each level
    root_score: float  # of Lambda, with the nodes held
    spread: Floats  # the weight of log|H| / 2 in the gradient, which for one node is 1
    row_scores: Callable[[RowState], Floats]
    node_scores: Callable[[RowState, int], Floats]  # the rows' scores at one node
    shifts: Floats  # (nodes, levels): b at each node, less b at the mode
    posterior: Floats  # (nodes, levels)


@cache
def hermite_rule(count: int) -> tuple[Floats, Floats]:
    """Return the nodes and weights for an expectation over the standard normal distribution."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


def integrate(mode: Mode, count: int) -> Integral:
    """Integrate with nodes that are centred on the mode and scaled by the curvature there."""
    loss, root, sd = mode.rows.loss, mode.system.roots[0].item(), np.sqrt(mode.system.inverse)
    nodes, weights = hermite_rule(count)
    shifts, family = root * np.outer(nodes, sd), loss.family
    memos = [
        Memo(loss.source.in_memory and count * len(loss.source) <= _KEPT_VALUES) for _ in nodes
    ]

    def at_node(rows: RowState, k: int) -> tuple[Floats, Floats]:
        eta = rows.eta + rows.z.matvec(shifts[k], len(rows.eta))
        return family.loss_and_derivatives(rows.block.rows.y, eta, Curvature.NONE)[:2]

    def node_scores(rows: RowState, k: int) -> Floats:
        return memos[k](rows.block, lambda: at_node(rows, k)[1])

    def terms(rows: RowState) -> RowTerms:
        block, sums = rows.block, np.zeros((2, *shifts.shape))
        for k in range(count):
            losses, score = at_node(rows, k) if nodes[k] else (rows.loss, rows.score)
            memos[k](block, score.view)
            add_by_level(sums[0, k], rows.z.rows.codes[0], block.weighted(losses))
            rows.z.rmatvec(block.weighted(score), sums[1, k])
        return RowTerms(sums)

    losses, scores = mode.rows.over_rows(terms).totals
    u = mode.u + np.outer(nodes, sd)
    heights = (np.log(weights) + nodes**2 / 2)[:, None] - losses - u**2 / 2
    heights[np.isnan(heights)] = -np.inf  # where the mean is impossible
    peak = heights.max(axis=0)
    posterior = np.exp(heights - peak)
    area = posterior.sum(axis=0)
    posterior /= area
    scores, vanishing = np.where(posterior > 0, scores, 0), not posterior.all()
    weighted = posterior * (root * scores - u)

    def row_scores(rows: RowState) -> Floats:
        total, codes = np.zeros(rows.eta.shape), rows.z.rows.codes[0]
        for k, share in enumerate(posterior):
            term = share.take(codes, mode="clip") * node_scores(rows, k)
            total += np.nan_to_num(term) if vanishing else term
        return total

    return Integral(
        -peak - np.log(area * sd),
        weighted.sum(axis=0),
        float((posterior * scores * u).sum()),
        1 + sd * (nodes @ weighted),
        row_scores,
        node_scores,
        shifts,
        posterior,
    )
