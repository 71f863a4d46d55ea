"""The score tests for added variables on many rows, in one pass.

Each added column is a step function, so that its products with the design are sums within bins.
Its residual on the design is then worked out from those sums.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Sparse, runs, slices
from glmkit.design.compiled import Compiled
from glmkit.design.matrix import RawMatrix
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.moment_functions import MomentFunction, MomentFunctions
from glmkit.diagnostics.runner import CheckCoroutine
from glmkit.diagnostics.score_statistic import ScoreStatistic
from glmkit.diagnostics.variables import Binning
from glmkit.execution.base import Sums
from glmkit.solver.model_matrix import ModelMatrix

_TALLIED = 1 << 23  # values held at once
_WIDE = 2000  # columns, past which a Gram matrix is mostly zeros
_ROUNDING = 1e-13  # of the terms that cancel in an added variable's variance


class StepFunction(NamedTuple):
    bins: Binning
    predictor: int | None
    table: Floats  # (functions, bins)


StepFunctions: TypeAlias = list[StepFunction]
_Product: TypeAlias = Callable[[Floats], Floats]


class _Products(NamedTuple):
    """The sums for added columns a. M is the scores' modelled covariance, then their square."""

    score: Floats  # a's
    cross: Floats  # a'MR
    square: Floats  # a'Ma


class _Totals(NamedTuple):
    score: Floats  # R's
    grams: tuple[Floats | Sparse, ...]  # R'MR, for each M
    added: tuple[Sums, ...]  # the fields of `_Products`, for each added variable


def against_predictors(
    moments: MomentFunctions, candidates: list[StepFunctions]
) -> CheckCoroutine[list[ScoreStatistic | None]]:
    cases = moments.cases
    widening, root, of_levels = moments.shared("conditioned", partial(_conditioned, cases))
    sums = [_Totals(*each) for each in (yield partial(_of_scores, widening, candidates))]
    return [
        _statistic(sums, k, root, of_levels, smoothed=cases.smoothed)
        for k in range(len(candidates))
    ]


def against_constant(
    of: Callable[[MomentFunctions], MomentFunction],
    level: float | None,
    candidates: list[StepFunctions],
) -> CheckCoroutine[list[ScoreStatistic | None]]:
    """Return the statistics for trends. With no modelled variance, `level` is near the mean."""
    sums = [_Totals(*each) for each in (yield partial(_of_moment, of, level, candidates))]
    total, squares = (gram[0, 0] for gram in sums[0].grams)
    pooled = None if level is None else squares / total
    return [
        _statistic(sums, k, np.full((1, 1), total**-0.5), np.zeros_like, pooled)
        for k in range(len(candidates))
    ]


def _of_scores(widening: Floats, candidates: list[StepFunctions], moments: MomentFunctions) -> Sums:
    s, w = moments.derivatives
    raw = moments.shared("widened", lambda: _widened(moments.cases.raw, widening)[0])
    return _sums(moments, raw, s[:, 0], w[:, :, 0], candidates, "scores")


def _of_moment(
    of: Callable[[MomentFunctions], MomentFunction],
    level: float | None,
    candidates: list[StepFunctions],
    moments: MomentFunctions,
) -> Sums:
    moment = of(moments)
    variance = np.ones(len(moments.cases)) if moment.variance is None else moment.variance
    constant = RawMatrix.of(np.empty((0, len(variance))))
    values = moment.values - (level or 0)
    return _sums(moments, constant, values, variance[None, None], candidates, of)


