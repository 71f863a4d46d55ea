"""Draw a model's terms."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colors
from matplotlib.axes import Axes
from matplotlib.axis import Axis as Ticks

from glmkit.arrays import Floats
from glmkit.design.regrouping import short_name
from glmkit.evaluation.groups import label
from glmkit.inference.term_grid import Axis
from glmkit.report import axes, canvas
from glmkit.report.canvas import GUIDE, LINE, POINTS
from glmkit.report.term_panels import Effect, Surface, TermPanel

_FOOT = 0.14  # of the height, for the bars
_DIVERGING = colors.LinearSegmentedColormap.from_list("", ["#3d6488", "#f7f7f5", LINE])


def effect(panel: Effect, ax: Axes) -> None:
    grid, several = panel.across.x, len(panel.series) > 1
    at = np.arange(len(panel.across.labels), dtype=float) if grid is None else grid
    lines = []
    for k, (value, low, high) in enumerate(panel.series.values()):
        colour = f"C{k}" if several else LINE
        if grid is None or len(grid) == 1:
            x = at + (0.6 * (k + 0.5) / len(panel.series) - 0.3)
            lines += ax.plot(x, value, "o", color=colour, markersize=4, zorder=4)
            ax.vlines(x, low, high, colour, zorder=4)
            _mark_infinite(ax, x, value, colour)
        else:
            lines += ax.plot(at, value, color=colour, zorder=4)
            ax.fill_between(at, low, high, color=colors.to_rgba(colour, 0.17), lw=0, zorder=3)
    ax.axhline(0, color=GUIDE, linewidth=0.8, linestyle="--")
    shown = np.append(_worth_showing(np.hstack([*panel.series.values()])), _residuals(panel, ax))
    if panel.bars:
        axes.exposure_bars(ax, *panel.bars, _FOOT, gap=0.25 if grid is None else 0)
    axes.leave_room(ax, shown, 0.05 + _FOOT * bool(panel.bars), 0.1)
    if grid is None:
        axes.levels(ax, [label(level) for level in panel.across.labels])
    else:
        _mark(ax.xaxis, panel.across)
    if panel.ratio:
        axes.ratios(ax.yaxis, *ax.get_ylim())
    if several:
        names = [canvas.name(name, 24) for name in panel.series]
        ax.legend(lines, names, fontsize=7, ncols=1 + (len(lines) > 4), loc="best")
    notes = [panel.caption, "circles: means of partial residuals" * panel.binned]
    if np.isnan([value for value, *_ in panel.series.values()]).any():
        notes.append("gaps are not estimable")
    ax.text(1, 1, "; ".join(filter(None, notes)), **_corner(ax))
    _label(ax, panel, _meaning(panel))


def surface(panel: Surface, ax: Axes) -> None:
    x, y, z = panel.across.x, panel.up.x, np.ma.masked_invalid(panel.values.T)
    assert x is not None and y is not None
    _label(ax, panel, canvas.name(panel.up.source.text))
    if not z.count():
        ax.text(1, 1, "not estimable", **_corner(ax))
        return
    low, high = float(z.min()), float(z.max())
    middle = 0.0 if low < 0 < high else (low + high) / 2
    reach = max(high - middle, middle - low, 1e-9 * abs(middle)) or 1.0
    norm = colors.Normalize(middle - reach, middle + reach)
    filled = ax.contourf(x, y, z, 14, cmap=_DIVERGING, norm=norm)
    ax.contour(filled, colors="white", linewidths=0.4)
    if panel.points is not None:
        size, alpha = (2, 0.3) if panel.points.shape[1] > 500 else (5, 0.5)
        across, up = panel.points
        ax.scatter(across, up, s=size, color="#1d2733", alpha=alpha, lw=0, rasterized=True)
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    _mark(ax.xaxis, panel.across)
    _mark(ax.yaxis, panel.up)
    key = ax.figure.colorbar(filled, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=_meaning(panel))
    key.outline.set_visible(False)
    if panel.ratio:
        axes.ratios(key.ax.yaxis, *key.ax.get_ylim())


def _residuals(panel: Effect, ax: Axes) -> Floats:
    """Draw any partial residuals, and return the heights that the axis should reach."""
    if panel.points is None:
        return np.empty(0)
    x, y = panel.points[:, np.isfinite(panel.points[1])]
    if panel.binned:
        ax.scatter(x, y, s=14, facecolors="white", edgecolors=POINTS, linewidths=1, zorder=3.5)
        return y
    if panel.across.x is None:
        x = x + np.random.default_rng(0).uniform(-0.25, 0.25, len(x))
    many = len(x) > 500
    size, alpha = (4, 0.3) if many else (9, 0.5)
    ax.scatter(x, y, s=size, color=POINTS, alpha=alpha, linewidths=0, rasterized=many, zorder=2)
    if not len(y):
        return y
    low, high = np.quantile(y, [0.05, 0.95])  # a few far residuals would flatten the curve
    return y[(y >= low - (high - low)) & (y <= high + (high - low))]


def _worth_showing(curve: Floats) -> Floats:
    """Return the estimates, and those limits that are not so wide as to flatten them."""
    value, widths = curve[0][np.isfinite(curve[0])], curve[2] - curve[1]
    if not (usual := widths[np.isfinite(widths) & (widths > 0)]).size:
        return value
    room = max(np.ptp(value), 3 * np.median(usual))
    return np.append(value, np.clip(curve[1:], value.min() - room, value.max() + room))


def _mark_infinite(ax: Axes, x: Floats, value: Floats, colour: str) -> None:
    for limit, height, marker in ((np.inf, 0.96, "^"), (-np.inf, 0.03, "v")):
        if len(at := x[value == limit]):
            ax.plot(at, 0 * at + height, marker, color=colour, transform=ax.get_xaxis_transform())


def _mark(ticks: Ticks, axis: Axis) -> None:
    if isinstance(axis.labels[0], pd.Timestamp):
        axes.dates(ticks)


def _corner(ax: Axes) -> dict[str, Any]:
    return {"transform": ax.transAxes, "ha": "right", "va": "top", "color": GUIDE, "size": 7}


def _meaning(panel: TermPanel) -> str:
    return panel.ratio or f"added to {canvas.name(panel.scale, 28)}"


def _label(ax: Axes, panel: TermPanel, up: str) -> None:
    across = canvas.name(short_name(panel.across.source) or panel.across.source.text)
    ax.set(title=canvas.name(panel.title, 40), xlabel=across, ylabel=up)
