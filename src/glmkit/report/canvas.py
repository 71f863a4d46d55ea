"""Figures in one style, on which users' text stays text."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import matplotlib as mpl
from matplotlib import figure, font_manager
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase

from glmkit.errors import printable

POINTS, LINE, BAND, GUIDE = "#5b7c99", "#c8442b", "#d9e2ea", "#666666"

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
        """With text left as text, so that a browser finds the fonts for it."""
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
    """A grid of up to three columns. Draw inside the `with`, where the style holds."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    with mpl.rc_context(_style()):
        made = Figure(figsize=(4.2 * columns, 3.4 * rows), layout="constrained")
        yield made, [made.add_subplot(rows, columns, k + 1) for k in range(count)]


def name(text: object, longest: int = 44) -> str:
    """A user's name or label, cut in the middle if it would crowd out the panel."""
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
