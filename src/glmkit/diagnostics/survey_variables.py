"""A survey's score tests for added variables, in two passes: regress on the design, then score."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, slices
from glmkit.diagnostics.fitted_rows import FittedRows, matrix
from glmkit.diagnostics.moment_functions import MomentFunction, MomentFunctions
from glmkit.diagnostics.runner import CheckCoroutine
from glmkit.diagnostics.score_statistic import ScoreStatistic
from glmkit.diagnostics.survey import Clusters, DesignSums
from glmkit.execution.base import Sums

if TYPE_CHECKING:
    from glmkit.diagnostics.added_variables import AddedVariable


def against_predictors(
    cases: FittedRows, designs: Sequence[Clusters], candidates: Sequence[AddedVariable]
) -> CheckCoroutine[list[ScoreStatistic | None]]:
    """Return the statistic for each added variable, or None if the model spans it.

    Of several ways to cluster the rows, that with the weakest evidence counts.
    """
    predictors, covariance = cases.estimate.predictors, cases.covariance
    (found, *_) = yield partial(_cross_products, candidates)
    crosses, sizes = zip(*found, strict=True)
    each = zip(np.concatenate(crosses, axis=1), np.eye(len(predictors.roles)), strict=True)
    cross = np.sum([predictors.functionals(sparse.csr_array(c), k).toarray() for c, k in each], 0).T
    fitted = covariance.shared @ (covariance.shared.T @ cross) + covariance.levels_times(cross)
    fits = np.array(predictors.raw_coefficients(fitted))  # (K, width, columns)
    by_candidate = [fits[..., part] for part in slices(map(len, sizes))]
    (sums, *_) = yield partial(_scores, designs, candidates, by_candidate, sizes)
    return [
        min(
            (each.unspanned(True, 1 / np.sqrt(size + 1e-300)) for each in ways),
            key=lambda statistic: statistic.robust if statistic else 0,
        )
        for ways, size in zip(sums, sizes, strict=True)
    ]


def against_constant(
    of: Callable[[MomentFunctions], MomentFunction], candidates: Sequence[AddedVariable]
) -> CheckCoroutine[list[ScoreStatistic | None]]:
    """Return the statistics for a moment function's trend along each added variable."""

    def rows(moments: MomentFunctions) -> tuple[Floats, Floats, list[Floats]]:
        moment, cases = of(moments), moments.cases
        variance = np.ones(len(cases)) if moment.variance is None else moment.variance
        return moment.values[0], variance, [_columns(a, cases, 1)[0] for a in candidates]

    def means(moments: MomentFunctions) -> Sums:
        (values, variance, columns), count = rows(moments), moments.cases.count
        w = variance * count
        return w.sum(), values @ count, values**2 @ count, *((a @ w, a**2 @ w) for a in columns)

    ((weight, total, squares, *moments), *_) = yield means

    def trends(these: MomentFunctions) -> Sums:
        values, variance, columns = rows(these)
        values = values - variance * total / weight
        if of(these).variance is None:  # each row's own square counts too, as in `pooled`
            variance = (squares / weight - (total / weight) ** 2 + values**2) / 2
        found = []
        for a, (first, second) in zip(columns, moments, strict=True):
            left = (a - first[:, None] / weight) / np.sqrt(second[:, None] + 1e-300)
            found.append(
                DesignSums.of(these.cases, left * values, (left * variance)[None], left[None])
            )
        return tuple(found)

    (sums, *_) = yield trends
    return [each.unspanned(of_scores=False) for each in sums]


def _columns(candidate: AddedVariable, cases: FittedRows, count: int) -> Floats:
    """Return an added variable's columns on any rows, as (predictors, columns, rows)."""
    bases = candidate.bases([x.source(cases) for x in candidate.xs])
    direction = cases.fitted.family.scale_direction(cases.fitted.eta)
    return candidate.placed(bases, count, direction)


def _cross_products(candidates: Sequence[AddedVariable], moments: MomentFunctions) -> Sums:
    """Return a'WR and the diagonal of a'Wa, for each added variable a."""
    cases, raw = moments.cases, matrix(moments.cases.raw, slice(None))
    w, found = moments.derivatives[1][:, :, 0] * cases.count, []
    for candidate in candidates:
        a = _columns(candidate, cases, len(w))
        weighted = np.einsum("jkn,kqn->jqn", w, a)
        sizes = np.abs(np.einsum("kqn,kqn->q", weighted, a))
        found.append((np.array([each @ raw for each in weighted]), sizes))
    return tuple(found)


def _scores(
    designs: Sequence[Clusters],
    candidates: Sequence[AddedVariable],
    fits: Sequence[Floats],
    sizes: Sequence[Floats],
    moments: MomentFunctions,
) -> Sums:
    """Return the sums of the scores of each added variable's residual on the design."""
    cases, raw = moments.cases, matrix(moments.cases.raw, slice(None))
    (s, w), found = (x[..., 0, :] for x in moments.derivatives), []
    for candidate, fit, size in zip(candidates, fits, sizes, strict=True):
        scale = 1 / np.sqrt(size[:, None] + 1e-300)
        spanned = np.array([(raw @ b).T for b in fit]) * scale
        left = _columns(candidate, cases, len(s)) * scale - spanned
        terms, weighted = np.einsum("kqn,kn->qn", left, s), np.einsum("jkn,kqn->jqn", w, left)
        ways = [DesignSums.of(cases, terms, weighted, left, by) for by in designs]
        if cases.smoothed:
            total = np.einsum("kqn,kn->q", spanned, s * cases.count)
            variance = ((weighted * cases.count) @ spanned.mT).sum(axis=0)
            ways = [replace(x, prior_total=total, prior_variance=variance) for x in ways]
        found.append(tuple(ways))
    return tuple(found)
