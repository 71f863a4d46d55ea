"""Move the encoded rows of a curve from one of its tangent planes to another."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Floats, Integers, unit_scale
from glmkit.design.curve import Curve
from glmkit.design.evaluate import Evaluator, State
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.predictors import LinearPredictors
from glmkit.sources.base import plus_offsets


@dataclass(frozen=True, eq=False)
class Tangent:
    """A curve's tangent plane, as the predictors and the state that encode rows on it."""

    curve: Curve
    predictors: LinearPredictors
    state: State

    @classmethod
    def of(cls, estimate: Estimate) -> Tangent:
        assert estimate.spec.curve is not None
        return cls(estimate.spec.curve, estimate.predictors, estimate.state)

    @property
    def point(self) -> Floats:
        theta = self.curve.point(self.state)
        assert theta is not None
        return theta

    @property
    def columns(self) -> Integers:
        """The places of the parameters among the coefficients."""
        owners = self.predictors.designs["mean"].owners
        return owners.index((self.curve.terms[0],)) + np.arange(len(self.curve.starts))

    def parameters(self, coefficients: Floats) -> Floats:
        """Return the parameters, given all the coefficients in working units."""
        return (
            coefficients[self.columns].T * self.predictors.designs["mean"].scale[self.columns]
        ).T

    def at(self, theta: Floats, sizes: Floats | None = None) -> Tangent:
        """Return the plane at another point. The `sizes` of its columns set new working units."""
        predictors = self.predictors
        if sizes is not None:
            scale = predictors.designs["mean"].scale.copy()
            scale[self.columns] = unit_scale(sizes)
            design = replace(predictors.designs["mean"], scale=scale)
            predictors = replace(predictors, designs=predictors.designs | {"mean": design})
        return Tangent(self.curve, predictors, self.state | self.curve.state_at(theta))

    def other_offsets(self, part: Part) -> Floats:
        """Return the offsets of rows on this plane, without the plane's own."""
        assert part.rows.offset is not None
        if self.curve.point(self.state) is None:
            return part.rows.offset
        plane = Evaluator(part.data, self.state).plane(self.curve)
        return plus_offsets(part.rows.offset, -plane.offset[None])

    def part(self, part: Part, before: Tangent) -> Part:
        """Return on this plane some rows that are on another."""
        plane = Evaluator(part.data, self.state).plane(self.curve)
        others, offset = before.other_offsets(part), plane.offset[None]
        offset = plus_offsets(others, offset) if others[1:].size or others.any() else offset
        numeric, scale = list(part.raw.numeric), part.raw.scale.copy()
        coding = self.predictors.codings["mean"].tocsc()
        places = coding.indices[coding.indptr[self.columns]] - 1
        scale[places] = self.predictors.designs["mean"].scale[self.columns]
        for place, column in zip(places, plane.jacobian, strict=True):
            numeric[place] = column
        raw = replace(part.raw, numeric=numeric, scale=scale)
        return replace(part, raw=raw, rows=replace(part.rows, offset=offset))

    def frame(self, model_frame: ModelFrame, before: Tangent, keep: bool = True) -> ModelFrame:
        """Return on this plane all the rows of a fit, written out if they are to be kept."""
        parts = model_frame.parts.map(lambda part: self.part(part, before)).cached()
        encoded = parts.map(lambda part: (part.raw, part.rows))
        if not keep:
            return replace(model_frame, parts=parts, encoded=encoded)
        encoded = encoded.persist()
        parts = model_frame.parts.zip(encoded, lambda p, new: replace(p, raw=new[0], rows=new[1]))
        return replace(model_frame, parts=parts.cached(), encoded=encoded)


def part_for(after: Estimate, part: Part, before: Estimate) -> Part:
    """Return one fit's rows as a refit sees them, which differs only if they have a curve."""
    return Tangent.of(after).part(part, Tangent.of(before)) if after.spec.curve else part


def frame_for(after: Estimate, model_frame: ModelFrame, before: Estimate) -> ModelFrame:
    """Do as `part_for`, for all the rows."""
    if not after.spec.curve:
        return model_frame
    return Tangent.of(after).frame(model_frame, Tangent.of(before))


def without_curve(estimate: Estimate, model_frame: ModelFrame) -> ModelFrame:
    """Return the rows with only the offsets that the user gave."""
    if not estimate.spec.curve:
        return model_frame
    tangent = Tangent.of(estimate)
    encoded = model_frame.parts.map(
        lambda part: (part.raw, replace(part.rows, offset=tangent.other_offsets(part)))
    )
    return replace(model_frame, encoded=encoded.cached())
