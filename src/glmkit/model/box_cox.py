"""Estimate a Box-Cox power on its profile likelihood."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.transformed import ResponseTransform
from glmkit.errors import ConvergenceError, InputError
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.families.totals import Search
from glmkit.model.censoring import log_jacobian, through
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.model.mixed import given_effects
from glmkit.model.statistics import family_loglik
from glmkit.solver import outer
from glmkit.solver.objective import eta_of
from glmkit.sources.base import Block

WIDEST = 3.0  # of the powers searched
_LOST = 20.0  # y^power is lost beside the 1 in (y^power - 1) / power as its log falls past this


def usable(curve: ResponseTransform, median: float) -> tuple[float, float]:
    """Return the range of powers at which the transform keeps about seven digits of a typical y."""
    log = math.log(curve.stretch * median + curve.shift)
    return (-_LOST / log, math.inf) if log > 0 else (-math.inf, _LOST / max(-log, 1e-300))


def check(curve: ResponseTransform, median: float, name: str) -> None:
    low, high = usable(curve, median)
    if not low <= curve.power <= high:
        raise InputError(
            f"At the power {curve.power:g}, {name} rounds to nearly one value. Divide the response "
            f"by a typical value, as in boxcox(y / {median:.1g}, {curve.power:g})."
        )


@dataclass(eq=False)
class PowerProfile:
    """The likelihood of the power, with the model refitted at each value, and never by REML."""

    curve: ResponseTransform
    median: float  # of the response
    given: ModelFrame  # before the transform
    refit: Callable[[ResponseTransform], tuple[Estimate, ModelFrame]]
    _fits: dict[float, tuple[Estimate, ModelFrame] | None] = field(default_factory=dict)

    def best(self) -> float:
        """Return the power at the peak."""
        if (fitted := self._at(0.0)) and fitted[0].exact:
            raise InputError(
                "The model fits exactly, so no power is best. Give one: boxcox(y, 0.5)."
            )
        low, high = self._range
        # A power far from the best may allow no fit.
        start = next((p for p in (0.0, 1.0, 0.5, -1.0) if low <= p <= high and self._at(p)), 0.0)
        if (fitted := self._at(start)) and fitted[0].random and not fitted[0].family.least_squares:
            return self._best_by_values()
        search = Search(np.array([start]), low, high, 1.0, 1e-9)
        return float(outer.maximise(self._derivatives, search.grid, search).rho[0])

    def interval(self, power: float) -> tuple[float, float]:
        """Return the 95% interval, which is infinite where it passes the powers searched."""
        from scipy.optimize import brentq  # slow to import

        loglik = cache(self._loglik)  # a second fit at one power may not end where the first did
        cut = loglik(power) - special.chdtri(1, 0.05) / 2
        reach = 4 / math.sqrt(self._derivatives(np.array([power]))[1])

        def limit(end: float, side: float) -> float:
            for far in (float(np.clip(power + side * reach, *self._range)), end):
                if loglik(far) < cut:
                    return brentq(lambda p: loglik(p) - cut, power, far, xtol=1e-7)
            return side * math.inf

        return limit(self._range[0], -1), limit(self._range[1], 1)

    def _best_by_values(self) -> float:
        """Return the peak of Laplace's approximation, whose slope is not that given the modes."""
        from scipy.optimize import minimize_scalar  # slow to import

        powers = np.linspace(*self._range, 9)
        k = int(np.argmax([self._loglik(power) for power in powers]))
        bounds, options = (powers[max(k - 1, 0)], powers[min(k + 1, 8)]), {"xatol": 1e-5}
        return float(minimize_scalar(lambda p: -self._loglik(p), bounds=bounds, options=options).x)

    @property
    def _range(self) -> tuple[float, float]:
        low, high = np.clip(usable(self.curve, self.median), -WIDEST, WIDEST)
        return float(low), float(high)

    def _at(self, power: float) -> tuple[Estimate, ModelFrame] | None:
        if power not in self._fits:
            self._fits = {power: None}  # only the latest, since each holds a column of the rows
            with suppress(ConvergenceError, InputError):
                self._fits[power] = self.refit(replace(self.curve, power=power))
        return self._fits[power]

    def _loglik(self, power: float) -> float:
        if not (fitted := self._at(power)):
            return -1e300
        curve = replace(self.curve, power=power)
        (jacobian,) = self.given.encoded.sum(lambda pair: (log_jacobian(curve, pair[1]),))
        return math.inf if fitted[0].exact else family_loglik(*fitted) + float(jacobian)

    def _derivatives(self, rho: Floats) -> tuple[float, float]:
        """Return the score in the power, and a guess at its information."""
        if not (fitted := self._at(power := float(rho[0]))):
            return math.nan, math.nan
        (estimate, seen), curve = fitted, replace(self.curve, power=power)
        # The fit's own rows, since a nonlinear predictor moves them, with the responses as given.
        encoded = seen.encoded.zip(self.given.encoded, lambda a, b: (a[0], replace(a[1], y=b[1].y)))
        given = replace(seen, encoded=encoded)
        given = given_effects(estimate, given)[1]  # since the modes maximise the likelihood
        family, raw_coefficients = (
            estimate.family,
            estimate.predictors.raw_coefficients(estimate.solution.coefficients),
        )

        def sums(block: Block) -> tuple[Floats]:
            rows, eta = block.rows, eta_of(family, block, raw_coefficients)
            if estimate.spec.censoring:
                return (_censored_sums(family, curve, block, eta),)
            z, log = curve(rows.y), np.log(curve.stretch * rows.y + curve.shift)
            # A location family's slope in z is minus its slope in the mean.
            in_eta = family.derivatives(z, eta, Curvature.NONE)[0][0]
            in_mean = block.weighted(
                in_eta / family.link.slope(eta[0], family.link.inverse(eta[0]))
            )
            along = in_mean @ _slope_in_power(log, power), in_mean @ z
            return (np.array([*along, log @ rows.frequencies, log**2 @ rows.frequencies]),)

        n, source = estimate.nobs, given.source(len(raw_coefficients))
        along_power, along_scale, logs, squares = source.sum(sums)[0]
        phi = estimate.deviance / n if family.free_dispersion else 1.0
        phi = estimate.scale if estimate.random else phi
        score = logs - along_power / phi
        if estimate.penalty:  # which would otherwise favour whatever power suits it in scale
            score -= logs / n * (n - along_scale / phi)
        return 0.0 if estimate.exact else score, max(squares - logs**2 / n, 1e-300)


