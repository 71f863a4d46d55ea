"""Axes that several plots share: bars of exposure, levels, dates and ratios."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from glmkit.arrays import Floats
from glmkit.report import canvas

BARS = "#e6dcc3"
_NAMED, _NAMED_SMALL = 17, 31  # levels that fit upright in the usual type, and in a smaller one
_MANTISSAS = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))


def exposure_bars(ax: Axes, edges: Floats, heights: Floats, share: float, gap: float = 0) -> None:
    """Draw bars along the foot, the tallest taking this share of the height."""
    if heights.max(initial=0) > 0:
        ax.bar(
            (edges[:-1] + edges[1:]) / 2,
            share * heights / heights.max(),
            np.diff(edges) * (1 - gap),
            color=BARS,
            transform=ax.get_xaxis_transform(),
            zorder=0,
        )


def leave_room(ax: Axes, values: Floats, below: float, above: float = 0.06) -> None:
    """Set the y axis to show the finite values, with these shares of its height left free."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) / 20 or 0.1), high + (abs(high) / 20 or 0.1)
    height = (high - low) / (1 - below - above)
    ax.set_ylim(low - below * height, high + above * height)


def levels(ax: Axes, names: Sequence[str]) -> None:
    """Name the levels at 0, 1, 2 and so on, in smaller type if that lets all be named."""
    canvas.level_ticks(ax, names)
    if _NAMED < len(names) <= _NAMED_SMALL:
        shown = [canvas.name(name, 20) for name in names]
        ax.set_xticks(np.arange(len(names)), shown, rotation=90, size=6.5)


def dates(axis: Axis) -> None:
    """Mark an axis of days since 1970 with dates."""
    from matplotlib import dates

    axis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=6))  # type: ignore[no-untyped-call]
    axis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def ratios(axis: Axis, low: float, high: float) -> None:
    """Mark an axis of logs with round values of their exponentials."""
    low, high = max(low, -700), min(high, 700)
    locator = ticker.MaxNLocator(6, steps=[1, 2, 5, 10])
    marks = np.array(locator.tick_values(math.exp(low), math.exp(high)))
    if high - low > 1.5:
        first, last = (math.floor(x / math.log(10)) for x in (low, high))
        step = (last - first) // 7 + 1
        powers = 10 ** np.arange(first // step * step, last + 1, step, dtype=float)
        each = (np.outer(powers, m).ravel() for m in _MANTISSAS[3 * (step > 1) :])
        marks = next((x for x in each if len(_within(x, low, high)) <= 8), powers)
    marks = _within(marks, low, high)
    axis.set_ticks(np.log(marks), [f"{x:.8g}" if x < 1e6 else f"{x:.0e}" for x in marks])


def _within(marks: Floats, low: float, high: float) -> Floats:
    return marks[(math.exp(low) <= marks) & (marks <= math.exp(high))]
