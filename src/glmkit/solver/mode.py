"""The one driver: decide the rank, start, climb, and deal with whatever stops the climb."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.matrix import flagged
from glmkit.errors import InputError
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.linalg.covariance import Unavailable
from glmkit.linalg.information import Information
from glmkit.solver import boundary, warm_start
from glmkit.solver.newton import NewtonResult, newton
from glmkit.solver.objective import Evaluation, Loss, eta_of
from glmkit.solver.penalty import NO_PENALTY
from glmkit.solver.problem import NoMaximum, Problem, Solution
from glmkit.solver.rank import WeightedRows, reconditioned
from glmkit.solver.restarts import FEW_ROWS, resistant_fits, restarts
from glmkit.solver.separation.components import separated_cells
from glmkit.solver.separation.detect import Limit, Margins, Separation, held_at_limit
from glmkit.solver.start import cold_start, completed, typical
from glmkit.sources.base import Block, Source
from glmkit.threads import single_blas_thread

# Newton iterations between looks at why it has not converged.
ITERATION_BUDGETS = (12, 16, 32, 32, 64, 64, 128, 384)
_EARLY = 7  # before the first, where a factor has so many levels that some are likely separated
_UNTHREADED = 1 << 16  # multiplications in a Gram matrix, for which BLAS starts no threads
_LOOSE = 0.5  # the error of a logit, in working units
_BRIEF = ITERATION_BUDGETS[:4]  # for a second opinion


@np.errstate(all="ignore")
def find_mode(problem: Problem, near: Solution | None = None) -> Solution:
    """Minimise the loss plus the penalty.

    `near` is a solution to start from. If it has a basis, it is for the same rows and columns.
    """
    if len(problem.source) * len(problem.x) ** 2 <= _UNTHREADED:
        return _find_mode(problem, near)
    with single_blas_thread():  # idle BLAS threads spin, and would take a core from the passes
        return _find_mode(problem, near)


@np.errstate(all="ignore")
@single_blas_thread()
def finish(problem: Problem, near: Solution) -> Solution:
    """Do as `find_mode`, from coefficients that are already within its accuracy of the mode."""
    problem = replace(problem, x=problem.x.using(near.estimable))
    loss, coords = problem.at(near)
    return replace(_climb(problem, loss, loss.at(coords, Curvature.EXPECTED)), aliased=near.aliased)


def _find_mode(problem: Problem, near: Solution | None) -> Solution:
    needed = problem.penalty is NO_PENALTY and not (near and near.basis)
    sample = warm_start.sample_of(problem) if needed else None
    if not near and (found := _without_separated_cells(problem)):
        return found
    grams: dict[Source, Information] = {}
    if near and near.basis:
        basis, aliased, estimable = near.basis, near.aliased, near.estimable
    else:
        basis, aliased, grams = problem.identified_with_gram(sample)
        estimable = basis.columns
    problem, found = replace(problem, x=problem.x.using(estimable)), None
    if near:
        found = _from_near(problem, replace(near, basis=basis))
    if not found and sample:
        loss, starts = starting_points(replace(problem, source=sample).loss(basis))
        loss = replace(loss, source=problem.source)
        with suppress(NoMaximum):  # the sample may lack a class; all the rows decide
            point = warm_start.from_sample(loss, sample, starts, grams.get(sample))
            found = _climb(problem, loss, point) if point and point.valid else None
        found = None if found and _may_have_rivals(problem, found) else found
    if not found:
        loss, starts = starting_points(problem.loss(basis))
        found = _highest(problem, loss, starts, gram=grams.get(problem.source))
    return replace(found, estimable=estimable, aliased=aliased) if aliased else found


def _is_crossed(problem: Problem) -> bool:
    """Tell whether this is a classical GLM with several large factors, and no edge or penalty."""
    family, absorbed = problem.family, problem.x.absorbed
    classical = family.exact_limits and not family.has_edge
    return bool(absorbed and absorbed.crossed and classical and problem.penalty is NO_PENALTY)


def _without_separated_cells(problem: Problem) -> Solution | None:
    """Return the fit if two large factors separate some cells, which it then never steps on."""
    family, x, absorbed = problem.family, problem.x, problem.x.absorbed
    if not (absorbed and _is_crossed(problem)):
        return None
    width, slots = x.codings[0].shape[0], flagged(absorbed, x.codings[0].shape[0])
    levels = np.append(0, x.codings[0][slots].indices)
    if not (x.has_intercept(0) and np.isin(levels, x.used, kind="table").all()):
        return None
    if not (pins := separated_cells(problem.source, family, absorbed, width)):
        return None
    source, others = held_at_limit(problem.source, family, pins), np.setdiff1d(x.used, levels, True)
    # What is independent in some of the rows is so in all of them, which spares the other columns.
    whole, aliased = replace(problem, x=x.using(levels)).identified()
    x = whole.including(others).x
    basis, unbounded = replace(problem, source=source, x=x).identified()
    if unbounded and unbounded.directions[others].count_nonzero():
        whole, aliased = problem.identified()
        x = whole.x
        basis, unbounded = replace(problem, source=source, x=x).identified()
    if not unbounded:
        return None
    problem = replace(problem, x=x)
    known = Margins(family, problem.x, None).separation(problem.source, (pins,), unbounded)
    found = _highest(problem, *starting_points(replace(problem, source=source).loss(basis)), known)
    return replace(found, estimable=x.used, aliased=aliased)


def starting_points(loss: Loss) -> tuple[Loss, list[Floats]]:
    """Return the loss with its unit set, and coordinates to climb from."""
    family, pilot = loss.family, loss.family.pilot
    if pilot is None:
        return loss, completed(loss, None)
    source = loss.source
    if type(family).values is not Family.values:  # otherwise the rows need no second copy
        source = source.amended(lambda block: replace(block.rows, y=family.values(block.rows.y)))
    rows = typical(source, pilot)
    loss = replace(loss, unit=rows.unit)
    if pilot is family:
        return loss, [cold_start(loss, rows)]
    alone = replace(loss.in_basis(loss.basis.first()), family=pilot, source=source)
    firsts = [cold_start(alone, rows)]
    with suppress(NoMaximum, InputError):
        fitted = find_mode(Problem(source, pilot, alone.basis.x))
        firsts = firsts if fitted.rows_at_edge else [alone.basis.coordinates(fitted.coefficients)]
    firsts += resistant_fits(alone) if family.heavy_tailed else []
    return loss, [start for first in firsts for start in completed(loss, first)]


def _from_near(problem: Problem, near: Solution) -> Solution | None:
    loss, coords = problem.at(near)
    if problem.penalty is NO_PENALTY and loss.family.least_squares:
        point = warm_start.by_least_squares(loss, coords, None)
    elif problem.penalty is NO_PENALTY and loss.source.sample():
        point = warm_start.resume(loss, coords, near.factor)
    else:
        point = problem.penalty.start(loss, coords)
    return _climb(problem, loss, point, known=near.separation) if point.valid else None


def _highest(
    problem: Problem,
    loss: Loss,
    starts: list[Floats],
    known: Separation | None = None,
    gram: Information | None = None,
) -> Solution:
    """Climb from each start and then from any further ones, and keep the highest peak.

    `gram` is the plain X'X, if the rank step has summed it.
    """
    found, failure = [], NoMaximum(loss.basis.x.parts[-1].start)
    firsts = starts
    plain = problem.penalty is NO_PENALTY and not problem.x.constraints
    if plain and loss.family.least_squares:
        with suppress(NoMaximum):
            point = warm_start.by_least_squares(loss, starts[0], gram)
            return _climb(problem, loss, point, known=known)
    elif _is_crossed(problem):
        with suppress(NoMaximum):
            if (rough := warm_start.from_responses(loss, starts[0])) and rough.valid:
                found, firsts = [_climb(problem, loss, rough, known=known)], []
    elif plain and loss.family.canonical and len(loss.basis.x.parts) == 1:
        point = warm_start.from_constant(loss, starts[0], gram)
        with suppress(NoMaximum):
            found, firsts = [_climb(problem, loss, point, known=known)], []
    for coords in firsts:
        try:
            point = problem.penalty.start(loss, coords)
            if plain and found and point.valid and _is_likely_alone(problem, found[0]):
                end = warm_start.to_the_noise(loss, point)
                if _repeats(loss, end, found[0]):
                    continue
                point = end.point
            if point.valid:
                found.append(_climb(problem, loss, point, known=known))
        except NoMaximum as error:
            failure = error
    best = min(found, key=lambda solution: solution.value, default=None)
    best = best and next(s for s in found if s.value <= best.value + 1e-10 * abs(best.value))
    if problem.penalty is NO_PENALTY:
        for coords in restarts(loss, starts, best.coefficients if best else None):
            with suppress(NoMaximum):
                other = _climb(problem, loss, loss.at(coords, Curvature.OBSERVED), _BRIEF, known)
                bar = best.value - 1e-9 * abs(best.value) if best else failure.value
                # Far starts also find limits that rest on a row or two, which are no peaks.
                peak = not (
                    other.rows_at_edge or (other.separation and best and not best.separation)
                )
                best = other if peak and other.value < bar else best
    if not best:
        raise failure
    return best


def _is_likely_alone(problem: Problem, peak: Solution) -> bool:
    return len(problem.source) > FEW_ROWS and not _may_have_rivals(problem, peak)


def _repeats(loss: Loss, end: NewtonResult, peak: Solution) -> bool:
    """Tell whether a rough climb is on its way to a finite peak that has been found already."""
    if not (end.converged and end.step.factor and peak.basis is loss.basis) or peak.separation:
        return False
    coords = loss.basis.coordinates(peak.coefficients)
    return loss.size(end.coords - coords, coords) < 0.1 and warm_start.leads_to(loss, end, coords)


def _climb(
    problem: Problem,
    loss: Loss,
    point: Evaluation,
    budgets: tuple[int, ...] = ITERATION_BUDGETS,
    known: Separation | None = None,
) -> Solution:
    """Run Newton's method, pausing to look for separation, a boundary and uneven weights."""
    family, penalty, x = problem.family, problem.penalty, problem.x
    margins = Margins(family, x.using(penalty.free_columns(x)), penalty.prior_rows(False))
    rounds, free = known.rounds if known else (), None
    first = loss.basis.coefficients(point.coords)
    if not point.valid:
        raise NoMaximum(int(np.abs(first).argmax()))
    early = [_EARLY] if x.absorbed and family.exact_limits and not family.has_edge else []
    pending, solution = [*early, *budgets], None
    while not solution:
        result = newton(penalty.added_to(loss), point, penalty.steps(loss), pending.pop(0))
        b, step = map(loss.basis.coefficients, (result.coords, result.step.direction))
        at_edge = family.has_edge and (result.blocked or boundary.rows_at_edge(loss, b))
        settled = result.converged and not (result.ill_conditioned or at_edge)
        # A limit that is not exact may be so flat that Newton's method seems to have converged.
        finite = penalty.keeps_finite or (
            settled and (family.exact_limits or _is_sharp(loss, result))
        )
        limit = None if finite else margins.separate(loss.source, b, step)
        if limit and (moved := _at_limit(problem, loss, limit, result)):
            (loss, point), rounds, free = moved, (*rounds, limit.pins), limit.free
            first = free.cleared(first, np.setdiff1d(x.used, loss.basis.columns))
            pending = [*early, *budgets]
        elif at_edge:
            solution = _through_barrier(problem, loss, first)
        elif settled or ((better := _reconditioned(problem, loss, b)) is loss and result.converged):
            solution = _solution(problem, loss, result)
            suspect = family.support.signed and solution.pearson > 100 * result.point.magnitude
            if suspect and boundary.has_lost_mean(loss, b):
                raise NoMaximum(int(np.abs(b - first).argmax()))
        elif not pending or (better is loss and not result.iterations):
            raise NoMaximum(int(np.abs(b - first).argmax()), result.point.value)
        else:
            loss, point = better, penalty.start(better, better.basis.coordinates(b))
    separation = margins.separation(problem.source, rounds, free) if free else known
    return replace(solution, separation=separation) if separation else solution


