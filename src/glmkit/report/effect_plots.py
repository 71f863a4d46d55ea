"""Plots of what a model says: each predictor's fitted curve, and the choice of a penalty."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D

from glmkit.inference.effect_curves import MOST_PANELS, EffectCurve, Interaction, Observed
from glmkit.model.estimate import Estimate
from glmkit.model.penalty import Shrinkage
from glmkit.report.canvas import BAND, GUIDE, LINE, POINTS, Figure, level_ticks, name, panels


def effects(estimate: Estimate, curves: Mapping[str, EffectCurve]) -> Figure:
    classes, drawn = estimate.family.classes, list(curves.items())[:MOST_PANELS]
    with panels(len(drawn)) as (figure, axes):
        for ax, (column, curve) in zip(axes, drawn, strict=True):
            for k, table in enumerate(tables := _by_class(estimate, curve)):
                colour = f"C{k}" if classes else LINE
                if curve.observed is None:
                    _levels(ax, table, colour, _shift(k, len(tables)))
                else:
                    _band(ax, table, colour, to_rgba(colour, 0.2) if classes else BAND)
            if curve.observed is not None:
                rug, at_foot = np.full(len(curve.observed), 0.02), ax.get_xaxis_transform()
                ax.plot(curve.observed, rug, "|", color=POINTS, alpha=0.4, transform=at_foot)
                _dates(ax, estimate, column)
            ax.set(xlabel=name(column), ylabel=_mean_name(estimate), title=_caveats([curve]))
        if classes:
            lines = axes[0].lines[: len(classes)]
            figure.legend(lines, map(name, classes), loc="outside right center")
        first = "each predictor"
        if len(curves) > MOST_PANELS:
            first = f"the first {MOST_PANELS} of {len(curves):,} predictors"
        figure.suptitle(_heading(estimate, f"Marginal means along {first}"), fontsize=9)
    return figure


def interactions(estimate: Estimate, found: Sequence[Interaction]) -> Figure:
    """Draw a panel for each pair of predictors and each class, with the observed values."""
    components = range(len(estimate.family.classes) or 1)
    drawn = [(each, c) for each in found for c in components][:MOST_PANELS]
    shared = len({each.by for each in found}) == 1
    with panels(len(drawn)) as (figure, axes):
        for ax, (each, c) in zip(axes, drawn, strict=True):
            lines = [_line(ax, estimate, each, k, c) for k in range(len(each.curves))]
            title = _caveats(list(each.curves.values()))
            ax.set(xlabel=name(each.name), ylabel=_mean_name(estimate, c), title=title)
            labels = [_value(estimate, each.by, value) for value in each.curves]
            more = f"\n(first {len(lines)} of {each.levels:,})" * (each.levels > len(lines))
            heading = name(each.by, 24) + more
            if not shared:
                ax.legend(lines, labels, title=heading, loc="upper left", bbox_to_anchor=(1, 1))
            elif not figure.legends:
                figure.legend(lines, labels, title=heading, loc="outside right center")
        if not shared:
            figure.set_figwidth(1.25 * figure.get_figwidth())
        points = "the rows" if found[0].single_rows else "observed means"
        points += ", at the same offset" * bool(estimate.spec.offsets and _is_rescaled(estimate))
        note = f"\nPoints are {points}" if found[0].observed else ""
        figure.suptitle(_heading(estimate, "Marginal means") + note, fontsize=9)
    return figure


def _is_rescaled(estimate: Estimate) -> bool:
    return estimate.family.link.name in ("log", "identity")


def _line(ax: Axes, estimate: Estimate, found: Interaction, k: int, component: int) -> Line2D:
    """Draw one curve of an interaction, over its observed values."""
    curve, colour = list(found.curves.values())[k], f"C{k}"
    table, shift = _by_class(estimate, curve)[component], 0.0
    if curve.observed is None:
        shift = _shift(k, len(found.curves))
        line = _levels(ax, table, colour, shift)
        line.set(linestyle="-", linewidth=1)
    else:
        line = _band(ax, table, colour, to_rgba(colour, 0.15))
        _dates(ax, estimate, found.name)
    if found.observed:
        jitter = 0.15 / len(found.curves) * (found.single_rows and curve.observed is None)
        _points(ax, found.observed[k], component, colour, shift, jitter, found.single_rows)
    return line


def _points(
    ax: Axes, at: Observed, component: int, colour: str, shift: float, jitter: float, rows: bool
) -> None:
    x = at.x + shift + np.random.default_rng(0).uniform(-jitter, jitter, len(at.x))
    if rows:
        ax.scatter(x, at.y[component], 9, color=colour, alpha=0.4, linewidths=0)
    else:
        ax.scatter(x, at.y[component], 36, facecolors="none", edgecolors=colour, linewidths=0.9)


def _is_date(estimate: Estimate, column: str) -> bool:
    return estimate.units.get(column, "days") != "days"


def _dates(ax: Axes, estimate: Estimate, column: str) -> None:
    """Label an axis with dates if it has them, which matplotlib too counts in days from 1970."""
    if _is_date(estimate, column):
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]


def _value(estimate: Estimate, column: str, value: object) -> str:
    if isinstance(value, float) and _is_date(estimate, column):
        return str(pd.Timestamp(round(86_400 * value), unit="s").date())
    return f"{value:.10g}" if isinstance(value, float) else name(value, 24)


def _heading(estimate: Estimate, subject: str) -> str:
    bands = ", with 95% intervals" if estimate.covariance.available else ""
    return subject + bands + (",\naveraged over random effects" if estimate.random else "")


def _mean_name(estimate: Estimate, component: int | None = None) -> str:
    family, response = estimate.family, name(estimate.spec.formula.responses[0].text)
    if estimate.transform:  # whose means are on the response's own scale
        response = name(estimate.spec.formula.responses[0].columns[0])
    of_class = None if component is None or not family.classes else name(family.classes[component])
    if family.response == "shares":
        return f"share of {of_class}" if of_class else "share"
    if of_class:
        return f"probability that {response} is {of_class}"
    of_events = family.response in ("binary", "classes", "ordered")
    return f"{'probability' if of_events else 'mean'} of {response}"


def _by_class(estimate: Estimate, curve: EffectCurve) -> list[pd.DataFrame]:
    count = len(estimate.family.classes)
    return [curve.table.iloc[k::count].droplevel(1) for k in range(count)] or [curve.table]


def _shift(k: int, count: int) -> float:
    """Return how far beside its level to draw one of several estimates."""
    return 0.5 * (k + 0.5) / count - 0.25


def _band(ax: Axes, table: pd.DataFrame, colour: str, fill: Any) -> Line2D:
    ax.fill_between(table.index, table["lower"], table["upper"], color=fill, lw=0)
    return ax.plot(table.index, table["estimate"], color=colour)[0]


def _caveats(curves: Sequence[EffectCurve]) -> str:
    lines, unknown = [], pd.concat([curve.table["estimate"].isna() for curve in curves])
    if unknown.any():
        lines.append("Not estimable" if unknown.all() else "Gaps are not estimable")
    if left_out := [*dict.fromkeys(cell for curve in curves for cell in curve.left_out)]:
        more = f" and {len(left_out) - 1:,} more" if len(left_out) > 1 else ""
        lines += ["Over levels with finite estimates:", f"not {name(left_out[0])}{more}"]
    return "\n".join(lines)


def _levels(ax: Axes, table: pd.DataFrame, colour: str, shift: float) -> Line2D:
    at = np.arange(len(table))
    ax.vlines(at + shift, table["lower"], table["upper"], color=colour)
    (line,) = ax.plot(at + shift, table["estimate"], "o", color=colour, markersize=4)
    level_ticks(ax, table.index.tolist())
    return line


def validation(fitted: Shrinkage) -> Figure:
    cv = fitted.cv
    assert cv is not None
    with panels(2) as (figure, (loss, size)):
        loss.fill_between(
            cv.index, cv["deviance"] - cv["se"], cv["deviance"] + cv["se"], color=BAND
        )
        loss.plot(cv.index, cv["deviance"], color=LINE)
        size.plot(cv.index, cv["nonzero"], color=POINTS, drawstyle="steps-mid")
        loss.set(title="Held-out deviance, with its standard error", ylabel="mean deviance")
        size.set(title="Slopes that are not zero", ylabel="count")
        size.locator_params("y", integer=True)
        for ax in (loss, size):
            ax.axvline(fitted.alpha, color=GUIDE, linestyle="--")
            ax.set(xscale="log", xlabel=f"alpha (chosen: {fitted.alpha:.3g})")
            ax.xaxis.set_major_formatter("{x:g}")  # the default is written as mathematics
            ax.xaxis.set_minor_formatter("")
    return figure