def _censored_sums(family: Family, curve: ResponseTransform, block: Block, eta: Floats) -> Floats:
    """Return the sums behind the score in the power, by differences of the censored loss."""
    rows, h = block.rows, 1e-5

    def slope(moved: Callable[[float], Floats]) -> Floats:
        change = family.loss(moved(h), eta) - family.loss(moved(-h), eta)
        return block.weighted(change).sum() / (2 * h)

    in_power = slope(lambda t: through(replace(curve, power=curve.power + t), rows.y))
    in_scale = slope(lambda t: (1 + t) * through(curve, rows.y))
    exact = rows.y[0] == rows.y[1]
    log, count = np.log(curve.stretch * rows.y[0, exact] + curve.shift), rows.frequencies
    # A censored row has no Jacobian, which the caller counts for every row.
    return np.array(
        [in_power, in_scale + count @ ~exact, log @ count[exact], log**2 @ count[exact]]
    )


def _slope_in_power(log: Floats, power: float) -> Floats:
    """Return the derivative of (y^power - 1) / power, given log y."""
    x = power * log
    series = 1 / 2 + x * (1 / 3 + x * (1 / 8 + x * (1 / 30 + x / 144)))
    return log**2 * np.where(np.abs(x) < 1e-2, series, (x * np.exp(x) - np.expm1(x)) / x**2)
