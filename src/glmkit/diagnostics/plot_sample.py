"""The rows that plots show: all those in memory, or else a seeded sample and the extreme ones."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.diagnostics import residuals
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.influence import Deletion
from glmkit.diagnostics.runs import Top, lots, summed
from glmkit.execution.base import Sums
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part

SAMPLE_ROWS = 100_000
EXTREMES = 200  # of each kind


@dataclass(frozen=True, eq=False)
class Far:
    count: float  # of all the residuals
    residuals: tuple[Top, Top]  # the lowest and the highest, with each variable's value by number
    influential: tuple[Top, ...]

    def tail(self, side: int) -> tuple[Floats, Integers]:
        """The residuals on one side, farthest first, and their ranks from that end."""
        table = self.residuals[side > 0].table
        return table["z"].to_numpy(), table["copies"].cumsum().to_numpy()


def excerpt(
    estimate: Estimate, model_frame: ModelFrame, rng: np.random.Generator
) -> tuple[FittedRows, Far | None]:
    if model_frame.parts.in_memory or len(model_frame) <= SAMPLE_ROWS:
        return FittedRows.of(estimate, model_frame.gathered()), None
    rate, seed = SAMPLE_ROWS / len(model_frame), int(rng.integers(1 << 62))
    if not (found := summed(estimate, model_frame.parts, partial(_excerpt, rate, seed, rng))):
        return FittedRows.of(
            estimate, model_frame.parts.first(lambda part: part.take(slice(1)))
        ), None
    rows, count, lowest, highest, *influential = found
    return FittedRows.of(estimate, Part.joined(rows)), Far(
        count, (lowest, highest), tuple(influential)
    )


def _excerpt(rate: float, seed: int, rng: np.random.Generator, study: FittedRows) -> Sums:
    rows, z, mean = residual_points(study, deepcopy(rng), study.part.start)

    def more(kept: Integers) -> dict[Any, Any]:
        values = {j: x.values[rows[kept]] for j, x in enumerate(study.variables)}
        return {**values, "z": z[kept], "mean": mean[kept], "copies": study.count[rows[kept]]}

    tops = [Top.of(study, -side * z, EXTREMES, more, rows) for side in (-1, 1)]
    if study.estimate.covariance.available:
        both = influences(study)
        for key in both.values():
            tops.append(
                Top.of(study, -key, EXTREMES, lambda kept: {k: x[kept] for k, x in both.items()})
            )
    sample = study.part.take(study.positions[lots(study, seed) < rate])
    return [sample], study.count[rows].sum(), *tops


def has_distribution(estimate: Estimate) -> bool:
    return not (estimate.family.quasi or estimate.weights.effect == "no_distribution")


def residual_points(
    study: FittedRows, rng: np.random.Generator, start: int
) -> tuple[Integers, Floats, Floats]:
    """For every component together: the row, the residual and the fitted value."""
    if has_distribution(study.estimate):
        study = study.at(study.estimate.distribution_dispersion)
    fitted, family, parts = study.fitted, study.fitted.family, study.fitted.components()
    if has_distribution(study.estimate):
        z = np.array([residuals.quantile(part, residuals.stream(rng, start)) for part in parts])
    else:
        z = np.array([np.atleast_2d(p.pearson / np.sqrt(p.phi))[-1] for p in parts])
    mean = np.array([p.eta[0] if family.response == "ordered" else p.mean for p in parts])
    shown = np.isfinite(z) & np.isfinite(mean)
    if family.response == "classes":
        shown &= ~fitted.settled
    return np.nonzero(shown)[1], z[shown], mean[shown]


def influences(study: FittedRows) -> dict[str, Floats]:
    """NaN for a row that has no Cook's distance."""
    deletion = Deletion(study.estimate, study.raw, study.fitted)
    both = {"leverage": deletion.leverage, "distance": deletion.cooks_distance}
    return {k: np.where(np.isfinite(both["distance"]), x, np.nan) for k, x in both.items()}
