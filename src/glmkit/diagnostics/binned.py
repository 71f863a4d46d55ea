"""The score tests of `probes` on many rows, in one pass.

Each probe is a step function of its variable, so that its products with the design are sums within
bins. What a regression on the design leaves of it is then worked out from those sums.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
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
from glmkit.diagnostics.variables import Bins
from glmkit.execution.base import Sums
from glmkit.solver.model_matrix import ModelMatrix

_TALLIED = 1 << 23  # values held at once
_WIDE = 2000  # columns, past which a Gram matrix is mostly zeros
_ROUNDING = 1e-13  # of the terms that cancel in a probe's variance


class Step(NamedTuple):
    bins: Bins
    predictor: int | None
    table: Floats  # (functions, bins)


Steps: TypeAlias = list[Step]


def against_predictors(
    study: FittedRows, probes: list[Steps]
) -> CheckCoroutine[list[ScoreStatistic | None]]:
    widening, root, of_levels = _conditioned(study)
    sums = yield partial(_of_slopes, widening, probes)
    return [_evidence(sums, k, root, of_levels) for k in range(len(probes))]


def against_constant(
    of: Callable[[MomentFunctions], MomentFunction], level: float | None, probes: list[Steps]
) -> CheckCoroutine[list[ScoreStatistic | None]]:
    """`level` is near the mean of a signal whose variance no law gives."""
    sums = yield partial(_of_signal, of, level, probes)
    total, squares = (gram[0, 0] for gram in sums[0][1])
    pooled = None if level is None else squares / total
    return [
        _evidence(sums, k, np.full((1, 1), total**-0.5), np.zeros((1, 0)), pooled)
        for k in range(len(probes))
    ]


def _of_slopes(widening: Floats, probes: list[Steps], signals: MomentFunctions) -> Sums:
    s, w = signals.slopes
    return _sums(signals, _widened(signals.study.raw, widening)[0], s[:, 0], w[:, :, 0], probes)


def _of_signal(
    of: Callable[[MomentFunctions], MomentFunction],
    level: float | None,
    probes: list[Steps],
    signals: MomentFunctions,
) -> Sums:
    signal = of(signals)
    variance = np.ones(len(signals.study)) if signal.variance is None else signal.variance
    constant = RawMatrix.of(np.empty((0, len(variance))))
    return _sums(signals, constant, signal.values - (level or 0), variance[None, None], probes)


def _sums(
    signals: MomentFunctions, raw: RawMatrix, s: Floats, w: Floats, probes: list[Steps]
) -> Sums:
    """R's and both Gram matrices, then for each probe a its a's, a'MR and a'Ma.

    M is the scores' covariance under the model, and then their outer product.
    """
    study, design, k = signals.study, Compiled(raw, 0, len(raw)), len(s)
    m = np.array([w, s * s[:, None]]) * study.count
    s = s * study.count
    steps: dict[int | None, dict[str, list[Step]]] = defaultdict(lambda: defaultdict(list))
    for step in (step for probe in probes for step in probe):
        steps[step.predictor][step.bins.name].append(step)
    found: dict[int, tuple[Floats, Floats, Floats]] = {}
    towards = {key: _direction(study, key, k) for key in steps}
    for key, by_variable in steps.items():
        d, groups = towards[key], list(by_variable.values())
        md = (m * d).sum(axis=2)
        plain = np.array([(d * s).sum(axis=0), *(md * d).sum(axis=1)])
        for run in runs(len(groups), _TALLIED // (128 * k * raw.width)):
            bins = [signals.binned(group[0].bins) for group in groups[run]]
            tallies = design.tallies(bins, md.reshape(2 * k, -1), plain)
            for group, crosses, own in zip(groups[run], *tallies, strict=True):
                for step in group:
                    a, size = step.table, step.table.shape[1]
                    cross = (a @ crosses[:size].reshape(size, -1)).reshape(len(a), 2, -1)
                    found[id(step)] = (
                        a @ own[:size, 0],
                        cross,
                        (a * own[:size, 1:].T[:, None]) @ a.T,
                    )

    def joined(probe: Steps) -> Sums:
        totals, crosses, squares = zip(*(found[id(step)] for step in probe), strict=True)
        parts = slices(map(len, totals))
        square = np.zeros((2, parts[-1].stop, parts[-1].stop))
        for part, own in zip(parts, squares, strict=True):
            square[:, part, part] = own
        for (rows, a), (columns, b) in combinations(zip(parts, probe, strict=True), 2):
            shape = a.table.shape[1], b.table.shape[1]
            cell = np.ravel_multi_index((signals.binned(a.bins), signals.binned(b.bins)), shape)
            weights = (m * towards[a.predictor][:, None] * towards[b.predictor]).sum(axis=(1, 2))
            table = np.array([np.bincount(cell, x, np.prod(shape)).reshape(shape) for x in weights])
            square[:, rows, columns] = both = a.table @ table @ b.table.T
            square[:, columns, rows] = both.mT
        return np.concatenate(totals), np.concatenate(crosses), square

    grams = tuple(_gram(design, each) for each in m)
    return np.concatenate([design.rmatvec(u) for u in s]), grams, *map(joined, probes)


def _gram(design: Compiled, w: Floats) -> Floats | Sparse:
    every = range(len(w))
    if design.raw.width > _WIDE:
        raw = design.sparse()
        return sparse.block_array(
            [[raw.T @ (raw * x[:, None]) for x in row] for row in w], format="csr"
        )
    cells = {(j, k): design.gram(w[j, k]) for j, k in combinations_with_replacement(every, 2)}
    return np.block([[cells[min(j, k), max(j, k)] for k in every] for j in every])


def _direction(study: FittedRows, predictor: int | None, count: int) -> Floats:
    if predictor is None:
        scale_direction = study.fitted.family.scale_direction(study.fitted.eta)
        assert scale_direction is not None
        return scale_direction
    return np.eye(count)[predictor, :, None]


def _evidence(
    sums: list[Sums], k: int, root: Floats, of_levels: Sparse, pooled: float | None = None
) -> ScoreStatistic | None:
    """Return one score statistic, given the inverse information's dense and sparse factors."""
    grams, (_, cross, square) = sums[0][1], sums[0][2 + k]
    fit = (
        root @ (cross[:, 0] @ root).T + of_levels @ (cross[:, 0] @ of_levels).T
    )  # of the probe on the design
    totals = np.array([probes[k][0] - dots @ fit for dots, _, *probes in sums])
    scale = 1 / np.sqrt(np.abs(square[0].diagonal()) + 1e-300)
    modelled, observed = (
        (square[j] - (both := cross[:, j] @ fit) - both.T + fit.T @ (grams[j] @ fit))
        * np.outer(scale, scale)
        for j in (0, 1)
    )
    cancelled = ((np.abs(fit.T) @ np.sqrt(np.abs(grams[0].diagonal())) * scale) ** 2).sum()
    evidence = ScoreStatistic.unspanned(
        totals * scale, modelled[None], observed[None], _ROUNDING * cancelled
    )
    if evidence is None or pooled is None:
        return evidence
    variance = (pooled * evidence.modelled + evidence.observed) / 2
    return ScoreStatistic(evidence.total, variance, evidence.observed)


