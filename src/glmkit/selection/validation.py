"""Cross-validation: score each row by a fit that did not see it."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask, runs
from glmkit.design.columns import Labels
from glmkit.distributions.base import Distribution
from glmkit.errors import InputError, shown
from glmkit.model import estimation, prediction
from glmkit.model.prediction import Wanted
from glmkit.selection.scale import Entrant

SCORES = ("log_score", "crps", "squared_error")
MOST_FOLDS = 1000
_DRAWS = 1 << 18  # behind each fold's CRPS, and at least 32 to a row


def split(entrant: Entrant, folds: object, rng: np.random.Generator) -> list[Floats]:
    """For each fold, how many copies of each row it holds out."""
    count = entrant.training.whole(
        "Cross-validation", "Leave out folds, or give a sample."
    ).rows.count
    if isinstance(folds, str):
        column = entrant.training.columns([folds]).only.named[folds]
        codes = pd.factorize(column.codes if isinstance(column, Labels) else column.values)[0]
        if column.missing() is not None or not 2 <= codes.max() + 1 <= MOST_FOLDS:
            raise InputError(
                f"As folds, {shown(folds)} needs 2 to {MOST_FOLDS:,} values and none missing."
            )
        return [count * (codes == k) for k in range(codes.max() + 1)]
    most = min(MOST_FOLDS, entrant.estimate.nobs)
    if folds is True or not isinstance(folds, Integral) or not 2 <= int(folds) <= most:
        raise InputError(
            f"folds must be a column or a whole number from 2 to {most:,}, not {shown(folds)}."
        )
    # Dealt round like cards, so that the folds' sizes differ by one at most.
    order, k = rng.permutation(len(count)), int(folds)
    before = np.empty_like(count)
    before[order] = np.cumsum(count[order]) - count[order]
    return [(before + count + j) // k - (before + j) // k for j in range(k)]


@np.errstate(all="ignore")
def held_out(entrant: Entrant, held: Floats, rng: np.random.Generator) -> tuple[Floats, Mask]:
    """The SCORES of the rows held out, and which of them the other rows could predict at all."""
    scaled, part, out = entrant.rows.only, entrant.training.parts.only, held > 0
    left = scaled.count - held
    rows = replace(part.rows, y=entrant.estimate.responses(part.rows), frequency=left)
    estimate = estimation.refit(entrant.estimate, replace(part, rows=rows).take(left > 0))
    rows, own = rows.take(out), scaled.linear.take(out)
    linear = prediction.on_encoded(estimate, part.z.take(out), rows.offset, Wanted())
    linear = replace(linear, prior=own.prior, trials=own.trials)
    errors = scaled.y[:, out] - scaled.mean(estimate, linear)
    scores = np.full((len(SCORES), out.sum()), np.nan)
    scores[2], known = (errors**2).sum(axis=0), np.asarray(~np.isnan(linear.eta).any(axis=0))
    if entrant.measure is None or estimate.weighting == "lawless":
        return scores, known
    known &= prediction.has_law(estimate, linear)
    law, trials = (
        prediction.law(estimate, linear.take(known)),
        1 if rows.trials is None else rows.trials[known],
    )
    y = rows.y[..., known] * trials
    scores[0, known] = law.logpdf(y)
    if estimate.family.response in ("classes", "ordered"):  # with every two classes 1 apart
        scores[1] = scores[2] / min(len(errors), 2)
    elif estimate.has_mean:
        scores[1, known] = _crps(law, y, rng) / (trials if entrant.per_trial else 1)
    return scores, known


def _crps(law: Distribution, y: Floats, rng: np.random.Generator) -> Floats:
    """E|X - y| - E|X - X'| / 2, from draws and without bias. Shares add theirs."""
    n = y.shape[-1]
    draws, scores = int(np.clip(_DRAWS // max(n, 1), 32, 1000)), []
    for run in runs(n, _DRAWS // draws):
        x = law.take(np.tile(np.arange(n)[run], draws)).sample(rng)
        x = np.sort(x.reshape(*y.shape[:-1], draws, -1), axis=-2)
        gaps = (2 * np.arange(draws) - draws + 1) @ x / (draws * (draws - 1))
        scores.append(np.atleast_2d(np.abs(x - y[..., None, run]).mean(axis=-2) - gaps).sum(axis=0))
    return np.concatenate(scores)
