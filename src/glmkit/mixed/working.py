"""The linear mixed model that approximates any other near a point, with smooths in its X.

Their smoothness is profiled out, as the coefficients and the dispersion are.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature
from glmkit.linalg.cholesky import Cholesky
from glmkit.linalg.information import DenseInformation
from glmkit.mixed.linear import LinearMarginal
from glmkit.mixed.marginal import Elimination, Point, impossible
from glmkit.mixed.rows import FixedSums, Totals
from glmkit.mixed.system import System
from glmkit.smoothing.reml import Penalties, WorkingModel
from glmkit.solver.objective import Evaluation


class DeterminantSlope(NamedTuple):
    """How half the log determinant of the true information moves with the point."""

    in_effects: Floats
    in_beta: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class WorkingMarginal(LinearMarginal):
    """REML, in which the coefficients are integrated out at their joint mode with the effects."""

    penalties: Penalties  # on the coordinates
    slope: DeterminantSlope
    rho: Floats  # where the search for the smoothness starts
    thorough: bool = False
    _found: dict[bytes, Floats] = field(default_factory=dict)

    def at(self, coords: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        return self.given(coords, self.best_rho(coords), curvature)

    def given(self, theta: Floats, rho: Floats, curvature: Curvature) -> Evaluation:
        """Return the criterion and the joint mode at a smoothness that need not be the best."""
        s, totals, fixed = self.penalties.strengths(rho), self.totals, self.fixed
        smoothed = replace(
            self,
            totals=totals._replace(loss=totals.loss + float(s @ self.origin**2) / 2),
            fixed=FixedSums(fixed.score - s * self.origin, fixed.gram + np.diag(s), fixed.cross),
        )
        point = LinearMarginal.at(smoothed, theta, curvature)
        if not (isinstance(point, Point) and point.elimination):
            return point
        point = replace(point, loss=point.loss - float(np.log(s[s > 0]).sum()) / 2)
        return self._with_slope(point) if self.slope.in_beta.any() else point

    def best_rho(self, theta: Floats) -> Floats:
        if (
            key := np.concatenate([*self.parameters.roots(theta)], None).tobytes()
        ) not in self._found:
            working, starts = self._working(theta), [self.rho, *self._found.values()]
            thorough = self.thorough and not self._found
            self._found[key] = working.best(starts[-1], thorough).rho if working else self.rho
        return self._found[key]

    def _working(self, theta: Floats) -> WorkingModel | None:
        """Return the model of the penalized coefficients, with the effects eliminated."""
        system = System.of(self.parameters.layout, self.parameters.roots(theta), self.totals.gram)
        if not (system and len(self.penalties)):
            return None
        _, response, schur = Elimination.of(system, self.fixed)
        pull = system.spherical(self.totals.score)
        return WorkingModel.of(
            self.penalties,
            self.origin,
            self.totals.loss - float(pull @ system.solve(pull)) / 2,
            self.fixed.score + response @ pull,
            DenseInformation(schur),
            self.slope.in_beta + response @ system.spherical(self.slope.in_effects),
            self.df,
            self.least_loss,
        )

    def _with_slope(self, point: Point) -> Evaluation:
        """Add the determinant's change along the mode's path, whose gradient takes an adjoint."""
        assert point.elimination is not None
        system, (cross, response, schur) = point.system, point.elimination
        if not (factor := Cholesky.of(schur)):
            return impossible(point.coords)
        of_effects, of_beta = self.slope
        u, s = np.sqrt(point.dispersion) * np.array([point.u, point.effects_score])
        pull = system.spherical(of_effects)
        in_beta = factor.solve(of_beta + response @ pull)
        in_u = system.solve(pull) + in_beta @ response
        left = of_effects - system.gram_times(system.effects(in_u)) - in_beta @ cross
        of_roots = system.layout.outer_sums(np.array([left, s]), np.array([u, in_u]))
        return replace(
            point,
            loss=point.loss + float(of_beta @ point.beta + pull @ u),
            score=point.score - self.parameters.score(of_roots),
        )


def about_zero(
    totals: Totals, fixed: FixedSums, effects: Floats, gram_times_effects: Floats
) -> tuple[Totals, FixedSums]:
    """Return the sums of a quadratic loss with no effects, given those at some effects."""
    loss = totals.loss + float(effects @ (totals.score + gram_times_effects / 2))
    return (
        totals._replace(loss=loss, score=totals.score + gram_times_effects),
        fixed._replace(score=fixed.score + fixed.cross @ effects),
    )
