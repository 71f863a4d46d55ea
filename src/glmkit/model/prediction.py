"""The linear predictors of any rows, with their covariance and their limits under separation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask
from glmkit.design.columns import Column, Columns, Numbers
from glmkit.design.evaluate import Evaluator
from glmkit.design.expression import Expression
from glmkit.design.matrix import RawMatrix
from glmkit.distributions.base import Distribution
from glmkit.distributions.transformed import Transformed
from glmkit.errors import InputError, counted, shown
from glmkit.model.estimate import Estimate, Robust
from glmkit.model.frame import Part
from glmkit.model.observations import offset, weight
from glmkit.sources.base import Rows, collect, plus_offsets
from glmkit.sources.memory import Memory


@dataclass(frozen=True, eq=False)
class LinearPrediction:
    """NaN marks a row with a missing input, or one that the fit leaves open."""

    index: pd.Index
    eta: Floats  # (K, rows)
    cov: Floats | None  # (K, K, rows)
    prior_weight: Floats | None = None
    trials: Floats | None = None
    warnings: tuple[str, ...] = ()

    def take(self, rows: Mask) -> LinearPrediction:
        arrays = {k: x[..., rows] for k, x in vars(self).items() if isinstance(x, np.ndarray)}
        return replace(self, index=self.index[rows], **arrays)  # type: ignore[arg-type]


@dataclass(frozen=True)
class PredictOptions:
    cov: bool = False
    distribution: bool = False  # the weights and trials that a distribution needs
    mean: bool = False  # and those that a mean needs, if the rows have them
    link: bool = False  # the predictors for their own sake, each with its own limit
    robust: bool = False  # the covariance is the fit's robust one, if it has one


def on_fitted_rows(estimate: Estimate, part: Part, wanted: PredictOptions) -> LinearPrediction:
    family, rows = estimate.family, part.rows
    eta, cov = _finite_part(estimate, part.raw, rows.offset, wanted)
    if not family.exact_limits:
        eta, _ = _with_limits(estimate, part.raw, eta, wanted)
    elif (pins := _pins(estimate, part)) is not None:
        eta = np.where(pins == 0, eta, np.copysign(np.inf, pins))
    return LinearPrediction(part.index, eta, cov, rows.given_weights, rows.trials)


def separated(estimate: Estimate, part: Part) -> Mask | None:
    """Return the rows that the limit of a separated fit fits exactly, if there are any such."""
    pins = _pins(estimate, part) if estimate.family.exact_limits else None
    return None if pins is None else pins[0] != 0


def _pins(estimate: Estimate, part: Part) -> Floats | None:
    separation = estimate.solution.separation
    return np.hstack(collect(Memory(part.raw, part.rows), separation.pins)) if separation else None


def distribution_inputs(estimate: Estimate) -> dict[str, Expression]:
    """What a row's distribution needs beyond its predictors."""
    weights = estimate.spec.weights if estimate.weights.in_distribution else None
    given = {"weights": weights, "trials": estimate.spec.trials}
    return {role: expression for role, expression in given.items() if expression}


def on_new(estimate: Estimate, data: Columns, wanted: PredictOptions) -> LinearPrediction:
    extras = distribution_inputs(estimate) if wanted.distribution else {}
    data = data.with_units(estimate.units)
    complete, _ = data.complete()
    k = len(estimate.predictors.roles)
    eta = np.full((k, len(data)), np.nan)
    cov = np.full((k, k, len(data)), np.nan) if wanted.cov else None
    weights = {role: np.full(len(data), np.nan) for role in extras}
    warnings: list[str] = []
    if complete.any():
        evaluator = Evaluator(data.take(complete), estimate.state)
        check_units(estimate, evaluator.data.named)
        raw, outside = estimate.predictors.encode(evaluator)
        known = on_raw(estimate, raw, offset(estimate.spec, evaluator), wanted)
        eta[:, complete], warnings = known.eta, list(known.warnings)
        if cov is not None:
            cov[..., complete] = known.cov
        for role, expression in extras.items():
            weights[role][complete] = weight(role, expression, evaluator)
        warnings += _extrapolation(estimate, evaluator.data, outside)
    return LinearPrediction(
        data.index, eta, cov, weights.get("weights"), weights.get("trials"), tuple(warnings)
    )


def _extrapolation(estimate: Estimate, data: Columns, splines: dict[str, int]) -> list[str]:
    beyond, parts = np.zeros(len(data), bool), []
    for name, (low, high) in estimate.ranges.items():
        column, slack = data.named[name], 1e-9 * (high - low)
        if isinstance(column, Numbers) and (column.low < low - slack or column.high > high + slack):
            outside = (column.values < low - slack) | (column.values > high + slack)
            beyond |= outside
            span = "" if name in estimate.units else f"{low:.6g} to {high:.6g}; "
            parts.append(f"{shown(name)} ({span}{counted(int(outside.sum()))})")
    if not parts:  # knots that the user placed may be narrower than the data
        return [
            f"{shown(name)} is extrapolated beyond its boundary knots in {counted(count)}."
            for name, count in splines.items()
        ]
    more = f" and {len(parts) - 20:,} more" * (len(parts) > 20)
    return [
        f"The prediction is extrapolated in {counted(int(beyond.sum()))}, outside the range that "
        f"the fit saw of {', '.join(parts[:20])}{more}."
    ]


