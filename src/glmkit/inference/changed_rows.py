"""The fitted rows with one column changed: their mean, its slope, and the gradients of both."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Mask, runs
from glmkit.design.columns import Column, Columns, Numbers
from glmkit.design.evaluate import Evaluator
from glmkit.design.matrix import GroupedRows, RawMatrix
from glmkit.errors import InputError
from glmkit.inference.inputs import Input
from glmkit.inference.intervals import slopes_in_eta
from glmkit.inference.population import RowEffects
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

    def with_column(self, name: str, column: Column) -> Average:
        """Return the mean response if the rows had these values."""
        raw, offsets = self._encoded(name, column)
        eta, parts = on_raw(self.estimate, raw, offsets, PredictOptions()).eta, []
        for run in self._runs():
            some, w = raw.take(run), self.share[run]
            mean = self._mean(some.groups, run)
            slopes = jacobian(mean, eta[:, run]) * w
            value = np.atleast_2d(mean(eta[:, run])) @ w
            of_random = self._of_random(mean, eta[:, run], some.groups, slopes, w)
            parts.append(
                (value, _dots(some, slopes), _dots(some, self._finite[:, run] * w), of_random)
            )
        return _total(parts)

    def each_difference(self, name: str, levels: Column, k: int, base: int) -> RowEffects:
        """Return what moving from level `base` to level k does to each row's mean."""
        return self.each_change(name, *(levels.take(np.full(len(self.raw), j)) for j in (k, base)))

    def each_change(self, name: str, new: Column, old: Column) -> RowEffects:
        def means(column: Column) -> Floats:
            raw, offsets = self._encoded(name, column)
            eta = on_raw(self.estimate, raw, offsets, PredictOptions()).eta
            found = (self._mean(raw.take(run).groups, run)(eta[:, run]) for run in self._runs())
            return np.hstack([*map(np.atleast_2d, found)])

        return RowEffects(means(new) - means(old), self.share)

    def each_slope(self, name: str, given: Input) -> RowEffects:
        return RowEffects(np.hstack([each for each, _ in self._slopes(name, given)]), self.share)

    def slope(self, name: str, given: Input) -> Average:
        return _total([average for _, average in self._slopes(name, given)])

    def _slopes(self, name: str, given: Input) -> Iterator[tuple[Floats, Average]]:
        """Yield the slopes in each run and their sum, by the chain rule through R, Z and eta."""
        column, estimate = self.data.named[name], self.estimate
        assert isinstance(column, Numbers)
        x = column.values
        h = 1e-5 * np.minimum(given.spread, np.where(x == 0, min(1, given.least), np.abs(x)))
        h = np.maximum(h, 1e-12 * np.abs(x))
        (above, upper), (below, lower) = (
            self._encoded(name, Numbers.of(x + s * h)) for s in (1, -1)
        )
        b = np.array(estimate.predictors.raw_coefficients(estimate.solution.coefficients))
        width = np.nan_to_num((x + h) - (x - h), nan=1.0)  # a gap stays one, and has no slope
        offset_slope, z_slope = _without_jumps(upper - lower, upper) / width, np.empty((0, len(x)))
        if above.groups and below.groups:
            z_slope = _without_jumps(above.groups.values - below.groups.values) / width
        for run in self._runs():
            change = above.take(run).minus(below.take(run))
            w, eta = self.share[run], self._fitted_eta[:, run]
            change.data = _without_jumps(change.data)
            change = sparse.diags_array(1 / width[run]) @ change
            groups = self.raw.groups and self.raw.groups.take(run)
            mean = self._mean(groups, run)
            speed, slopes = (change @ b.T).T, jacobian(mean, eta)
            speed[: len(offset_slope)] += offset_slope[:, run]
            dz = z_slope[:, run]
            if groups and estimate.random:  # Z b less its intercepts
                speed += estimate.random.offsets(replace(groups, values=dz), len(eta))
                speed -= estimate.random.offsets(replace(groups, values=0 * dz), len(eta))
            fastest = np.abs(np.vstack([speed / reach(estimate, eta), dz])).max(axis=0)
            t = 1e-4 / np.maximum(fastest, 1e-300)
            of_rows = np.einsum("kcn,kn->cn", slopes, speed)
            curvature, of_random, spread = np.zeros(slopes.shape), [], []
            for step in (t, -t):
                moved = groups and replace(groups, values=groups.values + step * dz)
                there, at = self._mean(moved, run) if dz.any() else mean, eta + step * speed
                curvature += (each := jacobian(there, at) / (2 * step))
                of_random.append(self._of_random(there, at, moved, each * w, w / (2 * step)))
                spread.append(0 if there.cov is None else there.cov / (2 * step))
            if dz.any() and mean.cov is not None:  # the effects' variance changes along the column
                of_rows += mean.change(eta, np.sum(spread, axis=0)[None])[0]
            gradients = np.array([s * w @ change for s in slopes]) + _dots(
                self.raw.take(run), curvature * w
            )
            moves = (self._finite[:, run] * w) @ change
            yield of_rows, (of_rows @ w, gradients, moves, np.sum(of_random, axis=0))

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
            random = "marginal" if self.raw.groups else "zero"  # neither reads the groups
            raw, _ = mixed_prediction.encode(estimate, evaluator, random)
        except InputError:
            raise Undefined from None
        if self.raw.groups and raw.groups:  # each row stays in its levels
            raw = replace(raw, groups=replace(self.raw.groups, values=raw.groups.values))
        return raw, self.offsets if offsets is None else offsets

    def _runs(self) -> list[slice]:
        size = self.raw.filled + 8 * len(self.estimate.predictors.roles) ** 2
        return runs(len(self.raw), _CHUNK_VALUES // size)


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
