"""One draw of the random effects from their distribution given the data.

Residuals at the modes are shrunken, and so are the modes. A draw restores what is lost: if the
model is right, it and the response have their joint distribution (Waagepetersen 2006; Yuan and
Johnson 2012). The drawn effects are then a normal sample, and the rows given them are independent.
The parameters are held at their estimates, as they are for any residual.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.matrix import GroupedRows
from glmkit.diagnostics.fitted import Fitted
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.execution.base import Partitioned, Sums
from glmkit.families.likelihood import Curvature
from glmkit.mixed.effects import RandomEffects
from glmkit.mixed.fit import is_normal_linear
from glmkit.mixed.layout import Layout
from glmkit.mixed.products import RandomMatrix
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part

_SWEEPS = 8  # over all the groups, if there are several
_PROPOSALS, _PROPOSALS_ALONE = 3, 12  # for each level in a sweep, and for those of a lone group


class _Rows(NamedTuple):
    at_modes: Fitted
    weight: Floats  # what makes a row's loss minus its log-likelihood
    groups: GroupedRows


@np.errstate(all="ignore")
def at_drawn_effects(
    estimate: Estimate, model_frame: ModelFrame, rng: np.random.Generator
) -> Estimate:
    """Return the estimate with a draw of any random effects in place of their modes.

    The normal approximation is exact for a normal response. Otherwise Metropolis-Hastings steps
    correct it, for all the levels of one group at a time, as they are independent given the rest.
    """
    if not (random := estimate.random):
        return estimate
    (rng,), layout, system = rng.spawn(1), random.layout, random.system
    move = system.factor.correlated(rng.standard_normal(layout.size))
    if not is_normal_linear(estimate.family) or layout.predictors != [0] or random.approximate:
        if estimate.family.has_edge:  # a normal draw could give an impossible mean
            move[:] = 0
        rows = model_frame.parts.map(partial(_rows_of, estimate)).persist()
        several = len(layout.groups) > 1
        for g in layout.order * (_SWEEPS if several else 1):
            count = _PROPOSALS if several else _PROPOSALS_ALONE
            layout.by_group(move)[g][:] = _updated(random, rows, move, g, count, rng)
    return replace(estimate, random=replace(random, modes=random.modes + system.effects(move)))


def _rows_of(estimate: Estimate, part: Part) -> _Rows:
    cases = FittedRows.of(estimate, part)
    assert cases.raw.groups is not None
    fitted = cases.fitted
    return _Rows(fitted, cases.count * fitted.weight / fitted.phi, cases.raw.groups)


def _updated(
    random: RandomEffects,
    rows: Partitioned[_Rows],
    move: Floats,
    g: int,
    count: int,
    rng: np.random.Generator,
) -> Floats:
    """Return group g's part of the move after `count` steps of an independence sampler.

    The move is that of the spherical effects from their modes. The proposals are Student t, whose
    tails cover the posterior's, about a centre that only the other groups' effects decide.
    """
    layout, system, root = random.layout, random.system, random.roots[g]
    current, others = layout.by_group(move)[g], move.copy()
    layout.by_group(others)[g][:] = 0
    (m, levels), shift = current.shape, system.effects(others)
    mode = np.linalg.pinv(root, 1e-10) @ layout.by_group(random.modes)[g]
    information = root.T @ layout.by_pair(random.gram)[g].transpose(2, 0, 1) @ root + np.eye(m)
    covariance = np.linalg.inv(information)

    # The normal approximation gives a first centre, and a Newton step improves it.
    pull = root.T @ layout.by_group(system.gram_times(shift))[g]
    centre = -np.einsum("qab,bq->aq", covariance, pull)
    (score,) = rows.sum(partial(_scores, layout, shift, g, root @ centre))
    centre += np.nan_to_num(np.einsum("qab,bq->aq", covariance, root.T @ score - mode - centre))

    df = 2 + 2 * m
    t = rng.standard_normal((count, m, levels)) / np.sqrt(
        rng.chisquare(df, (count, 1, levels)) / df
    )
    proposals = centre + np.einsum("qab,cbq->caq", np.linalg.cholesky(covariance), t)
    states = np.concatenate([current[None], proposals])
    (losses,) = rows.sum(partial(_losses, layout, shift, g, root @ states))
    distances = np.einsum("caq,qab,cbq->cq", states - centre, information, states - centre)
    log_ratios = (df + m) / 2 * np.log1p(distances / df) - ((mode + states) ** 2).sum(axis=1) / 2
    log_ratios -= np.where(np.isfinite(losses), losses, np.inf)

    chosen, each = np.zeros(levels, int), np.arange(levels)
    for k in range(1, count + 1):
        chosen[log_ratios[k] - log_ratios[chosen, each] > -rng.exponential(size=levels)] = k
    return states[chosen, :, each].T


def _given_others(
    layout: Layout, shift: Floats, g: int, rows: _Rows
) -> tuple[Floats, RandomMatrix]:
    """Return the predictors with the other groups' effects shifted, and group g's part of Z."""
    eta, groups = rows.at_modes.eta, rows.groups
    alone = RandomMatrix(Layout((layout.groups[g],)), replace(groups, codes=groups.codes[[g]]))
    return eta + RandomMatrix(layout, groups).matvec(shift, len(eta)), alone


def _scores(layout: Layout, shift: Floats, g: int, move: Floats, rows: _Rows) -> Sums:
    (eta, z), fitted = _given_others(layout, shift, g, rows), rows.at_modes
    eta = eta + z.matvec(move.ravel(), len(eta))
    score = fitted.family.derivatives(fitted.y, eta, Curvature.NONE)[0]
    return (z.rmatvec(rows.weight * score).reshape(move.shape),)


def _losses(layout: Layout, shift: Floats, g: int, moves: Floats, rows: _Rows) -> Sums:
    """Return the loss of each level's rows at each of its moves, with shape (moves, levels)."""
    (eta, z), fitted = _given_others(layout, shift, g, rows), rows.at_modes
    each = (fitted.family.loss(fitted.y, eta + z.matvec(x.ravel(), len(eta))) for x in moves)
    codes, levels = z.rows.codes[0], layout.groups[g].levels
    return (np.array([np.bincount(codes, rows.weight * loss, levels) for loss in each]),)
