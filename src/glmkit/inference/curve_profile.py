"""Profile intervals along a curve itself, by fitting it again with one coefficient held."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.errors import ConvergenceError, InputError
from glmkit.inference import profile, wald
from glmkit.inference.criterion import by_maximum_likelihood
from glmkit.inference.marginal_profile import critical_root
from glmkit.model.constraints import Bounds, constrained
from glmkit.model.curve import settled
from glmkit.model.curve_start import CurveStart
from glmkit.model.estimate import Estimate
from glmkit.model.fitting import maximise
from glmkit.model.frame import ModelFrame
from glmkit.model.mixed import maximise_mixed
from glmkit.model.tangent import Tangent
from glmkit.threads import single_blas_thread


@np.errstate(all="ignore")
@single_blas_thread()
def limits(estimate: Estimate, model_frame: ModelFrame, level: float, which: Integers) -> Floats:
    """Return the lower and the upper limit of each of these coefficients, one to a row."""
    if estimate.solution.rows_at_edge or estimate.exact or not estimate.scale > 0:
        return profile.limits(estimate, model_frame, level, which)  # there is no profile to follow
    fitted, rows = by_maximum_likelihood(estimate, model_frame)
    search = CurveStart(Tangent.of(fitted), fitted.family.with_fixed_constant(), rows)
    found = np.full((len(which), 2), np.nan)
    for k, j in enumerate(which):
        column, centre = int(fitted.predictors.shown[j]), float(fitted.coef[j])
        if not math.isfinite(centre):
            continue
        critical = wald.critical_value(estimate, level)
        if estimate.random:
            critical = critical_root(
                estimate, estimate.predictors.original()[[column]].toarray(), level
            )
        # A coefficient at its bound has no standard error to set the first step by.
        stride = critical * fitted.se[j] if fitted.se[j] > 0 else 1e-3 * (abs(centre) or 1)
        for side, bound in enumerate(fitted.restrictions.ranges[:, column]):
            step = stride if side else -stride
            held = _Held(fitted, search, column, centre, step, critical)
            found[k, side] = centre + step * _crossing(held.root, (bound - centre) / step)
    return found


@dataclass(eq=False)
class _Held:
    """The fits with one coefficient held some strides from its estimate."""

    estimate: Estimate
    search: CurveStart
    column: int
    centre: float
    stride: float
    critical: float
    _inside: dict[float, Floats] = field(default_factory=dict)  # the parameters found so far

    def root(self, strides: float) -> float:
        """Return the root of the deviance, as a share of its critical value.

        It is infinite where the curve is impossible, and NaN where there is no fit.
        """
        estimate, search, value = self.estimate, self.search, self.centre + strides * self.stride
        bounds = {**estimate.spec.bounds, estimate.predictors.names[self.column]: (value, value)}
        known = {0.0: search.tangent.point} | self._inside
        theta, loss = search.nearby(known[max(t for t in known if t <= strides)], bounds)
        if loss < math.inf and not search.is_exact:
            try:
                loss = _value(settled(search, theta, lambda *at: self._fit(bounds, *at[:2]))[0])
            except (ConvergenceError, InputError):
                return math.nan
        scale = 1.0 if estimate.random else estimate.scale
        if (root := math.sqrt(max(2 * (loss - _value(estimate)) / scale, 0)) / self.critical) < 1:
            self._inside[strides] = theta
        return root

    def _fit(self, bounds: Bounds, tangent: Tangent, rows: ModelFrame) -> Estimate:
        spec, predictors = (
            replace(self.estimate.spec, bounds=bounds),
            constrained(tangent.predictors, bounds),
        )
        found = replace(self.estimate, spec=spec, predictors=predictors, state=tangent.state)
        if predictors.random:
            family, solution, random = maximise_mixed(spec, found.family, predictors, rows)
            return replace(found, family=family, solution=solution, random=random)
        source, penalty = rows.source(len(predictors.roles)), found.solution.penalty
        return replace(
            found, solution=maximise(self.search.family, predictors, source, penalty=penalty)[1]
        )


def _value(estimate: Estimate) -> float:
    return -estimate.random.loglik if estimate.random else estimate.solution.value


def _crossing(root: Callable[[float], float], furthest: float) -> float:
    """Return where a function that rises from 0 passes 1: perhaps infinity, or NaN if unknown."""
    from scipy.optimize import brentq  # slow to import

    root, near, below, gained = cache(root), 0.0, 0.0, 0.0
    far, wall = min(1.0, furthest), math.inf  # at which the function is undefined
    for _ in range(80):
        if far <= near:
            return furthest
        if 1 <= (height := root(far)) < math.inf:
            try:
                return float(brentq(lambda t: root(t) - 1 if t else -1, near, far, xtol=1e-6 * far))
            except ValueError:
                break
        if height < 1:
            levelling = height - below <= min(gained / 2, (1 - height) / 10) + 1e-9
            if far > 16 and levelling and wall == math.inf:
                return furthest
            near, below, gained = far, height, height - below
        else:
            wall = far
        if wall - near < 1e-7 * near:  # the edge of the possible curves, unless a fit failed
            return near if root(wall) == math.inf else math.nan
        ahead = near * (4 if near > 2 else min(1.1 / max(below, 1e-9), 4))
        far = min(ahead, furthest) if wall == math.inf else (near + wall) / 2
    return math.nan
