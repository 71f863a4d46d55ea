"""Turn the peak of a marginal likelihood into the records that a fit keeps."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import Family
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.covariance import Covariance
from glmkit.mixed.effects import RandomEffects
from glmkit.mixed.fit import Maximum
from glmkit.mixed.linear import LinearMarginal
from glmkit.mixed.products import RandomMatrix
from glmkit.mixed.search import Peak
from glmkit.solver.objective import eta_of, total_over
from glmkit.solver.problem import Problem, Solution
from glmkit.sources.base import Block


class MixedFit(NamedTuple):
    family: Family
    solution: Solution  # its loss and Pearson's statistic are given the modes
    effects: RandomEffects


class _Uncertainty(NamedTuple):
    """Roots of covariances. Those of theta and of the log dispersion share their directions."""

    beta: Floats
    theta: Floats
    log_dispersion: Floats
    covariance: Floats  # how beta's covariance moves along those directions
    beta_moves: Floats | None = None  # and how beta does, where it is correlated with them
    reml_step: Floats | None = None


@np.errstate(all="ignore")
def estimates(problem: Problem, maximum: Maximum) -> MixedFit:
    family, fixed, peak = maximum
    objective, point = peak.objective, peak.point
    parameters, basis, p = objective.parameters, objective.loss.basis, len(point.beta)
    assert fixed.basis is not None and point.elimination is not None
    kept, count = len(fixed.basis), len(problem.x)
    if isinstance(objective, LinearMarginal):
        errors = _of_linear(peak, objective.df)
    else:
        errors = _of_joint(peak, family, kept)
    dispersion = point.dispersion
    if p > kept and family.free_dispersion:
        dispersion = math.exp(point.beta[kept])
    if p > kept and family.profiled:
        se = float(np.linalg.norm(peak.covariance_root[p - 1]))
        family = family.at_constant_predictor(point.beta[-1], se)

    sigma = math.sqrt(point.dispersion)  # the unit of a linear model's Lambda, and otherwise 1
    roots = [sigma * root for root in point.system.roots]
    root_errors = [sigma * x for x in parameters.roots(errors.theta.T)]
    if isinstance(objective, LinearMarginal):
        for moves, root in zip(root_errors, roots, strict=True):
            moves += np.multiply.outer(errors.log_dispersion / 2, root)
    t, columns = basis.coefficients(np.eye(p))[:count, :kept], fixed.basis.columns  # b = T coords
    response = point.system.effects(point.elimination.response[:kept])
    sensitivity = np.zeros((count, parameters.layout.size))
    sensitivity[columns] = (
        np.linalg.solve(t[columns].T, response) if basis.mixed.any() else response
    )
    effects = RandomEffects(
        layout=parameters.layout,
        roots=roots,
        modes=sigma * point.system.effects(point.u),
        gram=point.system.gram / point.dispersion,
        sensitivity=sensitivity,
        loglik=_loglik(peak, t[columns]),
        dispersion=float(dispersion),
        reml=objective.reml,
        nodes=objective.nodes,
        approximate=not parameters.layout.pattern.exact,
        convexified=objective.convexified,
        root_errors=root_errors,
        log_dispersion_errors=errors.log_dispersion,
        covariance_errors=t @ errors.covariance @ t.T,
        coefficient_errors=None if errors.beta_moves is None else (t @ errors.beta_moves).T,
        reml_step=errors.reml_step,
    )
    coefficients = t @ point.beta[:kept]
    loss, pearson = _conditional(replace(problem, family=family), fixed, coefficients, effects)
    covariance = Covariance(t @ errors.beta / math.sqrt(dispersion))
    solution = replace(
        fixed, coefficients=coefficients, covariance=covariance, loss=loss, pearson=pearson
    )
    return MixedFit(family, replace(solution, rows_at_edge=0), effects)


def _of_linear(peak: Peak, df: float | None) -> _Uncertainty:
    """Sigma is profiled out of theta's likelihood, so what is left of its error is independent."""
    point, theta = peak.point, np.pad(peak.covariance_root, [(0, 0), (0, 1)])
    log_dispersion = peak.dispersion_slopes @ theta / point.dispersion
    log_dispersion[-1] = math.sqrt(2 / df) if df else 0
    root, moves = _holding_variances(peak, len(point.beta), theta)
    moves += np.multiply.outer(log_dispersion, root @ root.T)
    return _Uncertainty(
        root * math.sqrt(point.dispersion), theta, log_dispersion, moves * point.dispersion
    )


