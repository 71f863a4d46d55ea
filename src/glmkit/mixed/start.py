"""The objective of a generalized mixed model, and where to start on it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.mixed import search
from glmkit.mixed.laplace import LaplaceMarginal
from glmkit.mixed.layout import Layout
from glmkit.mixed.marginal import Marginal
from glmkit.mixed.parameters import Parameters
from glmkit.mixed.penalized import penalized
from glmkit.mixed.rows import Conditional
from glmkit.solver.mode import starting_points
from glmkit.solver.objective import Loss
from glmkit.solver.penalty import NO_PENALTY
from glmkit.solver.problem import NoMaximum, Problem, Solution
from glmkit.solver.reparametrization import Reparametrization
from glmkit.sources.base import Block, Rows

_SAMPLE_SHARE, _SAMPLE_LEVELS, _SAMPLE_ROWS = 12, 100, 5000  # the last two at the least


def alternatives(problem: Problem, fixed: Solution) -> list[Solution]:
    """Return starts for the coefficients: the fit with no random effects, and perhaps others.

    A limit of that fit, such as infinite degrees of freedom, need not hold with random effects.
    """
    family = problem.family
    if (
        not fixed.separation
        or family.exact_limits
        or not family.pilot
        or problem.penalty is not NO_PENALTY
    ):
        return [fixed]
    basis = problem.identified()[0]
    loss, (coords, *_) = starting_points(problem.loss(basis))
    b = basis.coefficients(coords)
    return [fixed, replace(fixed, coefficients=b, basis=basis, separation=None, unit=loss.unit)]


def starting_point(
    problem: Problem, fixed: Solution, layout: Layout, reml: bool
) -> tuple[Marginal, Floats]:
    """Return the objective, and coordinates to climb from."""
    loss, beta = joint(problem, fixed)
    if problem.penalty is NO_PENALTY:
        return _start(loss, beta, layout, reml)
    gram = Conditional(loss, layout, beta, np.zeros(layout.size)).typical_gram()
    start = LaplaceMarginal(loss, Parameters.suiting(layout, gram))
    coords = np.append(beta, start.parameters.identity())
    return search.scaled_start(penalized(start, problem, coords), beta)


def _start(loss: Loss, beta: Floats, layout: Layout, reml: bool) -> tuple[Marginal, Floats]:
    """Return the objective and a start, which for many rows is the fit to some of the levels."""
    largest, source = layout.order[0], loss.source
    levels, rows = (n // _SAMPLE_SHARE for n in (layout.groups[largest].levels, len(source)))
    # The tables keep their size, so with many cells a sample would save little.
    if levels >= _SAMPLE_LEVELS and rows >= _SAMPLE_ROWS and 3 * layout.table_size < len(source):
        source = source.take(lambda block: block.groups.codes[largest] % _SAMPLE_SHARE == 0)  # type: ignore[union-attr]
    first = replace(loss, source=source)
    gram = Conditional(first, layout, beta, np.zeros(layout.size)).typical_gram()
    parameters = Parameters.suiting(layout, gram * (len(loss.source) / max(len(source), 1)))
    objective, coords = search.scaled_start(LaplaceMarginal(first, parameters, reml), beta)
    if source is loss.source:
        return objective, coords
    whole = LaplaceMarginal(loss, parameters, reml)
    with suppress(NoMaximum):
        result = search.climb(objective, coords, 1.0)
        # A rare level may be separated in the sample, or a variance be zero there.
        near = result.converged and loss.size(result.coords[: len(beta)] - beta, beta) < 1
        if near and (np.abs(result.coords[len(beta) :][parameters.on_diagonal]) > 0.1).all():
            return whole, result.coords
    return search.scaled_start(whole, beta)


def joint(problem: Problem, fixed: Solution) -> tuple[Loss, Floats]:
    """Return the loss in which the dispersion and any constant are coefficients, and a start."""
    family, (loss, beta) = problem.family, without_absorbing(*problem.at(fixed))
    extra = []
    if family.free_dispersion:
        (nobs,) = loss.source.sum(lambda block: (block.rows.frequencies.sum(),))
        extra.append(np.log(2 * fixed.loss / nobs))
    if family.profiled:
        extra.append(family.constant_predictor)
    joint, source = family.with_joint_constants(), loss.source
    if joint.weight_effect is not None and family.weight_effect is None:
        source = source.amended(_with_precision_weights)
    loss = replace(loss, family=joint, source=source)
    return loss.in_basis(_extended(loss.basis, len(extra))), np.append(beta, extra)


def without_absorbing(loss: Loss, coords: Floats) -> tuple[Loss, Floats]:
    """Return the loss with no factor absorbed, since the random effects are eliminated instead."""
    basis = loss.basis
    return loss.in_basis(replace(basis, x=replace(basis.x, absorbed=None))), coords


def _with_precision_weights(block: Block) -> Rows:
    return replace(block.rows, prior_weight=None, precision_weight=block.rows.prior_weight)


def _extended(basis: Reparametrization, count: int) -> Reparametrization:
    """Return the basis with this many more predictors, each a constant."""
    if not count:
        return basis
    x = basis.x
    x = replace(
        x,
        codings=(*x.codings, *[sparse.csr_array(np.ones((1, 1)))] * count),
        used=np.append(x.used, len(x) + np.arange(count)),
        origin=np.append(x.origin, np.zeros(count)),
        intercepts=(*x.intercepts, *[True] * count),
    )
    padding = [(0, count), (0, 0)]
    return Reparametrization(
        x, np.pad(basis.mixed, padding[0]), np.pad(basis.combinations, padding)
    )
