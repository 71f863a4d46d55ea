"""Average marginal effects: what each column of the data does to the mean, over the rows.

The formula is evaluated afresh on changed data, so an effect passes through every interaction,
spline and transform. The offset and the weights stay as they were.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats, runs
from glmkit.design import limits
from glmkit.design.columns import Column, Columns, Numbers
from glmkit.design.evaluate import Evaluator
from glmkit.design.matrix import Encoded
from glmkit.errors import InputError
from glmkit.inference import grid, wald
from glmkit.model.estimate import Estimate
from glmkit.model.prediction import Wanted, on_encoded
from glmkit.model.training import Part, Training
from glmkit.parts.base import Parts, Sums
from glmkit.sources.base import Rows
from glmkit.sources.memory import Memory
from glmkit.threads import single_blas_thread

# An average over rows: its C values, their gradients (K, C, width of Z), and that of Z itself.
Average: TypeAlias = tuple[Floats, Floats, Floats]

_CHUNK_VALUES = 1 << 24
_JUMP = 1e-2  # in Z, whose columns are about 1 in size; so large a change is a step and no slope


def jacobian(estimate: Estimate, eta: Floats, prior: Floats | None = None) -> Floats:
    """(K, C, rows): the slope of each component of the mean in each predictor."""

    def slope(h: Floats) -> Floats:
        above, below = (np.atleast_2d(estimate.mean(eta + sign * h, prior)) for sign in (1, -1))
        return (above - below) / (2 * h.sum(axis=0))

    steps = 1e-5 * _reach(estimate, eta)
    return np.array([slope(unit * steps) for unit in np.eye(len(eta))[..., None]])


def smearing_error(estimate: Estimate) -> float:
    """The relative error of a log's smearing factor, which every difference of means shares."""
    if (
        not (transform := estimate.transform)
        or transform.power
        or not estimate.family.free_dispersion
    ):
        return 0.0
    errors = estimate.errors(estimate.family.link(np.ones((1, 1))), None)
    mean = transform.mean(errors, smeared=True) - transform.curve.low
    return float(np.sqrt(transform.doubt(errors, estimate.nobs))[0] / mean[0])


def _reach(estimate: Estimate, eta: Floats) -> Floats:
    """How far each predictor can move before the mean's curvature tells."""
    reach = np.where(np.abs(eta) < 1e300, 1 + np.abs(eta) / 30, 1)
    reach[0] = np.where(np.isfinite(eta[0]), estimate.solution.unit + np.abs(eta[0]) / 30, 1)
    if estimate.family.has_edge:
        reach[0] = np.fmin(reach[0], estimate.family.clearance(eta[0]))
    return reach


@np.errstate(all="ignore")
@single_blas_thread()
def effects(
    estimate: Estimate, training: Training, names: Sequence[str], level: float
) -> tuple[pd.DataFrame, list[str]]:
    """A slope for each number, and each level's difference from the reference.

    Also the numbers that have no slope, as they enter by steps or stop short where they are.
    """
    if estimate.robust:
        estimate.predictors.refuse_if_vast("A robust effect", "Use table(), or leave out robust().")
    known, found, slopeless = grid.inputs(estimate, training), {}, []
    # Each level takes a pass over the rows.
    usual = [name for name, own in known.items() if len(own.names) <= limits.COEFFICIENTS]
    rows = training.parts.map(partial(_Rows.of, estimate.unaliased(), list(known))).cached()
    for name in dict.fromkeys(grid.named(estimate, known, name) for name in names) or usual:
        own = known[name]
        if own.is_factor or own.names == [0, 1]:
            for label, difference in _differences(rows, name, own):
                found[label] = _judged(estimate, name, difference, has_limit=True)
        else:
            found[name] = _judged(estimate, name, slope := _slope(rows, name, own), has_limit=False)
            slopeless += [name] * (slope is None)
    classes = estimate.family.classes
    both = np.reshape(list(found.values()), (-1, 2, len(classes) or 1))
    table = wald.z_table(estimate, both[:, 0].ravel(), both[:, 1].ravel(), level)
    index = (
        pd.MultiIndex.from_product([list(found), classes], names=[None, "class"])
        if classes
        else pd.Index(list(found))
    )
    return table.set_axis(index), slopeless


def _differences(rows: Parts[_Rows], name: str, own: grid.Input) -> Iterator[tuple[str, Average]]:
    """Each is named as its coefficient would be under treatment coding."""
    levels, plain = own.levels, not own.factor and own.names == [0, 1]
    assert levels is not None

    def at(k: int) -> Sums:
        return rows.sum(lambda part: part.with_level(name, levels, k))

    base = int(own.factor.coding(reduced=True).row_of_level.argmin()) if own.factor else 0
    reference = at(base)
    for k, level in enumerate(own.names):
        if k != base:
            a, b, c = map(np.subtract, at(k), reference)
            yield (
                name if plain else f"{own.factor.name if own.factor else name}[T.{level}]",
                (a, b, c),
            )


def _slope(rows: Parts[_Rows], name: str, own: grid.Input) -> Average | None:
    if not own.spread > 0:
        return None
    try:
        value, gradients, change = rows.sum(lambda part: part.slope(name, own))
    except _NoSlope:
        return None
    return (value, gradients, change) if gradients.any() or change.any() else None


class _NoSlope(Exception):
    """As for sqrt(x) at 0."""


