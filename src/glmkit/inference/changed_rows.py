"""The fitted rows with one column changed: their mean, its slope, and the gradients of both."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Mask, runs
from glmkit.design.columns import Column, Columns, Numbers
from glmkit.design.evaluate import Evaluator
from glmkit.design.expression import Expression
from glmkit.design.matrix import GroupedRows, RawMatrix
from glmkit.errors import InputError
from glmkit.execution.base import Sums, add
from glmkit.inference.inputs import Input, model_factors
from glmkit.inference.intervals import slopes_in_eta
from glmkit.model import mixed_prediction
from glmkit.model.averaging import AveragedMean, reach
from glmkit.model.estimate import Estimate
from glmkit.model.frame import Part
from glmkit.model.observations import offset
from glmkit.model.prediction import PredictOptions, on_raw
from glmkit.sources.base import Rows
from glmkit.sources.memory import Memory

# An average over rows: its C values, their gradients (K, C, width of R), and that of R itself,
# which is taken over the rows where each predictor is finite. Last are the values' derivatives in
# the random effects if it is conditional, or along the variances' errors if it is marginal.
Average: TypeAlias = tuple[Floats, Floats, Floats, Floats]

_CHUNK_VALUES = 1 << 24

_JUMP = 1e-2  # in R, whose columns are about 1 in size; so large a change is a step and no slope


def jacobian(mean: AveragedMean, eta: Floats) -> Floats:
    """Return the slope of each component of the mean in each predictor, as (K, C, rows)."""
    slopes = slopes_in_eta(mean, eta, 1e-5 * reach(mean.estimate, eta))
    return slopes.reshape(len(eta), -1, eta.shape[1])


class Undefined(Exception):
    """The formula has no value on the changed rows, as for sqrt(x) just below 0."""


class _Motion(NamedTuple):
    """What becomes of a run of rows as their predictors move."""

    of_rows: Floats  # each one's slope, (C, rows)
    value: Floats  # the rest are parts of the `Average` of those
    gradients: Floats  # with the predictors' speed held fixed
    of_random: Floats


@dataclass(frozen=True, eq=False)
class ChangedRows:
    """One part's rows, on which the formula is evaluated again with other values of a column."""

    estimate: Estimate
    data: Columns
    raw: RawMatrix
    share: Floats  # of each row in an average
    offsets: Floats
    prior_weight: Floats  # on which the mean of a transformed response depends
    random: str
    _last: dict[bytes, Sums] = field(default_factory=dict, init=False)  # by direction
    _first: list[Floats] = field(default_factory=list, init=False)

    @classmethod
    def of(
        cls, estimate: Estimate, names: list[str], total: float, random: str, part: Part
    ) -> ChangedRows:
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
            replace(part.raw, groups=mixed_prediction.chosen_rows(part.raw.groups, random)),
            estimate.weights.in_effects(rows) / total,
            offsets,
            prior_weight,
            random,
        )

    def with_columns(self, columns: Mapping[str, Column]) -> ChangedRows:
        """Return the rows with these columns in place of those of the same names."""
        estimate, spec = self.estimate, self.estimate.spec
        data = replace(self.data, named={**self.data.named, **columns})
        evaluator = Evaluator(data, estimate.state)
        try:
            moved = any(name in each.columns for each in spec.all_offsets for name in columns)
            offsets = offset(spec, evaluator) if moved else None
            random = "marginal" if self.raw.groups else "zero"  # neither reads the groups
            raw, _ = mixed_prediction.encode(estimate, evaluator, random)
        except InputError as error:
            raise Undefined(str(error)) from None
        if self.raw.groups and raw.groups:  # each row stays in its levels
            raw = replace(raw, groups=replace(self.raw.groups, values=raw.groups.values))
        offsets = self.offsets if offsets is None else offsets
        return replace(self, data=data, raw=raw, offsets=offsets)

    def at(self, values: Mapping[str, Column]) -> ChangedRows:
        """Return the rows with each of these columns at one value, which is given as one row."""
        first = np.zeros(len(self.raw), int)
        columns = {name: value.take(first) for name, value in values.items()}
        return self.with_columns(columns) if columns and len(first) else self

    def average(self, finite: Mask | None = None) -> Average:
        """Return the average response, with that of R over the predictors that are `finite`."""
        eta, parts, finite = self._eta, [], self.finite if finite is None else finite
        for run in self._runs():
            some, w = self.raw.take(run), self.share[run]
            mean, slopes = self._mean(some.groups, run), self._jacobian(run) * w
            value = np.atleast_2d(mean(eta[:, run])) @ w
            of_random = self._of_random(mean, eta[:, run], some.groups, slopes, w)
            sums = _dots(some, np.concatenate([slopes, (finite[:, run] * w)[:, None]], axis=1))
            parts.append((value, sums[:, :-1], sums[:, -1], of_random))
        return _total(parts)

    def each_mean(self) -> Floats:
        """Return the mean of each row, as (C, rows)."""
        found = (self._mean(self._groups(run), run)(self._eta[:, run]) for run in self._runs())
        return np.hstack([*map(np.atleast_2d, found)])

    def each_slope(self, name: str, given: Input) -> Floats:
        return np.hstack([each for each, _ in self._slopes(name, given)])

    def slope(self, name: str, given: Input) -> Average:
        if name in self._unit_changes:
            return self._linear_slope(self._unit_changes[name])
        return _total([average for _, average in self._slopes(name, given)])

    def _slopes(self, name: str, given: Input) -> Iterator[tuple[Floats, Average]]:
        """Yield the slopes in each run and their sum, by the chain rule through R, Z and eta."""
        column, estimate = self.data.named[name], self.estimate
        assert isinstance(column, Numbers)
        x = column.values
        h = 1e-5 * np.minimum(given.spread, np.where(x == 0, min(1, given.least), np.abs(x)))
        h = np.maximum(h, 1e-12 * np.abs(x))
        above, below = (self.with_columns({name: Numbers.of(x + s * h)}) for s in (1, -1))
        width = np.nan_to_num((x + h) - (x - h), nan=1.0)  # a gap stays one, and has no slope
        offset_slope = _without_jumps(above.offsets - below.offsets, above.offsets) / width
        z_slope = np.empty((0, len(x)))
        if above.raw.groups and below.raw.groups:
            z_slope = _without_jumps(above.raw.groups.values - below.raw.groups.values) / width
        for run in self._runs():
            change = above.raw.take(run).minus(below.raw.take(run))
            change.data = _without_jumps(change.data)
            change = sparse.diags_array(1 / width[run]) @ change
            speed, w, dz = (change @ self._coefficients.T).T, self.share[run], z_slope[:, run]
            speed[: len(offset_slope)] += offset_slope[:, run]
            if (groups := self._groups(run)) and estimate.random:  # Z b less its intercepts
                speed += estimate.random.offsets(replace(groups, values=dz), len(speed))
                speed -= estimate.random.offsets(replace(groups, values=0 * dz), len(speed))
            motion = self._motion(run, slopes := self._jacobian(run), speed, dz)
            gradients = np.array([s * w @ change for s in slopes]) + motion.gradients
            moves = (self.finite[:, run] * w) @ change
            yield motion.of_rows, (motion.value, gradients, moves, motion.of_random)

    def _linear_slope(self, change: Floats) -> Average:
        """Return the slope in a column that changes every row of R alike.

        Columns that move the predictors in one direction, as all do if there is only one
        predictor, share a single pass over the rows.
        """
        speed = self._coefficients @ change
        size = speed[np.abs(speed).argmax()] or 1.0
        if (key := (speed / size + 0.0).tobytes()) not in self._last:
            self._last.clear()
            self._last[key] = reduce(add, (self._along(speed / size, run) for run in self._runs()))
        value, gradients, of_random, slopes, finite = self._last[key]
        gradients = size * gradients + slopes[..., None] * change
        return size * value, gradients, np.outer(finite, change), size * of_random

    def _along(self, direction: Floats, run: slice) -> Sums:
        """Return the sums for a run of rows whose predictors all move in one direction."""
        slopes, w = self._jacobian(run), self.share[run]
        _, *sums = self._motion(run, slopes, direction[:, None], np.empty((0, len(w))))
        return *sums, slopes @ w, self.finite[:, run] @ w

    def _motion(self, run: slice, slopes: Floats, speed: Floats, dz: Floats) -> _Motion:
        """Follow a run of rows whose predictors, and whose columns of Z, move at these speeds."""
        w, eta, groups = self.share[run], self._eta[:, run], self._groups(run)
        mean, of_rows = self._mean(groups, run), (slopes * speed[:, None]).sum(axis=0)
        fastest = np.abs(np.vstack([speed / reach(self.estimate, eta), dz])).max(axis=0)
        t = 1e-4 / np.maximum(fastest, 1e-300)
        curvature, of_random, spread = np.zeros(slopes.shape), [], []
        for step in (t, -t):
            moved, there, at = groups, mean, eta + step * speed
            if groups and dz.any():
                moved = replace(groups, values=groups.values + step * dz)
                there = self._mean(moved, run)
            curvature += (each := jacobian(there, at) * (w / (2 * step)))
            of_random.append(self._of_random(there, at, moved, each, w / (2 * step)))
            spread.append(0 if there.cov is None else there.cov / (2 * step))
        if dz.any() and mean.cov is not None:  # the effects' variance changes along the column
            of_rows += mean.change(eta, np.sum(spread, axis=0)[None])[0]
        gradients = _dots(self.raw.take(run), curvature)
        return _Motion(of_rows, of_rows @ w, gradients, np.sum(of_random, axis=0))

    def _groups(self, run: slice) -> GroupedRows | None:
        return self.raw.groups and self.raw.groups.take(run)

    def _mean(self, groups: GroupedRows | None, run: slice) -> AveragedMean:
        """Return the mean as `predict` finds it, for a run of rows that have this Z."""
        posterior = bool(self.estimate.transform) and self.random == "conditional"
        cov = mixed_prediction.averaged_cov(self.estimate, groups, posterior)
        return AveragedMean(self.estimate, cov, self.prior_weight[run])

    def _of_random(
        self, mean: AveragedMean, eta: Floats, groups: GroupedRows | None, slopes: Floats, w: Floats
    ) -> Floats:
        """Return the last part of the `Average` with weights w, which `slopes` already have."""
        if not (groups and (fitted := self.estimate.random)):
            return np.zeros((slopes.shape[1], 0))
        if self.random == "marginal":
            return (mean.change(eta, fitted.prior_variance_errors(groups, len(eta))) @ w).T
        each = zip(slopes, fitted.matrices(groups, len(eta)), strict=True)
        return np.sum([u @ z for u, z in each], axis=0)

    @cached_property
    def _unit_changes(self) -> dict[str, Floats]:
        """What a unit of each number adds to a row of R, for those that enter only as they are."""
        linear = _linear_inputs(self.estimate)
        if not (names := [k for k in linear if isinstance(self.data.named[k], Numbers)]):
            return {}
        first = np.zeros(len(names), int)
        some = replace(self, data=self.data.take(first), raw=self.raw.take(slice(0)))
        ones, zeros = (
            some.with_columns(dict(zip(names, map(Numbers.of, x), strict=True))).raw
            for x in (np.eye(len(names)), np.zeros((len(names), len(names))))
        )
        return dict(zip(names, ones.minus(zeros).toarray(), strict=True))

    @cached_property
    def _coefficients(self) -> Floats:
        """Those of R in each predictor, as (K, width)."""
        estimate = self.estimate
        return np.array(estimate.predictors.raw_coefficients(estimate.solution.coefficients))

    @cached_property
    def _eta(self) -> Floats:
        return on_raw(self.estimate, self.raw, self.offsets, PredictOptions()).eta

    def _jacobian(self, run: slice) -> Floats:
        """Return the mean's slopes in the predictors, which are kept for the first run of rows."""
        if run.start or not self._first:
            found = jacobian(self._mean(self._groups(run), run), self._eta[:, run])
            if run.start:
                return found
            self._first.append(found)
        return self._first[0]

    @cached_property
    def finite(self) -> Mask:
        """The predictors of each row that have not run to a limit, as (K, rows)."""
        if self.estimate.solution.separation:
            return np.isfinite(self._eta)
        return np.ones((len(self.estimate.predictors.roles), len(self.raw)), bool)

    def _runs(self) -> list[slice]:
        size = self.raw.filled + 8 * len(self.estimate.predictors.roles) ** 2
        return runs(len(self.raw), _CHUNK_VALUES // size)


def _linear_inputs(estimate: Estimate) -> list[str]:
    """Return the columns that enter only as they are: in no factor, function, product or offset."""
    predictors, spec = estimate.predictors, estimate.spec
    random = predictors.all_designs[len(predictors.designs) :]
    others = [*spec.all_offsets, *(variable for design in random for variable in design.variables)]
    others += model_factors(estimate)
    plain: list[Expression] = []
    for term in predictors.terms:
        alone = len(term.variables) == 1 and term.variables[0].is_column
        (plain if alone and not (term.absorbed or spec.curve) else others).extend(term.variables)
    excluded = {name for expression in others for name in expression.columns}
    return [*dict.fromkeys(x.columns[0] for x in plain if x.columns[0] not in excluded)]


def _without_jumps(change: Floats, values: Floats | float = 1.0) -> Floats:
    return np.where(np.abs(change) > _JUMP * np.max(np.abs(values), initial=1), 0, change)


def _dots(raw: RawMatrix, u: Floats) -> Floats:
    """Return R'u for each u along the last axis."""
    source = Memory(raw, Rows(u.reshape(-1, len(raw))))
    (sums,) = source.sum(lambda block: (np.array([block.raw.rmatvec(v) for v in block.rows.y]),))
    return sums.reshape(*u.shape[:-1], -1)


def _total(parts: list[Average]) -> Average:
    value, gradients, change, of_random = (np.sum(x, axis=0) for x in zip(*parts, strict=True))
    return value, gradients, change, of_random
