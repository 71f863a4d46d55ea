"""Fit new rows together with what an earlier fit remembers of its rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glmkit.errors import ConvergenceError, InputError, listed, shown
from glmkit.linalg.constraints import Constraints
from glmkit.model import dispersion, statistics
from glmkit.model.curve import updated_curve
from glmkit.model.dispersion import Lazy
from glmkit.model.estimate import Estimate
from glmkit.model.estimation import model_frame_on, transform_of, transformed, with_constant
from glmkit.model.exposure import level_totals
from glmkit.model.frame import ModelFrame, columns_of
from glmkit.model.observations import Known, NoRows, observe
from glmkit.model.prediction import check_units
from glmkit.model.response import Encoding
from glmkit.model.tangent import frame_for
from glmkit.penalties.earlier_rows import EarlierRows
from glmkit.smoothing.resmoothing import best_strengths, resmoothed
from glmkit.solver import outer
from glmkit.solver.problem import NoMaximum, Problem
from glmkit.tables.base import PartitionedTable, Table

_UPDATED = "Updated with new rows"


@np.errstate(all="ignore")
def update(before: Estimate, table: Table | PartitionedTable) -> Estimate:
    _require_summary(before)
    spec, transform = before.spec, before.transform
    columns = columns_of(table, spec.columns).map(lambda data: data.with_units(before.units))
    known = Known(before.state, Encoding(before.family, before.event), before.weights)
    estimate = replace(before, remarks=_remarks(before), faults=())
    try:
        observed = observe(spec, columns, known)
    except NoRows as none:
        return replace(estimate, dropped=before.dropped + none.dropped)
    check_units(before, observed.fitter.numbers)
    raw = observed.fitter.map(lambda evaluator: before.predictors.encode(evaluator)[0])
    given = model_frame_on(observed, raw, before.predictors.width, table)
    seen = transformed(given, transform.curve) if transform else given
    (not_binary,) = given.encoded.sum(lambda pair: (not np.isin(pair[1].y, (0, 1)).all(),))
    estimate, seen = updated_curve(estimate, seen, _refitted)
    estimate = replace(
        estimate,
        ranges={
            name: (
                min(low, observed.fitter.numbers[name].low),
                max(high, observed.fitter.numbers[name].high),
            )
            for name, (low, high) in before.ranges.items()
        },
        nobs=before.nobs + observed.nobs,
        dropped=before.dropped + observed.dropped,
        weights=observed.weights,
        event=None if not_binary else before.event,
    )
    if before.exposures:
        added = level_totals(spec, before.state, before.predictors, given).value
        both = {name: totals + added[name] for name, totals in before.exposures.value.items()}
        estimate = replace(estimate, exposures=Lazy.of(both))
    if before.ml_dispersion and estimate.df_resid:
        earlier, total = (
            (before.distribution_dispersion, before.deviance),
            statistics.total_of(estimate, seen),
        )
        phi = dispersion.updated(estimate.family, *earlier, estimate.deviance, estimate.nobs, total)
        estimate = replace(estimate, ml_dispersion=Lazy.of(phi))
    if not transform:
        return estimate
    new = transform_of(estimate, transform.curve, frame_for(estimate, given, before))
    # Residuals are kept in standard deviations.
    rescale = np.sqrt(np.divide(before.distribution_dispersion, estimate.distribution_dispersion))
    return replace(estimate, transform=transform.plus(new, observed.nobs / estimate.nobs, rescale))


def _refitted(estimate: Estimate, new: ModelFrame) -> Estimate:
    """Return the estimate with the coefficients, any theta and any smoothness of all the rows."""
    found = _at_same_smoothness(estimate, new)
    if estimate.solution.penalty.smoothing is None or found.solution.held:
        return found
    (count,) = new.encoded.sum(lambda pair: (pair[1].frequencies.sum(),))
    rows = estimate.nobs + round(count) if estimate.family.free_dispersion else None
    for _ in range(1 if estimate.family.least_squares else 2):
        strengths = best_strengths(found.solution, estimate.predictors.roughness, rows)
        if strengths is None or not (earlier := resmoothed(estimate.solution, strengths)):
            break
        found = _at_same_smoothness(replace(estimate, solution=earlier), new)
    return found


def _at_same_smoothness(estimate: Estimate, new: ModelFrame) -> Estimate:
    old, predictors, net = (
        estimate.solution,
        estimate.predictors.dense("update"),
        estimate.shrinkage,
    )
    source, x, added = new.source(len(predictors.roles)), predictors.regressors(), None
    if (
        net and net.strengths is not None
    ):  # the penalty grows with the rows, as in a fit to them all
        (weight,) = source.sum(lambda block: (block.weighted(np.ones(len(block))).sum(),))
        added = net.strengths * weight / net.total_weight
        x = x.using(np.flatnonzero((old.covariance.errors() > 0) | estimate.restrictions.fixed))
    problem = Problem(source, estimate.family, x, EarlierRows.of(old, x, estimate.nobs, added))
    try:
        family, found = outer.fit(problem, replace(old, basis=None), estimate.nobs)
    except NoMaximum as failure:
        raise _no_update(predictors.names[failure.column]) from None
    if found.separation:
        raise _no_update(predictors.names[found.separation.free.directions.nonzero()[0].max()])
    if found.rows_at_edge:
        raise _no_update(predictors.names[np.abs(found.coefficients - old.coefficients).argmax()])
    rise = found.penalty_value  # of the earlier rows' loss
    if (smoothing := old.penalty.smoothing) is not None:
        rise += float(smoothing @ (old.coefficients**2 - found.coefficients**2)) / 2
    if net and net.strengths is not None and added is not None:
        strengths, covariance = net.strengths + added, found.covariance
        rise += (net.strengths @ old.coefficients**2 - strengths @ found.coefficients**2) / 2
        df = covariance.effective_df(strengths if smoothing is None else strengths + smoothing)
        net = replace(net, df=df, strengths=strengths, total_weight=net.total_weight + weight)
        estimate, found = replace(estimate, penalty=net), replace(found, estimable=old.estimable)
    loss, pearson = found.loss + old.loss + rise, found.pearson + old.pearson + 2 * rise
    solution = replace(
        found, loss=loss, pearson=pearson, penalty=old.penalty, penalty_value=0.0, basis=None
    )
    return with_constant(replace(estimate, family=family, solution=solution))


def _no_update(name: str) -> ConvergenceError:
    return ConvergenceError(
        f"With the new rows, the coefficient of {shown(name)} runs to infinity or to the edge of "
        "the possible means. Hold them back for a larger batch, or fit all the rows with gk.glm."
    )


def _require_summary(estimate: Estimate) -> None:
    """Refuse a fit whose coefficients and information do not stand for its rows."""
    solution = estimate.solution
    if estimate.robust:
        raise InputError(
            f"This fit cannot be updated: its robust errors ({estimate.robust.name}) need all the "
            "rows. Fit them together with gk.glm or, for the model's own errors, update a fit "
            "that has no robust ones."
        )
    if estimate.random:
        cause = (
            "its random effects tie earlier rows to new ones, and its information holds only at "
            "the present variances"
        )
    elif solution.separation:
        limits = zip(estimate.names, estimate.limits, estimate.aliased, strict=True)
        names = [name for name, limit, aliased in limits if limit != 0 and not aliased]
        constant = estimate.family.constant
        cause = f"it has no finite estimate of {listed(names or [constant and constant.name])}"
    elif solution.rows_at_edge:
        cause = "its maximum is on the boundary of the possible means"
    elif solution.active and not _fixes_slopes(solution.active):
        cause = "it is held at a bound, across which it keeps no information"
    elif not solution.covariance.available:
        cause = "it is penalized in a way that leaves it no covariance"
    else:
        return
    raise InputError(
        f"This fit cannot be updated: {cause}, so its coefficients and information do not stand "
        "for its rows. Fit the earlier rows and the new ones together with gk.glm."
    )


def _fixes_slopes(active: Constraints) -> bool:
    return bool(active.equal.all() and not active.face.slopes.any())


def _remarks(estimate: Estimate) -> tuple[str, ...]:
    family = estimate.family
    if estimate.spec.free_power and family.least_squares:
        remark = f"{_UPDATED}. The update is approximate: all the rows would give another power."
    elif family.least_squares:
        remark = f"{_UPDATED}. The update is exact: it equals a fit to all the rows together."
    else:
        remark = (
            f"{_UPDATED}. The update is approximate: the earlier rows enter only through their "
            "coefficients and information, which serves best when the first fit had many rows."
        )
    if family.profiled and family.constant and family.constant.name == "power":
        remark += " The estimate of power is that of the first fit."
    if estimate.shrinkage:
        remark += " The penalty's alpha, and any standardization, are those of the first fit."
    if estimate.transform:
        remark += " Smearing keeps the earlier rows' residuals, and any power, as they were."
    if estimate.state:
        terms = list(dict.fromkeys(text for text, _ in estimate.state))
        remark += f" The centres, knots or levels in {listed(terms)} are those of the first fit."
    return (*(text for text in estimate.remarks if not text.startswith(_UPDATED)), remark)
