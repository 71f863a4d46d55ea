"""The effective degrees of freedom of each penalized term."""

from __future__ import annotations

from glmkit.model.estimate import Estimate


def edf_by_term(estimate: Estimate) -> dict[str, float]:
    """Return each smooth's and each random term's part of the trace of the hat matrix."""
    return {s.name: estimate.edf_of(s.columns) for s in estimate.predictors.smooths}
