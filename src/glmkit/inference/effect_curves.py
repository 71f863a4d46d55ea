"""The marginal mean along each predictor, alone or at the levels of another, for plots."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, cast

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers
from glmkit.design.columns import Numbers
from glmkit.design.evaluate import Evaluator, State
from glmkit.design.expression import Expression
from glmkit.errors import InputError, shown
from glmkit.inference.grid import Grid
from glmkit.inference.inputs import Input, inputs_of, level_codes, model_factors
from glmkit.inference.means import Means
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part

MOST_LINES, MOST_PANELS = 10, 36
_POINTS, _SAMPLE = 100, 500  # along a curve, and of a number's values
_FEW_ROWS = 500  # up to which each is shown
_BANDS, _BAND_ROWS = 10, 40  # of a number: at most, and the rows that a line should have in each
_FEW_VALUES = 5  # of a number, each of which then has a line


@dataclass(frozen=True, eq=False)
class EffectCurve:
    """The marginal mean along one predictor."""

    table: pd.DataFrame
    observed: Floats | None  # some of its values, or None if the table is by level
    left_out: list[str]  # the cells with no finite estimate


@dataclass(frozen=True, eq=False)
class Observed:
    """Single rows, or the means of groups of them, that belong with one curve."""

    x: Floats  # a number, or the position of a level
    y: Floats  # (components of the mean, points)


@dataclass(frozen=True, eq=False)
class Interaction:
    """The curves along one predictor at some values of another."""

    name: str
    by: str
    curves: dict[Any, EffectCurve]
    observed: list[Observed]  # for each curve, unless the responses are censored or truncated
    single_rows: bool
    levels: int  # of `by`, of which only the first may have curves


def curves(estimate: Estimate, model_frame: ModelFrame) -> dict[str, EffectCurve]:
    reference, names = _predictors(estimate, model_frame)
    axes = (_Axis.of(reference, model_frame, name) for name in names)
    return {reference.title(axis.name): _curve(reference, axis) for axis in axes}


def interactions(
    estimate: Estimate, model_frame: ModelFrame, by: str | None, in_terms: bool
) -> list[Interaction]:
    """Return the other predictors' curves by one, or only those of pairs that share a term."""
    reference, names = _predictors(estimate, model_frame)
    other = None if by is None else reference.named(by)
    pairs = [(name, other) for name in names if other and name != other]
    if in_terms:
        shared = _sharing_terms(reference, names)
        pairs = [pair for pair in pairs if pair in shared or pair[::-1] in shared] if by else shared
    if not pairs:
        of = "" if by is None else f" with {shown(by)}"
        raise InputError(
            f"This model has no interaction{of}. Add a term such as a:b, or draw "
            'plot("effects", by="b") to see whether the data call for one.'
            if in_terms
            else f"This model has no predictor but {shown(by)}. Leave by out."
        )
    axis = partial(_Axis.of, reference, model_frame)
    return [_interaction(reference, model_frame, axis(a), axis(b)) for a, b in pairs[:MOST_PANELS]]


def _predictors(estimate: Estimate, model_frame: ModelFrame) -> tuple[Grid, list[str]]:
    known = inputs_of(estimate, model_frame)
    inputs = {name for term in estimate.predictors.shown_terms for name in term.inputs}
    if not inputs:
        raise InputError("This model has no predictors, and so no effects to draw. Add a term.")
    reference = Grid.of(estimate, model_frame, known)
    return reference, [*dict.fromkeys(reference.named(name) for name in known if name in inputs)]


def _sharing_terms(reference: Grid, names: list[str]) -> list[tuple[str, str]]:
    """List the pairs of predictors in one term. The second is the one with fewer levels."""
    pairs: dict[tuple[str, str], None] = {}
    columns = {variable.text: variable.columns for variable in model_factors(reference.estimate)}
    for term in reference.estimate.predictors.shown_terms:
        inside = [name for name in names if term.inputs.issuperset(columns.get(name, [name]))]
        inside.sort(key=lambda name: -(len(reference.inputs[name].names) or np.inf))
        pairs |= dict.fromkeys(combinations(inside, 2))
    return list(pairs)


