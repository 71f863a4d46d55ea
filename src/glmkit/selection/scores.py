"""Proper scores of held-out rows, and their paired standard errors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers, Mask, runs
from glmkit.distributions.base import Distribution
from glmkit.families.censored import Record
from glmkit.model import prediction
from glmkit.model.estimate import Estimate
from glmkit.model.log_score import log_scores, scored_distribution
from glmkit.model.prediction import LinearPrediction, PredictOptions
from glmkit.model.survey import cluster_codes
from glmkit.model.tangent import part_for
from glmkit.selection.levels import codes_of, unseen_as_new
from glmkit.selection.response_scale import OnScale

_DRAWS = 1 << 18  # behind each batch's CRPS, and at least 32 to a row
SURVEY_GROUPS = 1 << 14


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Rows beside what a fit to other rows predicts for them. The last axis runs over rows."""

    y: Floats  # as its distribution takes it, so a count if there are trials
    record: Floats  # of a censored or truncated response; otherwise empty
    eta: Floats
    effects_cov: Floats  # of the random effects given the other rows; empty if there are none
    levels: Integers  # (groups, rows)
    sampled_with: Integers  # a number below `SURVEY_GROUPS` that a survey's cluster shares, or 0
    prior_weight: Floats
    trials: Floats
    count: Floats
    weight: Floats  # of one copy, in an average of errors
    units: Floats  # what puts y on the common scale
    squared_error: Floats  # of the mean that `predict` would give
    brier: Floats  # the same for the mean of the distribution, which averages over known levels too
    known: Mask  # whether the other rows could predict it at all

    @classmethod
    def of(cls, refit: Estimate | None, unscored: Mask | None, scaled: OnScale) -> HeldOut:
        """Predict by `refit`, which is None if it failed. `unscored` classes are never held out."""
        rows, ones = scaled.part.rows, np.ones(len(scaled.part))
        prior_weight, trials = (ones if x is None else x for x in (rows.given_weights, rows.trials))
        eta, squares, known = np.empty((0, len(ones))), ones * np.nan, ones > 0
        cov, brier = np.empty((0, 0, len(ones))), squares
        if refit and len(ones):
            part = part_for(refit, scaled.part, scaled.estimate)
            raw = unseen_as_new(refit, part.raw)

            def predicted(wanted: PredictOptions) -> tuple[LinearPrediction, Floats]:
                linear = prediction.on_raw(refit, raw, part.rows.offset, wanted)
                linear = replace(linear, prior_weight=rows.given_weights)
                return linear, ((scaled.y - scaled.mean(refit, linear)) ** 2).sum(axis=0)

            linear, brier = predicted(PredictOptions(posterior=True))
            squares = predicted(PredictOptions(mean=True))[1] if refit.random else brier
            eta, cov = linear.eta, cov if linear.effects_cov is None else linear.effects_cov
            known &= ~np.isnan(eta).any(axis=0)
            if not refit.family.quasi:
                known &= prediction.has_distribution(refit, linear)
            if unscored is not None:  # a lone row is easily separated, with all that lie beyond it
                known &= refit.family.mean(eta)[~unscored].any(axis=0)
        given, units = scaled.estimate.responses(rows), scaled.units / trials
        groups = cluster_codes(scaled.part, SURVEY_GROUPS) if scaled.estimate.survey else 0 * ones
        return cls(
            y=scaled.estimate.family.values(given) * trials,
            record=given if scaled.estimate.spec.censoring else np.empty((0, len(ones))),
            eta=eta,
            effects_cov=cov,
            levels=codes_of(scaled.part),
            sampled_with=groups.astype(np.intp),
            prior_weight=prior_weight,
            trials=trials,
            count=rows.frequencies,
            weight=scaled.weight,
            units=units,
            squared_error=squares,
            brier=brier,
            known=known,
        )

    def __len__(self) -> int:
        return len(self.count)

    def take(self, rows: Any) -> HeldOut:
        return HeldOut(**{name: x[..., rows] for name, x in vars(self).items()})

    def joined(self, later: HeldOut) -> HeldOut:
        if not (len(self) and len(later)):
            return self if len(self) else later
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return HeldOut(*(np.concatenate(pair, axis=-1) for pair in pairs))

    def scores(self, refit: Estimate | None, rng: np.random.Generator) -> dict[str, Floats]:
        """Return the log score, the CRPS and the squared error of each row."""
        log_score = crps = np.full(len(self), np.nan)
        if refit and not refit.family.quasi:
            family = refit.family
            linear = LinearPrediction(
                pd.RangeIndex(len(self)), self.eta, None, self.prior_weight, self.trials
            )
            linear = replace(linear, effects_cov=self.effects_cov if refit.random else None)
            record = Record(*self.record) if len(self.record) else None
            distribution = scored_distribution(refit, linear, record)
            log_score = log_scores(distribution, self.y, record)
            trials = self.trials * (self.prior_weight if refit.weights.are_exposure else 1)
            if family.response in ("classes", "ordered"):  # with every two classes 1 apart
                crps = self.brier / (2 if len(family.classes) > 2 else 1)
            elif family.response == "binary" and (trials == 1).all():
                crps = self.brier
            elif refit.has_mean and not (record and record.censored.any()):
                crps = _crps(distribution, self.y, rng) * self.units
        return {"log_score": log_score, "crps": crps, "squared_error": self.squared_error}


