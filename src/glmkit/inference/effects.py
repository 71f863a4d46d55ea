"""Average marginal effects: what each column of the data does to the mean, over the rows.

The formula is evaluated afresh on changed data, so an effect passes through every interaction,
spline and transform. The weights stay as they were, and so does an offset unless it is made from
that column.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.design import gaps, limits
from glmkit.design.columns import Column
from glmkit.design.factors import MISSING
from glmkit.execution.base import Partitioned, Sums
from glmkit.inference import wald
from glmkit.inference.changed_rows import (
    Average,
    ChangedRows,
    Undefined,
)
from glmkit.inference.inputs import Input, input_named, inputs_of
from glmkit.inference.intervals import with_variance_errors
from glmkit.inference.population import RowEffects, averaging_variance
from glmkit.model import mixed_prediction
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.threads import single_blas_thread


def smearing_error(estimate: Estimate) -> float:
    """Return the relative error of a log's smearing factor, which all differences share."""
    transform = estimate.transform
    if not transform or transform.power or not estimate.family.free_dispersion:
        return 0.0
    errors = estimate.errors(estimate.family.link(np.ones((1, 1))), None)
    mean = transform.mean(errors, smeared=True) - transform.curve.low
    rows = estimate.nobs / estimate.design_effect
    return float(np.sqrt(transform.smearing_variance(errors, rows))[0] / mean[0])


@dataclass(frozen=True, eq=False)
class Effects:
    table: pd.DataFrame
    slopeless: list[str]  # numbers that enter by steps, or stop short where they are
    inestimable: list[str]  # the effects that the data do not determine


@np.errstate(all="ignore")
@single_blas_thread()
def effects(
    estimate: Estimate, model_frame: ModelFrame, names: Sequence[str], level: float, random: str
) -> Effects:
    """Find a slope for each number, and each level's difference from the reference."""
    known, found, slopeless = inputs_of(estimate, model_frame), {}, []
    # Each level takes a pass over the rows.
    inputs = {name for term in estimate.predictors.shown_terms for name in term.inputs}
    usual = [k for k in known if k in inputs and len(known[k].names) <= limits.COEFFICIENTS]
    (total,) = model_frame.encoded.sum(
        lambda encoded: (estimate.weights.in_effects(encoded[1]).sum(),)
    )
    rows = model_frame.parts.map(
        partial(ChangedRows.of, estimate, list(known), total, random)
    ).cached()
    for name in dict.fromkeys(input_named(estimate, known, name) for name in names) or usual:
        column = known[name]
        if merged := column.merged:
            column = replace(column, levels=merged.examples, factor=merged.factor)
        having = None if merged else _having(rows, name)
        if column.is_factor or column.names == [0, 1]:
            for label, difference, each in _differences(having or rows, name, column):
                sampled = partial(averaging_variance, estimate, model_frame, each)
                found[label] = _judged(estimate, difference, random, sampled, has_limit=True)
        else:
            slope = _slope(having or rows, name, column)
            each = (having or rows).map(methodcaller("each_slope", name, column))
            sampled = partial(averaging_variance, estimate, model_frame, each)
            found[name] = _judged(estimate, slope, random, sampled, has_limit=False)
            if slope is None:
                slopeless.append(name)
        if having:
            difference, each = _if_missing(having, name)
            sampled = partial(averaging_variance, estimate, model_frame, each)
            label = f"{name}[T.{MISSING}]"
            found[label] = _judged(estimate, difference, random, sampled, has_limit=True)
    classes = estimate.family.classes
    parts = np.reshape(list(found.values()), (-1, 3, len(classes) or 1))
    value, se, df = parts.swapaxes(0, 1).reshape(3, -1)
    table = wald.z_table(estimate, value, se, level, df if estimate.shows_df else None)
    index = (
        pd.MultiIndex.from_product([list(found), classes], names=[None, "class"])
        if classes
        else pd.Index(list(found))
    )
    unknown = [k for k, each in found.items() if np.isnan(each[0]).any() and k not in slopeless]
    return Effects(table.set_axis(index), slopeless, unknown)


