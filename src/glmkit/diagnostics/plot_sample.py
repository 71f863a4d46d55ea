"""The rows that plots show: all those in memory, or else a seeded sample and the extreme ones."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.diagnostics import residuals
from glmkit.diagnostics.fitted import Fitted
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.hat_matrix import MixedHat
from glmkit.diagnostics.influence import Deletion
from glmkit.diagnostics.runs import TopRows, row_uniforms, summed
from glmkit.execution.base import Sums
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part

SAMPLE_ROWS = 100_000
EXTREMES = 200  # of each kind


@dataclass(frozen=True, eq=False)
class ExtremeRows:
    count: float  # of all the residuals
    residuals: tuple[
        TopRows, TopRows
    ]  # the lowest and the highest, with each variable's value by number
    influential: tuple[TopRows, ...]

    def tail(self, side: int) -> tuple[Floats, Integers]:
        """Return the residuals on one side, farthest first, and their ranks from that end."""
        table = self.residuals[side > 0].table
        return table["z"].to_numpy(), table["copies"].cumsum().to_numpy()


class ResidualPoints(NamedTuple):
    rows: Integers
    z: Floats
    mean: Floats


@dataclass(frozen=True, eq=False)
class Influences:
    """The function that gives some rows' leverages and Cook's distances in a fit."""

    estimate: Estimate
    hat: MixedHat | None

    def __call__(self, cases: FittedRows) -> dict[str, Floats]:
        """Return both by name. They are NaN for a row that has no distance."""
        fitted = cases.fitted
        if self.hat:  # the cases may be at drawn effects, and influence is at the modes
            fitted = Fitted.of(self.estimate, cases.part).take(cases.positions)
        deletion = Deletion(self.estimate, cases.raw, fitted, None, self.hat, cases.survey_weights)
        both = {"leverage": deletion.leverage, "distance": deletion.cooks_distance}
        return {k: np.where(np.isfinite(both["distance"]), x, np.nan) for k, x in both.items()}


def plotted_rows(
    estimate: Estimate, model_frame: ModelFrame, influences: Influences, rng: np.random.Generator
) -> tuple[FittedRows, ExtremeRows | None]:
    if model_frame.parts.in_memory or len(model_frame) <= SAMPLE_ROWS:
        return FittedRows.of(estimate, model_frame.gathered()), None
    rate, seed = SAMPLE_ROWS / len(model_frame), int(rng.integers(1 << 62))
    if not (
        found := summed(
            estimate, model_frame.parts, partial(_sample_run, influences, rate, seed, rng)
        )
    ):
        one_row = model_frame.parts.first(lambda part: part.take(slice(1)))
        return FittedRows.of(estimate, one_row), None
    rows, count, lowest, highest, *influential = found
    extreme = ExtremeRows(count, (lowest, highest), tuple(influential))
    return FittedRows.of(estimate, Part.joined(rows)), extreme


def _sample_run(
    influences: Influences, rate: float, seed: int, rng: np.random.Generator, cases: FittedRows
) -> Sums:
    rows, z, mean = residual_points(cases, deepcopy(rng), cases.part.start)

    def more(kept: Integers) -> dict[Any, Any]:
        values = {j: x.values[rows[kept]] for j, x in enumerate(cases.variables)}
        return {**values, "z": z[kept], "mean": mean[kept], "copies": cases.count[rows[kept]]}

    tops = [TopRows.of(cases, -side * z, EXTREMES, more, rows) for side in (-1, 1)]
    if cases.estimate.covariance.available:
        both = influences(cases)
        tops += [
            TopRows.of(cases, -key, EXTREMES, lambda kept: {k: x[kept] for k, x in both.items()})
            for key in both.values()
        ]
    sample = cases.part.take(cases.positions[row_uniforms(cases, seed) < rate])
    return [sample], cases.count[rows].sum(), *tops


def has_distribution(estimate: Estimate) -> bool:
    return estimate.weights.have_distribution and not estimate.family.quasi


def residual_points(cases: FittedRows, rng: np.random.Generator, start: int) -> ResidualPoints:
    """Return the finite residuals of all the components together."""
    if has_distribution(cases.estimate):
        cases = cases.at(cases.estimate.distribution_dispersion)
    fitted, family, parts = cases.fitted, cases.fitted.family, cases.fitted.components()
    if has_distribution(cases.estimate):
        z = np.array([residuals.quantile(part, residuals.stream(rng, start)) for part in parts])
    else:
        z = np.array([np.atleast_2d(p.pearson / np.sqrt(p.phi))[-1] for p in parts])
    mean = np.array([p.eta[0] if family.response == "ordered" else p.mean for p in parts])
    finite = np.isfinite(z) & np.isfinite(mean)
    if family.response == "classes":
        finite &= ~fitted.settled
    return ResidualPoints(np.nonzero(finite)[1], z[finite], mean[finite])
