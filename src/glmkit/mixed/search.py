"""The maximum of a marginal likelihood.

Quasi-Newton steps find a stationary point. The Hessian there, which the standard errors need in
any case, then shows whether it is a maximum, and gives a way on if it is not.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature
from glmkit.linalg.cholesky import Cholesky, made_positive
from glmkit.mixed.marginal import Marginal, Point
from glmkit.mixed.parameters import Parameters
from glmkit.solver.newton import NewtonResult, line_search, newton
from glmkit.solver.objective import Evaluation, Step
from glmkit.solver.problem import NoMaximum

_DIFFERENCE = 2e-5  # the length of a step for differencing the gradient, with no units
_CENTRAL_DIFFERENCE = 2e-4  # whose error is of the second order, so that rounding counts for more
_ROUNDS, _STEPS, _MEMORY = 15, 25, 10
_LEAST_START = 0.3


class Peak(NamedTuple):
    objective: Marginal
    point: Point
    curved: Point  # a last short step before it, where the Hessian was found
    covariance_root: Floats  # of the coordinates; those on the boundary are held fixed
    # For each coordinate, the derivative of the coefficients' information and of the dispersion.
    schur_slopes: Floats | None
    dispersion_slopes: Floats


class _Hessian(NamedTuple):
    matrix: Floats
    schur_slopes: Floats | None
    dispersion_slopes: Floats


def tolerance_for(objective: Marginal) -> float:
    """Return the squared distance from the peak, in standard errors, at which to stop climbing."""
    return 2e-9 * len(objective.loss.source)


def scaled_start(objective: Marginal, beta: Floats) -> tuple[Marginal, Floats]:
    """Return a start with each variance about the right size, by Fellner and Schall's update."""
    parameters, layout, p = objective.parameters, objective.parameters.layout, len(beta)
    coords = np.append(beta, parameters.identity())
    diagonal = p + np.flatnonzero(parameters.on_diagonal)

    def by_column(of_effects: Floats) -> Floats:
        sums = [x.sum(axis=1) for x in layout.by_group(of_effects)]
        return np.concatenate([sums[block.group][block.columns] for block in parameters.blocks])

    for _ in range(5):
        point = objective.at(coords)
        if not (isinstance(point, Point) and point.valid):
            coords[diagonal] /= 4  # smaller effects may keep every mean possible
            continue
        squares = by_column(point.u**2)
        df = by_column(1 - point.system.inverse[layout.pattern.diagonal])
        before, coords = coords[diagonal], coords.copy()
        ratio = np.sqrt(np.clip(squares / np.maximum(df, 1e-300), 0.1, 1e4))
        coords[diagonal] = np.maximum(before * ratio, _LEAST_START) * (before > 0)
        objective = objective.moved_to(parameters, point, point.coords, coords)
        if np.allclose(coords[diagonal], before, 0.5):
            break
    return objective, coords


def off_boundary(parameters: Parameters, coords: Floats) -> Floats:
    """Return a start from which a variance can grow, as no step would leave a variance of zero."""
    coords = coords.copy()
    theta = coords[len(coords) - len(parameters) :]
    small = (parameters.identity() > 0) & (np.abs(theta) < _LEAST_START)
    theta[small] = np.copysign(_LEAST_START, theta[small])
    return coords


def climb(objective: Marginal, start: Floats | Evaluation, tolerance: float) -> NewtonResult:
    """Take quasi-Newton steps, until they gain less than the tolerance or have been many."""
    point = start if isinstance(start, Evaluation) else objective.at(start, Curvature.OBSERVED)
    if not point.valid:
        raise NoMaximum(len(point.coords) - 1)
    rule = objective.steps(tolerance, _MEMORY)

    def guarded(point: Evaluation) -> Step | None:
        if isinstance(point, Point) and point.singular:
            raise NoMaximum(len(point.coords) - 1)
        return rule(point)

    return newton(objective, point, guarded, _STEPS)


