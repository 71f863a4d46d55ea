"""The kinds of panel in a plot of the terms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from glmkit.arrays import Floats
from glmkit.diagnostics.plot_data import Panel
from glmkit.inference.term_grid import Axis


class Bars(NamedTuple):
    edges: Floats
    heights: Floats


@dataclass(frozen=True, eq=False)
class TermPanel(Panel):
    title: str
    ratio: str | None  # what exp makes of the term, if that has a name
    scale: str  # and otherwise what it adds to
    across: Axis


@dataclass(frozen=True, eq=False)
class Effect(TermPanel):
    """A term along one number or over one factor, for each level of any others."""

    series: dict[str, Floats]  # the estimate and its limits, (3, points)
    bars: Bars | None = None  # of the exposure
    points: Floats | None = None  # (2, rows): partial residuals
    binned: bool = False  # whether those are means of many


@dataclass(frozen=True, eq=False)
class Surface(TermPanel):
    up: Axis
    values: Floats  # (across, up)
    points: Floats | None = None  # (2, rows): where the data lie
