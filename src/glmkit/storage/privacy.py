"""Replace whatever an estimate holds of single rows by summaries, before it is saved."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import special

from glmkit.distributions.normal import Normal
from glmkit.errors import ConvergenceError, InputError
from glmkit.mixed.effects import RandomEffects
from glmkit.model.dispersion import Lazy
from glmkit.model.estimate import Estimate
from glmkit.model.transform import Smear
from glmkit.storage.separation import without_edge_rows

_GRID = 48  # points
_FEW = 6  # residuals, which four sums would come close to giving back


@np.errstate(all="ignore")
def without_rows(estimate: Estimate, blurred: RandomEffects | None) -> Estimate:
    """Return the estimate as a model file may hold it. A second call changes nothing."""
    if estimate.random and not blurred:
        raise InputError(
            "This model was saved with keep_rows=True, and what it holds of its smallest levels "
            "cannot be blurred without the rows. Save the original fit, or give keep_rows=True."
        )
    # The unit is a mean of |y|, which beside the mean of y gives away a lone negative response.
    unit = float(np.exp2(np.rint(np.log2(estimate.solution.unit))))
    estimate = replace(estimate, solution=replace(estimate.solution, unit=unit), random=blurred)
    if estimate.exposures:
        pooled = {name: totals.pooled() for name, totals in estimate.exposures.value.items()}
        estimate = replace(estimate, exposures=Lazy.of(pooled))
    if (transform := estimate.transform) and not transform.smear.summarized:
        estimate = replace(estimate, transform=replace(transform, smear=_summarized(estimate)))
    return estimate if estimate.edge_rows_withheld else without_edge_rows(estimate)


def _summarized(estimate: Estimate) -> Smear:
    """Return the distribution of greatest entropy that shares four means with the residuals e.

    They are those of e and e^2, and of y and y^2 in a usual row, so they tell no more than linear
    models of the response and of its transform would. Its points are a grid between whole numbers.
    """
    from glmkit.expfam.maximum_entropy import maxent  # slow to import

    transform = estimate.transform
    assert transform is not None
    curve, e, weights = transform.curve, transform.smear.nodes, transform.smear.weights
    usual = _usual_errors(estimate)
    low, high = np.arcsinh([np.floor(e.min() - 0.5), np.ceil(e.max() + 0.5)])
    nodes = np.sinh(np.linspace(low, high, _GRID))
    both = np.append(nodes, e)
    y = curve.inverse(usual.location + usual.scale * both) - curve.low
    y /= y[_GRID:] @ weights
    features = [both, both**2, y, y**2][: 4 if min(len(e), estimate.df_resid) >= _FEW else 3]
    chances = np.full(_GRID, 1 / _GRID)
    for count in range(len(features), 0, -1):  # a grid may be unable to match them all
        f = np.transpose(features[:count])
        with suppress(InputError, ConvergenceError):
            chances = maxent(f[:_GRID], weights @ f[_GRID:], np.hypot(1, nodes)).probabilities
            break
    if not curve.power and (rate := curve.unit * usual.scale[0]) > 1e-8:
        # This shift is only rounding if y was matched, and makes a log's smearing factor exact.
        wanted = special.logsumexp(rate * e, b=weights)
        nodes += (wanted - special.logsumexp(rate * nodes, b=chances)) / rate
    return Smear(nodes, chances, summarized=True)


def _usual_errors(estimate: Estimate) -> Normal:
    """Return the location and scale of a usual row, or for want of one those of the intercept."""
    assert estimate.transform is not None
    usual = np.array([estimate.transform.usual_location, estimate.transform.usual_scale])
    if np.isnan(usual).any():
        eta = np.array([b[:1] for b in estimate.raw_coefficients])
        errors = estimate.errors(eta, None)
        usual = np.append(errors.location, errors.scale)
    return Normal(*np.nan_to_num(usual)[:, None])