def _judged(estimate: Estimate, name: str, average: Average | None, has_limit: bool) -> Floats:
    """The effect and its standard error, each NaN where the data do not determine it."""
    predictors = estimate.predictors
    unknown = np.full(len(estimate.family.classes) or 1, np.nan)
    if average is None:
        return np.array([unknown, unknown])
    value, gradients, change = average
    roles = np.eye(len(predictors.roles))
    # The mean may not depend on a dispersion, whose limits are then of no account.
    used = [
        k
        for k, g, role in zip(roles, gradients, predictors.roles, strict=True)
        if role.formula != "dispersion" or g.any()
    ]
    moved = sparse.vstack(
        [predictors.functionals(sparse.csr_array(change[None]), k) for k in used], "csr"
    )
    if (aliased := grid.concerning(estimate, name).solution.aliased) and aliased.moves(moved).any():
        return np.array([unknown, unknown])
    if wald.is_infinite(estimate, moved.toarray()):  # a difference has its limit, but no error
        return np.array([value if has_limit else unknown, unknown])
    gradient = sum(
        predictors.functionals(sparse.csr_array(g), k)
        for g, k in zip(gradients, roles, strict=True)
    )
    se = wald.standard_errors(estimate, sparse.csr_array(gradient).toarray())
    return np.array([value, np.hypot(se, value * smearing_error(estimate))])


@dataclass(frozen=True, eq=False)
class _Rows:
    estimate: Estimate
    data: Columns
    z: Encoded
    share: Floats  # of each row in an average
    offsets: Floats
    prior: Floats  # on which the mean of a transformed response depends

    @classmethod
    def of(cls, estimate: Estimate, names: list[str], part: Part) -> _Rows:
        rows, ones = part.rows, np.ones(len(part))
        data = Columns({name: part.data.named[name] for name in names}, part.index)
        offsets = 0 * ones if rows.offset is None else rows.offset
        prior = ones if rows.given_weights is None else rows.given_weights
        return cls(estimate, data, part.z, rows.count / estimate.nobs, offsets, prior)

    def with_level(self, name: str, levels: Column, k: int) -> Average:
        """The mean response if every row had this level."""
        z = self._encoded(name, levels.take(np.full(len(self.z), k)))
        eta, parts = self._eta(z), []
        for run in self._runs():
            own, w, prior = z.take(run), self.share[run], self.prior[run]
            mean = np.atleast_2d(self.estimate.mean(eta[:, run], prior))
            slopes = jacobian(self.estimate, eta[:, run], prior)
            parts.append((mean @ w, _dots(own, slopes * w), _dots(own, w)))
        return _total(parts)

    def slope(self, name: str, own: grid.Input) -> Average:
        """By the chain rule through Z and eta, so that no difference is taken of a difference."""
        column, estimate = self.data.named[name], self.estimate
        assert isinstance(column, Numbers)
        x = column.values
        h = 1e-5 * np.minimum(own.spread, np.where(x == 0, min(1, own.least), np.abs(x)))
        h = np.maximum(h, 1e-12 * np.abs(x))
        try:
            above, below = (self._encoded(name, Numbers.of(x + sign * h)) for sign in (1, -1))
        except InputError:
            raise _NoSlope from None
        b, parts, width = (
            np.array(estimate.predictors.in_z(estimate.solution.coefficients)),
            [],
            (x + h) - (x - h),
        )
        for run in self._runs():
            change, w, eta = (
                above.take(run).minus(below.take(run)),
                self.share[run],
                self._own_eta[:, run],
            )
            change.data[np.abs(change.data) > _JUMP] = 0
            change = sparse.diags_array(1 / width[run]) @ change
            slopes_at = partial(jacobian, estimate, prior=self.prior[run])
            speed, slopes = (change @ b.T).T, slopes_at(eta)
            t = 1e-4 / np.maximum(np.abs(speed / _reach(estimate, eta)).max(axis=0), 1e-300)
            bends = (slopes_at(eta + t * speed) - slopes_at(eta - t * speed)) / (2 * t)
            gradients = np.array([s * w @ change for s in slopes]) + _dots(
                self.z.take(run), bends * w
            )
            parts.append((np.einsum("kcn,kn->c", slopes, speed * w), gradients, w @ change))
        return _total(parts)

    @cached_property
    def _own_eta(self) -> Floats:
        return self._eta(self.z)

    def _eta(self, z: Encoded) -> Floats:
        return on_encoded(self.estimate, z, self.offsets, Wanted()).eta

    def _encoded(self, name: str, column: Column) -> Encoded:
        data = replace(self.data, named=self.data.named | {name: column})
        return self.estimate.predictors.encode(Evaluator(data, self.estimate.state))[0]

    def _runs(self) -> list[slice]:
        size = (
            len(self.z.numeric) + len(self.z.slots) + 8 * len(self.estimate.predictors.roles) ** 2
        )
        return runs(len(self.z), _CHUNK_VALUES // size)


def _dots(z: Encoded, u: Floats) -> Floats:
    """Z'u, for each u along the last axis."""
    source = Memory(z, Rows(u.reshape(-1, len(z))))
    (sums,) = source.sum(lambda block: (np.array([block.z.transposed(v) for v in block.rows.y]),))
    return sums.reshape(*u.shape[:-1], -1)


def _total(parts: list[Average]) -> Average:
    value, gradients, change = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
    return value, gradients, change
