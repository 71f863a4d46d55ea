"""The linear predictors of any rows, with their covariance and their limits under separation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask
from glmkit.design import gaps
from glmkit.design.columns import Column, Columns, Numbers
from glmkit.design.evaluate import Evaluator
from glmkit.design.expression import Expression
from glmkit.design.matrix import RawMatrix
from glmkit.distributions.base import Distribution
from glmkit.distributions.restricted import within
from glmkit.distributions.transformed import Transformed
from glmkit.errors import InputError, counted, shown
from glmkit.model import mixed_prediction, mixture, unseen
from glmkit.model.averaging import AveragedMean, near_pole
from glmkit.model.censoring import Limits
from glmkit.model.estimate import Estimate, Robust
from glmkit.model.frame import Part
from glmkit.model.mixed_prediction import VarianceErrors
from glmkit.model.observations import offset, weight
from glmkit.sources.base import Rows, collect, plus_offsets
from glmkit.sources.memory import Memory, products


@dataclass(frozen=True, eq=False)
class LinearPrediction:
    """NaN marks a row with a missing input, or one that the fit leaves open."""

    index: pd.Index
    eta: Floats  # (K, rows)
    cov: Floats | None  # (K, K, rows)
    prior_weight: Floats | None = None
    trials: Floats | None = None
    warnings: tuple[str, ...] = ()
    effects_cov: Floats | None = None  # (K, K, rows), of the effects averaged over; not in `cov`
    errors: VarianceErrors | None = None  # of a mixed fit, if there is a `cov`
    marginal: bool = False  # whether it is about the population of levels, and not one of them
    limits: Floats | None = None  # (4, rows), if it is of the response as it would be recorded
    unexposed: Floats | None = None  # 1 in a new row whose exposure is zero

    def take(self, rows: Mask) -> LinearPrediction:
        return self._changed(self.index[rows], lambda x: x[..., rows])

    def among(self, index: pd.Index, rows: Mask) -> LinearPrediction:
        """Return the prediction for more rows, of which these are marked and the others NaN."""

        def filled(x: Floats) -> Floats:
            out = np.full((*x.shape[:-1], len(index)), np.nan)
            out[..., rows] = x
            return out

        return replace(self, index=index) if rows.all() else self._changed(index, filled)

    @property
    def is_averaged(self) -> bool:
        return self.effects_cov is not None and bool((self.effects_cov > 0).any())

    def _changed(self, index: pd.Index, change: Callable[[Floats], Floats]) -> LinearPrediction:
        found: dict[str, Any] = {
            k: change(x) for k, x in vars(self).items() if isinstance(x, np.ndarray)
        }
        errors = self.errors and VarianceErrors(*map(change, vars(self.errors).values()))
        return replace(self, index=index, errors=errors, **found)


@dataclass(frozen=True)
class PredictOptions:
    cov: bool = False
    distribution: bool = False  # the weights and trials that a distribution needs
    mean: bool = False  # and those that a mean needs, if the rows have them
    link: bool = False  # the predictors for their own sake, each with its own limit
    robust: bool = False  # the covariance is the fit's robust one, if it has one
    random: str = "conditional"  # or "marginal" or "zero"
    posterior: bool = False  # average over a known level's effects too, given the data
    limits: Limits | None = None  # within which the response would be recorded
    unseen: str = "error"  # or "nan" or "average", for a new level of a plain factor


def on_fitted_rows(estimate: Estimate, part: Part, wanted: PredictOptions) -> LinearPrediction:
    family, rows = estimate.family, part.rows
    finite = _finite_part(estimate, part.raw, rows.offset, wanted)
    eta = finite.eta
    if not family.exact_limits:
        eta, _ = _with_limits(estimate, part.raw, eta, wanted)
    elif (pins := _pins(estimate, part)) is not None:
        eta = np.where(pins == 0, eta, np.copysign(np.inf, pins))
    if wanted.limits:
        finite = replace(finite, limits=wanted.limits.values(Evaluator(part.data, estimate.state)))
    return replace(
        finite, index=part.index, eta=eta, prior_weight=rows.given_weights, trials=rows.trials
    )


def separated(estimate: Estimate, part: Part) -> Mask | None:
    """Return the rows that the limit of a separated fit fits exactly, if there are any such."""
    exact = estimate.family.exact_limits or estimate.spec.censoring
    pins = _pins(estimate, part) if exact else None
    if pins is None:
        return None
    return np.asarray((pins[estimate.family.contrasts[:, 0] > 0] != 0).all(axis=0))


def _pins(estimate: Estimate, part: Part) -> Floats | None:
    separation = estimate.solution.separation
    return np.hstack(collect(Memory(part.raw, part.rows), separation.pins)) if separation else None


def distribution_inputs(estimate: Estimate) -> dict[str, Expression]:
    """What a row's distribution needs beyond its predictors."""
    weights = estimate.spec.weights if estimate.weights.in_distribution else None
    given = {"weights": weights, "trials": estimate.spec.trials}
    return {role: expression for role, expression in given.items() if expression}


