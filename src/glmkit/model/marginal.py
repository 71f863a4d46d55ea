"""The marginal likelihood of a fitted mixed model, for profiles and scores around its maximum."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.mixed.laplace import LaplaceMarginal
from glmkit.mixed.parameters import Parameters
from glmkit.mixed.penalized import PenalizedMarginal, penalized
from glmkit.mixed.rows import Conditional
from glmkit.mixed.start import joint
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.model.mixed import located
from glmkit.solver.problem import Problem


class AtEstimate(NamedTuple):
    """The coordinates are the coefficients', any log dispersion, any constant, and then theta."""

    objective: PenalizedMarginal
    coords: Floats


def marginal_of(
    estimate: Estimate, model_frame: ModelFrame, reml: bool = False, released: bool = False
) -> AtEstimate:
    """Return the objective and the estimate. If `released`, nothing separated is at its limit."""
    random, predictors, family = estimate.random, estimate.predictors, estimate.family
    assert random is not None and predictors.random is not None
    layout, rows = located(model_frame, predictors.random)
    if family.profiled and family.constant_predictor == math.inf:
        family = family.with_fixed_constant()
    solution, source = estimate.solution, rows.source(len(predictors.roles))
    problem = Problem(source, family, predictors.regressors(), solution.penalty)
    if released:
        solution = replace(solution, separation=None, basis=problem.identified()[0])
    loss, beta = joint(problem, solution)
    if family.free_dispersion:
        beta[-1 - family.profiled] = math.log(random.dispersion)
    gram = Conditional(loss, layout, beta, random.modes).typical_gram()
    parameters = Parameters.suiting(layout, gram)
    coords = np.append(beta, theta_of(parameters, random.roots))
    marginal = LaplaceMarginal(loss, parameters, reml, random.nodes, convexified=random.convexified)
    return AtEstimate(penalized(marginal, problem, coords), coords)


def theta_of(parameters: Parameters, roots: list[Floats]) -> Floats:
    """Return a theta that gives the covariances of these roots, with no negative diagonal."""
    found = []
    for block in parameters.blocks:
        root = np.linalg.pinv(block.axes, 1e-14) @ roots[block.group][block.columns]
        lower = np.linalg.qr(root.T).R.T
        found.append((lower * np.copysign(1, lower.diagonal()))[block.rows, block.cols])
    return np.concatenate(found)
