"""The linear predictor of any rows, with its standard error, and the way back to the mean."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask
from glmkit.design.columns import Columns, Numbers
from glmkit.design.evaluate import Evaluator
from glmkit.design.matrix import Encoded
from glmkit.errors import InputError, counted, shown
from glmkit.families.base import Family
from glmkit.model.estimate import Estimate, Training
from glmkit.model.observations import offset
from glmkit.sources.base import Block, Rows
from glmkit.sources.memory import Memory

_CHUNK_VALUES = 1 << 20  # of X F, formed at a time


@dataclass(frozen=True, eq=False)
class Predictor:
    index: pd.Index
    eta: Floats
    se: Floats | None
    cautions: tuple[str, ...] = ()


def on_training(estimate: Estimate, training: Training, with_se: bool) -> Predictor:
    eta, se = _finite_part(estimate, training.z, training.rows.offset, with_se)
    if separation := estimate.solution.separation:
        eta[separation.rows] = np.inf * estimate.spec.family.drift(training.rows.y[separation.rows])
    return Predictor(training.index, eta, None if se is None else _se_of_limits(eta, se))


def on_new(estimate: Estimate, frame: pd.DataFrame, with_se: bool) -> Predictor:
    data = Columns.of(frame, estimate.spec.predictor_columns)
    complete, _ = data.complete()
    eta, se = np.full((2, len(data)), np.nan)
    cautions: list[str] = []
    if complete.any():
        evaluator = Evaluator(data.take(complete), estimate.state)
        _check_units(estimate, evaluator.data)
        z, outside = estimate.design.encode(evaluator)
        finite, se[complete] = _finite_part(estimate, z, offset(estimate.spec, evaluator), with_se)
        limits, cautions = _limits(estimate, z)
        eta[complete] = finite + limits
        cautions += [
            f"{shown(name)} is extrapolated beyond its boundary knots in {counted(count)}."
            for name, count in outside.items()
        ]
    return Predictor(data.index, eta, _se_of_limits(eta, se) if with_se else None, tuple(cautions))


def _check_units(estimate: Estimate, data: Columns) -> None:
    for name, column in data.named.items():
        if isinstance(column, Numbers) and column.unit != (was := estimate.units.get(name)):
            kinds = {None: "plain numbers", "days": "durations"}
            raise InputError(
                f"Column {shown(name)} held {kinds.get(was, 'dates')} in the fit, but now holds "
                f"{kinds.get(column.unit, 'dates')}. Give it the same type as in the fit."
            )


def _finite_part(
    estimate: Estimate, z: Encoded, offsets: Floats | None, with_se: bool
) -> tuple[Floats, Floats | None]:
    coding = estimate.design.coding()
    b = coding @ estimate.solution.coefficients
    source = Memory(z, Rows(np.broadcast_to(np.nan, len(z)), offsets))
    eta = np.concatenate(source.collect(lambda block: block.plus_offset(block.z.times(b))))
    if not with_se:
        return eta, None
    root = coding @ estimate.root
    step = max(1, _CHUNK_VALUES // max(1, root.shape[1]))

    def se(block: Block) -> Floats:
        rows = block.z.sparse()
        chunks = (rows[at : at + step] @ root for at in range(0, len(block), step))
        return np.concatenate([np.linalg.norm(chunk, axis=1) for chunk in chunks])

    return eta, np.concatenate(source.collect(se))


def _limits(estimate: Estimate, z: Encoded) -> tuple[Floats, list[str]]:
    """0 for an ordinary row, an infinity under separation, NaN where the data leave eta open."""
    aliased, separation = estimate.solution.aliased, estimate.solution.separation
    limits = np.zeros(len(z))
    cautions: list[str] = []
    if not (aliased or separation):
        return limits, cautions
    coding, step = estimate.design.coding(), 1 << 16
    unknown = np.zeros(len(z), bool)
    for at in range(0, len(z), step):
        rows = slice(at, at + step)
        x = z.take(rows).sparse() @ coding
        if aliased:
            unknown[rows] = aliased.moves(x)
        if separation:
            limits[rows] = separation.limits(x)
    if unknown.any():
        cautions.append(
            f"The prediction is NaN in {counted(int(unknown.sum()))}: it depends on an aliased "
            "coefficient, because the fit saw no rows with such a combination of values."
        )
    if gap := int(np.count_nonzero(np.isnan(limits) & ~unknown)):
        cautions.append(
            f"The prediction is NaN in {counted(gap)} between the separated outcomes, "
            "where the data do not say which limit holds."
        )
    return np.where(unknown, np.nan, limits), cautions


def _se_of_limits(eta: Floats, se: Floats) -> Floats:
    return np.where(np.isfinite(eta), se, np.abs(eta))


def impossible(family: Family, eta: Floats) -> Mask:
    """Rows whose eta stands for no mean that the family allows."""
    low, high = family.predictors
    return (eta < low) | (eta > high)


def mean(family: Family, eta: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.where(impossible(family, eta), np.nan, family.link.inverse(eta))