def on_new(estimate: Estimate, data: Columns, wanted: PredictOptions) -> LinearPrediction:
    data = data.with_units(estimate.units)
    complete, _ = gaps.complete(data, estimate.spec.optional_columns)
    if (exposure := estimate.spec.exposure) is None:
        return _on_marked(estimate, data, complete, wanted)
    zero = np.zeros(len(data), bool)
    if complete.any():
        rows = Evaluator(data.take(complete), estimate.state)
        zero[complete] = weight("exposure", exposure, rows) == 0
    return _with_unexposed(estimate, _on_marked(estimate, data, complete & ~zero, wanted), zero)


def _with_unexposed(estimate: Estimate, found: LinearPrediction, zero: Mask) -> LinearPrediction:
    """Make the response certain to be 0 in the rows that have no exposure."""
    if zero.any():
        limits = [np.inf if role.formula == "zeros" else 0.0 for role in estimate.predictors.roles]
        limits[0] = 0.0 if np.inf in limits else -np.inf  # a hurdle's counts cannot have mean 0
        found = found._changed(found.index, lambda x: np.where(zero, 0.0, x))
        found.eta[:, zero] = np.array(limits)[:, None]
        for units in (found.prior_weight, found.trials):
            if units is not None:
                units[zero] = 1
    return replace(found, unexposed=zero.astype(float))


def _on_marked(
    estimate: Estimate, data: Columns, complete: Mask, wanted: PredictOptions
) -> LinearPrediction:
    """Predict the marked rows, and leave the others NaN."""
    extras = distribution_inputs(estimate) if wanted.distribution else {}
    if not complete.any():
        k, nothing = len(estimate.predictors.roles), np.full(len(data), np.nan)
        eta, cov = np.tile(nothing, (k, 1)), np.tile(nothing, (k, k, 1))
        given = dict.fromkeys(extras, nothing)
        return LinearPrediction(
            data.index,
            eta,
            cov if wanted.cov else None,
            given.get("weights"),
            given.get("trials"),
            effects_cov=cov if estimate.random and wanted.random != "zero" else None,
        )
    evaluator = Evaluator(data.take(complete), estimate.state)
    check_units(estimate, evaluator.data.named)
    new = unseen.new_levels(estimate, evaluator) if wanted.unseen != "error" else {}
    has_new = np.any([*new.values()], axis=0)
    if new and wanted.unseen == "nan":
        others = complete.copy()
        others[complete] = ~has_new
        return _on_marked(estimate, data, others, replace(wanted, unseen="error"))
    model = unseen.averaged(estimate, new) if new else estimate
    raw, outside = mixed_prediction.encode(model, evaluator, wanted.random)
    known = on_raw(model, raw, offset(estimate.spec, evaluator), wanted)
    if new and known.cov is not None and estimate.predictors.absorbed and not estimate.random:
        known.cov[..., has_new] = unseen.covariance_over_levels(
            model, raw.take(has_new), wanted.robust, wanted.link
        )
    given = {role: weight(role, expression, evaluator) for role, expression in extras.items()}
    warnings = (*known.warnings, *_extrapolation(estimate, evaluator.data, outside))
    known = replace(
        known, prior_weight=given.get("weights"), trials=given.get("trials"), warnings=warnings
    )
    if wanted.limits:
        known = replace(known, limits=wanted.limits.values(evaluator))
    return known.among(data.index, complete)


def _extrapolation(estimate: Estimate, data: Columns, splines: dict[str, int]) -> list[str]:
    beyond, parts = np.zeros(len(data), bool), []
    for name, (low, high) in estimate.ranges.items():
        column, slack = data.named.get(name), 1e-9 * (high - low)
        if not isinstance(column, Numbers) or low <= column.low <= column.high <= high:
            continue
        if (outside := (column.values < low - slack) | (column.values > high + slack)).any():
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
    finite = _finite_part(estimate, raw, offsets, wanted)
    eta, warnings = _with_limits(estimate, raw, finite.eta, wanted)
    return finite if eta is finite.eta else replace(finite, eta=eta, warnings=tuple(warnings))


def require_distribution(estimate: Estimate, what: str) -> None:
    if not (estimate.weights.have_distribution or estimate.family.quasi):
        raise InputError(
            f"With these weights the {estimate.family.name} response has no distribution, and so "
            f"no {what}. If they count repeated rows, give them as frequency, and if they are "
            'a survey\'s, as survey={"weights": ...}.'
        )


