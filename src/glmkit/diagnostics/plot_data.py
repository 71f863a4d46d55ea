"""The numbers behind each diagnostic plot."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmkit.arrays import Floats, Integers
from glmkit.diagnostics.dependence import autocorrelations
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.hat_matrix import MixedHat
from glmkit.diagnostics.imputation import is_censored
from glmkit.diagnostics.moment_functions import MOST_COMPONENTS
from glmkit.diagnostics.plot_sample import (
    ExtremeRows,
    Influences,
    ResidualPoints,
    has_distribution,
    plotted_rows,
    residual_points,
)
from glmkit.diagnostics.posterior import at_drawn_effects
from glmkit.errors import InputError, listed, unknown
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.model.prediction import require_distribution

KINDS = ("qq", "fitted", "scale", "leverage", "rootogram", "calibration", "predictors")
_PREDICTORS, _PREDICTORS_ALONE = 12, 60  # panels, among the other plots and by themselves
_LEVELS = 15
_BARS = 40  # of a rootogram, beside those of its tails
_COPIES = 2_000_000  # rows written out from frequencies; more than this are sampled
_QUARTILES = np.array([0.25, 0.5, 0.75])


@dataclass(frozen=True, eq=False)
class Panel:
    caption: str = field(default="", kw_only=True)


@dataclass(frozen=True, eq=False)
class QQ(Panel):
    expected: Floats
    observed: Floats
    envelope: Floats  # (2, points)


@dataclass(frozen=True, eq=False)
class Scatter(Panel):
    title: str
    axes: tuple[str, str]
    x: Floats
    y: Floats
    at: Floats
    quartiles: Floats  # (3, len(at))
    expected: Floats  # the quartiles of a right model, where they are known
    levels: list[object] | None = None


@dataclass(frozen=True, eq=False)
class Leverage(Panel):
    leverage: Floats
    cooks_distance: Floats
    labels: pd.Index


@dataclass(frozen=True, eq=False)
class Rootogram(Panel):
    edges: Floats  # each bar holds the counts above one edge and up to the next
    observed: Floats
    expected: Floats


@dataclass(frozen=True, eq=False)
class Calibration(Panel):
    curves: dict[object, Floats]  # by class: the predicted share, the observed one, and its limits


@dataclass(frozen=True, eq=False)
class Caterpillar(Panel):
    group: str
    term: str
    labels: pd.Index  # of the levels, from the lowest effect to the highest
    effects: Floats
    margins: Floats  # half the width of each one's 95% interval


@dataclass(frozen=True, eq=False)
class Autocorrelation(Panel):
    time: str
    group: str | None
    correlations: Floats  # at each lag from 1
    margins: Floats  # within which each lies with a chance of 95%, if the rows are independent


@np.errstate(all="ignore")
def autocorrelation(
    estimate: Estimate,
    model_frame: ModelFrame,
    time: str,
    group: str | None,
    rng: np.random.Generator,
) -> list[Panel]:
    """Return the panel, unless there are too few times."""
    if has_distribution(estimate):
        estimate = at_drawn_effects(estimate, model_frame, rng)
    correlations, se = autocorrelations(estimate, model_frame, time, group)
    return (
        [Autocorrelation(time, group, correlations, special.ndtri(0.975) * se)] if len(se) else []
    )


def caterpillars(effects: dict[str, pd.DataFrame], se: dict[str, pd.DataFrame]) -> list[Panel]:
    """Return a panel for each effect of each group, from frames of levels by terms."""
    found: list[Panel] = []
    for group, frame in effects.items():
        margins = special.ndtri(0.975) * se[group].to_numpy().T
        for term, b, margin in zip(frame.columns, frame.to_numpy().T, margins, strict=True):
            order = np.argsort(b, kind="stable")
            caption = "" if margin.any() else "the variance is estimated as zero"
            labels = frame.index[order]
            found.append(Caterpillar(group, term, labels, b[order], margin[order], caption=caption))
    return found[:_PREDICTORS_ALONE]


@np.errstate(all="ignore")
def panels(
    estimate: Estimate, model_frame: ModelFrame, kind: str | None, rng: np.random.Generator
) -> list[Panel]:
    influences = Influences(estimate, MixedHat.of(estimate, model_frame))
    if has_distribution(estimate):
        estimate = at_drawn_effects(estimate, model_frame, rng)
    cases, extreme = plotted_rows(estimate, model_frame, influences, rng)
    maker = _PanelMaker(cases, influences, rng, extreme)
    if not len(cases):
        raise InputError("The model fits every row perfectly, so there are no residuals to plot.")
    caption = f"sample of {len(cases):,} in {len(model_frame):,} rows" if extreme else ""
    return [replace(panel, caption=caption) for panel in _chosen(maker, kind)]


def _chosen(maker: _PanelMaker, kind: str | None) -> list[Panel]:
    suited, estimate = maker.kinds(), maker.cases.estimate
    if kind is None:
        others = [p for k in suited if k != "predictors" for p in getattr(maker, k)()]
        return others + list(maker.predictors(_PREDICTORS))
    if kind not in KINDS:
        raise unknown("plot", str(kind), (*KINDS, "effects", "cv", "path", "random", "acf"))
    if kind not in suited:
        require_distribution(estimate, f"{kind} plot")
        raise InputError(
            f"This {estimate.family.name} fit has no {kind} plot. Choose from {listed(suited)}."
        )
    return list(getattr(maker, kind)())


class _PanelMaker:
    def __init__(
        self,
        cases: FittedRows,
        influences: Influences,
        rng: np.random.Generator,
        extreme: ExtremeRows | None,
    ) -> None:
        self.cases, self._rng, self._family = cases, rng, cases.fitted.family
        self._has_distribution, self._extreme = has_distribution(cases.estimate), extreme
        self._influences = influences
        self._label = "quantile residual" if self._has_distribution else "Pearson residual"
        self._guides = special.ndtri(_QUARTILES) if self._has_distribution else np.zeros(1)

    def kinds(self) -> list[str]:
        family, fitted = self._family, self.cases.fitted
        binary = family.response == "binary"
        counts = family.support.discrete and not family.classes
        counts &= not is_censored(self.cases.estimate)  # whose values are then not all known
        single_trials = binary and fitted.units.max() == 1
        suits = {
            "qq": self._has_distribution,
            "leverage": self.cases.estimate.covariance.available,
            "rootogram": self._has_distribution and counts and not single_trials,
            "calibration": binary or family.response in ("classes", "ordered"),
            "predictors": bool(self.cases.variables),
        }
        return [kind for kind in KINDS if suits.get(kind, True)]

    def qq(self) -> Iterator[QQ]:
        z = np.sort(self._residuals.z)
        n = len(z)
        # Every point in the tails, where the eye looks, and enough between to draw the line.
        steps = np.unique(np.geomspace(1, (n + 1) / 2, 400).round().astype(int))
        k = np.arange(1, n + 1) if n <= 1000 else np.union1d(steps, n + 1 - steps)
        ranked = partial(_ranked, design_effect=self.cases.estimate.design_effect)
        points = ranked(z[k - 1], k, n)
        if extreme := self._extreme:  # the tails are those of all the rows
            (low, below), (high, above), total = extreme.tail(-1), extreme.tail(1), extreme.count
            low, high = ranked(low, below, total), ranked(high, total + 1 - above, total)[:, ::-1]
            between = (low[0, -1] < points[0]) & (points[0] < high[0, 0])
            points = np.hstack([low, points[:, between], high])
        yield QQ(points[0], points[1], points[2:])

    def fitted(self) -> Iterator[Scatter]:
        _, z, mean = self._residuals
        axes = (self._fit_label, self._label)
        panel = _scatter("Residuals against the fit", axes, mean, z, self._guides)
        yield self._with_extreme(panel, "mean")

    def scale(self) -> Iterator[Scatter]:
        _, z, mean = self._residuals
        guides = np.sqrt(special.ndtri((1 + _QUARTILES) / 2))
        guides = guides if self._has_distribution else np.empty(0)
        axes = (self._fit_label, f"\u221a|{self._label}|")
        panel = _scatter("Scale and location", axes, mean, np.sqrt(np.abs(z)), guides)
        yield self._with_extreme(panel, "mean", lambda z: np.sqrt(np.abs(z)))

    def predictors(self, most: int = _PREDICTORS_ALONE) -> Iterator[Scatter]:
        rows, z, _ = self._residuals
        for j, x in enumerate(self._copies.variables[:most]):
            values, axes = x.values[rows], (x.name.strip("`"), self._label)
            if x.levels is None:
                panel = _scatter("Residuals against a predictor", axes, values, z, self._guides)
                yield self._with_extreme(panel, j)
                continue
            common = np.sort(x.commonest(_LEVELS))
            if not x.declared:
                common = common[x.levels[common].argsort()]
            place = pd.Index(common).get_indexer(pd.Index(values.astype(int)))
            kept = place >= 0
            title = "Residuals by level" + ("" if kept.all() else f" (the {_LEVELS} commonest)")
            panel = _scatter(title, axes, place[kept].astype(float), z[kept], self._guides)
            panel = self._with_extreme(panel, j, common=common)
            yield replace(panel, levels=x.levels[common].tolist())

    def leverage(self) -> Iterator[Leverage]:
        cases = self.cases
        table = pd.DataFrame(self._influences(cases), cases.part.index[cases.positions]).dropna()
        if self._extreme:
            table = pd.concat([*(top.table for top in self._extreme.influential), table])
            table = table[~table.duplicated(["leverage", "distance"]) | ~table.index.duplicated()]
        yield Leverage(table["leverage"].to_numpy(), table["distance"].to_numpy(), table.index)

    def rootogram(self) -> Iterator[Rootogram]:
        fitted = self._copies.fitted
        y = fitted.counted
        edges = _count_edges(y)
        # Rows spread evenly over the fitted means stand for all of them.
        step = 1 + len(y) // 4000
        some = fitted.take(np.argsort(fitted.mean * fitted.units)[step // 2 :: step])
        below = np.exp(some.distribution.log_tails(edges[:, None] + np.zeros(len(some)))[0]).mean(
            axis=1
        )
        observed, expected = np.histogram(y, edges + 0.5)[0].astype(float), len(y) * np.diff(below)
        # The ends that hold no row, and where under half of one is expected, are left out.
        rows = observed + expected
        kept = np.flatnonzero((rows.cumsum() >= 0.5) & (rows[::-1].cumsum()[::-1] >= 0.5))
        yield Rootogram(edges[kept[0] : kept[-1] + 2], observed[kept], expected[kept])

    def calibration(self) -> Iterator[Calibration]:
        fitted, event = self.cases.fitted, self.cases.estimate.event
        names = self._family.classes or [event[1] if event else "success"]
        p, errors = np.atleast_2d(fitted.mean), np.atleast_2d(fitted.error)
        weight, curves = fitted.weight * self.cases.count / self.cases.estimate.design_effect, {}
        bins = int(np.clip(math.sqrt(weight.sum()) / 2, 3, 20 if len(names) == 1 else 10))
        levels = np.arange(1, bins) / bins
        for k in np.sort(np.argsort(-p @ weight)[:MOST_COMPONENTS]):
            edges = np.quantile(p[k], levels, weights=weight, method="inverted_cdf")
            which = np.unique(np.searchsorted(edges, p[k]), return_inverse=True)[1]
            size, predicted, error = (np.bincount(which, weight * x) for x in (1, p[k], errors[k]))
            seen = np.clip(predicted + error, 0, size)
            jeffreys = special.betaincinv(seen + 0.5, size - seen + 0.5, [[0.025], [0.975]])
            curves[names[k]] = np.array([predicted / size, seen / size, *jeffreys])
        yield Calibration(curves)

    def _with_extreme(
        self,
        panel: Scatter,
        along: int | str,
        height: Callable[[Floats], Floats] = np.asarray,
        common: Integers | None = None,
    ) -> Scatter:
        """Add the extreme rows to a panel, without moving its quartiles."""
        if not self._extreme:
            return panel
        table = pd.concat([top.table for top in self._extreme.residuals])
        x, z = table[along].to_numpy(), table["z"].to_numpy()
        if common is not None:
            place = pd.Index(common).get_indexer(pd.Index(x.astype(int)))
            x, z = place[place >= 0], z[place >= 0]
        return replace(panel, x=np.append(panel.x, x), y=np.append(panel.y, height(z)))

    @cached_property
    def _copies(self) -> FittedRows:
        cases = self.cases
        if cases.estimate.survey:  # a systematic sample by weight, which looks like the population
            count = min(round(cases.nobs), max(_COPIES, len(cases)))
            marks = (np.arange(count) + self._rng.uniform()) / count * cases.count.sum()
            rows = np.searchsorted(np.cumsum(cases.count)[:-1], marks)
            return replace(cases.take(rows), count=np.ones(count))
        if cases.nobs <= max(_COPIES, len(cases)):
            return cases.expanded()
        rows = self._rng.choice(len(cases), _COPIES, p=cases.count / cases.nobs)
        return replace(cases.take(rows), count=np.ones(_COPIES))

    @property
    def _fit_label(self) -> str:
        if left := self.cases.estimate.spec.left:
            return f"fitted {left.text}"
        if self._family.response == "ordered":
            return "linear predictor"
        return "fitted share, given the earlier ones" if self._family.classes else "fitted mean"

    @cached_property
    def _residuals(self) -> ResidualPoints:
        found = residual_points(self._copies, self._rng, 0)
        if not len(found.rows):
            raise InputError("The model fits every row exactly, so there are no residuals to plot.")
        return found


def _count_edges(y: Floats) -> Floats:
    """Return edges that cover every count. Bars widen with the count, and double in the tails.

    Zero and one always have bars of their own.
    """
    low, high = 2, _BARS
    if y.max() > _BARS:
        low, high = np.quantile(y[y > 1], [0.002, 0.995], method="nearest")
        low = low if np.mean(y > 1) > 0.005 else 2
    growth = math.log(high / low) / (0.75 * _BARS) if high - low > _BARS else 0.0
    edges = [low - 1.0]
    for _ in range(2 * _BARS):
        if edges[-1] < max(high, low + _BARS / 4):
            edges.append(edges[-1] + max(1, math.floor(growth * edges[-1])))
    first, last, reach = edges[1] - edges[0], edges[-1] - edges[-2], 4 * max(y.max(), edges[-1])
    steps = 2.0 ** np.arange(1, math.ceil(math.log2(reach / first)) + 1) - 1
    lower, upper = edges[0] - first * steps, edges[-1] + last * steps
    return np.unique([-1, 0, 1, *lower[lower > 1], *edges, *upper[upper < reach]]).astype(float)


def _ranked(z: Floats, k: Any, n: float, design_effect: float) -> Floats:
    """Return the expected value of each rank among n, the value itself, and its envelope."""
    tail = np.array([[_local_level(n) / 2], [1 - _local_level(n) / 2]])
    below, above = ((x - 1) / design_effect + 1 for x in (k, n + 1 - k))
    envelope = special.ndtri(special.betaincinv(below, above, tail))
    return np.array([special.ndtri((k - 0.375) / (n + 0.25)), z, *envelope])


def _scatter(title: str, axes: tuple[str, str], x: Floats, y: Floats, guides: Floats) -> Scatter:
    """Return a panel with quartiles at each of a few values, or in overlapping windows of x."""
    order = np.argsort(x)
    n, sorted_x, sorted_y = len(x), x[order], y[order]
    starts = np.flatnonzero(np.diff(sorted_x, prepend=-np.inf))
    if len(starts) <= _LEVELS:
        stops = np.append(starts[1:], n)
    else:
        least = min(n / 8, n**0.5)  # windows shrink towards the ends, so as to reach them
        ends = np.geomspace(least, n / 2, 8)
        middles = np.sort(np.concatenate([ends, n - ends, np.linspace(least, n - least, 16)]))
        half = np.minimum(min(n / 4, n**0.7), np.minimum(middles, n - middles))
        starts = np.searchsorted(sorted_x, sorted_x[(middles - half).astype(int)])
        stops = np.searchsorted(sorted_x, sorted_x[(middles + half - 1).astype(int)], "right")
    windows = [slice(a, b) for a, b in zip(starts, stops, strict=True)]
    at = np.array([np.median(sorted_x[w]) for w in windows])
    quartiles = np.array([np.quantile(sorted_y[w], _QUARTILES) for w in windows]).T
    order = np.argsort(at)
    at, quartiles = at[order], quartiles[:, order]
    if len(windows) > _LEVELS:
        for curve in (at, *quartiles) * 3:
            curve[1:-1] = np.convolve(curve, [0.25, 0.5, 0.25], "valid")
    return Scatter(title, axes, x, y, at, quartiles, guides)


def _local_level(n: float) -> float:
    """Return the pointwise level at which about 95% of normal samples stay inside the band."""
    log = math.log(max(n, 20))
    log_log = math.log(log)
    return -math.log(0.95) / (2 * log * log_log) * (1 - 1.3 * math.log(log_log) / log_log)