def _crps(distribution: Distribution, y: Floats, rng: np.random.Generator) -> Floats:
    """Return E|X - y| - E|X - X'| / 2, from draws and without bias. Shares add theirs."""
    n = y.shape[-1]
    draws, scores = int(np.clip(_DRAWS // n, 32, 1000)), []
    for run in runs(n, _DRAWS // draws):
        x = distribution.take(np.tile(np.arange(n)[run], draws)).sample(rng)
        x = np.sort(x.reshape(*y.shape[:-1], draws, -1), axis=-2)
        gaps = (2 * np.arange(draws) - draws + 1) @ x / (draws * (draws - 1))
        scores.append(np.atleast_2d(np.abs(x - y[..., None, run]).mean(axis=-2) - gaps).sum(axis=0))
    return np.concatenate(scores)


class PairedScores:
    """Running sums of one kind of score for several fits, all on the same rows."""

    def __init__(self, fits: int, clusters: int = 0) -> None:
        self.count = self._weight = self._square_weight = np.float64(0)
        self._total = np.zeros(fits)
        # Of the differences between each two fits, and of their squares, by squared weights.
        self._gaps, self._square_gaps = np.zeros((2, fits, fits))
        self._cluster_totals, self._cluster_weights = np.zeros((clusters, fits)), np.zeros(clusters)

    def add(self, scores: Floats, count: Floats, weight: Floats, cluster: Integers | None) -> None:
        """Add scores of shape (fits, rows), where each row is `count` copies of that weight."""
        gaps, square_weight = scores - scores[:, None], count * weight**2
        self.count += count.sum()
        self._weight += (count * weight).sum()
        self._square_weight += square_weight.sum()
        self._total += scores @ (count * weight)
        self._gaps += gaps @ square_weight
        self._square_gaps += gaps**2 @ square_weight
        if cluster is not None:
            np.add.at(self._cluster_totals, cluster, (scores * count * weight).T)
            np.add.at(self._cluster_weights, cluster, count * weight)

    @property
    def mean(self) -> Floats:
        return self._total / self._weight

    def se_against(self, best: int) -> Floats:
        """Return the standard error of each fit's mean less that of fit `best`."""
        gap = self.mean - self.mean[best]
        if n := np.float64(np.count_nonzero(self._cluster_weights)):
            totals = self._cluster_totals - self._cluster_totals[:, [best]]
            squares = ((totals - np.outer(self._cluster_weights, gap)) ** 2).sum(axis=0)
        else:
            n, gaps = self.count, self._gaps[best]
            squares = self._square_gaps[best] - 2 * gap * gaps + gap**2 * self._square_weight
        return np.sqrt(np.maximum(squares, 0) * n / (n - 1)) / self._weight
