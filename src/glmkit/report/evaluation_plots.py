"""Draw the charts of actual against expected."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import colors, ticker
from matplotlib.axes import Axes

from glmkit.arrays import Floats
from glmkit.evaluation.charts import ByExpected, ByGroup, Chart, Rates
from glmkit.report import axes, canvas
from glmkit.report.canvas import GUIDE, LINE

_ACTUAL, _RANGE = "#1f3347", colors.to_rgba(LINE, 0.17)
_FOOT = 0.22  # of the height, for the bars


def by_group(panel: ByGroup, ax: Axes) -> None:
    rates, joined = panel.rates, slice(panel.joined if panel.joined > 1 else 0)
    at, size = np.arange(len(rates.weight)), 4 if len(rates.weight) <= 20 else 3
    (actual,) = ax.plot(at, rates.actual, "o", color=_ACTUAL, markersize=size, zorder=4)
    (expected,) = ax.plot(at, rates.expected, "_", color=LINE, markersize=2.5 * size, mew=1.8)
    ax.plot(at[joined], rates.actual[joined], color=_ACTUAL, linewidth=0.9, zorder=4)
    ax.plot(at[joined], rates.expected[joined], color=LINE, linewidth=1.3)
    band = ax.bar(at, rates.high - rates.low, 0.5, rates.low, color=_RANGE, zorder=1)
    axes.levels(ax, panel.labels)
    axes.leave_room(ax, _heights(rates), _FOOT + 0.04, 0.14)
    _finish(ax, panel, np.arange(-0.5, len(at)), rates.weight, 0.2)
    ax.set(xlabel=canvas.name(panel.across, 56), ylabel=canvas.name(panel.response, 34))
    keys: dict[str, Any] = {"actual": actual, "expected": expected}
    keys |= {"95% range": band} if np.isfinite(rates.low).any() else {}
    spacing = {"columnspacing": 1, "handlelength": 1.2, "handletextpad": 0.4, "borderaxespad": 0}
    ax.legend(keys.values(), keys, loc="upper left", ncols=3, fontsize=8, **spacing)


def by_expected(panel: ByExpected, ax: Axes) -> None:
    rates = panel.rates
    ax.plot(
        rates.expected, rates.actual, "o", color=_ACTUAL, markersize=4, label="actual", zorder=4
    )
    order = np.argsort(rates.expected)
    x, low, high = rates.expected[order], rates.low[order], rates.high[order]
    ax.plot(x, x, color=LINE, linewidth=1.3, label="expected")
    if np.isfinite(low).any():
        ax.vlines(x, low, high, _RANGE, linewidth=5, label="95% range", zorder=1)
    axes.leave_room(ax, _heights(rates), 0.04 + _FOOT * bool(len(panel.heights)))
    _finish(ax, panel, panel.edges, panel.heights, 0)
    name = canvas.name(panel.response, 30)
    ax.set(xlabel=f"expected {name}", ylabel=f"actual {name}")
    ax.legend(loc="upper left", fontsize=8)


def _heights(rates: Rates) -> Floats:
    """Return what the y axis should show. The range of a tiny group would flatten the rest."""
    large = rates.weight >= np.median(rates.weight) / 4
    return np.concatenate([rates.actual, rates.expected, rates.low[large], rates.high[large]])


def _finish(ax: Axes, panel: Chart, edges: Floats, heights: Floats, gap: float) -> None:
    """Add the title, and the bars with their own scale on the right."""
    ax.set_title(panel.title)
    low, high = ax.get_ylim()
    if np.fmin(panel.rates.actual, panel.rates.expected).min() >= 0 > low:  # no rate is negative
        ax.set_yticks([y for y in ax.get_yticks() if 0 <= y <= high])
    if not (most := heights.max(initial=0)) > 0:
        return
    axes.exposure_bars(ax, edges, heights, _FOOT, gap)
    per_unit = most / _FOOT / (high - low)
    scale = ax.secondary_yaxis(
        "right", (lambda y: (np.array(y) - low) * per_unit, lambda w: low + np.array(w) / per_unit)
    )
    marks = np.array(ticker.MaxNLocator(2, steps=[1, 2, 5, 10]).tick_values(0, most))
    scale.set_ticks(marks[marks <= 1.3 * most])
    scale.yaxis.set_major_formatter(ticker.EngFormatter(sep="") if most >= 1e4 else "{x:,g}")
    scale.tick_params(colors=GUIDE, labelsize=7, length=2)
    scale.set_ylabel(canvas.name(panel.unit, 24), color=GUIDE, size=7, loc="bottom")
    scale.spines["right"].set_visible(False)
