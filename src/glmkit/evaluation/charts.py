"""The numbers behind the lift, calibration and one-way charts."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from glmkit.arrays import Floats, Integers
from glmkit.diagnostics.plot_data import Panel
from glmkit.errors import InputError
from glmkit.evaluation.gini import without_rounding
from glmkit.evaluation.groups import BANDS, Bands, Groups, label, quantiles
from glmkit.evaluation.outcomes import Outcomes
from glmkit.evaluation.table import Evaluated, Grouped, Totals
from glmkit.execution.values import Values

_CLASSES = 6  # that get a panel each
_LEVELS = 30  # in a one-way chart
_BARS = 40  # of a histogram


class Rates(NamedTuple):
    """The totals of some groups of rows, for each unit of their weight."""

    weight: Floats
    actual: Floats
    expected: Floats
    low: Floats  # between which `actual` falls with a chance of about 95%, if the model is right
    high: Floats

    def take(self, groups: Integers) -> Rates:
        return Rates(*(x[groups] for x in self))


@dataclass(frozen=True, eq=False)
class Chart(Panel):
    title: str
    response: str  # what the rates are of
    unit: str  # of the weight
    rates: Rates


@dataclass(frozen=True, eq=False)
class ByGroup(Chart):
    across: str
    labels: list[str]
    joined: int  # how many of the first groups lie on a scale, and so are joined by lines


@dataclass(frozen=True, eq=False)
class ByExpected(Chart):
    edges: Floats  # of a histogram of the expected rates
    heights: Floats


def lift(found: Evaluated, bands: Bands = None) -> list[Panel]:
    """Return the rates in bands of equal weight, from the lowest prediction to the highest."""
    panels: list[Panel] = []
    for k in _components(found):
        rates = _by_prediction(found, k, BANDS if bands is None else bands)
        across = "longest to shortest expected time" if _of_events(found) else "lowest to highest"
        labels = [str(band + 1) for band in range(len(rates.weight))]
        across = f"bands of the prediction, {across}"
        panels.append(ByGroup("Lift", *_units(found, k), rates, across, labels, len(labels)))
    return panels


def calibration(found: Evaluated, bands: Bands = None) -> list[Panel]:
    """Return the rates in narrower bands, and how the weight is spread over the predictions."""
    (copies,) = found.parts.sum(lambda rows: (rows.copies.sum(),))
    bands = int(np.clip(math.sqrt(copies) / 3, 3, 20)) if bands is None else bands
    panels: list[Panel] = []
    for k in _components(found):
        rates = _by_prediction(found, k, bands)
        edges, heights = np.zeros(1), np.empty(0)
        finite = rates.expected[np.isfinite(rates.expected)]
        if len(finite) > 1 and not _of_events(found):
            room = np.ptp(finite) / 10
            edges = np.linspace(finite.min() - room, finite.max() + room, _BARS + 1)
            (heights,) = found.parts.sum(partial(_histogram, k, edges))
        panels.append(ByExpected("Calibration", *_units(found, k), rates, edges, heights))
    return panels


def one_way(found: Evaluated, groups: Groups) -> list[Panel]:
    """Return the rates in each level or band of a column."""
    totals = found.totals(groups)
    panels: list[Panel] = []
    for k in _components(found):
        rates = _rates(totals, k)
        kept, caption = np.flatnonzero(rates.weight > 0), ""
        if len(kept) > _LEVELS and not groups.is_banded:
            caption = f": {_LEVELS} largest of {len(kept):,}"
            kept = np.sort(np.argsort(-rates.weight, kind="stable")[:_LEVELS])
        labels = [
            _short(level) if groups.is_banded else label(level) for level in groups.index(kept)
        ]
        joined = int((kept < len(groups.labels)).sum()) if groups.is_ordered and not caption else 0
        title = f"Actual and expected{caption}"
        panels.append(
            ByGroup(title, *_units(found, k), rates.take(kept), groups.name, labels, joined)
        )
    return panels


def _short(band: object) -> str:
    """Name a band by one end, since its neighbour on the axis shows the other."""
    if not isinstance(band, pd.Interval):
        return label(band)
    return f"> {label(band.left)}" if band.right == np.inf else f"\u2264 {label(band.right)}"


def _components(found: Evaluated) -> list[int]:
    """Return the one that is totalled, or else the commonest classes."""
    if found.scorer.totalled == "nothing":
        raise InputError(f"There is no chart of actual against expected. {found.notes[-1]}")
    if found.event is not None:
        return [found.event]
    return sorted(np.argsort(-found.totals(None).actual[:, 0], kind="stable")[:_CLASSES].tolist())


def _of_events(found: Evaluated) -> bool:
    return found.scorer.totalled == "events"


def _prediction(k: int, rows: Outcomes) -> Floats:
    return without_rounding(rows.mean[k] / rows.exposure if rows.risk is None else rows.risk)


def _histogram(k: int, edges: Floats, rows: Outcomes) -> tuple[Floats]:
    span = edges[0], edges[-1]
    return (np.histogram(_prediction(k, rows), _BARS, span, weights=rows.size)[0],)


def _by_prediction(found: Evaluated, k: int, bands: int | Floats) -> Rates:
    edges = bands
    if isinstance(edges, int):
        edges = quantiles(Values(found.parts.map(lambda r: (_prediction(k, r), r.size))), edges)
    parts = found.parts.map(
        lambda rows: Grouped(rows, np.searchsorted(edges, _prediction(k, rows)))
    )
    rates = _rates(Totals(found.scorer, parts, len(edges) + 1), k)
    return rates.take(np.flatnonzero(rates.weight > 0))


@np.errstate(all="ignore")
def _rates(totals: Totals, k: int) -> Rates:
    weight, actual, expected, variance, most = totals.of(
        lambda r: (r.size, r.weight * r.y[k], r.weight * r.mean[k], r.variance[k], r.weight)
    )
    scorer, tails = totals.scorer, np.array([[0.025], [0.975]])
    support, transform = scorer.estimate.family.support, scorer.estimate.transform
    limits = expected + special.ndtri(tails) * np.sqrt(variance)
    bounded = scorer.estimate.family.classes or support.high == 1
    if bounded or support.low == 0 or scorer.totalled == "events" or transform:
        # A gamma with the same two moments keeps a small total above zero, or below its most.
        turned = bool(bounded) & (expected > most / 2)
        near = np.where(turned, most - expected, expected)
        skewed = special.gammaincinv(near**2 / variance, tails) * variance / near
        skewed = np.where(turned, most - skewed[::-1], skewed)
        limits = np.where(near > 0, np.clip(skewed, 0, most if bounded else np.inf), limits)
    return Rates(weight, actual / weight, expected / weight, *(limits / weight))


def _units(found: Evaluated, k: int) -> tuple[str, str]:
    """Name what a rate is of, and what the weight counts."""
    estimate, spec = found.scorer.estimate, found.scorer.estimate.spec
    name, classes = spec.response.text, estimate.family.classes
    sizes = (spec.exposure, spec.trials, spec.weights, spec.survey_weights)
    unit = " \u00d7 ".join("trials" if x is spec.trials else x.text for x in sizes if x) or "rows"
    if estimate.family.response == "shares":
        return f"share of {classes[k]}", unit
    if _of_events(found):
        name = "events"
    elif classes or (estimate.event and estimate.event != (0, 1)):
        name = f"share with {name} = {estimate.event[1] if estimate.event else classes[k]}"
    if spec.exposure:
        return f"{name} / {spec.exposure.text}", unit
    if name == spec.response.text:
        return f"{name} / trials" if spec.trials else f"mean of {name}", unit
    return "events / rows" if _of_events(found) else name, unit
