"""Complete the censored responses by drawing each from its fitted distribution, in its interval.

If the model is right, the completed rows are a sample from it, whatever decided the censoring. So
the checks of a plain fit apply to them, and no row needs the time at which it would have been
censored. Drawing at the estimates, and not at the truth, makes the checks a little conservative.
"""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace

import numpy as np

from glmkit.diagnostics.fitted import Fitted, RecordedFitted
from glmkit.diagnostics.residuals import stream
from glmkit.model.estimate import Estimate
from glmkit.model.estimation import refit
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.prediction import separated


def is_censored(estimate: Estimate) -> bool:
    return bool(estimate.spec.censoring and estimate.spec.censoring.censored)


def completed(estimate: Estimate, model_frame: ModelFrame, rng: np.random.Generator) -> ModelFrame:
    """Return the rows with a draw for each censored response, except those that are separated."""
    if not is_censored(estimate):
        return model_frame
    (source,) = rng.spawn(1)
    copies = estimate.nobs > len(model_frame) and not estimate.survey

    @np.errstate(all="ignore")
    def complete(part: Part) -> Part:
        draws = stream(deepcopy(source), part.start << 20 if copies else part.start)
        part = _in_copies(part) if copies else part
        fitted = Fitted.of(estimate, part)
        assert isinstance(fitted, RecordedFitted)
        y = fitted.completed(draws.uniform(1e-12, 1, len(part))).y
        kept = ~np.isfinite(y[0])
        if (perfect := separated(estimate, part)) is not None:
            kept |= perfect
        return replace(part, rows=replace(part.rows, y=np.where(kept, part.rows.y, y)))

    parts = model_frame.parts.map(complete).persist()
    lengths = parts.collect(len)
    parts = parts.beside(np.cumsum([0, *lengths[:-1]]).tolist(), _starting_at).cached()
    encoded = parts.map(lambda part: (part.raw, part.rows)).cached()
    return replace(model_frame, parts=parts, encoded=encoded, lengths=lengths)


def completed_fit(
    estimate: Estimate, model_frame: ModelFrame, rng: np.random.Generator
) -> tuple[Estimate, ModelFrame]:
    """Return the same model fitted to the completed rows, with any transform held as it is."""
    rows = completed(estimate, model_frame, rng)
    found = refit(replace(with_power_held(estimate), spec=replace(estimate.spec, left=None)), rows)
    return replace(found, spec=estimate.spec, transform=estimate.transform), rows


def with_power_held(estimate: Estimate) -> Estimate:
    """Return the model to refit for the checks, in which a Tweedie power is no predictor.

    Replicates are refitted in one array, and a Tweedie distribution has one power for all its rows.
    """
    constant = estimate.family.constant
    if not (estimate.spec.censoring and constant and constant.name == "power"):
        return estimate
    family = estimate.family.configured(power=constant.value)
    predictors = replace(estimate.predictors, roles=family.predictors)
    return replace(estimate, family=family, predictors=predictors)


def _in_copies(part: Part) -> Part:
    """Write out each censored row as often as it occurred, since each copy has its own value."""
    frequency, y = part.rows.frequencies, part.rows.y
    times = np.where(y[0] < y[1], frequency, 1).astype(np.intp)
    rows = np.repeat(np.arange(len(part)), times)
    copies = part.take(rows)
    return replace(copies, rows=replace(copies.rows, frequency=(frequency / times)[rows]))


def _starting_at(part: Part, start: int) -> Part:
    return replace(part, start=start)
