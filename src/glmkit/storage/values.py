"""Levels, designs, matrices and learnt bases, each to the file's terms and back."""

from __future__ import annotations

import datetime as dt
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats, Sparse
from glmkit.design import limits, smooths, transforms
from glmkit.design.design import Design
from glmkit.design.evaluate import State
from glmkit.design.formula import Term
from glmkit.design.regrouping import Regrouping
from glmkit.errors import InputError, shown
from glmkit.storage import schema
from glmkit.storage.schema import Level, Typed

_POWERS = np.array([float(10**k) for k in range(23)])  # those of 10 that are exact as floats
_LEVELS: dict[str, Callable[[Any, Any], object]] = {
    "float": lambda text, _: float(text),
    "decimal": lambda text, _: Decimal(text),
    "date": lambda text, _: dt.date.fromisoformat(text),
    "time": lambda text, zone: (
        pd.Timestamp(text).tz_convert(ZoneInfo(zone)) if zone else pd.Timestamp(text)
    ),
    "duration": lambda text, _: pd.Timedelta(text),
    "period": pd.Period,
    "interval": lambda ends, closed: pd.Interval(*map(read_level, ends), closed),  # type: ignore[call-arg]
}


def write_level(level: object) -> Level:
    match level:
        case np.bool_() | np.integer() | np.floating() | np.str_():
            return write_level(level.item())
        case str() | int() if type(level) in (str, int, bool):  # an enum would lose its name
            return level
        case float():
            return Typed("float", repr(level))
        case Decimal():
            return Typed("decimal", str(level))
        case dt.datetime():
            return Typed("time", level.isoformat(), getattr(level.tzinfo, "key", None))
        case dt.date():
            return Typed("date", level.isoformat())
        case dt.timedelta():
            return Typed("duration", str(pd.Timedelta(level)))
        case pd.Period():
            return Typed("period", str(level), level.freqstr)
        case pd.Interval():
            ends = write_level(level.left), write_level(level.right)
            return Typed("interval", ends, level.closed)
    raise InputError(
        f"A model file cannot hold the level {shown(level)}, which is a {type(level).__name__}. "
        "Convert its column to text, and fit again."
    )


def read_level(level: Level) -> Any:
    return _LEVELS[level.type](level.value, level.detail) if isinstance(level, Typed) else level


def write_design(design: Design) -> schema.Design:
    levels = {k: list(map(write_level, f.levels.tolist())) for k, f in design.factors.items()}
    return schema.Design(levels, design.shift.tolist(), design.scale.tolist())


def read_design(saved: schema.Design, terms: Sequence[Term], state: State) -> Design:
    levels = {k: pd.Index(map(read_level, x), dtype=object) for k, x in saved.levels.items()}
    design = Design.from_state(terms, levels, state)
    shift, scale = np.reshape([saved.shift, saved.scale], (2, len(design.names)))
    return replace(design, shift=shift, scale=scale)


def significant(values: Floats, digits: int) -> Floats:
    """Return the numbers rounded to so many significant digits, which is how they will print."""
    with np.errstate(all="ignore"):
        decimals = digits - 1 - np.floor(np.log10(np.abs(values)))
    usual = (decimals >= 0) & (decimals < len(_POWERS)) & (digits <= 14)
    scale = _POWERS[np.where(usual, decimals, 0).astype(int)]
    rounded = np.rint(values * scale) / scale
    odd = ~usual & (values != 0)
    rounded[odd] = [float(f"{x:.{digits}g}") for x in values[odd].tolist()]
    return rounded


def write_dense(matrix: Floats) -> schema.Dense:
    zeros = np.logical_and.accumulate(matrix == 0, axis=1).sum(axis=1).tolist()  # that lead
    rows = [row[start:].tolist() for row, start in zip(matrix, zeros, strict=True)]
    return schema.Dense(matrix.shape[1], rows)


