"""The rows that a plot of the terms shows, with their working residuals."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from pandas.util import hash_array

from glmkit.arrays import Floats, Integers
from glmkit.design.columns import Numbers
from glmkit.design.evaluate import Evaluator
from glmkit.design.factors import categorical
from glmkit.diagnostics import plot_sample
from glmkit.diagnostics.fitted import Fitted
from glmkit.inference.term_grid import Axis
from glmkit.inference.term_parts import TermPart
from glmkit.model.estimate import Estimate
from glmkit.model.exposure import row_exposure
from glmkit.model.frame import ModelFrame, Part


@dataclass(frozen=True, eq=False)
class TermSample:
    estimate: Estimate
    part: Part
    total: int  # of the fit's rows, of which these may be only some

    @classmethod
    def of(cls, estimate: Estimate, model_frame: ModelFrame) -> TermSample:
        """Take all the rows, or of very many the same ones wherever they lie."""
        if (rate := plot_sample.SAMPLE_ROWS / len(model_frame)) >= 1:
            return cls(estimate, model_frame.gathered(), len(model_frame))
        part = Part.joined(model_frame.parts.collect(partial(_sampled, rate)))
        return cls(estimate, part, len(model_frame))

    @cached_property
    def rows(self) -> Evaluator:
        return Evaluator(self.part.data, self.estimate.state)

    @cached_property
    def exposure(self) -> Floats:
        return row_exposure(self.estimate.spec, self.estimate.state, self.part)

    @cached_property
    def is_coarse(self) -> bool:
        """Whether so many responses are alike that single residuals would only draw their curve."""
        family = self.estimate.family
        y = family.values(self.part.rows.y)
        if family.response in ("classes", "ordered"):
            return True
        return bool(y.ndim == 1 and np.unique(y, return_counts=True)[1].max() > len(y) / 4 > 1)

    def residuals(self, k: int) -> tuple[Floats, Floats]:
        """Return a predictor's working residuals, and their information, which may be zero."""
        score, information = self._derivatives
        residuals, weights = score[k] / information[k, k], information[k, k]
        known = np.isfinite(residuals) & (weights > 0) & (weights < np.inf)
        return np.where(known, residuals, 0), np.where(
            known, weights * self.part.rows.frequencies, 0
        )

    def on(self, term: TermPart, axis: Axis) -> Floats | None:
        """Return each row's value on an axis of numbers, or the number of its level."""
        source = axis.source
        if factor := term.design.factors.get(source.text):
            return factor.find(categorical(self.rows.value(source)).labels).astype(float)
        if axis.x is None and len(axis.labels) == 1:  # a unit of a number, which no row has
            return None
        if source.is_column and isinstance(column := self.part.data.named[source.text], Numbers):
            return column.values  # with any gaps that the formula fills
        return self.rows.numbers(source, "predictor").values

    def some(self, rows: Integers, most: int) -> Integers:
        """Return at most so many of these rows, the same ones each time."""
        return rows if len(rows) <= most else np.sort(rows[np.argsort(hash_array(rows))[:most]])

    @cached_property
    def _derivatives(self) -> tuple[Floats, Floats]:
        return Fitted.of(self.estimate, self.part).derivatives()


def _sampled(rate: float, part: Part) -> Part:
    return part.take(hash_array(part.start + np.arange(len(part))) < rate * 2.0**64)
