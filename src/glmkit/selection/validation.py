"""Cross-validation: score each row by a fit that did not see it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from glmkit.arrays import Mask, runs
from glmkit.errors import ConvergenceError, InputError
from glmkit.execution.base import Partitioned
from glmkit.model import estimation
from glmkit.model.estimate import Estimate
from glmkit.model.folds import Folds, has_classes, model_frame_of
from glmkit.model.frame import Part
from glmkit.selection import levels
from glmkit.selection.response_scale import ComparedFit, OnScale
from glmkit.selection.scores import SURVEY_GROUPS, HeldOut, PairedScores

_BATCH = 1 << 13  # held-out rows that are scored together


@dataclass(frozen=True, eq=False)
class Validation:
    scores: dict[str, PairedScores]  # log_score, crps and squared_error
    left_out: int  # rows that some fit could not predict
    notes: list[str]


@np.errstate(all="ignore")
def cross_validate(
    compared_fits: Mapping[str, ComparedFit],
    ranked: ComparedFit,
    weighing: ComparedFit | None,
    asked: object,
    rng: np.random.Generator,
    step: Callable[[str], None],
) -> Validation:
    """Score the fits on the rows that all of them can predict.

    The log scores are weighted as the likelihood of `ranked` is, and the errors as the rows of
    `weighing` are.
    """
    fits = [*compared_fits.values()]
    # The trials of a quasibinomial row are correlated, so they stay in one fold.
    by_trial = not all(e.estimate.family.quasi for e in fits)
    lead = max(fits, key=lambda e: has_classes(e.estimate.family))
    single = lead.scale.single if by_trial else None
    folds = Folds.of(lead.estimate.family, lead.model_frame, asked, rng, single)
    shared = [e.rows.map(lambda rows: rows.part) if by_trial else e.model_frame.parts for e in fits]
    groups = [*levels.folded_groups([e.estimate for e in fits], shared, folds)]
    clusters = levels.clusters(groups)
    survey = lead.estimate.survey
    size = SURVEY_GROUPS if survey else clusters.levels if clusters else 0
    scores = {
        name: PairedScores(len(fits), size) for name in ("log_score", "crps", "squared_error")
    }
    failures = {}
    for k in range(len(folds)):
        refits: list[Estimate | None] = []
        predictions = []
        for (name, e), parts in zip(compared_fits.items(), shared, strict=True):
            step(f"Fold {k + 1} of {len(folds)}: {name}")
            fitted, out = folds.split(parts, k)
            try:
                refit = refit_on(e, fitted)
            except (ConvergenceError, InputError) as error:
                refit = None
                failures[name] = f"{name} has no held-out scores, as fold {k + 1} failed: {error}"
            scale = replace(e.scale, single=None) if by_trial else e.scale
            scaled = out.map(partial(OnScale.of, e.estimate, scale))
            predictions.append(scaled.map(partial(HeldOut.of, refit, _unscored(folds, e, parts))))
            refits.append(refit)
        for j, batch in enumerate(_batches(predictions)):
            ones = np.ones(len(batch[0]))
            in_errors = batch[fits.index(weighing)].weight if weighing else ones
            in_logs = batch[fits.index(ranked)].prior_weight if ranked.weights_multiply else ones
            cluster = batch[clusters.fit].levels[clusters.group] if clusters else None
            cluster = batch[0].sampled_with if survey else cluster
            # The same draws for each fit, so that less of a difference is their noise.
            found = [
                rows.scores(refit, np.random.default_rng([k, j]))
                for rows, refit in zip(batch, refits, strict=True)
            ]
            for name, total in scores.items():
                weight = in_logs if name == "log_score" else in_errors
                total.add(np.array([each[name] for each in found]), batch[0].count, weight, cluster)
    (copies,) = lead.rows.sum(lambda rows: (rows.count.sum(),))
    notes = [*failures.values(), *levels.described(groups)]
    return Validation(scores, round(copies - scores["crps"].count), notes)


def refit_on(compared: ComparedFit, parts: Partitioned[Part]) -> Estimate:
    estimate = compared.estimate

    def untransformed(part: Part) -> Part:
        return replace(part, rows=replace(part.rows, y=estimate.responses(part.rows)))

    return estimation.refit(estimate, model_frame_of(parts.map(untransformed)), along_curve=True)


def _unscored(folds: Folds, compared: ComparedFit, parts: Partitioned[Part]) -> Mask | None:
    """Return which of a fit's several classes are never held out, if there are any such."""
    family = compared.estimate.family
    if family.response not in ("classes", "ordered"):
        return None
    found = parts.zip(folds.unscored, lambda part, kept: np.unique(part.rows.y[kept]))
    unscored = np.isin(np.arange(len(family.classes)), found.reduce(np.asarray, np.union1d))
    return unscored if unscored.any() else None


def _batches(predictions: Sequence[Partitioned[HeldOut]]) -> Iterator[list[HeldOut]]:
    """Yield each fit's predictions for a fixed number of the rows that all fits can predict.

    The CRPS is found from draws, which are then the same however the rows are cut into parts.
    """
    together = predictions[0].map(lambda rows: [rows])
    for more in predictions[1:]:
        together = together.zip(more, lambda earlier, rows: [*earlier, rows])
    waiting: list[HeldOut] = []
    for part in together:
        known = np.all([rows.known for rows in part], axis=0)
        part = [rows.take(known) for rows in part]
        part = [*map(HeldOut.joined, waiting, part)] if waiting else part
        *full, rest = runs(len(part[0]) + 1, _BATCH)
        yield from (_repeated([rows.take(run) for rows in part]) for run in full)
        waiting = [rows.take(rest) for rows in part]
    if len(waiting[0]):
        yield _repeated(waiting)


def _repeated(batch: list[HeldOut]) -> list[HeldOut]:
    """Write a row out as its copies, or as a share of them, so that each has draws of its own."""
    count = batch[0].count
    times = np.ceil(count * min(1, _BATCH / count.sum())).astype(np.intp)
    copies = np.repeat(np.arange(len(count)), times)
    return [replace(rows.take(copies), count=(count / times)[copies]) for rows in batch]