def read_dense(saved: schema.Dense, height: int) -> Floats:
    require(len(saved.rows) == height, "a covariance factor needs a row for each coefficient")
    require(height * saved.width <= 2 * limits.BORDER_VALUES, "a covariance factor is too large")
    matrix = np.zeros((height, saved.width))
    for row, values in zip(matrix, saved.rows, strict=True):
        row[saved.width - len(values) :] = values
    return matrix


def write_sparse(matrix: Sparse) -> schema.Sparse:
    matrix = matrix.tocsr()
    entries = list(zip(matrix.indices.tolist(), matrix.data.tolist(), strict=True))
    return schema.Sparse(matrix.shape[1], [entries[a:b] for a, b in pairwise(matrix.indptr)])


def read_sparse(saved: schema.Sparse) -> Sparse:
    columns, values = np.reshape([entry for row in saved.rows for entry in row], (-1, 2)).T.copy()
    starts = np.cumsum([0, *map(len, saved.rows)])
    matrix = sparse.csr_array((values, columns.astype(int), starts), (len(saved.rows), saved.width))
    matrix.check_format()  # SciPy would read out of bounds
    return matrix


def write_basis(key: tuple[str, str], basis: transforms.Transform | Regrouping) -> schema.Basis:
    match basis:
        case Regrouping(levels, lumped, base):
            return schema.Regrouping(*key, list(map(write_level, levels)), lumped, base)
        case transforms.Affine(center, spread):
            return schema.Affine(*key, center, spread)
        case transforms.Powers(degree):
            return schema.Powers(*key, int(degree))
        case transforms.Orthonormal(transforms.Affine(center, spread), a, b):
            return schema.Orthonormal(*key, center, spread, a, b)
        case transforms.BSpline(knots, degree, intercept, extrapolation):
            return schema.BSpline(*key, knots, int(degree), intercept, extrapolation)  # type: ignore[arg-type]
        case transforms.NaturalSpline(knots):
            return schema.NaturalSpline(*key, knots)
        case smooths.Smooth(margins, means, monotone):
            saved = [
                schema.Margin(m.knots.tolist(), m.cyclic, m.values.tolist(), m.roughness.tolist())
                for m in margins
            ]
            return schema.Smooth(*key, saved, None if means is None else means.tolist(), monotone)
    assert isinstance(basis, transforms.RegressionSpline)
    return schema.RegressionSpline(*key, basis.knots, basis.cyclic, basis.means)


def read_basis(saved: schema.Basis) -> transforms.Transform | Regrouping | smooths.Smooth:
    match saved:
        case schema.Regrouping(_, _, levels, lumped, base):
            return Regrouping(tuple(map(read_level, levels)), lumped, base)
        case schema.Affine(_, _, center, spread):
            return transforms.Affine(center, spread)
        case schema.Powers(_, _, degree):
            return transforms.Powers(degree)
        case schema.Orthonormal(_, _, center, spread, a, b):
            return transforms.Orthonormal(transforms.Affine(center, spread), a, b)
        case schema.BSpline(_, _, knots, degree, intercept, extrapolation):
            return transforms.BSpline(knots, degree, intercept, extrapolation)
        case schema.NaturalSpline(_, _, knots):
            return transforms.NaturalSpline(knots)
        case schema.Smooth():
            return _read_smooth(saved)
    return transforms.RegressionSpline(saved.knots, saved.cyclic, saved.means)


def _read_smooth(saved: schema.Smooth) -> smooths.Smooth:
    counts = [len(margin.knots) - margin.cyclic for margin in saved.margins]
    require(math.prod(counts) <= limits.TENSOR_COLUMNS, "a smooth has too many columns")
    require(all((np.diff(m.knots) > 0).all() for m in saved.margins), "its knots must ascend")
    margins = tuple(
        smooths.Margin(
            np.array(m.knots), m.cyclic, np.reshape(m.values, (k, k)), np.reshape(m.roughness, k)
        )
        for m, k in zip(saved.margins, counts, strict=True)
    )
    means = None if saved.means is None else np.reshape(saved.means, math.prod(counts) - 1)
    return smooths.Smooth(margins, means, saved.monotone)


def require(holds: object, rule: str) -> None:
    if not holds:
        raise ValueError(rule)
