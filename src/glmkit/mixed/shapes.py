"""How constraints change the estimates of a mixed model whose variances are held."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.constraints import Constraints
from glmkit.mixed.effects import RandomEffects
from glmkit.mixed.estimates import MixedFit
from glmkit.mixed.marginal import Point
from glmkit.solver.constrained import finished
from glmkit.solver.problem import Problem


def projected(mode: Point, constraints: Constraints) -> Point | None:
    """Return the joint mode of a working model under constraints, given the one without them."""
    if not (mode.elimination and (factor := Cholesky.of(mode.elimination.schur))):
        return None
    beta = constraints.nearest(mode.beta, factor.solve).point
    moved = (beta - mode.beta) @ mode.elimination.response / np.sqrt(mode.dispersion)
    return replace(mode, beta=beta, u=mode.u + moved)


def conditioned(problem: Problem, fit: MixedFit) -> MixedFit:
    """Return the fit with the uncertainty that is left on the face that it lies on."""
    if not problem.x.constraints:
        return fit
    solution = finished(problem.x, fit.solution)
    assert solution.active is not None
    rows, root = (
        solution.active.rows[solution.active.face.independent],
        fit.solution.covariance.factor,
    )
    projector = np.eye(len(root)) - root @ np.linalg.pinv(rows @ root, 0) @ rows
    return MixedFit(fit.family, solution, with_mapped_errors(fit.effects, projector))


def with_mapped_errors(effects: RandomEffects, t: Floats) -> RandomEffects:
    """Return the effects, with the errors that they bring to b carried over to T b."""
    of_covariance, of_coefficients = effects.covariance_errors, effects.coefficient_errors
    return replace(
        effects,
        covariance_errors=None if of_covariance is None else t @ of_covariance @ t.T,
        coefficient_errors=None if of_coefficients is None else of_coefficients @ t.T,
    )
