"""Average marginal effects: what each column of the data does to the mean, over the rows.

The formula is evaluated afresh on changed data, so an effect passes through every interaction,
spline and transform. The weights stay as they were, and so does an offset unless it is made from
that column.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats, Mask, runs
from glmkit.design import limits
from glmkit.design.columns import Column, Columns, Numbers
from glmkit.design.evaluate import Evaluator
from glmkit.design.matrix import RawMatrix
from glmkit.errors import InputError
from glmkit.execution.base import Partitioned, Sums
from glmkit.inference import grid, wald
from glmkit.inference.intervals import slopes_in_eta
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.observations import offset
from glmkit.model.prediction import PredictOptions, on_raw
from glmkit.sources.base import Rows
from glmkit.sources.memory import Memory
from glmkit.threads import single_blas_thread

# An average over rows: its C values, their gradients (K, C, width of R), and that of R itself,
# which is taken over the rows where each predictor is finite.
Average: TypeAlias = tuple[Floats, Floats, Floats]

_CHUNK_VALUES = 1 << 24
_JUMP = 1e-2  # in R, whose columns are about 1 in size; so large a change is a step and no slope


def jacobian(estimate: Estimate, eta: Floats, prior_weight: Floats | None = None) -> Floats:
    """Return the slope of each component of the mean in each predictor, as (K, C, rows)."""
    mean = partial(estimate.mean, prior_weight=prior_weight)
    slopes = slopes_in_eta(mean, eta, 1e-5 * _reach(estimate, eta))
    return slopes.reshape(len(eta), -1, eta.shape[1])


def smearing_error(estimate: Estimate) -> float:
    """Return the relative error of a log's smearing factor, which all differences share."""
    transform = estimate.transform
    if not transform or transform.power or not estimate.family.free_dispersion:
        return 0.0
    errors = estimate.errors(estimate.family.link(np.ones((1, 1))), None)
    mean = transform.mean(errors, smeared=True) - transform.curve.low
    return float(np.sqrt(transform.smearing_variance(errors, estimate.nobs))[0] / mean[0])


def _reach(estimate: Estimate, eta: Floats) -> Floats:
    """Return how far each predictor can move before the mean's curvature matters."""
    reach = np.where(np.abs(eta) < 1e300, 1 + np.abs(eta) / 30, 1)
    reach[0] = np.where(np.isfinite(eta[0]), estimate.solution.unit + np.abs(eta[0]) / 30, 1)
    if estimate.family.has_edge:
        reach[0] = np.fmin(reach[0], estimate.family.clearance(eta[0]))
    return reach


@dataclass(frozen=True, eq=False)
class Effects:
    table: pd.DataFrame
    slopeless: list[str]  # numbers that enter by steps, or stop short where they are
    inestimable: list[str]  # the effects that the data do not determine


@np.errstate(all="ignore")
@single_blas_thread()
def effects(
    estimate: Estimate, model_frame: ModelFrame, names: Sequence[str], level: float
) -> Effects:
    """Find a slope for each number, and each level's difference from the reference."""
    known, found, slopeless = grid.inputs(estimate, model_frame), {}, []
    # Each level takes a pass over the rows.
    inputs = {name for term in estimate.predictors.shown_terms for name in term.inputs}
    usual = [k for k in known if k in inputs and len(known[k].names) <= limits.COEFFICIENTS]
    (total,) = model_frame.pieces.sum(
        lambda encoded: (estimate.weights.in_effects(encoded[1]).sum(),)
    )
    rows = model_frame.parts.map(partial(_Rows.of, estimate, list(known), total)).cached()
    for name in dict.fromkeys(grid.named(estimate, known, name) for name in names) or usual:
        column = known[name]
        if column.is_factor or column.names == [0, 1]:
            for label, difference in _differences(rows, name, column):
                found[label] = _judged(estimate, difference, has_limit=True)
        else:
            found[name] = _judged(estimate, slope := _slope(rows, name, column), has_limit=False)
            if slope is None:
                slopeless.append(name)
    classes = estimate.family.classes
    both = np.reshape(list(found.values()), (-1, 2, len(classes) or 1))
    table = wald.z_table(estimate, both[:, 0].ravel(), both[:, 1].ravel(), level)
    index = (
        pd.MultiIndex.from_product([list(found), classes], names=[None, "class"])
        if classes
        else pd.Index(list(found))
    )
    unknown = [k for k, (value, _) in found.items() if np.isnan(value).any() and k not in slopeless]
    return Effects(table.set_axis(index), slopeless, unknown)


