"""Find a curve's parameters under a family of one predictor, on ever more of the rows.

For a plain model that is the estimate. For any other it is where the tangent fits start.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.evaluate import Evaluator
from glmkit.errors import InputError, shown
from glmkit.execution.base import Partitioned
from glmkit.families.base import Family
from glmkit.families.registry import resolve
from glmkit.model.constraints import Bounds
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.tangent import Tangent
from glmkit.solver.curve_rows import CurveRows, points_at
from glmkit.solver.curve_search import FINE, ROUGH, CurveSearch, distinct
from glmkit.solver.marquardt import Marquardt

SAMPLE_ROWS = 1 << 14
_STRIDE = 7
_SEARCH_ROWS = 500  # at the least
_CLOSE = 1e-4  # the gain at which one more step on many rows all but ends the descent
_MOST_COLUMNS = 60  # of the terms beside the curve, past which a constant stands for them


@dataclass(frozen=True, eq=False)
class CurveStart:
    tangent: Tangent  # on which the rows are
    family: Family
    model_frame: ModelFrame

    @cached_property
    def sample(self) -> Part:
        """Some of the rows at random, in memory, or all if they are few."""
        if (count := len(self.model_frame)) <= 2 * SAMPLE_ROWS:
            return self.model_frame.gathered()
        chosen = np.sort(np.random.default_rng(0).integers(count, size=SAMPLE_ROWS))
        ends = np.cumsum(self.model_frame.lengths)
        each = np.split(chosen, chosen.searchsorted(ends[:-1]))
        local = [
            rows - end + n
            for rows, end, n in zip(each, ends, self.model_frame.lengths, strict=True)
        ]
        parts = self.model_frame.parts.beside(local, Part.take)
        return Part.joined(parts.collect(lambda part: part))

    @cached_property
    def rows(self) -> CurveRows:
        """The sample, with any terms beside the curve as further linear columns."""
        predictors, part = self.tangent.predictors, self.sample
        others = np.setdiff1d(np.arange(predictors.parts[0].stop), self.tangent.columns)
        columns = np.ones((min(len(others), 1), len(part)))
        if 0 < len(others) <= _MOST_COLUMNS:
            columns = (part.raw.sparse() @ predictors.codings["mean"][:, others]).toarray().T
        rows = replace(self._reader(part), columns=columns)
        if self.family.intercept_in_cuts:  # the classes above the middle one
            y = rows.y > min(np.median(rows.y), rows.y.max() - 1)
            return replace(rows, y=y.astype(float))
        return rows

    @property
    def is_exact(self) -> bool:
        """Whether the model has nothing that the search leaves out."""
        predictors = self.tangent.predictors
        return self._pilot == self.family and not (len(self.rows.columns) or predictors.random)

    @property
    def _reader(self) -> Callable[[Part], CurveRows]:
        return partial(_rows_of, self.tangent, self.family, self._pilot)

    @cached_property
    def _pilot(self) -> Family:
        pilot = self.family.pilot or resolve("binomial", self.family.link)
        if pilot.profiled and pilot.constant and np.isnan(pilot.constant.value):
            pilot = pilot.with_constant(1.5)  # a middling theta or power, until it is estimated
        return pilot

    def _search(self, start: Floats, bounds: Bounds) -> CurveSearch:
        names = [*self.tangent.curve.names, *[""] * len(self.rows.columns)]
        low, high = np.array([bounds.get(name, (None, None)) for name in names], float).T
        start = np.append(start, np.full(len(self.rows.columns), np.nan))
        return CurveSearch(self.rows, start, np.fmax(low, -np.inf), np.fmin(high, np.inf))

    @np.errstate(all="ignore")
    def best(self, start: Floats, bounds: Bounds) -> Floats:
        """Return the best parameters, given any starting values."""
        search = whole = self._search(start, bounds)
        if len(self.rows) > 2 * (count := max(_SEARCH_ROWS, 25 * len(whole.start))):
            search = replace(whole, rows=_some(self.rows, count))
        found = ends = search.minima()
        if search is not whole:
            # A valley that a few rows rank second may be the best for all of them.
            rivals = distinct(found.take(found.loss <= 1.1 * found.loss[0]), 3)
            found = whole.continued(rivals.theta)
            if not whole.settled(found)[0]:
                again = replace(whole, rows=_some(self.rows, 8 * count)).minima()
                found = found.joined(whole.continued(again.theta[:1])).best(1)
        if not found.loss[0] < np.inf:
            raise self._impossible()
        ties = ends.theta[1:][ends.loss[1:] <= (1 + 1e-6) * ends.loss[0] + search.method.rounding]
        return self._finished(whole, search.labelled(found.theta[0], ties)[None], _CLOSE)[0]

    def nearby(self, start: Floats, bounds: Bounds) -> tuple[Floats, float]:
        """Return the minimum to which a start leads, and the loss there if this `is_exact`."""
        search = self._search(start, bounds)
        found = search.method.descend(search.solved(search.start[None]), ROUGH, 100)
        return self._finished(search, found.theta, ROUGH)

    def _finished(
        self, search: CurveSearch, theta: Floats, tolerance: float
    ) -> tuple[Floats, float]:
        """Return the minimum near a point, to full accuracy, on all the rows if that is of use."""
        method, count = search.method, len(self.tangent.curve.starts)
        if len(self.sample) == len(self.model_frame) or not self.is_exact:
            end = method.descend(method.at(theta), FINE, 300, 1e-9)
            return end.theta[0, :count], float(end.loss[0])
        if len(self.model_frame) > 4 * _STRIDE * SAMPLE_ROWS and tolerance > ROUGH:
            some = self.model_frame.parts.map(
                lambda part: part.take(slice(-part.start % _STRIDE, None, _STRIDE))
            )
            rough = self._on(some, method).at(theta)  # a step on these saves one on all the rows
            theta = np.clip(
                theta + method.step(rough) * (method.gain(rough) < 0.01), search.low, search.high
            )
        method = self._on(self.model_frame.parts, method)
        end = method.descend(method.at(theta), tolerance, 50, 0.0, project=False)
        # The last step needs no pass to confirm it, since the tangent fit is that pass.
        step = method.step(end)[0] * (method.gain(end)[0] <= tolerance)
        loss = end.loss[0] - step @ end.score[0] / 2
        return np.clip(end.theta[0] + step, search.low, search.high), float(loss)

    def _on(self, parts: Partitioned[Part], method: Marquardt) -> Marquardt:
        rows = parts.map(self._reader).cached()
        return replace(method, at=partial(points_at, lambda at: rows.sum(lambda x: x.sums(at))))

    def _impossible(self) -> InputError:
        family = self.family
        return InputError(
            f"No values were found at which the curve {shown(self.tangent.curve.text)} gives every "
            f"row a mean that the {family.name} family allows with the {family.link.name} link. "
            "Look for rows where it is undefined, or give starting values in parameters."
        )


def _rows_of(tangent: Tangent, family: Family, pilot: Family, part: Part) -> CurveRows:
    rows, leaves = part.rows, Evaluator(part.data, tangent.state).leaves(tangent.curve)
    weight = replace(rows, prior_weight=rows.given_weights).weight()
    if family != pilot and not (informs := family.informs(rows.y)[0]).all():  # as in a hurdle
        weight = informs * (1.0 if weight is None else weight)
    offset = tangent.other_offsets(part)[0]
    none = np.empty((0, len(part)))
    return CurveRows(
        tangent.curve,
        pilot,
        family.values(rows.y),
        leaves,
        none,
        weight,
        offset if offset.any() else None,
    )


def _some(rows: CurveRows, count: int) -> CurveRows:
    return rows.take(np.random.default_rng(0).choice(len(rows), min(count, len(rows)), False))
