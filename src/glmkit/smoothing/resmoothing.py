"""A new smoothness for a fit that has no rows, whose covariance stands for their loss."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import linalg

from glmkit.arrays import Floats
from glmkit.linalg.information import DenseInformation
from glmkit.smoothing.penalty import Smoothed
from glmkit.smoothing.reml import Penalties, WorkingModel
from glmkit.solver.problem import Solution


def best_strengths(solution: Solution, roughness: Floats, rows: int | None) -> Floats | None:
    """Return the strengths that REML chooses. With a free dispersion, give the number of `rows`."""
    strengths = solution.penalty.smoothing
    assert strengths is not None
    if not (curved := strengths > 0).any():
        return None
    upper, b = _split(solution)[1], solution.coefficients[curved]
    whitening = linalg.solve_triangular(upper, np.eye(len(b)))
    information = whitening @ whitening.T - np.diag(strengths[curved])
    roughness = roughness[roughness[:, curved].any(axis=1)][:, curved]
    penalties = Penalties.suiting(roughness, information.diagonal())
    df = rows and max(rows - solution.covariance.rank + len(b), 0.5)
    given = solution.loss, strengths[curved] * b, DenseInformation(information), 0 * b, df
    if not (working := WorkingModel.of(penalties, b, *given)):
        return None
    found = np.zeros(len(strengths))
    rho = working.best(np.ones(len(penalties)), thorough=True).rho
    found[curved] = penalties.reported(rho)
    return found


def resmoothed(solution: Solution, strengths: Floats) -> Solution | None:
    """Return the solution at other strengths, or None if its quadratic then has no minimum."""
    before, b, factor = (
        solution.penalty.smoothing,
        solution.coefficients,
        solution.covariance.factor,
    )
    assert before is not None
    curved, (axes, upper) = before > 0, _split(solution)
    # Along the axes the information was the identity, of which the penalty was a part.
    change = (strengths - before)[curved]
    try:
        lower = np.linalg.cholesky(np.eye(len(upper)) + upper * change @ upper.T)
    except np.linalg.LinAlgError:
        return None
    moving = factor @ axes[:, : len(upper)]
    moving[curved] = upper.T
    moving = linalg.solve_triangular(lower, moving.T, lower=True).T
    rest = factor @ axes[:, len(upper) :]
    rest[curved] = 0
    pull = -(change * b[curved]) @ moving[curved]
    new = b + moving @ pull
    rise = (before @ b**2 + change @ b[curved] ** 2 - pull @ pull - strengths @ new**2) / 2
    return replace(
        solution,
        coefficients=new,
        covariance=replace(solution.covariance, factor=np.hstack([moving, rest])),
        loss=solution.loss + rise,
        pearson=solution.pearson + 2 * rise,
        penalty=Smoothed(strengths),
    )


def _split(solution: Solution) -> tuple[Floats, Floats]:
    """Return Q and R, where the covariance factor's penalized rows are R'Q'."""
    assert solution.penalty.smoothing is not None
    rows = solution.covariance.factor[solution.penalty.smoothing > 0]
    axes, upper = np.linalg.qr(rows.T, "complete")
    return axes, upper[: len(rows)]