def _differences(
    rows: Partitioned[ChangedRows], name: str, column: Input
) -> Iterator[tuple[str, Average | None, Partitioned[RowEffects]]]:
    """Yield each level's name as under treatment coding, its difference, and that of each row."""
    levels, factor = column.levels, column.factor
    assert levels is not None

    def at(k: int) -> Sums | None:
        try:
            return rows.sum(
                lambda part: part.with_column(name, levels.take(np.full(len(part.raw), k)))
            )
        except Undefined:
            return None

    base = int(factor.coding(reduced=True).row_of_level.argmin()) if factor else 0
    reference, plain = at(base), not factor and column.names == [0, 1]
    for k, level in enumerate(factor.levels.tolist() if factor else column.names):
        if k != base:
            label = name if plain else f"{factor.label if factor else name}[T.{level}]"
            each = rows.map(methodcaller("each_difference", name, levels, k, base))
            if reference is None or (moved := at(k)) is None:
                yield label, None, each
            else:
                value, gradients, change, of_random = map(np.subtract, moved, reference)
                yield label, (value, gradients, change, of_random), each


def _slope(rows: Partitioned[ChangedRows], name: str, column: Input) -> Average | None:
    if not column.spread > 0:
        return None
    try:
        value, gradients, change, of_random = rows.sum(lambda part: part.slope(name, column))
    except Undefined:
        return None
    moves = gradients.any() or change.any() or of_random.any()
    return (value, gradients, change, of_random) if moves else None


def _having(rows: Partitioned[ChangedRows], name: str) -> Partitioned[ChangedRows] | None:
    """Return the rows with all their weight on those that have a column, unless all have it."""

    def lacking(part: ChangedRows) -> Floats:
        missing = part.data.named[name].missing()
        return np.zeros(1) if missing is None else part.share * missing

    (share,) = rows.sum(lambda part: (float(lacking(part).sum()),))
    if not share:
        return None
    return rows.map(lambda part: replace(part, share=(part.share - lacking(part)) / (1 - share)))


def _if_missing(
    rows: Partitioned[ChangedRows], name: str
) -> tuple[Average | None, Partitioned[RowEffects]]:
    """Return the change in the mean if this column were missing, and that of each row."""

    def columns(part: ChangedRows) -> tuple[Column, Column]:
        column = part.data.named[name]
        return gaps.spread(column.take(slice(0)), np.zeros(len(part.raw), bool)), column

    def change(part: ChangedRows) -> Sums:
        return tuple(map(np.subtract, *(part.with_column(name, x) for x in columns(part))))

    each = rows.map(lambda part: part.each_change(name, *columns(part)))
    try:
        value, gradients, moves, of_random = rows.sum(change)
    except Undefined:
        return None, each
    return (value, gradients, moves, of_random), each


def _judged(
    estimate: Estimate,
    average: Average | None,
    random: str,
    sampled: Callable[[Floats, Floats], Floats],
    has_limit: bool,
) -> Floats:
    """Return the effect, its standard error and its df, each NaN where the data leave it open."""
    predictors = estimate.predictors
    unknown = np.full(len(estimate.family.classes) or 1, np.nan)
    if average is None:
        return np.array([unknown] * 3)
    value, gradients, change, of_random = average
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
        return np.array([unknown] * 3)
    if estimate.solution.separation:
        # The mean may not depend on a dispersion, whose limits are then of no account.
        moved = [
            predictors.functionals(sparse.csr_array(each[None]), k).toarray()
            for each, k, g, role in zip(change, roles, gradients, predictors.roles, strict=True)
            if has_limit and (role.formula != "dispersion" or g.any())
        ]
        if not gradient.any() or wald.is_infinite(estimate, np.vstack([gradient, *moved])):
            # A difference has its limit, but no error.
            return np.array([value if has_limit else unknown, unknown, unknown])
    fitted = estimate.random
    if fitted and random == "conditional":  # the modes move with the coefficients
        gradient = gradient + of_random @ fitted.sensitivity.T
    se = wald.standard_errors(estimate, gradient) if smooth else unknown
    if fitted and random == "conditional":
        se = np.sqrt(se**2 + fitted.conditional_variance_of(of_random))
    elif fitted and random == "marginal":
        indirect = mixed_prediction.coefficient_errors(estimate) @ gradient.T
        se = np.sqrt(with_variance_errors(se**2, of_random.T, indirect))
    if estimate.survey and np.isfinite(se).any():
        se = np.sqrt(np.maximum(se**2 + sampled(value, gradient), 0))
    df = np.where(np.isnan(se), np.nan, np.fmin(estimate.df_of(gradient), np.inf))
    return np.array([value, np.hypot(se, value * smearing_error(estimate)), df])
