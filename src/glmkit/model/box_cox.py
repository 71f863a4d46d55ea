"""Estimate a Box-Cox power on its profile likelihood."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import special

from glmkit.distributions.transformed import Curve
from glmkit.errors import InputError

WIDEST = 3.0  # of the powers searched
_LOST = 20.0  # y^power is lost beside the 1 in (y^power - 1) / power as its log falls past this


def usable(curve: Curve, median: float) -> tuple[float, float]:
    """The powers at which the transform keeps about seven digits of a typical y."""
    log = math.log(curve.stretch * median + curve.shift)
    return (-_LOST / log, math.inf) if log > 0 else (-math.inf, _LOST / max(-log, 1e-300))


def check(curve: Curve, median: float, name: str) -> None:
    low, high = usable(curve, median)
    if not low <= curve.power <= high:
        raise InputError(
            f"At the power {curve.power:g}, {name} rounds to nearly one value. Divide the response "
            f"by a typical value, as in boxcox(y / {median:.1g}, {curve.power:g})."
        )


def best(
    curve: Curve, median: float, loglik: Callable[[Curve], float]
) -> tuple[Curve, tuple[float, float]]:
    """With the 95% interval, which is infinite on a side where it passes the powers searched."""
    from scipy.optimize import brentq, minimize_scalar  # slow to import

    low, high = np.clip(usable(curve, median), -WIDEST, WIDEST)
    at = cache(lambda power: loglik(replace(curve, power=power)))
    if not math.isfinite(at(0.0)):
        raise InputError("The model fits exactly, so no power is best. Give one: boxcox(y, 0.5).")
    power = float(minimize_scalar(lambda p: -at(p), bounds=(low, high), options={"xatol": 1e-4}).x)
    # A flat peak hides its last digits from a search, but not from a parabola.
    h = 2e-4
    slope, bend = (at(power + h) - at(power - h)) / 2, 2 * at(power) - at(power + h) - at(power - h)
    near = abs(slope) < 10 * bend
    power = float(np.clip(power + h * (slope / bend if near else 10 * np.sign(slope)), low, high))
    cut = at(power) - special.chdtri(1, 0.05) / 2

    def limit(end: float, side: float) -> float:
        reach = 3 * h / math.sqrt(bend) if near else math.inf
        for far in (float(np.clip(power + side * reach, low, high)), end):
            if at(far) < cut:
                return brentq(lambda p: at(p) - cut, power, far, xtol=1e-7)
        return side * math.inf

    return replace(curve, power=power), (limit(low, -1), limit(high, 1))