def _is_sharp(loss: Loss, result: NewtonResult) -> bool:
    """Tell whether a peak on many rows curves in every direction, as none near a limit does."""
    rows, factor = len(loss.source), result.step.factor
    if rows < warm_start.MANY_ROWS or loss.basis.x.absorbed or not factor:
        return False
    errors = factor.inverse().errors()
    errors[: loss.basis.first_count] /= loss.unit
    return bool(errors @ errors * max(result.point.magnitude / rows, 1) < 1)


def _may_have_rivals(problem: Problem, peak: Solution) -> bool:
    """Tell whether a mixture's weights are so loosely fitted that a higher peak is likely."""
    if not problem.family.mixture:
        return False
    if peak.separation or not peak.covariance.available:
        return True
    columns = np.arange(len(problem.x))[problem.x.parts[1]]
    return not (peak.covariance.of_columns(columns).errors()[columns] < _LOOSE).all()


def _at_limit(
    problem: Problem, loss: Loss, limit: Limit, result: NewtonResult
) -> tuple[Loss, Evaluation] | None:
    """Go to a limit and drop the coefficients that it frees, unless the fit is worse there."""
    x, reached = problem.x, result.point
    basis = limit.basis.including(np.setdiff1d(x.used, problem.penalty.free_columns(x)))
    b = loss.basis.coefficients(reached.coords)
    b = limit.free.cleared(b, np.setdiff1d(x.used, basis.columns))
    loss = replace(loss.in_basis(basis), source=limit.source)
    point = problem.penalty.start(loss, basis.coordinates(b))
    no_worse = point.value <= reached.value + 1e-11 * reached.magnitude
    return (loss, point) if point.valid and (no_worse or problem.family.exact_limits) else None


