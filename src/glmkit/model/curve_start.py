"""Find a curve's parameters under a family of one predictor, on ever more of the rows.

For a plain model that is the estimate. For any other it is where the tangent fits start.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.design.evaluate import Evaluator
from glmkit.errors import InputError, shown
from glmkit.families.base import Family
from glmkit.families.registry import resolve
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.tangent import Tangent
from glmkit.solver.curve_rows import CurveRows, points_at
from glmkit.solver.curve_search import FINE, ROUGH, CurveSearch, distinct, marquardt_on

SAMPLE_ROWS = 1 << 14
_SEARCH_ROWS = 500  # at the least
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

    def search(self, start: Floats, low: Floats, high: Floats, anew: bool = True) -> CurveSearch:
        """Return a search on a few rows of the sample, or if not `anew` on all of them."""
        rows, more = self.rows, len(self.rows.columns)
        if anew and len(rows) > 2 * (count := max(_SEARCH_ROWS, 25 * len(rows.linear))):
            rows = rows.take(_some(len(rows), count))
        padded = (
            np.append(x, [fill] * more)
            for x, fill in ((start, np.nan), (low, -np.inf), (high, np.inf))
        )
        return CurveSearch(rows, *padded)

    @np.errstate(all="ignore")
    def best(self, start: Floats, low: Floats, high: Floats) -> Floats:
        """Return the parameters, given any starting values and bounds."""
        search, whole = self.search(start, low, high), self.search(start, low, high, anew=False)
        found = ends = search.minima()
        if len(search.rows) < len(self.rows):
            # A valley that a few rows rank second may be the best for all of them.
            rivals = distinct(found.take(found.loss <= 1.1 * found.loss[0]), 3)
            found = whole.method.descend(whole.method.at(rivals.theta), ROUGH, 50, 1e-6).best(1)
            if not whole.settled(found)[0]:
                again = replace(
                    search, rows=self.rows.take(_some(len(self.rows), 8 * _SEARCH_ROWS))
                )
                points = whole.method.at(again.minima().theta[:1])
                found = found.joined(whole.method.descend(points, ROUGH, 50, 1e-6)).best(1)
        if not found.loss[0] < np.inf:
            raise self._impossible()
        ties = ends.theta[1:][ends.loss[1:] <= (1 + 1e-6) * ends.loss[0] + search.method.rounding]
        theta = search.labelled(found.theta[0], ties)[None]
        method = whole.method
        if len(self.sample) == len(self.model_frame):
            theta = method.descend(method.at(theta), FINE, 300, 1e-9).theta
        elif self.is_exact:
            theta = self._on_all_rows(theta, low, high)
        return np.asarray(theta[0, : len(start)])

    def _on_all_rows(self, theta: Floats, low: Floats, high: Floats) -> Floats:
        parts = self.model_frame.parts.map(self._reader).cached()
        method = replace(
            marquardt_on(self.rows, low, high),
            at=partial(points_at, lambda theta: parts.sum(lambda rows: rows.sums(theta))),
        )
        # The last step needs no pass to confirm it, since the tangent fit is that pass.
        end = method.descend(method.at(theta), 1e-8, 50, 0.0, project=False)
        close = method.gain(end)[:, None] <= 1e-8
        return np.clip(end.theta + np.where(close, method.step(end), 0), low, high)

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


def _some(count: int, wanted: int) -> Integers:
    return np.random.default_rng(0).choice(count, min(wanted, count), replace=False)
