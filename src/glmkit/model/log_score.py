"""The log density that a fit gives to responses, which it may not have seen."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.base import Distribution
from glmkit.distributions.restricted import Truncated, log_between
from glmkit.families.censored import Record
from glmkit.model import prediction
from glmkit.model.estimate import Estimate
from glmkit.model.prediction import LinearPrediction
from glmkit.model.weights import Weights


def scored_distribution(
    estimate: Estimate, linear: LinearPrediction, record: Record | None = None
) -> Distribution:
    """Return the distribution of each row's response, within any limits of truncation."""
    if not estimate.weights.in_distribution:  # each unit of weight has the distribution
        estimate = replace(estimate, weights=Weights())
    latent = prediction.distribution(estimate, linear)
    return latent if record is None else Truncated(latent, record.floor, record.ceiling)


def log_scores(distribution: Distribution, y: Floats, record: Record | None) -> Floats:
    """Return each row's log density, or if it is censored the log probability of its interval."""
    found = distribution.logpdf(y)
    if record is None or not record.censored.any():
        return found
    mass = log_between(distribution, *record.interval(distribution.discrete))
    return np.where(record.censored, mass, found)