@dataclass(frozen=True, eq=False)
class _Axis:
    """A predictor, and where the rows lie along it."""

    name: str
    given: Input
    variable: Expression
    state: State
    sample: Floats | None  # of its values, unless it has levels

    @classmethod
    def of(cls, reference: Grid, model_frame: ModelFrame, name: str) -> _Axis:
        estimate, given, sample = reference.estimate, reference.inputs[name], None
        variable = next((v for v in model_factors(estimate) if v.text == name), None)
        if given.levels is None:
            some = partial(_some, name, 1 + len(model_frame) // _SAMPLE)
            sample = np.concatenate(model_frame.parts.collect(some))
            sample = np.append(
                sample[~np.isnan(sample)], [given.mean] * bool(np.isnan(sample).all())
            )
        return cls(name, given, variable or Expression.column(name), estimate.state, sample)

    def positions(self, part: Part) -> Floats:
        """Return each row's value, or the number of its level."""
        if self.sample is not None:
            return cast(Numbers, part.data.named[self.name]).values
        codes = level_codes(self.given.names, Evaluator(part.data, self.state).value(self.variable))
        return np.where(codes < 0, np.nan, codes)

    def bands(self, count: int, few: int) -> tuple[list[Any], Floats]:
        """Return a value in each level or band, and the edges between their `positions`."""
        if self.sample is None:
            return self.given.names, np.arange(0.5, len(self.given.names) - 1, dtype=float)
        values = np.unique(self.sample)
        if len(values) > few:
            middles = np.quantile(self.sample, (np.arange(count) + 0.5) / count, method="nearest")
            values = np.unique(middles.round(1 - int(np.floor(np.log10(self.sample.std())))))
            if len(values) == count:
                return values.tolist(), np.quantile(self.sample, np.arange(1, count) / count)
        return values.tolist(), (values[1:] + values[:-1]) / 2


def _some(name: str, step: int, part: Part) -> Floats:
    return cast(Numbers, part.data.named[name]).values[-part.start % step :: step].copy()


def _curve(reference: Grid, axis: _Axis, span: Floats | None = None) -> EffectCurve:
    """Return the means at each level, or along a number over its whole range or some `span`."""
    chosen, labels = axis.given.levels, axis.given.names
    if chosen is None:
        column = cast(Numbers, axis.given.column)
        low, high = (column.low, column.high) if span is None else span
        chosen = Numbers.of(np.linspace(low, high, _POINTS))
        labels = chosen.values.tolist()
    averaged = reference.along(axis.name, chosen, skip_empty=True)
    table = Means(reference.estimate, averaged, axis.name, labels).table("response", 0.95)
    return EffectCurve(table, axis.sample, averaged.left_out)


def _interaction(reference: Grid, model_frame: ModelFrame, x: _Axis, by: _Axis) -> Interaction:
    estimate, (values, between) = reference.estimate, by.bands(3, _FEW_VALUES)
    of_events = estimate.family.response in ("binary", "classes", "ordered")
    single_rows = estimate.nobs <= _FEW_ROWS and not (of_events or estimate.spec.frequency)
    count = int(np.clip(estimate.nobs // (_BAND_ROWS * len(values)), 3, _BANDS))
    edges = None if single_rows else x.bands(count, 2 * _BANDS)[1]
    still = [e for e in estimate.spec.offsets if (0, e) not in reference.offsets]
    cells = model_frame.parts.reduce(
        partial(_cells, estimate, still, reference.offset[0], x, edges, by, between),
        lambda a, b: _merged(pd.concat([a, b])),
    )
    found, observed = {}, []
    for k, value in enumerate(values[:MOST_LINES]):
        ours = cells[cells.index.get_level_values("line") == k]
        low, high = ours["low"].min(), ours["high"].max()
        span = np.array([low, high]) if low < high else None
        found[value] = _curve(reference.holding({by.name: value}), x, span)
        means = ours.drop(columns=["low", "high", "weight"]).div(ours["weight"], axis=0)
        observed.append(Observed(means.pop("x").to_numpy(), means.to_numpy().T))
    observed = [] if estimate.spec.censoring else observed
    names = reference.title(x.name), reference.title(by.name)
    return Interaction(*names, found, observed, single_rows, len(values))


def _cells(
    estimate: Estimate,
    offsets: list[Expression],
    usual_offset: float,
    x: _Axis,
    edges: Floats | None,
    by: _Axis,
    between: Floats,
    part: Part,
) -> pd.DataFrame:
    """Return the weighted sums of x and y in each band of each line, or in each row."""
    at, line = x.positions(part), by.positions(part)
    y, weight = _at_offset(estimate, offsets, usual_offset, part)
    band: Integers = np.arange(len(at)) + part.start if edges is None else edges.searchsorted(at)
    sums: Mapping[Any, Floats] = {"weight": weight, "x": weight * at, **dict(enumerate(y * weight))}
    index = pd.MultiIndex.from_arrays([between.searchsorted(line), band], names=["line", "band"])
    return _merged(pd.DataFrame({"low": at, "high": at, **sums}, index)[~np.isnan(at + line)])


def _merged(cells: pd.DataFrame) -> pd.DataFrame:
    how = dict.fromkeys(cells.columns, "sum") | {"low": "min", "high": "max"}
    return cells.groupby(["line", "band"]).agg(how)


def _at_offset(
    estimate: Estimate, offsets: list[Expression], usual: float, part: Part
) -> tuple[Floats, Floats]:
    """Return the responses as (components, rows) and their weights, at the curves' own offset."""
    family, transform = estimate.family, estimate.transform
    y, weight = family.values(estimate.responses(part.rows)), estimate.weights.in_effects(part.rows)
    if family.classes:
        return y if y.ndim > 1 else 1.0 * (y == np.arange(len(family.classes))[:, None]), weight
    evaluator = Evaluator(part.data, estimate.state)
    excess = sum(evaluator.numbers(e, "offset").values for e in offsets) - usual
    if family.link.name == "log" and not transform:
        return (y * np.exp(-excess))[None], weight * np.exp(excess)
    if family.link.name == "identity" and offsets:
        y = transform.curve.inverse(transform.curve(y) - excess) if transform else y - excess
    return y[None], weight