def _differences(
    rows: Partitioned[_Rows], name: str, column: grid.Input
) -> Iterator[tuple[str, Average | None]]:
    """Yield each level's difference, named as under treatment coding."""
    levels, factor = column.levels, column.factor
    assert levels is not None

    def at(k: int) -> Sums | None:
        try:
            return rows.sum(lambda part: part.with_level(name, levels, k))
        except _Undefined:
            return None

    base = int(factor.coding(reduced=True).row_of_level.argmin()) if factor else 0
    reference, plain = at(base), not factor and column.names == [0, 1]
    for k, level in enumerate(factor.levels.tolist() if factor else column.names):
        if k != base:
            label = name if plain else f"{factor.name if factor else name}[T.{level}]"
            if reference is None or (moved := at(k)) is None:
                yield label, None
            else:
                value, gradients, change = map(np.subtract, moved, reference)
                yield label, (value, gradients, change)


def _slope(rows: Partitioned[_Rows], name: str, column: grid.Input) -> Average | None:
    if not column.spread > 0:
        return None
    try:
        value, gradients, change = rows.sum(lambda part: part.slope(name, column))
    except _Undefined:
        return None
    return (value, gradients, change) if gradients.any() or change.any() else None


class _Undefined(Exception):
    """The formula has no value on the changed rows, as for sqrt(x) just below 0."""


def _judged(estimate: Estimate, average: Average | None, has_limit: bool) -> Floats:
    """Return the effect and its standard error, each NaN where the data do not determine it."""
    predictors = estimate.predictors
    unknown = np.full(len(estimate.family.classes) or 1, np.nan)
    if average is None:
        return np.array([unknown, unknown])
    value, gradients, change = average
    roles = np.eye(len(predictors.roles))
    if not (smooth := np.isfinite(gradients).all()):  # as on the boundary; R still shows aliasing
        gradients = np.broadcast_to(change[:, None], gradients.shape)
    gradient = sparse.csr_array(
        sum(
            predictors.functionals(sparse.csr_array(g), k)
            for g, k in zip(gradients, roles, strict=True)
        )
    ).toarray()
    # What is left of rows at their limits is not an exact zero.
    gradient[np.abs(gradient) < 1e-14 * np.abs(gradient).max(initial=0)] = 0
    if wald.is_aliased(estimate, gradient):
        return np.array([unknown, unknown])
    if estimate.solution.separation:
        # The mean may not depend on a dispersion, whose limits are then of no account.
        moved = [
            predictors.functionals(sparse.csr_array(each[None]), k).toarray()
            for each, k, g, role in zip(change, roles, gradients, predictors.roles, strict=True)
            if has_limit and (role.formula != "dispersion" or g.any())
        ]
        if not gradient.any() or wald.is_infinite(estimate, np.vstack([gradient, *moved])):
            # A difference has its limit, but no error.
            return np.array([value if has_limit else unknown, unknown])
    se = wald.standard_errors(estimate, gradient) if smooth else unknown
    return np.array([value, np.hypot(se, value * smearing_error(estimate))])


