"""REML for the working model, in which the loss is quadratic in the coefficients.

A smooth is a random effect. Penalty m has a variance v[m], and coefficient j has the prior
precision s[j] = sum(roughness[m, j] / v[m]). The search is over rho = log(1 + v / unit), on which a
straight line is an ordinary bound at 0.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.linalg.cholesky import Cholesky, made_positive
from glmkit.linalg.information import Information

LINE = 1e-9  # the least rho, which is about the degrees of freedom that the penalty then leaves
_PREFERENCE = 1e-7  # for the smoother fit, which settles a rho that the data say nothing about
_LONGEST_STEP = 4.0
_STEEPEST_TILT = 0.2  # past which negative curvature is drawing REML towards a singular point


@dataclass(frozen=True, eq=False)
class Penalties:
    """The diagonal penalties on the coordinates, and the scale on which their variances move."""

    penalized: Mask
    roughness: Floats  # (penalties, penalized coordinates), each divided by its unit
    information: Floats  # on each penalized coordinate

    @classmethod
    def suiting(cls, roughness: Floats, information: Floats) -> Penalties:
        """Return the penalties in units that suit this diagonal of the information."""
        penalized = np.count_nonzero(roughness, axis=0) > 0
        roughness, information = roughness[:, penalized], np.abs(information[penalized])
        information = np.maximum(information, 1e-9 * information.max(initial=1e-250))
        reach = (information / np.where(roughness > 0, roughness, np.inf)).sum(axis=1)
        return cls(penalized, roughness * reach[:, None], information)

    def __len__(self) -> int:
        return len(self.roughness)

    @cached_property
    def highest(self) -> Floats:
        """The rho at which each penalty has all but vanished."""
        least = np.where(self.roughness > 0, self.roughness, np.inf).min(axis=1, initial=np.inf)
        return 20 + np.log(self.roughness.max(axis=1, initial=0) / least)

    @property
    def middle(self) -> Floats:
        """A rho at which each penalty leaves about half of its degrees of freedom."""
        return 0.7 * (self.highest - 19)

    def strengths(self, rho: Floats) -> Floats:
        """Return the prior precision of every coordinate."""
        found = np.zeros(len(self.penalized))
        found[self.penalized] = (1 / np.expm1(rho)) @ self.roughness
        return found

    def reported(self, rho: Floats) -> Floats:
        """Return the strengths, with none so great that rounding would hide the information.

        An update takes them off again to choose anew.
        """
        found = self.strengths(rho)
        found[self.penalized] = np.minimum(found[self.penalized], self.information / LINE)
        return found


class Criterion(NamedTuple):
    """Minus the restricted log-likelihood, up to a constant, with its derivatives in rho."""

    rho: Floats
    value: float
    gradient: Floats
    hessian: Floats


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """The loss near some penalized coefficients b, with the others at their best given those."""

    penalties: Penalties
    b: Floats
    loss: float
    score: Floats
    information: Floats
    # The true information moves with b, and so half its log determinant has this slope.
    determinant_slope: Floats
    df: float | None  # what divides the penalized deviance to give the dispersion, if that is free
    least_loss: float  # that the dispersion follows
    observed: Floats  # the information before any negative curvature was reversed
    tilt: Floats | float = _PREFERENCE  # a slope in rho that is added to the criterion

    @classmethod
    def of(
        cls,
        penalties: Penalties,
        coords: Floats,
        loss: float,
        score: Floats,
        information: Information,
        determinant_slope: Floats,
        df: float | None,
        least_loss: float = 0.0,
    ) -> WorkingModel | None:
        """Eliminate the coordinates that have no penalty, or return None if they have no peak."""
        ours, rest = penalties.penalized, ~penalties.penalized
        if not (factor := information.restricted(rest).cholesky()):
            return None
        units = np.zeros((len(ours), ours.sum()))
        units[ours] = np.eye(ours.sum())
        columns = information @ units
        solved = factor.solve(np.column_stack([score[rest], columns[rest]]))
        step, regression = solved[:, 0], solved[:, 1:]
        observed = columns[ours] - columns[rest].T @ regression
        observed = (observed + observed.T) / 2
        return cls(
            penalties,
            coords[ours],
            loss - float(score[rest] @ step) / 2,
            score[ours] - score[rest] @ regression,
            _semidefinite(observed),
            determinant_slope[ours] - determinant_slope[rest] @ regression,
            df,
            least_loss,
            observed,
        )

    def tangent_at(self, rho: Floats) -> WorkingModel:
        """Return the model with the gradient there that the observed information would give."""
        if self.information is self.observed:
            return self
        true = replace(self, information=self.observed).at(rho)
        tilt = np.clip(true.gradient - self.at(rho).gradient, -_STEEPEST_TILT, _STEEPEST_TILT)
        return replace(self, tilt=self.tilt + tilt) if math.isfinite(true.value) else self

    def at(self, rho: Floats) -> Criterion:
        a, variances = self.information, np.expm1(rho)
        parts = self.penalties.roughness / variances[:, None]
        s = parts.sum(axis=0)
        if not (factor := Cholesky.of(a + np.diag(s))):
            return Criterion(rho, math.inf, np.zeros(len(rho)), np.eye(len(rho)))
        solved = factor.solve(np.column_stack([self.score + a @ self.b, self.determinant_slope, a]))
        b, moved = solved[:, 0], solved[:, 0] - self.b
        loss = self.loss - self.score @ moved + (moved @ a @ moved + s @ b**2) / 2
        followed = max(loss, self.least_loss, 1e-15 * self.loss, 1e-300)  # even in an exact fit
        phi = 2 * followed / self.df if self.df else 1.0
        value = self.df * (math.log(followed) + loss / followed - 1) / 2 if self.df else loss
        value += (factor.log_determinant - np.log(s).sum()) / 2 + self.determinant_slope @ b

        # The usual formulas for variance components, in each coefficient's prior variance 1 / s.
        p, r, adjoint = s[:, None] * solved[:, 2:], s * b, s * solved[:, 1]
        gradient = (p.diagonal() - r**2 / phi) / 2 + adjoint * r
        cross = np.outer(r / (2 * phi) - adjoint, r)
        hessian = p * (cross + cross.T) - p * p.T / 2
        if self.df and loss == followed:
            hessian -= np.outer(r**2 / phi, r**2 / phi) / (2 * self.df)

        shares, rates = parts / s, (1 + variances) / variances  # the rate is of log v in rho
        chain = shares / s * rates[:, None]
        others = shares[:, None] * (shares - np.eye(len(rho))[..., None])
        curving = 2 * (others @ (gradient / s)) * np.outer(rates, rates)
        in_rho = chain @ gradient
        hessian = chain @ hessian @ chain.T + curving + np.diag(in_rho)
        return Criterion(rho, value + (self.tilt * rho).sum(), in_rho + self.tilt, hessian)

    def best(self, rho: Floats, thorough: bool = False) -> Criterion:
        """Return the minimum that lies downhill of rho or, if `thorough`, of two other starts."""
        found = self._descend(rho)
        for start in (np.full(len(rho), 0.5), self.penalties.highest - 18) if thorough else ():
            other = self._descend(start)
            found = other if other.value < found.value - 1e-6 else found
        return found

    def _descend(self, rho: Floats) -> Criterion:
        """Run Newton's method within the bounds."""
        here, highest = self.at(rho), self.penalties.highest
        for _ in range(100):
            rho, gradient = here.rho, here.gradient
            free = np.where(gradient > 0, rho > LINE, rho < highest)
            hessian, step = here.hessian[np.ix_(free, free)], np.zeros(len(rho))
            factor = Cholesky.of(hessian) or Cholesky.of(made_positive(hessian))
            step[free] = -factor.solve(gradient[free]) if factor else -np.sign(gradient[free])
            if not -step @ gradient > 1e-13:
                break
            for share in min(1, _LONGEST_STEP / np.abs(step).max()) * 0.25 ** np.arange(8):
                there = self.at(np.clip(rho + share * step, LINE, highest))
                if there.value < here.value + 1e-13 * abs(here.value):
                    break
            else:
                break
            here = there
            if -step @ gradient < 1e-8:  # the next step would be about the square of this
                break
        return here


def _semidefinite(matrix: Floats) -> Floats:
    """Return the matrix with any negative curvature reversed.

    Such curvature would leave REML unbounded, and so would none where the loss has a slope.
    """
    if Cholesky.of(matrix) or not np.isfinite(matrix).all():
        return matrix
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.abs(values) @ vectors.T
