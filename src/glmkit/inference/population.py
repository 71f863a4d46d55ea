"""The rows that an effect is averaged over: all of a fit's, or those of one subgroup."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers, Mask
from glmkit.execution.base import Partitioned, Sums
from glmkit.inference.changed_rows import ChangedRows
from glmkit.inference.conditions import Condition
from glmkit.inference.scores import row_scores
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part
from glmkit.solver.model_matrix import predictors_of
from glmkit.sources.base import collect
from glmkit.sources.memory import Memory


@dataclass(frozen=True, eq=False)
class Subgroups:
    """A division of some rows by the values of some columns."""

    index: pd.Index  # with a level for each column
    codes: Partitioned[Integers]  # each row's place in it

    @property
    def labels(self) -> list[Condition]:
        return self.index.to_frame().to_dict("records")  # type: ignore[return-value]


@dataclass(frozen=True, eq=False)
class Population:
    estimate: Estimate
    model_frame: ModelFrame
    rows: Partitioned[ChangedRows]
    kept: Partitioned[Mask]  # which of each part's rows those are
    occupied: list[bool]  # the parts that have any

    @classmethod
    def each(
        cls,
        estimate: Estimate,
        model_frame: ModelFrame,
        inputs: list[str],
        random: str,
        by: Subgroups | None,
    ) -> Iterator[tuple[Condition, Population]]:
        """Yield the subgroups, or else all the rows as one."""
        parts, labels = model_frame.parts, by.labels if by else [{}]
        codes = by.codes if by else parts.map(lambda part: np.zeros(len(part), np.intp))

        def sizes(part: Part, codes: Integers) -> Floats:
            weights = estimate.weights.in_effects(part.rows)
            return np.bincount(codes, weights, len(labels)).astype(float)

        totals = np.array(parts.zip(codes, sizes).collect(lambda sums: sums))
        for k in np.flatnonzero(totals.any(axis=0)):
            kept = codes.map(partial(np.equal, k))
            members = parts.zip(kept, Part.take) if by else parts
            total, occupied = totals[:, k].sum(), (totals[:, k] > 0).tolist()
            rows = members.map(partial(ChangedRows.of, estimate, inputs, total, random)).cached()
            yield labels[k], cls(estimate, model_frame, rows, kept, occupied)

    def map(self, change: Callable[[ChangedRows], ChangedRows]) -> Population:
        return replace(self, rows=self.rows.map(change).cached())

    def sum(self, function: Callable[[ChangedRows], Sums]) -> Sums:
        return self.rows.where(self.occupied).sum(function)

    def variance(
        self, each: Callable[[ChangedRows], Floats], average: Floats, gradient: Floats
    ) -> Floats:
        """Return the `sampling_variance` of an average, whose value in each row `each` gives."""

        def own_parts(rows: ChangedRows, kept: Mask) -> Floats:
            direct = np.zeros((len(average), len(kept)))
            if kept.any():
                direct[:, kept] = (each(rows) - average[:, None]) * rows.share
            return direct

        direct = self.rows.zip(self.kept, own_parts)
        return sampling_variance(self.estimate, self.model_frame, direct, gradient)


def sampling_variance(
    estimate: Estimate, model_frame: ModelFrame, own_parts: Partitioned[Floats], gradient: Floats
) -> Floats:
    """Return what to add to the variances of some sums, since a survey's rows are a sample.

    A row moves a sum in two ways: by its own part, and through the coefficients (Graubard and
    Korn, 1999). The delta method counts only the second. This is the variance of the first, and
    twice its covariance with the second. A mixed fit has no score for a single row, and gets the
    variance alone.
    """
    assert estimate.survey is not None
    bread = estimate.solution.covariance.along(gradient)
    solved = bread.factor @ (gradient @ bread.factor).T + bread.levels_times(gradient.T)
    directions = [estimate.predictors.raw_coefficients(b) for b in solved.T]

    def influences(part: Part, direct: Floats) -> tuple[Part, Floats]:
        if estimate.random:
            return part, np.vstack([direct, 0 * direct])
        source, scores = Memory(part.raw, part.rows), row_scores(estimate, part)
        moves = collect(source, lambda block: [predictors_of(block.raw, b) for b in directions])
        return part, np.vstack([direct, (np.concatenate(moves, axis=-1) * scores).sum(axis=1)])

    variance = estimate.survey.variance_of_sum(model_frame.parts.zip(own_parts, influences))
    return variance.diagonal()[: len(gradient)] + 2 * variance.diagonal(len(gradient))