def settle(
    objective: Marginal, result: NewtonResult, satterthwaite: bool, rounds: int = _ROUNDS
) -> Peak:
    """Go on from some steps to a point that is shown to be a maximum."""
    tolerance, start = tolerance_for(objective), result.point.coords
    for attempt in range(rounds):
        objective, point = _on_principal_axes(objective, result)
        hessian = _differenced(objective, point, satterthwaite)
        matrix, p = hessian.matrix, len(point.coords) - len(objective.parameters)
        held = np.flatnonzero(objective.held(point.coords[:p]))
        matrix[held] = matrix[:, held] = 0
        matrix[held, held] = 1
        free = np.append(np.ones(p, bool), ~objective.parameters.at_zero(point.coords[p:]))
        free[held] = False
        inner = matrix[np.ix_(free, free)]
        if not (factor := Cholesky.of(inner) or Cholesky.of(made_positive(inner))):
            break
        step = np.zeros(len(free))
        step[free] = factor.solve(point.score[free])
        moved = None if Cholesky.of(matrix) else _off_saddle(objective, point, matrix)
        if moved is None:
            decrement, short = step @ point.score, objective.size(step, point.coords) <= _DIFFERENCE
            if short or decrement <= (1e-11 if attempt < 3 else 1e-6):
                end = objective.stepped(point, step) if short else point
                root = np.zeros((len(free), free.sum()))
                root[free] = factor.inverse().factor
                return Peak(objective, end, point, root, *hessian[1:])
            if not (better := line_search(objective, point, Step(step))[0]):
                break
            moved = better.coords
        result = climb(objective, moved, tolerance / 1e4)
    raise NoMaximum(int(np.abs(result.point.coords - start).argmax()), result.point.value)


def _on_principal_axes(objective: Marginal, result: NewtonResult) -> tuple[Marginal, Point]:
    """Return the point, found accurately, in parameters that are regular even on the boundary."""
    coords, reached = result.coords, result.point
    if not isinstance(reached, Point):
        raise NoMaximum(len(coords) - 1)
    p = len(coords) - len(objective.parameters)
    parameters, theta = objective.parameters.diagonalised(coords[p:])
    coords = np.append(coords[:p], theta)
    objective = objective.moved_to(parameters, reached, result.coords, coords)
    point = objective.at(coords, Curvature.EXPECTED)
    if not (isinstance(point, Point) and point.valid):
        raise NoMaximum(len(coords) - 1, reached.value)
    return objective, point


def _differenced(objective: Marginal, point: Point, satterthwaite: bool) -> _Hessian:
    """Return the Hessian, by differencing the gradient along directions that the guide whitens."""
    guide = point.information.cholesky() or point.information.modified_cholesky()
    count = len(point.coords)
    axes = guide.inverse().factor if guide else np.eye(count)  # triangular, with beta first
    known = None if satterthwaite else objective.coefficient_information(point)
    p = 0 if known is None else len(known)
    whitened, of_schur, of_dispersion = np.zeros((count, count)), [], np.zeros(count)
    # Central differences are for the linear model, in which they cost no pass.
    signs = (1,) if len(point.coords) > len(objective.parameters) else (1, -1)
    length = _DIFFERENCE if len(signs) == 1 else _CENTRAL_DIFFERENCE
    for k in range(p, count):
        h = min(length / objective.size(axes[:, k], point.coords), 1e-2)
        wanted = Curvature.EXPECTED if satterthwaite and len(signs) == 1 else Curvature.NONE
        ends = [objective.at(point.coords + sign * h * axes[:, k], wanted) for sign in signs]
        ahead, behind, *_ = *ends, point
        if not (isinstance(ahead, Point) and isinstance(behind, Point)):
            raise NoMaximum(k, point.value)
        h *= len(signs)
        whitened[:, k] = axes.T @ (behind.score - ahead.score) / h
        of_dispersion[k] = (ahead.dispersion - behind.dispersion) / h
        if satterthwaite and ahead.elimination and behind.elimination:
            of_schur.append((ahead.elimination.schur - behind.elimination.schur) / h)
    whitened[p:, :p] = whitened[:p, p:].T
    if known is not None:
        whitened[:p, :p] = axes[:p, :p].T @ known @ axes[:p, :p]
    back = np.linalg.inv(axes)
    slopes = np.tensordot(back.T, of_schur, 1) if of_schur else None
    return _Hessian(back.T @ ((whitened + whitened.T) / 2) @ back, slopes, of_dispersion @ back)


def _off_saddle(objective: Marginal, point: Point, hessian: Floats) -> Floats | None:
    """Return a better point in the direction of most negative curvature, if there is one."""
    p = len(point.coords) - len(objective.parameters)
    scales = 1 / np.sqrt(np.abs(hessian.diagonal()) + 1e-300)
    scales[p:] = objective.parameters.scales(point.coords[p:])
    direction = scales * np.linalg.eigh(hessian * scales * scales[:, None])[1][:, 0]
    direction *= np.copysign(1 / objective.size(direction, point.coords), direction @ point.score)
    for length in 0.5 * 0.25 ** np.arange(5):
        trial = objective.at(point.coords + length * direction)
        if trial.valid and trial.value < point.value - 1e-8:
            return trial.coords
    return None
