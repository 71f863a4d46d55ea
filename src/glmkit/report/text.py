"""Numbers, tables and paragraphs as plain text."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len

from glmkit.errors import printable

WIDTH = 88


def paragraph(text: str, indent: str = "") -> str:
    wrap = textwrap.TextWrapper(
        WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return wrap.fill(printable(text))


def number(x: float) -> str:
    if math.isnan(x):
        return "-"
    return f"{x:.0f}" if 999.95 <= abs(x) < 1e8 else f"{x:#.4g}"


def total(x: float) -> str:
    return f"{x:,.2f}" if 10 <= abs(x) < 1e12 else number(x)


def p_value(p: float) -> str:
    return "<1e-16" if p < 1e-16 else f"{p:.1e}" if p < 1e-3 else f"{p:.3f}"


def aligned(rows: list[Sequence[str]], sides: str) -> str:
    """Pad by the cells that a terminal gives each character, two for Chinese."""
    rows = [[printable(text) for text in row] for row in rows]
    widths = [
        max((cell_len(row[k]) for row in rows if k < len(row)), default=0)
        for k in range(len(sides))
    ]

    def padded(text: str, width: int, side: str) -> str:
        room = " " * (width - cell_len(text))
        return text + room if side == "<" else room + text

    return "\n".join("  ".join(map(padded, row, widths, sides)).rstrip() for row in rows)