def _conditioned(study: FittedRows) -> tuple[Floats, Floats, Sparse]:
    """The solver's own combinations of R, and the inverse information in a R widened by them.

    In R alone, a regression on nearly dependent columns would cancel to nothing.
    """
    predictors, basis, covariance = (
        study.estimate.predictors,
        study.estimate.solution.basis,
        study.covariance,
    )
    assert basis is not None
    raw_coefficients = np.array(
        predictors.raw_coefficients(basis.combinations)
    )  # (K, width, mixed columns)
    owner, column = np.nonzero(raw_coefficients.any(axis=1))
    widening = raw_coefficients[owner, :, column]
    raw, (plain, added) = _widened(study.raw.take(slice(1)), widening)
    coords = basis.coordinates(covariance.factor)
    roots = np.zeros((len(raw_coefficients), raw.width, coords.shape[1]))
    for root, of_plain in zip(
        roots, ModelMatrix(basis).plain_raw_coefficients(coords), strict=True
    ):
        root[plain[: len(of_plain)]] = of_plain
    roots[owner, added[1:]] = coords[basis.mixed][column]
    to_raw = sparse.eye_array(raw.width, format="csr")[:, plain]
    coding = sparse.vstack(
        [predictors.functionals(to_raw, k) for k in np.eye(len(raw_coefficients))], "csr"
    )
    levels = covariance.levels
    of_levels = levels.sparse_factor(len(covariance)) if levels else np.zeros((len(covariance), 0))
    return widening, roots.reshape(coding.shape[0], -1), coding @ of_levels


def _widened(raw: RawMatrix, widening: Floats) -> tuple[RawMatrix, list[np.ndarray]]:
    design = Compiled(raw, 0, len(raw))
    extra = np.array([design.matvec(b) for b in widening]).reshape(len(widening), len(raw))
    return RawMatrix.side_by_side([raw, RawMatrix.of(extra)])
