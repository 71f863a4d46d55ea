"""Parameters that run to infinity only once the random effects are in the model."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from glmkit.families.likelihood import Curvature
from glmkit.mixed import search
from glmkit.mixed.laplace import LaplaceMarginal
from glmkit.mixed.marginal import Marginal, Point
from glmkit.mixed.rows import Conditional
from glmkit.mixed.search import Peak
from glmkit.mixed.start import without_absorbing
from glmkit.solver.newton import NewtonResult
from glmkit.solver.problem import Problem, Solution
from glmkit.solver.separation.detect import Margins

_POISSON = 1e6  # a theta this many times the larger counts is taken to be infinite


def theta_is_infinite(problem: Problem, reached: NewtonResult | Peak) -> bool:
    """Tell whether the random effects leave a negative binomial no variance to explain."""
    family, point = problem.family, reached.point
    if not (family.has_excess and isinstance(point, Point) and point.beta[-1] > math.log(_POISSON)):
        return False
    counts, squares = problem.source.sum(lambda b: (b.rows.y.sum(), b.rows.y @ b.rows.y))
    return bool(point.beta[-1] > math.log(_POISSON * squares / counts))


def at_limit(
    problem: Problem, fixed: Solution, objective: Marginal, result: NewtonResult
) -> tuple[Solution, Marginal, NewtonResult] | None:
    """Go on at a limit that the random effects have brought, such as no excess of zeros."""
    assert isinstance(objective, LaplaceMarginal)
    loss, x, count = objective.loss, problem.x.using(fixed.estimable), len(problem.x)
    p, margins = len(loss.basis), Margins(problem.family, x, None)
    b, step = (
        loss.basis.coefficients(v[:p])[:count] for v in (result.coords, result.step.direction)
    )
    if len(loss.basis.x) > count or not (limit := margins.separate(loss.source, b, step)):
        return None
    b = limit.free.cleared(b, np.setdiff1d(x.used, limit.basis.columns))
    loss, beta = without_absorbing(replace(loss, source=limit.source).in_basis(limit.basis), b)
    beta, layout = limit.basis.coordinates(beta), objective.parameters.layout
    gram = Conditional(loss, layout, beta, np.zeros(layout.size)).typical_gram()
    parameters = objective.parameters.informed_by(gram)
    coords = np.append(beta, result.coords[p:] * parameters.informed)
    moved = replace(objective, loss=loss, parameters=parameters, known=None)
    if not moved.at(coords, Curvature.EXPECTED).value <= result.point.value + 1e-6:
        return None
    rounds = (*(fixed.separation.rounds if fixed.separation else ()), limit.pins)
    separation = margins.separation(problem.source, rounds, limit.free)
    result = search.climb(moved, coords, search.tolerance_for(moved))
    return replace(fixed, separation=separation, basis=limit.basis), moved, result
