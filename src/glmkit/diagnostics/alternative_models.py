"""Other models, fitted to tell two faults apart and to try advice before giving it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit.design.matrix import RawMatrix
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.moment_functions import MomentFunctions
from glmkit.errors import ConvergenceError, InputError
from glmkit.families import links, registry
from glmkit.families.base import Family
from glmkit.model.estimate import Estimate
from glmkit.model.estimation import refit, transformed
from glmkit.model.fitting import maximise
from glmkit.model.frame import ModelFrame
from glmkit.model.predictors import LinearPredictors
from glmkit.solver.objective import total_over
from glmkit.sources.base import Rows
from glmkit.sources.budget import at_most
from glmkit.sources.memory import Memory

_USUAL = ("log", "identity", "sqrt", "inverse")
_ROWS = 5000
_MOST_COEFFICIENTS = 200
_MOST_PASSES = 500  # a link that needs more is crawling along the edge of its range


class BetterLink(NamedTuple):
    name: str
    gain: float  # in twice the log-likelihood


def without_ridge(
    estimate: Estimate, model_frame: ModelFrame
) -> tuple[Estimate, ModelFrame] | None:
    """Return the unpenalized fit and its rows, or None if the data cannot support one.

    The checks would take deliberate shrinkage for a wrong mean, and what it leaves in the residuals
    for too much variance. A projection of the scores removes only the first order of that.
    """
    if 2 * estimate.rank > estimate.nobs:
        return None
    given = model_frame.changed(lambda raw, rows: (raw, replace(rows, y=estimate.responses(rows))))
    with suppress(ConvergenceError, InputError):
        plain = refit(replace(estimate, penalty=None), given)
        separation = plain.solution.separation
        if not (plain.solution.rows_at_edge or (separation and 2 * separation.count > len(given))):
            return plain, transformed(given, plain.transform.curve) if plain.transform else given
    return None


def better_link(moments: MomentFunctions) -> BetterLink | None:
    """Return the usual link that fits best, if it is clearly better than the fit's."""
    return moments.shared("better link", lambda: _better_link(moments.cases))


def _better_link(cases: FittedRows) -> BetterLink | None:
    estimate = cases.estimate
    # An offset suits only one link, and a transform stands in for one.
    has_offset = cases.part.rows.offset is not None
    if has_offset or estimate.transform or cases.rank > _MOST_COEFFICIENTS:
        return None
    some = _sample(cases)
    family, rows = estimate.family.with_fixed_constant(), cases.part.rows.take(some.positions)
    # A sample's rows stand for unequal numbers of all.
    rows = rows if cases.total is None else replace(rows, frequency=some.count)
    source = Memory(some.raw, rows, len(estimate.predictors.roles))
    chances = family.means == (0, 1) or family.classes
    usual: tuple[str, ...] = links.PROBABILITY_LINKS if chances else _USUAL
    if np.mean(some.fitted.counted < 0) > 0.1:  # the others are for positive means
        usual = ("identity",)
    losses = {}
    for link in dict.fromkeys([family.link, *(links.LINKS[k] for k in usual if k in family.links)]):
        with suppress(ConvergenceError, InputError), at_most(_MOST_PASSES):
            solution = maximise(replace(family, link=link), estimate.predictors, source)[1]
            if link == family.link or not solution.rows_at_edge:
                losses[link] = solution.loss
    if family.link not in losses:
        return None
    best = min(losses, key=losses.__getitem__)
    gain = 2 * (losses[family.link] - losses[best]) / cases.fitted.phi[0] * cases.nobs / some.nobs
    return BetterLink(best.name, gain) if gain > 4 else None


def wider_or_zeros(cases: FittedRows) -> str | None:
    """Return the check whose remedy fits the counts better, if the family has a form for each."""
    some = _sample(cases)
    fitted = some.fitted
    if not fitted.family.extensions:
        return None
    rows = Rows(
        fitted.counted, np.log(fitted.distribution.mean() + 1e-300)[None], frequency=some.count
    )
    try:
        wider, inflated = (
            _loglik(registry.family(name), rows) for name in fitted.family.extensions
        )
    except ConvergenceError:
        return None
    return "zeros" if inflated > wider else "dispersion"


def _loglik(family: Family, rows: Rows) -> float:
    """Return the greatest log-likelihood with only intercepts beside the offset."""
    predictors = LinearPredictors.constants(family)
    source = Memory(RawMatrix.of(np.empty((0, len(rows.y)))), rows)
    family, solution = maximise(family, predictors, source)
    raw_coefficients = predictors.raw_coefficients(solution.coefficients)
    return family.loglik(2 * solution.loss, total_over(source, family, raw_coefficients))


def _sample(cases: FittedRows) -> FittedRows:
    if len(cases) <= _ROWS:
        return cases
    return cases.take(np.sort(np.random.default_rng(0).choice(len(cases), _ROWS, replace=False)))