def _solution(problem: Problem, loss: Loss, result: NewtonResult) -> Solution:
    point = result.point
    if point.curvature is not Curvature.EXPECTED:  # with which Pearson's statistic is summed
        point = problem.penalty.added_to(loss).at(result.coords, Curvature.EXPECTED)
    return Solution(
        loss.basis.coefficients(result.coords),
        problem.penalty.covariance(loss, result),
        point.loss,
        point.pearson,
        problem.x.used,
        unit=loss.unit,
        penalty=problem.penalty,
        penalty_value=point.penalty,
        basis=loss.basis,
        factor=result.step.factor,
    )


def _reconditioned(problem: Problem, loss: Loss, b: Floats) -> Loss:
    """Return the same loss, in a basis that suits each predictor's weights at `b`."""
    family, likelihood, basis = loss.family, loss.stand_in or loss.family, loss.basis
    raw_coefficients, free = (
        basis.x.raw_coefficients(b),
        np.isin(basis.columns, problem.penalty.free_columns(problem.x)),
    )

    def weights(block: Block) -> Floats:
        eta = eta_of(family, block, raw_coefficients)
        _, weight = likelihood.derivatives(block.rows.y, eta, Curvature.EXPECTED)
        return block.weighted(np.abs(np.einsum("kkn->kn", weight)))

    rows, before = (
        WeightedRows(loss.source, weights, problem.penalty.prior_rows(True)),
        basis.keeping(free),
    )
    after = reconditioned(rows, before)
    return loss if after is before else loss.in_basis(after.including(basis.columns[~free]))


