"""Each term of a model: its type II test, and its variance inflation."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from glmkit.arrays import Floats, Integers, Mask
from glmkit.design import limits
from glmkit.errors import ConvergenceError, InputError
from glmkit.inference import wald
from glmkit.model.estimate import Estimate
from glmkit.model.fitting import maximise, problem_of
from glmkit.model.frame import ModelFrame
from glmkit.model.predictors import TermColumns
from glmkit.penalties.jeffreys import rise_within, rise_without
from glmkit.solver.problem import Problem, Solution
from glmkit.threads import single_blas_thread

Terms = frozenset[TermColumns]
# For a term and those that contain it, chi-square and its degrees of freedom.
Test = Callable[[TermColumns, Terms], tuple[float, int]]


def type_two(estimate: Estimate, test: Test) -> pd.DataFrame:
    """Test each term after all the others, except the interactions that contain it."""
    terms = estimate.predictors.plain_terms
    rows = [
        wald.referred(estimate, *test(term, frozenset(t for t in terms if term.is_within(t))))
        for term in terms
    ]
    return pd.DataFrame(rows, [term.name for term in terms], wald.TEST_COLUMNS)


def by_likelihood(estimate: Estimate, model_frame: ModelFrame) -> Test:
    problem, predictors = problem_of(estimate, model_frame), estimate.predictors

    @cache
    def without(terms: Terms) -> Solution | None:
        if not terms:
            return estimate.solution
        kept = predictors.without(terms) | estimate.restrictions.fixed
        try:
            return maximise(problem.family, predictors, problem.source, kept, problem.penalty)[1]
        except (ConvergenceError, InputError):  # the other terms can still be tested
            return None

    def test(term: TermColumns, higher: Terms) -> tuple[float, int]:
        large, small = without(higher), without(higher | {term})
        if large is None or small is None:
            return math.nan, by_wald(estimate)(term, higher)[1]
        rise = small.loss - large.loss
        if estimate.penalty:
            rise = penalized_rise(problem, large, small.estimable, predictors.without(higher))
        df = len(large.estimable) - len(small.estimable)
        if large.held:  # given the face that it is on, the statistic is still chi-square
            df = len(restrictions(large, ~predictors.without([term])))
        with np.errstate(all="ignore"):
            return 2 * rise / np.float64(estimate.scale), df

    return test


def penalized_rise(problem: Problem, large: Solution, kept: Integers, used: Mask) -> float:
    """Return the rise in Firth's penalized loss when only the `kept` columns of those used stay."""
    loss, coords = problem.at(large)
    if len(kept) * len(used) > limits.COEFFICIENTS**2 and np.isin(kept, large.estimable).all():
        return rise_without(loss, large.coefficients, np.isin(np.arange(len(used)), kept))
    within = sparse.eye_array(len(used), format="csc")[:, kept].toarray()
    if large.aliased:
        within = large.aliased.cleared(within, np.setdiff1d(np.flatnonzero(used), large.estimable))
    return rise_within(loss, coords, 0 * coords, loss.basis.coordinates(within))


def wald_without(estimate: Estimate, dropped: Mask) -> tuple[float, int]:
    """Return Wald's chi-square for leaving these coefficients out, and its df."""
    if dropped.sum() * len(dropped) <= limits.COEFFICIENTS**2:
        rows = restrictions(estimate.solution, dropped)
        return wald.chi_square(estimate, rows), len(rows)
    solution, covariance = estimate.solution, estimate.covariance
    null = np.empty((dropped.sum(), 0))
    if solution.aliased:
        null = linalg.orth(solution.aliased.directions[dropped].toarray(), rcond=1e-8)
    df = len(null) - null.shape[1]
    infinite = (
        solution.separation
        and solution.separation.free.moves(
            sparse.eye_array(len(dropped), format="csr")[dropped]
        ).any()
    )
    # A robust covariance correlates all pairs of levels, and so lacks the structure used below.
    if infinite or estimate.robust or not covariance.levels:
        return math.nan, df
    # The statistic is b' V^-1 b, least over the aliased directions N, where V = B + F F' and B is
    # block diagonal. Giving F and N unknowns of their own keeps the system sparse.
    root = covariance.levels.sparse_factor(len(dropped))[dropped]
    border = sparse.csr_array(np.hstack([covariance.factor[dropped], null]))
    corner = -sparse.diags_array(1.0 * (np.arange(border.shape[1]) < covariance.factor.shape[1]))
    system = sparse.block_array([[root @ root.T, border], [border.T, corner]], format="csc")
    b = np.pad(solution.coefficients[dropped], (0, border.shape[1]))
    return float(b @ splu(system, "NATURAL", diag_pivot_thresh=0).solve(b)), df


def by_wald(estimate: Estimate) -> Test:
    def statistic(terms: Terms) -> tuple[float, int]:
        return wald_without(estimate, ~estimate.predictors.without(terms))

    def test(term: TermColumns, higher: Terms) -> tuple[float, int]:
        (both, df), (others, their_df) = statistic(higher | {term}), statistic(higher)
        return both - others, df - their_df

    return test


def restrictions(solution: Solution, dropped: Mask) -> Floats:
    """Return the functions of the dropped coefficients that no other columns can make up for."""
    rows = np.eye(dropped.sum())
    without = [solution.aliased.directions[dropped].toarray().T] if solution.aliased else []
    if active := solution.active:  # nor do they include what the constraints hold
        without.append(active.rows[~active.rows[:, ~dropped].any(axis=1)][:, dropped])
    if sum(x.size for x in without):
        rows = linalg.null_space(np.vstack(without), rcond=1e-8).T
    found = np.zeros((len(rows), len(dropped)))
    found[:, dropped] = rows
    return found


@single_blas_thread()
def inflation(estimate: Estimate) -> pd.Series:
    """Return Fox and Monette's GVIF, det(V_tt) det((V^-1)_tt), over the slopes of each formula."""
    predictors, covariance, found = estimate.predictors, estimate.solution.covariance, {}
    finite = np.zeros(len(predictors.names), bool)
    finite[predictors.shown] = estimate.limits == 0
    covariance = covariance.of_columns(predictors.visible)
    finite &= covariance.errors() > 0
    if active := estimate.solution.active:
        finite[active.face_holding([part.start for part in predictors.parts]).held] = False
    for formula in predictors.designs:
        terms = [term for term in predictors.plain_terms if term.formula == formula]
        slopes = ~predictors.without(terms) & finite
        rest = slopes & ~covariance.in_levels
        lower = linalg.qr(covariance.given_levels(slopes)[rest].T, mode="r")[0][: rest.sum()].T
        inverse = linalg.solve_triangular(lower, np.eye(len(lower)), lower=True).T
        for term in terms:
            inside = ~predictors.without([term]) & slopes
            # The factor is the same for a term as for all the others together.
            side = rest & (~inside if (inside & ~rest).any() else inside)
            log = _log_det(covariance.factor[side]) + _log_det(inverse[side[rest]])
            found[term.name] = math.exp(log) if inside.any() else math.nan
    return pd.Series(found, name="gvif", dtype=float)


def _log_det(root: Floats) -> float:
    """Return the log-determinant of root root'."""
    return float(2 * np.log(linalg.svdvals(root)).sum())