def _of_joint(peak: Peak, family: Family, kept: int) -> _Uncertainty:
    root, p = peak.covariance_root, len(peak.point.beta)
    # Few directions are enough for what is not beta.
    first = peak.objective.loss.basis.first_count if peak.schur_slopes is not None else kept
    directions = root @ np.linalg.qr(root[first:].T)[0]
    log_dispersion = directions[kept] if family.free_dispersion else np.zeros(directions.shape[1])
    if peak.schur_slopes is None:
        given_variances = root[:kept] @ root[:kept].T - directions[:kept] @ directions[:kept].T
        moves, step = _at_fixed_weights(peak, given_variances, directions[p:], log_dispersion)
        beta = _square(root[:kept])
        return _Uncertainty(beta, directions[p:], log_dispersion, moves, directions[:kept], step)
    beta, moves = np.zeros((kept, kept)), np.zeros((directions.shape[1], kept, kept))
    beta[:first, :first], moves[:, :first, :first] = _holding_variances(peak, first, directions)
    beta[first:, first:] = _square(root[first:kept])
    return _Uncertainty(beta, directions[p:], log_dispersion, moves)


def _holding_variances(peak: Peak, count: int, directions: Floats) -> tuple[Floats, Floats]:
    """Return a root of the first coefficients' S^-1, and how S^-1 moves along the directions."""
    assert peak.point.elimination is not None and peak.schur_slopes is not None
    factor = Cholesky.of(peak.point.elimination.schur[:count, :count])
    root = factor.inverse().factor if factor else np.full((count, count), np.nan)
    slopes = np.tensordot(directions.T, peak.schur_slopes[:, :count, :count], 1)
    return root, -root @ (root.T @ slopes @ root) @ root.T


def _at_fixed_weights(
    peak: Peak, v: Floats, theta: Floats, log_dispersion: Floats
) -> tuple[Floats, Floats]:
    """Return how the coefficients' covariance V moves along the directions, and REML's step.

    V^-1 is about X' Omega^-1 X, with Omega = W^-1 + Z Sigma Z'. So dV = V A' dSigma A V, where
    A = Z' Omega^-1 X. REML adds log|V| / 2 to the log-likelihood, whose slope along a direction
    of one standard error is also Newton's step along it.
    """
    system, elimination, p = peak.curved.system, peak.curved.elimination, len(v)
    assert elimination is not None
    a = elimination.cross[:p] + system.gram_times(system.effects(elimination.response[:p]))
    slopes = np.zeros((len(log_dispersion), p, p))
    root_errors = peak.objective.parameters.roots(theta.T)
    for x, root, errors in zip(system.layout.by_group(a), system.roots, root_errors, strict=True):
        # Scaling W^-1 is scaling all of Omega, and then scaling Sigma back.
        half = (errors - np.multiply.outer(log_dispersion / 2, root)) @ root.T
        flat = x.reshape(p * len(root), x.shape[-1])
        products = (flat @ flat.T).reshape(x.shape[:2] * 2)
        slopes += np.tensordot(half + half.mT, products, ((1, 2), (1, 3)))
    step = (slopes * v).sum(axis=(1, 2)) + log_dispersion * np.count_nonzero(v.diagonal())
    return v @ slopes @ v + np.multiply.outer(log_dispersion, v), step / 2


def _square(root: Floats) -> Floats:
    """Return a square root of the same covariance that has as many columns as rows."""
    return np.linalg.qr(root.T).R.T if len(root) else np.empty((0, 0))


def _loglik(peak: Peak, to_coefficients: Floats) -> float:
    loss, value = peak.objective.loss, peak.point.loss
    if peak.objective.reml:  # the determinant is to be that of the coefficients
        value -= np.linalg.slogdet(to_coefficients)[1]
        if not loss.family.least_squares:
            value -= loss.basis.first_count * math.log(2 * math.pi) / 2
    coefficients = loss.basis.x.raw_coefficients(loss.basis.coefficients(peak.point.beta))
    total = total_over(loss.source, loss.family, coefficients)
    if loss.family.least_squares:
        return total(lambda row: np.log(row.weight)) / 2 - value
    return loss.family.loglik(2 * value, total)


def _conditional(
    problem: Problem, fixed: Solution, coefficients: Floats, effects: RandomEffects
) -> list[float]:
    """Return the loss and Pearson's statistic, given the modes."""
    family, raw_coefficients = problem.family, problem.x.raw_coefficients(coefficients)
    layout, modes = effects.layout, effects.modes

    def sums(block: Block) -> tuple[Floats]:
        z = RandomMatrix(layout, block.groups)  # type: ignore[arg-type]
        eta = eta_of(family, block, raw_coefficients) + z.matvec(modes, len(raw_coefficients))
        y, weighted = block.rows.y, block.weighted
        pearson = weighted(family.pearson(y, eta)).sum() if family.free_dispersion else np.nan
        return (np.array([weighted(family.loss(y, eta)).sum(), pearson]),)

    found: list[float] = problem.at(fixed).loss.source.sum(sums)[0].tolist()
    return found
