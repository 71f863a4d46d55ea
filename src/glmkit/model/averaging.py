"""The mean of the response, averaged over normal random effects."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from glmkit.arrays import Floats, Integers, Mask
from glmkit.families.base import Family
from glmkit.mixed.expectation import expectation, lower_roots
from glmkit.model.estimate import Estimate

CLEAR_OF_POLE = 4.0  # standard deviations; the normal's mass beyond them is taken to be none


@dataclass(frozen=True, eq=False)
class AveragedMean:
    """The function that gives E mean(eta + e) of eta, where e ~ N(0, cov) in each row."""

    estimate: Estimate
    cov: Floats | None  # (K, K, rows), or None if there is nothing to average over
    prior_weight: Floats | None = None
    smeared: bool = True

    @np.errstate(all="ignore")
    def __call__(self, eta: Floats) -> Floats:
        if self.cov is None or not (self.cov > 0).any():
            return self.estimate.mean(eta, self.prior_weight, self.smeared)
        if (equivalent := self._equivalent(eta, self.cov)) is not None:
            return self.estimate.mean(equivalent, self.prior_weight, self.smeared)
        mean = self._expected(lambda given, _: given, eta, growth=1)
        return np.where(near_pole(self.estimate.family, eta, self.cov), np.nan, mean)

    def variance(self, eta: Floats) -> Floats:
        """Return the variance of the mean between the values of the effects."""
        mean = self(eta)
        return self._expected(lambda given, rows: (given - mean[..., rows]) ** 2, eta, growth=2)

    def change(self, eta: Floats, moves: Floats) -> Floats:
        """Return the derivatives, (r, C, rows), along r changes in `cov`, (r, K, K, rows).

        By Price's theorem, the slope in a covariance is half of the second derivative in eta.
        """
        centre = np.atleast_2d(self(eta))
        out, steps = np.zeros((len(moves), *centre.shape)), 1e-3 * reach(self.estimate, eta)
        moved = np.flatnonzero(np.nan_to_num(moves).any(axis=(0, 1, 3)))
        for j, k in combinations_with_replacement(moved, 2):
            a, b = np.eye(len(eta))[[j, k], :, None] * steps
            across = 2 * centre if j == k else self(eta + a - b) + self(eta - a + b)
            second = (self(eta + a + b) + self(eta - a - b) - across) / (4 * steps[j] * steps[k])
            rounding = np.abs(second) * steps[j] * steps[k] < 1e-15 * np.abs(centre)
            second = np.where(rounding, 0, second)
            out += moves[:, j, k, None] * second / (2 if j == k else 1)
        return out

    def _equivalent(self, eta: Floats, cov: Floats) -> Floats | None:
        """Return the eta whose plain mean is the average, where that has a closed form."""
        family, transform = self.estimate.family, self.estimate.transform
        link, variance = family.link.name, cov[0, 0]
        if family.has_edge or ((family.mean_link or transform) and (cov[1:] > 0).any()):
            return None
        if transform and link == "identity" and not transform.power:
            first = eta[0] + transform.curve.unit * variance / 2
        elif transform or family.mean_link:
            return None
        elif link in ("identity", "log"):
            first = eta[0] + variance / 2 if link == "log" else eta[0]
        elif link == "probit":
            first = eta[0] / np.sqrt(1 + variance)
        else:
            return None
        return np.vstack([first, eta[1:]])

    @cached_property
    def _roots(self) -> Floats:
        assert self.cov is not None
        if self.estimate.family.mean_link or self.estimate.transform:
            return lower_roots(self.cov)
        return lower_roots(self.cov)[:, :1]  # since the mean depends on the first predictor alone

    def _expected(
        self, function: Callable[[Floats, Integers], Floats], eta: Floats, growth: float
    ) -> Floats:
        estimate, family = self.estimate, self.estimate.family

        def at(effects: Floats, rows: Integers) -> Floats:
            weight = None if self.prior_weight is None else self.prior_weight[rows]
            moved = plus_effects(family, eta[:, rows], effects)
            return function(estimate.mean(moved, weight, self.smeared), rows)

        bounded = family.classes or np.isfinite(family.means).all()
        units = curvature_units(estimate, eta, self._roots)
        return expectation(at, self._roots, units, 0 if bounded else growth)


def reach(estimate: Estimate, eta: Floats) -> Floats:
    """Return how far each predictor can move before the mean's curvature matters."""
    found = np.where(np.abs(eta) < 1e300, 1 + np.abs(eta) / 30, 1)
    found[0] = np.where(np.isfinite(eta[0]), estimate.solution.unit + np.abs(eta[0]) / 30, 1)
    if estimate.family.has_edge:
        found[0] = np.fmin(found[0], estimate.family.clearance(eta[0]))
    return found


def curvature_units(estimate: Estimate, eta: Floats, roots: Floats) -> Floats:
    """Return the units in which to judge the effects' size: 1 on a log or a logit scale."""
    units, family = np.ones(eta.shape), estimate.family
    if hasattr(family.link, "exponent"):  # a power has no scale but that of the effects themselves
        units[0] = np.where(roots[0, 0] > 0, roots[0, 0], 1) * (1 if family.has_edge else 2)
    return units


def plus_effects(family: Family, eta: Floats, effects: Floats) -> Floats:
    """Return eta plus the effects, stopping short of any edge beyond which there is no mean."""
    moved = eta + effects
    if has_pole(family):
        moved[0] = eta[0] * np.maximum(moved[0] / eta[0], 0.1)
    if family.has_edge:
        (low, high), room = family.eta_range, 1e-9 * family.clearance(eta[0])
        inside = np.clip(moved[0], low + room, high - room)
        moved[0] = np.where((room > 0) & (room < np.inf), inside, eta[0])
    return moved


def near_pole(family: Family, eta: Floats, cov: Floats | None) -> Mask:
    """Mark the rows whose effects can take the mean to infinity, so that it has no average."""
    if cov is None or not has_pole(family):
        return np.zeros(eta.shape[1], bool)
    return np.asarray(eta[0] ** 2 < CLEAR_OF_POLE**2 * cov[0, 0])


def has_pole(family: Family) -> bool:
    return getattr(family.link, "exponent", 1) < 0