def on_raw(
    estimate: Estimate, raw: RawMatrix, offsets: Floats | None, wanted: PredictOptions
) -> LinearPrediction:
    finite, cov = _finite_part(estimate, raw, offsets, wanted)
    eta, warnings = _with_limits(estimate, raw, finite, wanted)
    return LinearPrediction(pd.RangeIndex(len(raw)), eta, cov, warnings=tuple(warnings))


def require_distribution(estimate: Estimate, what: str) -> None:
    if not (estimate.weights.have_distribution or estimate.family.quasi):
        raise InputError(
            f"With these weights the {estimate.family.name} response has no distribution, and so "
            f"no {what}. If they count repeated rows, give them as frequency."
        )


def distribution(
    estimate: Estimate, linear: LinearPrediction, eta: Floats | None = None
) -> Distribution:
    """The distribution of y as the user gave it, at `eta` if not at the rows' own."""
    require_distribution(estimate, "median or prediction interval")
    eta = linear.eta if eta is None else eta
    if estimate.transform:
        return Transformed(estimate.errors(eta, linear.prior_weight), estimate.transform.curve)
    return estimate.distribution(eta, linear.prior_weight, linear.trials)


def has_distribution(estimate: Estimate, linear: LinearPrediction) -> Mask:
    """The rows whose distribution is known."""
    with np.errstate(all="ignore"):
        mean = np.atleast_2d(estimate.family.mean(linear.eta))
    known = np.isfinite(mean).all(axis=0) & ~np.isnan(linear.eta).any(axis=0)
    for x in (linear.prior_weight, linear.trials):
        known &= True if x is None else x > 0
    known &= not estimate.family.free_dispersion or estimate.dispersion > 0
    return np.asarray(known)


def check_units(estimate: Estimate, columns: Mapping[str, Column]) -> None:
    for name, column in columns.items():
        if isinstance(column, Numbers) and column.unit != (was := estimate.units.get(name)):
            kinds = {None: "plain numbers", "days": "durations"}
            raise InputError(
                f"Column {shown(name)} held {kinds.get(was, 'dates')} in the fit, but now holds "
                f"{kinds.get(column.unit, 'dates')}. Give it the same type as in the fit."
            )


def _finite_part(
    estimate: Estimate, raw: RawMatrix, offsets: Floats | None, wanted: PredictOptions
) -> tuple[Floats, Floats | None]:
    def raw_coefficients(working: Floats) -> list[Floats]:
        return estimate.predictors.raw_coefficients(
            estimate.predictors.reported(working) if wanted.link else working
        )

    b = raw_coefficients(estimate.solution.coefficients)
    source = Memory(raw, Rows(np.broadcast_to(np.nan, len(raw))))
    eta = np.hstack(collect(source, lambda block: np.array([block.raw.matvec(each) for each in b])))
    eta = plus_offsets(eta, offsets)
    if estimate.random and raw.groups:
        eta = eta + estimate.random.offsets(raw.groups, len(eta))
    if not wanted.cov:
        return eta, None

    def covariance(robust: bool) -> Floats:
        spread = estimate.predictor_covariance(robust, wanted.link)
        return np.concatenate(collect(source, lambda block: spread(block.raw)), axis=-1)

    cov = covariance(wanted.robust)
    if wanted.robust and estimate.robust:
        se, model_se = (np.sqrt(np.einsum("kkn->kn", x)) for x in (cov, covariance(False)))
        k, row = np.nonzero(Robust.is_rounding(se, model_se))
        cov[k, k, row] = np.nan
    return eta, cov


def _with_limits(
    estimate: Estimate, raw: RawMatrix, eta: Floats, wanted: PredictOptions
) -> tuple[Floats, list[str]]:
    """eta is infinite under separation, and NaN where the data leave it open."""
    family, aliased, separation = (
        estimate.family,
        estimate.solution.aliased,
        estimate.solution.separation,
    )
    if not (aliased or separation):
        return eta, []
    predictors, step = estimate.predictors, 1 << 16
    contrasts = np.eye(len(eta)) if wanted.link else family.contrasts
    limits = np.zeros((len(contrasts), len(raw)))
    unseen = np.zeros(limits.shape, bool)
    for at in range(0, len(raw), step):
        rows = slice(at, at + step)
        wide = raw.take(rows).sparse()
        for k, contrast in enumerate(contrasts):
            x = predictors.functionals(wide, contrast)
            x = x @ predictors.gauge if wanted.link and predictors.cuts else x
            unseen[k, rows] = aliased.moves(x) if aliased else False
            limits[k, rows] = separation.limits(x) if separation else 0
    with np.errstate(all="ignore"):
        limits[unseen] = np.nan
        eta = eta + limits if wanted.link else family.in_the_limit(eta, limits)
    used = [role.formula == "mean" or not wanted.link for role in predictors.roles]
    unknown, warnings = np.isnan(eta[used]).any(axis=0), []
    if count := int((unknown & unseen.any(axis=0)).sum()):
        warnings.append(
            f"The prediction is NaN in {counted(count)}: it depends on an aliased "
            "coefficient, because the fit saw no rows with such a combination of values."
        )
    if count := int((unknown & ~unseen.any(axis=0)).sum()):
        warnings.append(
            f"The prediction is NaN in {counted(count)} near the edge of the separated outcomes, "
            "where only the rows that the model file leaves out could say which limit holds. To "
            "keep those rows, save the fit with keep_rows=True or --keep-rows."
            if estimate.edge_rows_withheld
            else f"The prediction is NaN in {counted(count)} between the separated outcomes, "
            "where the data do not say which limit holds."
        )
    return eta, warnings
