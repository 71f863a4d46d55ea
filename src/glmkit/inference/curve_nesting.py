"""Find where a curve reproduces a smaller model, which is then nested in it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glmkit.families.registry import resolve
from glmkit.inference.criterion import Fitted
from glmkit.model.curve_start import CurveStart
from glmkit.model.prediction import PredictOptions, on_raw
from glmkit.model.tangent import Tangent


@np.errstate(all="ignore")
def touching(smaller: Fitted, larger: Fitted) -> Fitted:
    """Return the large fit on its tangent plane where it comes nearest to the small one.

    If the small model is nested, its own plane lies within that one. A linear fit has one plane.
    """
    (small, small_rows), (large, model_frame) = smaller, larger
    if not large.spec.curve:
        return larger
    if small.spec.curve:  # at the very point where its plane touches
        tangent, b = Tangent.of(small), small.solution.coefficients.copy()
        scale = small.predictors.designs["mean"].scale
        b[tangent.columns] = tangent.point / scale[tangent.columns]
        small = replace(small, solution=replace(small.solution, coefficients=b))
    before, fixed = Tangent.of(large), PredictOptions(random="zero")
    targets = small_rows.beside(
        model_frame,
        lambda ours, theirs: replace(
            theirs,
            rows=replace(theirs.rows, y=on_raw(small, ours.raw, ours.rows.offset, fixed).eta[0]),
        ),
    )
    family, rows = resolve("gaussian", None), replace(model_frame, parts=targets.cached())
    start = before.parameters(large.solution.coefficients)
    tangent = before.at(CurveStart(before, family, rows).best(start, large.spec.bounds))
    return replace(large, state=tangent.state), tangent.frame(model_frame, before)
