"""Draw panels of any kind in one figure, and each of the diagnostic ones."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from functools import singledispatch

import numpy as np
from matplotlib import colors, ticker
from matplotlib.axes import Axes

from glmkit.arrays import Floats
from glmkit.diagnostics.influence import INFLUENTIAL
from glmkit.diagnostics.plot_data import (
    QQ,
    Autocorrelation,
    Calibration,
    Caterpillar,
    Leverage,
    Panel,
    Rootogram,
    Scatter,
)
from glmkit.errors import printable
from glmkit.evaluation.charts import ByExpected, ByGroup
from glmkit.report import canvas, evaluation_plots, term_plots
from glmkit.report.canvas import BAND, GUIDE, LINE, POINTS, Figure
from glmkit.report.term_panels import Effect, Surface, TermPanel

_MOST_POINTS = 4000  # beyond this they would hide each other, and their density is drawn
_MOST_NAMED, _MOST_INTERVALS = 25, 120  # levels of a caterpillar plot
_SHADES = colors.LinearSegmentedColormap.from_list("", ["#cfdae4", POINTS, "#1f3347"])


def figure(panels: Sequence[Panel], footnote: str = "") -> Figure:
    with canvas.panels(len(panels)) as (made, axes):
        for panel, ax in zip(panels, axes, strict=True):
            _draw(panel, ax)
            if panel.caption and not isinstance(panel, TermPanel):  # whose bars are in that corner
                place = {"transform": ax.transAxes, "ha": "right", "va": "bottom"}
                ax.text(1, 0.01, panel.caption, color=GUIDE, size=7, **place)  # type: ignore[arg-type]
        if footnote:
            width = round(19 * made.get_figwidth())
            made.supxlabel(textwrap.fill(printable(footnote), width), color=GUIDE, size=7)
    return made


@singledispatch
def _draw(panel: Panel, ax: Axes) -> None:
    raise TypeError(panel)


_draw.register(Effect, term_plots.effect)
_draw.register(Surface, term_plots.surface)
_draw.register(ByGroup, evaluation_plots.by_group)
_draw.register(ByExpected, evaluation_plots.by_expected)


@_draw.register
def _qq(panel: QQ, ax: Axes) -> None:
    ax.fill_between(panel.expected, *panel.envelope, color=BAND, label="95% envelope")
    ax.plot(panel.expected, panel.expected, color=GUIDE, linewidth=0.8)
    outside = (panel.observed < panel.envelope[0]) | (panel.observed > panel.envelope[1])
    colours = np.where(outside, LINE, POINTS)
    ax.scatter(panel.expected, panel.observed, s=7, c=colours, lw=0, zorder=3)
    ax.legend(loc="upper left")
    _label(ax, "Residuals against the normal", "normal quantile", "quantile residual")


@_draw.register
def _scatter(panel: Scatter, ax: Axes) -> None:
    few = len(panel.at) == len(np.unique(panel.x[:10_000])) <= 15
    gap = np.diff(panel.at).min(initial=np.inf) if len(panel.at) > 1 else abs(panel.at[0]) or 1.0
    few = few and bool(gap > np.ptp(panel.at) / 40)
    jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(panel.x)) * gap if few else 0
    _points(ax, panel.x + jitter, panel.y, logarithmic=not few)
    for level in panel.expected:
        ax.axhline(level, color=GUIDE, linewidth=0.8, linestyle="--")
    for quartile, width in zip(panel.quartiles, (1.1, 2, 1.1), strict=True):
        if few:
            ax.hlines(quartile, panel.at - 0.38 * gap, panel.at + 0.38 * gap, LINE, lw=width)
        else:
            ax.plot(panel.at, quartile, color=LINE, linewidth=width)
    if panel.levels:
        canvas.level_ticks(ax, panel.levels)
    elif few:
        values = [f"{x:.0f}" if 1e3 <= abs(x) < 1e9 else f"{x:.4g}" for x in panel.at]
        if len(set(values)) == len(values) and canvas.fit_side_by_side(ax, panel.at, values):
            ax.set_xticks(panel.at, values)
    _label(ax, panel.title, *panel.axes)


@_draw.register
def _leverage(panel: Leverage, ax: Axes) -> None:
    x, y = panel.leverage, panel.cooks_distance
    _points(ax, x, y, logarithmic=True)
    if ax.get_xscale() == "linear":  # from zero, since a balanced design has one leverage
        ax.set_xlim(0, 1.08 * x.max(initial=0) or 1)
        ax.locator_params("x", nbins=4)
    ax.update_datalim([(0, 0)], updatex=False)
    ax.autoscale_view()
    if y.max(initial=0) > INFLUENTIAL / 2:
        ax.axhline(INFLUENTIAL, color=GUIDE, linewidth=0.8, linestyle="--")
    named: list[float] = []
    for row in np.argsort(-y)[:3]:
        if all(abs(y[row] - other) > y.max() / 20 for other in named):  # or the names would collide
            named.append(y[row])
            left = ax.transLimits.transform(ax.transScale.transform((x[row], 0)))[0] > 0.5
            ax.annotate(
                canvas.name(panel.labels[row], 20),
                (x[row], y[row]),
                (-4 if left else 4, 0),
                textcoords="offset points",
                ha="right" if left else "left",
                va="center",
                color=LINE,
            )
    _label(ax, "Influence", "leverage", "Cook's distance")


@_draw.register
def _rootogram(panel: Rootogram, ax: Axes) -> None:
    ax.use_sticky_edges = False
    first, last = panel.edges[:-1] + 1, panel.edges[1:]
    pooled = bool((first < last).any())
    middle = np.arange(len(last)) if pooled else last
    observed, expected = np.sqrt(panel.observed), np.sqrt(panel.expected)
    ax.bar(middle, observed, 0.85, expected - observed, color=POINTS, alpha=0.6, label="observed")
    ax.plot(middle, expected, "o-", color=LINE, markersize=3, linewidth=1.1, label="expected")
    ax.axhline(0, color=GUIDE, linewidth=0.8)
    if pooled:
        spans = [
            f"{a:.0f}" if a == b else f"{a:.0f}\u2013{b:.0f}"
            for a, b in zip(first, last, strict=True)
        ]
        canvas.level_ticks(ax, spans)
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.legend()
    across = "counts in each bar" if pooled else "count"
    _label(ax, "Rootogram: bars should end at zero", across, "\u221arows")


@_draw.register
def _calibration(panel: Calibration, ax: Axes) -> None:
    lines = []
    for predicted, seen, low, high in panel.curves.values():
        colour = POINTS if len(panel.curves) == 1 else None
        (line,) = ax.plot(predicted, seen, "o-", color=colour, markersize=3.5, linewidth=1.1)
        ax.vlines(predicted, low, high, line.get_color(), alpha=0.4)
        lines.append(line)
    ends = [min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])]
    ax.plot(ends, ends, color=GUIDE, linewidth=0.8, linestyle="--")
    ax.set(xlim=ends, ylim=ends)
    ax.legend(lines, [canvas.name(name, 20) for name in panel.curves], loc="upper left")
    _label(ax, "Calibration", "predicted probability", "observed share, with 95% interval")


@_draw.register
def _caterpillar(panel: Caterpillar, ax: Axes) -> None:
    b, margins, count = panel.effects, panel.margins, len(panel.effects)
    # Of very many levels, the curve passes through all and the intervals are evenly spaced.
    ranks = np.arange(1, count + 1)
    some = np.linspace(0, count - 1, min(count, _MOST_INTERVALS)).round().astype(int)
    few = count <= _MOST_NAMED
    low, high = (b - margins)[some], (b + margins)[some]
    ax.hlines(ranks[some], low, high, POINTS, lw=1.1 if few else 0.6, alpha=1 if few else 0.6)
    ax.axvline(0, color=GUIDE, linewidth=0.8, linestyle="--")
    if count > _MOST_INTERVALS:
        ax.plot(b, ranks, color=LINE, linewidth=1.3)
    ax.scatter(b[some], ranks[some], s=12 if few else 3, color=LINE, lw=0, zorder=3)
    named = some if few else [0, count - 1]
    labels = [canvas.name(panel.labels[k], 20) for k in named]
    ax.set_yticks(ranks[named], labels, size=7 if few and count > 15 else None)
    title = f"Effects of {canvas.name(panel.group, 24)}"
    up = "level" if few else f"{count:,} levels, in order"
    if count > _MOST_INTERVALS:
        up += f" ({_MOST_INTERVALS} intervals shown)"
    _label(ax, title, f"{canvas.name(panel.term, 24)}, with 95% interval", up)


@_draw.register
def _autocorrelation(panel: Autocorrelation, ax: Axes) -> None:
    r, margins = panel.correlations, panel.margins
    lags, edges = np.arange(1, len(r) + 1), np.arange(len(r) + 1) + 0.5
    ax.stairs(margins, edges, baseline=-margins, fill=True, color=BAND, label="95% if independent")
    colours = np.where(np.abs(r) > margins, LINE, POINTS)
    ax.axhline(0, color=GUIDE, linewidth=0.8)
    ax.vlines(lags, 0, r, colours.tolist(), linewidth=1.1)
    ax.scatter(lags, r, s=12, c=colours, lw=0, zorder=3)
    ax.use_sticky_edges = False
    ax.margins(y=0.15)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.legend(loc="upper right")
    within = f" within {canvas.name(panel.group, 20)}" if panel.group else ""
    _label(ax, f"Autocorrelation{within}", f"lag along {panel.time}", "correlation of residuals")


def _points(ax: Axes, x: Floats, y: Floats, logarithmic: bool) -> None:
    """Draw points, or if they are many a density with those that stand alone."""
    logarithmic = logarithmic and len(x) > 0 and x.min() > 0 and x.max() > 8 * np.median(x)
    if logarithmic:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())
        ax.xaxis.set_major_locator(
            ticker.LogLocator(subs=(1, 3) if x.max() < 300 * x.min() else (1,))
        )
    if len(x) > _MOST_POINTS and np.ptp(x) > 1e-9 * abs(x[0]) and np.ptp(y) > 1e-9 * abs(y[0]):
        across = (np.geomspace if logarithmic else np.linspace)(x.min(), x.max(), 91)
        up = np.linspace(y.min(), y.max(), 71)
        i, j = np.searchsorted(across[1:-1], x), np.searchsorted(up[1:-1], y)
        density = np.bincount(j * 90 + i, minlength=70 * 90).reshape(70, 90)
        if density.max() > 1:
            shaded = np.ma.masked_less(density, 2)
            ax.pcolormesh(across, up, shaded, cmap=_SHADES, norm="log", rasterized=True)
        ax.use_sticky_edges = False
        x, y = x[density[j, i] < 2], y[density[j, i] < 2]
        ax.scatter(x, y, s=4, color=POINTS, alpha=0.6, linewidths=0, rasterized=True)
    else:
        x, y, many = x[:_MOST_POINTS], y[:_MOST_POINTS], len(x) > 500
        size, alpha = (7, 0.45) if many else (12, 0.6)
        ax.scatter(x, y, s=size, color=POINTS, alpha=alpha, linewidths=0, rasterized=many)
    ax.autoscale_view()


def _label(ax: Axes, title: str, x: str, y: str) -> None:
    ax.set(title=title, xlabel=canvas.name(x), ylabel=y)
