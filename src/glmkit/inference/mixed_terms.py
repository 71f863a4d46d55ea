"""Type II tests of the fixed terms of a mixed model."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy import linalg

from glmkit.arrays import Floats
from glmkit.errors import ConvergenceError, InputError
from glmkit.inference import satterthwaite, terms, wald
from glmkit.inference.marginal_profile import least
from glmkit.linalg.covariance import Covariance
from glmkit.mixed.search import off_boundary
from glmkit.model.estimate import Estimate
from glmkit.model.fitting import problem_of
from glmkit.model.frame import ModelFrame
from glmkit.model.marginal import AtEstimate, marginal_of
from glmkit.model.mixed import maximise_mixed
from glmkit.model.predictors import TermColumns
from glmkit.solver.model_matrix import RowTerms
from glmkit.threads import single_blas_thread


def by_satterthwaite(estimate: Estimate, model_frame: ModelFrame | None) -> pd.DataFrame:
    """Return each term's F test, by contrasts that are orthogonal to the terms that contain it.

    Given the rows they are orthogonal in the design, as in SAS and lmerTest; otherwise in the
    coefficients' covariance, as in car.
    """
    every, rows = estimate.predictors.plain_terms, []
    metric = cache(
        lambda: _of_design(estimate, model_frame) if model_frame else estimate.covariance
    )
    for term in every:
        higher = frozenset(t for t in every if term.is_within(t))
        both, others = (_contrasts(estimate, dropped) for dropped in (higher | {term}, higher))
        if (df := len(both) - len(others)) and len(others):
            factors = np.split(metric().factor_of(np.vstack([others, both])), [len(others)])
            both = both - np.linalg.lstsq(factors[0].T, factors[1].T)[0].T @ others
            both = np.linalg.svd(metric().factor_of(both), False)[0][:, :df].T @ both
        both = both[:df]
        rows.append(satterthwaite.test(estimate, wald.chi_square(estimate, both), both))
    return pd.DataFrame(rows, [term.name for term in every], satterthwaite.COLUMNS)


def _of_design(estimate: Estimate, model_frame: ModelFrame) -> Covariance:
    """Return the inverse of X'X."""
    loss = problem_of(estimate, model_frame).at(estimate.solution).loss
    identity = np.eye(len(estimate.predictors.roles))[..., None]
    gram = loss.matrix.sums(
        loss.source, None, lambda block, _: RowTerms(w=identity * block.rows.frequencies)
    ).gram
    factor = gram and gram.cholesky()
    return loss.basis.covariance(factor.inverse()) if factor else estimate.covariance


def _contrasts(estimate: Estimate, dropped: terms.Terms) -> Floats:
    """Return the terms' estimable functions, which are orthonormal in the data's units."""
    rows = terms.restrictions(estimate.solution, ~estimate.predictors.without(dropped))
    units = estimate.predictors.original().diagonal()
    if not (estimate.solution.aliased or estimate.solution.held):
        return rows * units
    return np.linalg.qr((rows / units).T)[0].T * units


def by_likelihood(estimate: Estimate, model_frame: ModelFrame) -> terms.Test:
    """Return the test that refits the model without a term, by the same approximation."""
    random, predictors = estimate.random, estimate.predictors
    assert random is not None
    spec = replace(estimate.spec, reml=False, quadrature=random.nodes)
    fitted = cache(lambda: marginal_of(estimate, model_frame))

    @cache
    def loss_without(dropped: terms.Terms) -> tuple[float, int]:
        """Return the least loss, and the rank."""
        kept = predictors.without(dropped) | estimate.restrictions.fixed
        if estimate.penalty:
            within, aliased = np.eye(len(kept))[:, kept], estimate.solution.aliased
            if aliased:
                unused = np.setdiff1d(np.arange(len(kept)), estimate.solution.estimable)
                within = aliased.cleared(within, unused)
            return least_within(fitted(), np.zeros(len(kept)), within)
        if not dropped:
            return -random.loglik, estimate.rank
        fit = maximise_mixed(spec, estimate.family, predictors, model_frame, kept)
        return -fit.effects.loglik, len(fit.solution.estimable)

    def test(term: TermColumns, higher: terms.Terms) -> tuple[float, int]:
        try:
            (large, rank), (small, lower) = loss_without(higher), loss_without(higher | {term})
        except (ConvergenceError, InputError):  # the other terms can still be tested
            return math.nan, terms.by_wald(estimate)(term, higher)[1]
        df = terms.by_wald(estimate)(term, higher)[1] if predictors.constraints else rank - lower
        return 2 * (small - large), df

    return test


@np.errstate(all="ignore")
@single_blas_thread()
def least_within(fitted: AtEstimate, origin: Floats, directions: Floats) -> tuple[float, int]:
    """Return the least of Firth's penalized loss over origin + directions @ b, and their rank."""
    (objective, coords), basis = fitted, fitted.objective.loss.basis
    origin, directions = basis.coordinates(origin), linalg.orth(basis.coordinates(directions), 1e-9)
    start, p = off_boundary(objective.parameters, coords), len(basis)
    start[:p] = origin + directions @ ((start[:p] - origin) @ directions)
    every = linalg.block_diag(directions, np.eye(len(objective.parameters)))
    end = least(objective, start, every)
    return end.value if end.reached else math.nan, directions.shape[1]