def _through_barrier(problem: Problem, loss: Loss, b: Floats) -> Solution:
    """Follow a fading barrier from `b` to a maximum on or near the edge of the possible means."""
    penalty = problem.penalty

    def settle(loss: Loss, b: Floats) -> tuple[Loss, NewtonResult]:
        for budget in (24, 48, 96):
            loss = _reconditioned(problem, loss, b)
            point = penalty.start(loss, loss.basis.coordinates(b))
            result = newton(penalty.added_to(loss), point, penalty.steps(loss), budget)
            if result.converged and not result.ill_conditioned:
                break
            b = loss.basis.coefficients(result.point.coords)
        return loss, result

    (total,) = loss.source.sum(lambda block: (block.weighted(np.ones(len(block))).sum(),))
    row_loss, path = loss.at(loss.basis.coordinates(b)).magnitude / total or 1.0, []
    for strength in row_loss * boundary.STRENGTHS:
        barrier = boundary.Barrier(problem.family, loss.unit, strength)
        barred, result = settle(replace(loss, stand_in=barrier), b)
        path.append(b := barred.basis.coefficients(result.point.coords))
    if not (count := boundary.rows_at_edge(loss, b, path[-4])):
        barred, result = settle(loss, b)
        if result.converged:
            return _solution(problem, barred, result)
    if not result.converged:
        raise NoMaximum(int(np.abs(barred.basis.coefficients(result.step.direction)).argmax()))
    point = penalty.added_to(loss).at(loss.basis.coordinates(b), Curvature.EXPECTED)
    covariance = Unavailable.of(len(b), boundary.no_errors(problem.family))
    found = Solution(b, covariance, point.loss, point.pearson, problem.x.used, unit=loss.unit)
    return replace(
        found, rows_at_edge=count, penalty=penalty, penalty_value=point.penalty, basis=loss.basis
    )
