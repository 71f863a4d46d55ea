"""Each term of a model: its type II test, and its variance inflation."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
from scipy import linalg

from glmkit.arrays import Floats, Mask
from glmkit.design import limits
from glmkit.errors import ConvergenceError, InputError
from glmkit.inference import wald
from glmkit.model.estimate import Estimate
from glmkit.model.fitting import held, maximise
from glmkit.model.predictors import TermColumns
from glmkit.model.training import Training
from glmkit.solver.firth import rise_within
from glmkit.solver.problem import at_solution
from glmkit.solver.solve import Solution
from glmkit.threads import single_blas_thread

Terms = frozenset[TermColumns]
# For a term and those that contain it, chi-square and its degrees of freedom.
Test = Callable[[TermColumns, Terms], tuple[float, int]]


def type_two(estimate: Estimate, test: Test) -> pd.DataFrame:
    """Each term is tested after all the others, but for the interactions that contain it."""
    terms = estimate.predictors.terms
    rows = [
        wald.referred(estimate, *test(term, frozenset(t for t in terms if term.is_within(t))))
        for term in terms
    ]
    return pd.DataFrame(rows, [term.name for term in terms], wald.TEST_COLUMNS)


def by_likelihood(estimate: Estimate, training: Training) -> Test:
    family, predictors = held(estimate.family), estimate.predictors
    source = training.source(len(predictors.roles))

    @cache
    def without(terms: Terms) -> Solution | None:
        if not terms:
            return estimate.solution
        kept, firth = predictors.without(terms), estimate.penalty == "firth"
        try:
            return maximise(family, predictors, source, kept, firth)[1]
        except (ConvergenceError, InputError):  # the other terms can still be tested
            return None

    def test(term: TermColumns, higher: Terms) -> tuple[float, int]:
        large, small = without(higher), without(higher | {term})
        if large is None or small is None:
            return math.nan, by_wald(estimate)(term, higher)[1]
        rise = small.loss - large.loss
        if estimate.penalty:
            objective, theta = at_solution(source, family, large)
            within = np.eye(len(large.coefficients))[:, small.estimable]
            if large.aliased:
                aliased = np.setdiff1d(np.flatnonzero(predictors.without(higher)), large.estimable)
                within = large.aliased.cleared(within, aliased)
            rise = rise_within(objective, theta, 0 * theta, objective.coordinates(within))
        with np.errstate(all="ignore"):
            return 2 * rise / np.float64(estimate.scale), len(large.estimable) - len(
                small.estimable
            )

    return test


def by_wald(estimate: Estimate) -> Test:
    def statistic(terms: Terms) -> tuple[float, int]:
        dropped = ~estimate.predictors.without(terms)
        if dropped.sum() * len(dropped) > limits.COEFFICIENTS**2:
            return math.nan, int(dropped[estimate.solution.estimable].sum())
        restrictions = _restrictions(estimate.solution, dropped)
        return wald.chi_square(estimate, restrictions), len(restrictions)

    def test(term: TermColumns, higher: Terms) -> tuple[float, int]:
        (both, df), (others, their_df) = statistic(higher | {term}), statistic(higher)
        return both - others, df - their_df

    return test


def _restrictions(solution: Solution, dropped: Mask) -> Floats:
    """The functions of the dropped coefficients that the other columns cannot make up for."""
    rows = np.eye(dropped.sum())
    if solution.aliased and dropped.any():
        rows = linalg.null_space(solution.aliased.directions[dropped].toarray().T, rcond=1e-8).T
    restrictions = np.zeros((len(rows), len(dropped)))
    restrictions[:, dropped] = rows
    return restrictions


@single_blas_thread()
def inflation(estimate: Estimate) -> pd.Series:
    """Fox and Monette's GVIF: det(V_tt) det((V^-1)_tt), over the slopes of the term's formula."""
    predictors, found = estimate.predictors, {}
    predictors.refuse_if_vast("vif")
    finite = np.zeros(len(predictors.names), bool)
    finite[predictors.shown] = estimate.limits == 0
    for formula in predictors.designs:
        terms = [term for term in predictors.terms if term.formula == formula]
        slopes = ~predictors.without(terms) & finite
        found.update({term.name: math.nan for term in terms})
        if slopes.any() and (root := estimate.solution.root) is not None:
            lower = linalg.qr(root[slopes].T, mode="r")[0][: slopes.sum()].T
            inverse = linalg.solve_triangular(lower, np.eye(len(lower)), lower=True).T
            for term in terms:
                if (own := ~predictors.without([term])[slopes]).any():
                    found[term.name] = math.exp(_log_det(lower[own]) + _log_det(inverse[own]))
    return pd.Series(found, name="gvif", dtype=float)


def _log_det(root: Floats) -> float:
    """Of root root'."""
    return float(2 * np.log(linalg.svdvals(root)).sum())
