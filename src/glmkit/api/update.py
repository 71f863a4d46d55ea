"""A fit brought up to date with new rows, which are read in the terms that it has learnt."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from glmkit.design.columns import Numbers
from glmkit.design.evaluate import Evaluator
from glmkit.errors import InputError, listed
from glmkit.families.variance import VarianceFamily
from glmkit.model import dispersion, response, statistics
from glmkit.model.dispersion import Lazy
from glmkit.model.estimate import Estimate
from glmkit.model.estimation import transform_of, with_constant
from glmkit.model.observations import Usable, is_weighted, rows_of, usable_in
from glmkit.model.prediction import check_units
from glmkit.model.response import Weighting
from glmkit.model.training import Part, Training
from glmkit.model.update import solve_update
from glmkit.sources.base import Rows
from glmkit.tables.base import Blocks, Table, in_memory

_UPDATED = "Updated with new rows"
_WEIGHTINGS: tuple[Weighting, ...] = ("none", "dispersion", "exposure", "lawless")  # later prevails


def update(estimate: Estimate, table: Table | Blocks) -> Estimate:
    _check_summary(estimate)
    spec = estimate.spec
    table = in_memory(
        table, "update", "Update with a batch at a time, or fit them all with gk.glm."
    )
    own = usable_in(spec, estimate.state, table)
    own = own._replace(data=own.data.with_units(estimate.units))
    evaluator, dropped = Evaluator(own.data, estimate.state), estimate.dropped + own.dropped
    estimate = replace(estimate, dropped=dropped, remarks=_remarks(estimate))
    if not len(evaluator.data):
        return estimate

    check_units(estimate, evaluator.data)
    rows, weighting = _rows(estimate, own)
    z, _ = estimate.predictors.encode(evaluator)
    before, old = estimate, estimate.transform
    seen = replace(rows, y=old.curve(rows.y)) if old else rows
    ranges = {
        name: (min(low, column.low), max(high, column.high))
        for name, (low, high) in estimate.ranges.items()
        if isinstance(column := own.data.named[name], Numbers)
    }
    estimate = replace(
        estimate,
        ranges=ranges,
        solution=solve_update(estimate, z, seen),
        nobs=estimate.nobs + int(rows.count.sum()),
        weighting=max(estimate.weighting, weighting, key=_WEIGHTINGS.index),
        event=estimate.event if np.isin(rows.y, (0, 1)).all() else None,
    )
    estimate = _with_dispersion(with_constant(estimate), before, Part(own.data, z, seen))
    if old:
        with np.errstate(all="ignore"):
            new = transform_of(estimate, old.curve, Training.of(Part(own.data, z, rows)))
        # Residuals are kept in standard deviations.
        shrunk = np.sqrt(np.divide(before.law_dispersion, estimate.law_dispersion))
        estimate = replace(
            estimate, transform=old.plus(new, 1 - before.nobs / estimate.nobs, shrunk)
        )
    return estimate


def _with_dispersion(estimate: Estimate, before: Estimate, new: Part) -> Estimate:
    family, training = estimate.family, Training.of(new)
    if not (before.ml_dispersion and estimate.df_resid):
        return estimate
    assert isinstance(family, VarianceFamily)
    earlier, total = (
        (before.law_dispersion, before.deviance),
        statistics.total_of(estimate, training),
    )
    phi = dispersion.updated(family, *earlier, estimate.deviance, estimate.nobs, total)
    return replace(estimate, ml_dispersion=Lazy.of(phi))


def _check_summary(estimate: Estimate) -> None:
    """Coefficients and information stand for the rows only at a finite, smooth maximum."""
    estimate.predictors.refuse_if_vast("An update", "Fit all the rows together with gk.glm.")
    if estimate.robust:
        raise InputError(
            f"This fit cannot be updated: its robust errors ({estimate.robust.name}) need all the "
            "rows. Fit them together with gk.glm or, for the model's own errors, update a fit "
            "that has no robust ones."
        )
    if estimate.penalty:
        cause = "it is penalized"
    elif estimate.solution.separation:
        limits = zip(estimate.names, estimate.limits, estimate.aliased, strict=True)
        names = [name for name, limit, aliased in limits if limit != 0 and not aliased]
        constant = estimate.family.constant
        cause = f"it has no finite estimate of {listed(names or [constant and constant.name])}"
    elif estimate.solution.root is None:
        cause = "its maximum is on the boundary of the possible means"
    else:
        return
    raise InputError(
        f"This fit cannot be updated: {cause}, so its coefficients and information do not stand "
        "for its rows. Fit the earlier rows and the new ones together with gk.glm."
    )


def _rows(estimate: Estimate, own: Usable) -> tuple[Rows, Weighting]:
    encoding, weighted = response.Encoding(estimate.family, estimate.event), is_weighted(own)
    rows, (fractional, once_weighted) = rows_of(
        estimate.spec, encoding, estimate.state, weighted, own
    )
    fractional += estimate.weighting == "exposure"  # this batch may have no fractions
    return rows, response.weighting(estimate.spec, weighted, fractional, once_weighted)


def _remarks(estimate: Estimate) -> tuple[str, ...]:
    family, roles = estimate.family, estimate.predictors.roles
    if estimate.spec.free_power and family.least_squares:
        remark = f"{_UPDATED}. The update is approximate: all the rows would give another power."
    elif family.least_squares:
        remark = f"{_UPDATED}. The update is exact: it equals a fit to all the rows together."
    else:
        remark = (
            f"{_UPDATED}. The update is approximate: the earlier rows enter only through their "
            "coefficients and information, which serves best when the first fit had many rows."
        )
    if family.constant and family.estimated and not roles[-1].hidden:
        remark += f" The estimate of {family.constant.name} is that of the first fit."
    if estimate.transform:
        remark += " Smearing keeps the earlier rows' residuals, and any power, as they were."
    if estimate.state:
        terms = list(dict.fromkeys(text for text, _ in estimate.state))
        remark += f" The centres, scales and knots in {listed(terms)} are those of the first fit."
    return (*(text for text in estimate.remarks if not text.startswith(_UPDATED)), remark)
