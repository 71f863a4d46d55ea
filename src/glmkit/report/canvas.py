"""Figures in one style, on which users' text stays text."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import figure, font_manager
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.textpath import text_to_path

from glmkit.arrays import Floats, Integers
from glmkit.errors import printable

POINTS, LINE, BAND, GUIDE = "#5b7c99", "#c8442b", "#d9e2ea", "#666666"
_ROOM, _LINE_HEIGHT = 215, 12  # in points: along the narrowest x axis, and for an upright label

# Matplotlib's own font has no Chinese, Japanese or Korean.
_FALLBACKS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC", "WenQuanYi Zen Hei"),
    *("PingFang SC", "Hiragino Sans GB", "Microsoft YaHei", "SimHei", "Arial Unicode MS"),
)


class Figure(figure.Figure):
    """Kept out of pyplot's list of open figures until it is shown, so that none is ever leaked."""

    def draw(self, renderer: RendererBase) -> None:
        with mpl.rc_context(_style()):  # ticks are made only now
            super().draw(renderer)

    def show(self, warn: bool = True) -> None:
        from matplotlib import pyplot

        pyplot.figure(FigureClass=lambda **options: self)  # type: ignore[arg-type]
        pyplot.show()

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()

    def svg(self) -> str:
        """Return SVG with text left as text, so that a browser finds the fonts for it."""
        with (
            mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            self.savefig(text := io.StringIO(), format="svg", dpi=150, metadata=_NO_METADATA)
        return "<svg" + text.getvalue().partition("<svg")[2]


_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


@contextmanager
def panels(count: int) -> Iterator[tuple[Figure, list[Axes]]]:
    """Yield a grid of up to three columns. Draw inside the `with`, where the style holds."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    with mpl.rc_context(_style()):
        made = Figure(figsize=(4.2 * columns, 3.4 * rows), layout="constrained")
        axes = [made.add_subplot(rows, columns, k + 1) for k in range(count)]
        for ax in axes:
            ax.locator_params("x", nbins=5)  # the default of nine is too many for long numbers
        yield made, axes
        for ax in axes:
            _ignore_rounding(ax)
        for legend in made.legends:  # it stands beside the panels, which keep their width
            points = 40 + max(_width(text.get_text()) for text in legend.get_texts())
            made.set_figwidth(made.get_figwidth() + points / 72)


def _ignore_rounding(ax: Axes) -> None:
    """Show values that differ only by rounding as the one value that they are."""
    for (low, high), widen in ((ax.get_xlim(), ax.set_xlim), (ax.get_ylim(), ax.set_ylim)):
        if high - low < 1e-10 * abs(high):
            widen(low - abs(low) / 20, high + abs(high) / 20)


def level_ticks(ax: Axes, levels: Sequence[object]) -> None:
    """Name the levels at 0, 1, 2 and so on. Crowded names stand upright, or are thinned."""
    every = math.ceil(len(levels) * _LINE_HEIGHT / _ROOM)
    at = np.arange(len(levels))[::every]
    at[-1] = len(levels) - 1 if len(at) > 1 else 0  # the last shows how far they go
    names = [name(levels[k], 20) for k in at]
    ax.set_xlim(-0.5, len(levels) - 0.5)
    ax.set_xticks(at, names, rotation=0 if fit_side_by_side(ax, at, names) else 90)


def fit_side_by_side(ax: Axes, at: Floats | Integers, labels: Sequence[str]) -> bool:
    """Tell whether labels at these places on the x axis would keep clear of each other."""
    widths = np.array([_width(text) + 4 for text in labels])
    gaps = np.diff(at) * _ROOM / np.ptp(ax.get_xlim())
    return bool((gaps > (widths[1:] + widths[:-1]) / 2).all())


def _width(text: str) -> float:
    """Measure text in points."""
    with warnings.catch_warnings(action="ignore"):  # drawing it will report any missing glyph
        font = font_manager.FontProperties()
        return text_to_path.get_text_width_height_descent(text, font, False)[0]


def name(text: object, longest: int = 44) -> str:
    """Return a user's name or label, cut in the middle if it would crowd out the panel."""
    shown = printable(str(text))
    half = longest // 2
    return shown if len(shown) <= longest else f"{shown[:half]}\u2026{shown[1 - half :]}"


@cache
def _style() -> dict[Any, Any]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return {
        "font.family": ["DejaVu Sans", *(f for f in _FALLBACKS if f in installed), "sans-serif"],
        "font.size": 9,
        "text.parse_math": False,
        "text.usetex": False,
        "axes.formatter.use_mathtext": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "axes.titlesize": 10,
        "legend.frameon": False,
    }