@dataclass(frozen=True, eq=False)
class _Rows:
    estimate: Estimate
    data: Columns
    raw: RawMatrix
    share: Floats  # of each row in an average
    offsets: Floats
    prior_weight: Floats  # on which the mean of a transformed response depends

    @classmethod
    def of(cls, estimate: Estimate, names: list[str], total: float, part: Part) -> _Rows:
        rows, ones = part.rows, np.ones(len(part))
        names = [*names, *(name for e in estimate.spec.all_offsets for name in e.columns)]
        data = Columns({name: part.data.named[name] for name in names}, part.index)
        offsets = 0 * ones[None] if rows.offset is None else rows.offset
        prior_weight = ones if rows.given_weights is None else rows.given_weights
        family = estimate.family
        if family.link.name == "identity" and not estimate.transform:
            estimate = estimate.unaliased()  # what is open in two such means may cancel
        return cls(
            estimate,
            data,
            part.raw,
            estimate.weights.in_effects(rows) / total,
            offsets,
            prior_weight,
        )

    def with_level(self, name: str, levels: Column, k: int) -> Average:
        """Return the mean response if every row had this level."""
        raw, offsets = self._encoded(name, levels.take(np.full(len(self.raw), k)))
        eta, parts = on_raw(self.estimate, raw, offsets, PredictOptions()).eta, []
        for run in self._runs():
            some, w, prior_weight = raw.take(run), self.share[run], self.prior_weight[run]
            mean = np.atleast_2d(self.estimate.mean(eta[:, run], prior_weight))
            slopes = jacobian(self.estimate, eta[:, run], prior_weight)
            parts.append((mean @ w, _dots(some, slopes * w), _dots(some, self._finite[:, run] * w)))
        return _total(parts)

    def slope(self, name: str, given: grid.Input) -> Average:
        """Return the average slope, by the chain rule through R and eta."""
        column, estimate = self.data.named[name], self.estimate
        assert isinstance(column, Numbers)
        x = column.values
        h = 1e-5 * np.minimum(given.spread, np.where(x == 0, min(1, given.least), np.abs(x)))
        h = np.maximum(h, 1e-12 * np.abs(x))
        (above, upper), (below, lower) = (
            self._encoded(name, Numbers.of(x + s * h)) for s in (1, -1)
        )
        b = np.array(estimate.predictors.raw_coefficients(estimate.solution.coefficients))
        parts = []
        width = (x + h) - (x - h)
        offset_slope = np.where(np.abs(upper - lower) > _JUMP, 0, upper - lower) / width
        for run in self._runs():
            change = above.take(run).minus(below.take(run))
            w, eta = self.share[run], self._fitted_eta[:, run]
            change.data[np.abs(change.data) > _JUMP] = 0
            change = sparse.diags_array(1 / width[run]) @ change
            slopes_at = partial(jacobian, estimate, prior_weight=self.prior_weight[run])
            speed, slopes = (change @ b.T).T, slopes_at(eta)
            speed[: len(offset_slope)] += offset_slope[:, run]
            t = 1e-4 / np.maximum(np.abs(speed / _reach(estimate, eta)).max(axis=0), 1e-300)
            curvature = (slopes_at(eta + t * speed) - slopes_at(eta - t * speed)) / (2 * t)
            gradients = np.array([s * w @ change for s in slopes]) + _dots(
                self.raw.take(run), curvature * w
            )
            value = np.einsum("kcn,kn->c", slopes, speed * w)
            parts.append((value, gradients, (self._finite[:, run] * w) @ change))
        return _total(parts)

    @cached_property
    def _fitted_eta(self) -> Floats:
        return on_raw(self.estimate, self.raw, self.offsets, PredictOptions()).eta

    @cached_property
    def _finite(self) -> Mask:
        """The predictors of each row that have not run to a limit, as (K, rows)."""
        if self.estimate.solution.separation:
            return np.isfinite(self._fitted_eta)
        return np.ones((len(self.estimate.predictors.roles), len(self.raw)), bool)

    def _encoded(self, name: str, column: Column) -> tuple[RawMatrix, Floats]:
        """Return R and the offset, with this column in place of the one of that name."""
        estimate, spec = self.estimate, self.estimate.spec
        data = replace(self.data, named=self.data.named | {name: column})
        evaluator = Evaluator(data, estimate.state)
        try:
            moved = any(name in expression.columns for expression in spec.all_offsets)
            offsets = offset(spec, evaluator) if moved else None
            raw, _ = estimate.predictors.encode(evaluator)
        except InputError:
            raise _Undefined from None
        return raw, self.offsets if offsets is None else offsets

    def _runs(self) -> list[slice]:
        size = (
            len(self.raw.numeric)
            + len(self.raw.slots)
            + 8 * len(self.estimate.predictors.roles) ** 2
        )
        return runs(len(self.raw), _CHUNK_VALUES // size)


def _dots(raw: RawMatrix, u: Floats) -> Floats:
    """Return R'u for each u along the last axis."""
    source = Memory(raw, Rows(u.reshape(-1, len(raw))))
    (sums,) = source.sum(lambda block: (np.array([block.raw.rmatvec(v) for v in block.rows.y]),))
    return sums.reshape(*u.shape[:-1], -1)


def _total(parts: list[Average]) -> Average:
    value, gradients, change = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
    return value, gradients, change