def distribution(
    estimate: Estimate, linear: LinearPrediction, eta: Floats | None = None
) -> Distribution:
    """Return the distribution of y as the user gave it, at `eta` if not at the rows' own."""
    require_distribution(estimate, "median or prediction interval")
    eta = linear.eta if eta is None else eta
    if (limits := linear.limits) is not None:
        return within(distribution(estimate, replace(linear, limits=None), eta), limits)
    if linear.is_averaged and (cov := linear.effects_cov) is not None:
        return mixture.integrated(estimate, eta, cov, linear.prior_weight, linear.trials)
    if estimate.transform:
        return Transformed(estimate.errors(eta, linear.prior_weight), estimate.transform.curve)
    return estimate.distribution(eta, linear.prior_weight, linear.trials)


def mean(estimate: Estimate, linear: LinearPrediction, smeared: bool = True) -> Floats:
    """Return the mean on the response's own scale, averaged over the effects that are unknown."""
    found = AveragedMean(estimate, linear.effects_cov, linear.prior_weight, smeared)(linear.eta)
    if linear.unexposed is None or found.ndim > 1:
        return found
    return np.where(linear.unexposed == 1, 0.0, found)


def has_distribution(estimate: Estimate, linear: LinearPrediction) -> Mask:
    """The rows whose distribution is known."""
    with np.errstate(all="ignore"):
        means = np.atleast_2d(estimate.family.mean(linear.eta))
    known = np.isfinite(means).all(axis=0) & ~np.isnan(linear.eta).any(axis=0)
    known &= ~near_pole(estimate.family, linear.eta, linear.effects_cov)
    for x in (linear.prior_weight, linear.trials):
        known &= True if x is None else x > 0
    known &= not estimate.family.free_dispersion or estimate.dispersion > 0
    return np.asarray(known)


def check_units(estimate: Estimate, columns: Mapping[str, Column]) -> None:
    for name, column in columns.items():
        if isinstance(column, Numbers) and column.unit != (was := estimate.units.get(name)):
            if np.isnan(column.values).all():  # gaps alone, which have no type
                continue
            kinds = {None: "plain numbers", "days": "durations"}
            raise InputError(
                f"Column {shown(name)} held {kinds.get(was, 'dates')} in the fit, but now holds "
                f"{kinds.get(column.unit, 'dates')}. Give it the same type as in the fit."
            )


def _finite_part(
    estimate: Estimate, raw: RawMatrix, offsets: Floats | None, wanted: PredictOptions
) -> LinearPrediction:
    predictors, b = estimate.predictors, estimate.raw_coefficients
    if wanted.link and predictors.cuts:
        b = predictors.raw_coefficients(predictors.reported(estimate.solution.coefficients))
    eta = plus_offsets(products(raw, b), offsets)
    found = LinearPrediction(pd.RangeIndex.from_range(range(len(raw))), eta, None)
    if estimate.random:
        return _with_effects(estimate, raw, found, wanted)
    if not wanted.cov:
        return found
    source = Memory(raw, Rows(np.broadcast_to(np.nan, len(raw))))

    def covariance(robust: bool) -> Floats:
        spread = estimate.predictor_covariance(robust, wanted.link)
        return np.concatenate(collect(source, lambda block: spread(block.raw)), axis=-1)

    cov = covariance(wanted.robust)
    if wanted.robust and estimate.robust:
        se, model_se = (np.sqrt(np.einsum("kkn->kn", x)) for x in (cov, covariance(False)))
        k, row = np.nonzero(Robust.is_rounding(se, model_se))
        cov[k, k, row] = np.nan
    return replace(found, cov=cov)


def _with_effects(
    estimate: Estimate, raw: RawMatrix, fixed: LinearPrediction, wanted: PredictOptions
) -> LinearPrediction:
    groups = mixed_prediction.chosen_rows(raw.groups, wanted.random)
    # On a transformed scale a mode is a mean, so its back-transform falls short of y's mean.
    posterior = wanted.posterior or bool(wanted.mean and estimate.transform)
    posterior &= wanted.random == "conditional"
    eta, cov, errors = fixed.eta, None, None
    if estimate.random and groups:
        eta = eta + estimate.random.offsets(groups, len(eta))
    if wanted.cov:
        cov, errors = mixed_prediction.uncertainty(
            estimate, raw, groups, wanted.robust, wanted.link, posterior
        )
    return replace(
        fixed,
        eta=eta,
        cov=cov,
        effects_cov=mixed_prediction.averaged_cov(estimate, groups, posterior),
        errors=errors,
        marginal=wanted.random == "marginal",
    )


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