def _sums(
    moments: MomentFunctions,
    raw: RawMatrix,
    s: Floats,
    w: Floats,
    candidates: list[StepFunctions],
    name: Hashable,
) -> Sums:
    """Return the fields of `_Totals`, from the scores s of that name and their covariance w."""
    cases, design, k = moments.cases, Compiled(raw, 0, len(raw)), len(s)
    if moments.is_replicate:
        return _scores_alone(moments, design, s * cases.count, candidates)
    m = np.array([w, s * s[:, None]]) * cases.count
    s = s * cases.count
    steps: dict[int | None, dict[str, list[StepFunction]]] = defaultdict(lambda: defaultdict(list))
    for step in (step for candidate in candidates for step in candidate):
        steps[step.predictor][step.bins.name].append(step)
    found: dict[int, _Products] = {}
    towards = {key: _direction(cases, key, k) for key in steps}
    for key, by_variable in steps.items():
        d, groups = towards[key], list(by_variable.values())
        md = (m * d).sum(axis=2)
        plain = np.array([(d * s).sum(axis=0), *(md * d).sum(axis=1)])
        for run in runs(len(groups), _TALLIED // (128 * k * raw.width)):
            bins = [moments.binned(group[0].bins) for group in groups[run]]
            tallies = design.tallies(bins, md.reshape(2 * k, -1), plain)
            for group, crosses, by_bin in zip(groups[run], *tallies, strict=True):
                for step in group:
                    a, size = step.table, step.table.shape[1]
                    cross = (a @ crosses[:size].reshape(size, -1)).reshape(len(a), 2, -1)
                    square = (a * by_bin[:size, 1:].T[:, None]) @ a.T
                    found[id(step)] = _Products(a @ by_bin[:size, 0], cross, square)

    def joined(candidate: StepFunctions) -> Sums:
        totals, crosses, squares = zip(*(found[id(step)] for step in candidate), strict=True)
        parts = slices(map(len, totals))
        square = np.zeros((2, parts[-1].stop, parts[-1].stop))
        for part, block in zip(parts, squares, strict=True):
            square[:, part, part] = block
        for (rows, a), (columns, b) in combinations(zip(parts, candidate, strict=True), 2):
            shape = a.table.shape[1], b.table.shape[1]
            cell = np.ravel_multi_index((moments.binned(a.bins), moments.binned(b.bins)), shape)
            weights = (m * towards[a.predictor][:, None] * towards[b.predictor]).sum(axis=(1, 2))
            table = np.array([np.bincount(cell, x, np.prod(shape)).reshape(shape) for x in weights])
            square[:, rows, columns] = both = a.table @ table @ b.table.T
            square[:, columns, rows] = both.mT
        return _Products(np.concatenate(totals), np.concatenate(crosses), square)

    score, grams = moments.shared(name, lambda: (_score(design, s), _grams(design, m)))
    return _Totals(score, grams, (*map(joined, candidates),))


def _scores_alone(
    moments: MomentFunctions, design: Compiled, s: Floats, candidates: list[StepFunctions]
) -> Sums:
    def total(step: StepFunction) -> Floats:
        along = (_direction(moments.cases, step.predictor, len(s)) * s).sum(axis=0)
        return step.table @ np.bincount(moments.binned(step.bins), along, step.table.shape[1])

    unused = np.empty(0)
    added = (_Products(np.concatenate([*map(total, each)]), unused, unused) for each in candidates)
    return _Totals(_score(design, s), (), tuple(added))


def _score(design: Compiled, s: Floats) -> Floats:
    return np.concatenate([design.rmatvec(u) for u in s])


def _grams(design: Compiled, m: Floats) -> tuple[Floats | Sparse, ...]:
    if design.raw.width <= _WIDE:
        return tuple(_gram(design, w) for w in m)
    left = (right := design.sparse()).T.tocsr()

    def product(w: Floats) -> Sparse:
        return (
            sparse.csr_array((left.data * w[left.indices], left.indices, left.indptr), left.shape)
            @ right
        )

    return tuple(sparse.block_array([[*map(product, row)] for row in w], format="csr") for w in m)


def _gram(design: Compiled, w: Floats) -> Floats:
    every = range(len(w))
    strata = {(j, k): design.gram(w[j, k]) for j, k in combinations_with_replacement(every, 2)}
    return np.block([[strata[min(j, k), max(j, k)] for k in every] for j in every])


def _direction(cases: FittedRows, predictor: int | None, count: int) -> Floats:
    if predictor is None:
        scale_direction = cases.fitted.family.scale_direction(cases.fitted.eta)
        assert scale_direction is not None
        return scale_direction
    return np.eye(count)[predictor, :, None]


def _statistic(
    sums: list[_Totals],
    k: int,
    root: Floats,
    of_levels: _Product,
    pooled: float | None = None,
    smoothed: bool = False,
) -> ScoreStatistic | None:
    """Return one score statistic, given the inverse information's factor and its levels' part."""
    added = [_Products(*each.added[k]) for each in sums]
    grams, cross, square = sums[0].grams, added[0].cross, added[0].square
    # The coefficients of the added columns' regression on the design.
    fit = root @ (cross[:, 0] @ root).T + of_levels(cross[:, 0].T)
    totals = np.array([a.score - each.score @ fit for a, each in zip(added, sums, strict=True)])
    scale = 1 / np.sqrt(np.abs(square[0].diagonal()) + 1e-300)
    modelled, observed = (
        (square[j] - (both := cross[:, j] @ fit) - both.T + fit.T @ (grams[j] @ fit))
        * np.outer(scale, scale)
        for j in (0, 1)
    )
    if smoothed:  # the penalty's terms count as rows
        prior = (square[0] - cross[:, 0] @ fit) * np.outer(scale, scale) - modelled
        totals = np.array([a.score for a in added])
        modelled, observed = modelled + prior, observed + prior
    cancelled = ((np.abs(fit.T) @ np.sqrt(np.abs(grams[0].diagonal())) * scale) ** 2).sum()
    statistic = ScoreStatistic.unspanned(
        totals * scale, modelled[None], observed[None], scale, _ROUNDING * cancelled
    )
    if statistic is None or pooled is None:
        return statistic
    variance = (pooled * statistic.modelled + statistic.observed) / 2
    return replace(statistic, modelled=variance)


def _conditioned(cases: FittedRows) -> tuple[Floats, Floats, _Product]:
    """Return the solver's combinations of R, and the covariance's factors in R widened by them.

    In R alone, a regression on nearly dependent columns would cancel to nothing.
    """
    predictors, basis = cases.estimate.predictors, cases.estimate.solution.basis
    assert basis is not None
    covariance = cases.covariance
    mixed = np.array(predictors.raw_coefficients(basis.combinations))  # (K, width, mixed columns)
    owner, column = np.nonzero(mixed.any(axis=1))
    widening = mixed[owner, :, column]
    raw, (plain, added) = _widened(cases.raw.take(slice(1)), widening)
    coords = basis.coordinates(covariance.shared)
    roots = np.zeros((len(mixed), raw.width, coords.shape[1]))
    unmixed = ModelMatrix(basis).plain_raw_coefficients(coords)
    for root, of_plain in zip(roots, unmixed, strict=True):
        root[plain[: len(of_plain)]] = of_plain
    roots[owner, added[1:]] = coords[basis.mixed][column]
    to_raw = sparse.eye_array(raw.width, format="csr")[:, plain]
    coding = sparse.vstack([predictors.functionals(to_raw, k) for k in np.eye(len(mixed))], "csr")
    return (
        widening,
        roots.reshape(coding.shape[0], -1),
        lambda b: coding @ covariance.levels_times(coding.T @ b),
    )


def _widened(raw: RawMatrix, widening: Floats) -> tuple[RawMatrix, list[np.ndarray]]:
    design = Compiled(raw, 0, len(raw))
    extra = np.array([design.matvec(b) for b in widening]).reshape(len(widening), len(raw))
    return RawMatrix.side_by_side([raw, RawMatrix.of(extra)])
