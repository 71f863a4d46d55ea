"""The log-probability that a response lies in an interval, and its derivatives in eta."""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.distributions.restricted import is_narrow, log_between
from glmkit.distributions.special import log_complement
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.families.location_scale import ExactTails, Terms

# In standard errors of one row. Differences of the fourth order are then good to about 1e-11.
_STEP = 4e-3


def log_probability(
    family: Family, low: Floats, high: Floats, eta: Floats, units: Floats
) -> Floats:
    """Return log P(low < Y <= high), where Y is a count over `units` if it is discrete."""
    return log_between(family.distribution(eta, np.ones(len(low)), units), low, high)


def interval_terms(
    family: Family, low: Floats, high: Floats, eta: Floats, units: Floats, curvature: Curvature
) -> Terms:
    """Return `log_probability` with its derivatives, exactly where there is a closed form."""
    if isinstance(family, ExactTails):
        return _from_tails(family, low, high, eta)
    if family.support.discrete and (low == 0).all() and (high == np.inf).all():
        zero = np.zeros(len(low))
        score, information = family.derivatives(zero, eta, Curvature.OBSERVED)
        log = family.distribution(eta, zero + 1, units).logpdf(zero)
        certain = Terms(zero, np.zeros(score.shape), np.zeros(information.shape))
        return _difference(certain, Terms(log, units * score, units * information))
    return _differenced(
        lambda moved: log_probability(family, low, high, moved, units),
        eta,
        _steps(family, eta, units),
        curvature,
    )


def _from_tails(family: Family, low: Floats, high: Floats, eta: Floats) -> Terms:
    assert isinstance(family, ExactTails)
    no_low, upper = low <= family.support.low, high == np.inf
    if len(both := np.flatnonzero(~(no_low | upper))):
        upper[both] = family.tail(low[both], eta[:, both], ~upper[both]).log < -np.log(2)
    found = family.tail(np.where(upper, low, high), eta, upper)
    if len(both):
        beyond = family.tail(np.where(upper, high, low)[both], eta[:, both], upper[both])
        between = _difference(Terms(*(x[..., both] for x in found)), beyond)
        narrow = both[is_narrow(low[both], high[both], beyond.log - found.log[both])]
        _put(found, both, between)
        middle, at = (low + high)[narrow] / 2, eta[:, narrow]
        log = np.log((high - low)[narrow]) - family.loss(middle, at)
        _put(found, narrow, Terms(log, *family.derivatives(middle, at, Curvature.OBSERVED)))
    if (certain := no_low & upper).any():
        for x in found:
            x[..., certain] = 0
    return found


def _put(terms: Terms, rows: Integers, new: Terms) -> None:
    for whole, part in zip(terms, new, strict=True):
        whole[..., rows] = part


def _difference(whole: Terms, part: Terms) -> Terms:
    """Return the terms of one probability less another."""
    odds = 1 / np.expm1(whole.log - part.log)
    gap = np.where(odds > 0, whole.score - part.score, 0)
    information = whole.information + (odds * gap) * ((1 + odds) * gap[:, None])
    information += np.where(odds > 0, odds * (whole.information - part.information), 0)
    log = whole.log + log_complement(part.log - whole.log)
    return Terms(log, whole.score + odds * gap, information)


def _steps(family: Family, eta: Floats, units: Floats) -> Floats:
    """Return a step for each predictor. The first may have units, so its information sets it."""
    link, steps = family.link, np.ones(eta.shape)
    typical = link.inverse(eta[0])
    typical = np.ceil(typical * units) / units if family.support.discrete else typical
    information = units * family.derivatives(typical, eta, Curvature.EXPECTED)[1][0, 0]
    longest = 1.0 if link.unit(2.0) == 1 else 1 + np.abs(eta[0])
    if link.name == "identity":
        longest = np.where(information > 0, np.inf, longest)
    steps[0] = np.fmin(np.fmin(np.abs(information) ** -0.5, longest), family.clearance(eta[0]))
    return _STEP * steps


def _differenced(
    function: Callable[[Floats], Floats], eta: Floats, steps: Floats, curvature: Curvature
) -> Terms:
    """Return a function of eta with its central differences of the fourth order."""
    here, k = function(eta), len(eta)

    def along(*predictors: int) -> tuple[Floats, Floats]:
        move = steps * np.isin(np.arange(k), predictors)[:, None]
        a, b, c, d = (function(eta + t * move) - here for t in (-2, -1, 1, 2))
        return (8 * (c - b) - (d - a)) / 12, (16 * (b + c) - (a + d)) / 12

    first, second = np.empty(eta.shape), np.zeros((k, *eta.shape))
    for j in range(k):
        first[j], second[j, j] = along(j)
    for i, j in combinations(range(k), 2) if curvature is not Curvature.NONE else ():
        second[i, j] = second[j, i] = (along(i, j)[1] - second[i, i] - second[j, j]) / 2
    return Terms(here, first / steps, -second / (steps * steps[:, None]))
