"""Plots of what a model says: each predictor's fitted curve, and the choice of a penalty."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from glmkit.inference.means import EffectCurve
from glmkit.model.estimate import Estimate
from glmkit.model.penalty import Shrinkage
from glmkit.report.canvas import BAND, GUIDE, LINE, POINTS, Figure, level_ticks, name, panels

_PANELS = 36  # at most


def effects(estimate: Estimate, curves: Mapping[str, EffectCurve]) -> Figure:
    classes, drawn = estimate.family.classes, list(curves.items())[:_PANELS]
    response = name(estimate.spec.formula.responses[0].text)
    of_events = estimate.family.response in ("binary", "classes", "ordered")
    label = f"{'probability' if of_events else 'mean'} of {response}"
    label = "share" if estimate.family.response == "shares" else label
    with panels(len(drawn)) as (figure, axes):
        for ax, (column, curve) in zip(axes, drawn, strict=True):
            tables = [curve.table.iloc[k :: len(classes)].droplevel(1) for k in range(len(classes))]
            for k, table in enumerate(tables or [curve.table]):
                colour = f"C{k}" if tables else LINE
                if curve.observed is None:
                    _levels(
                        ax, table, colour, 0.5 * (k + 0.5) / len(tables) - 0.25 if tables else 0
                    )
                    continue
                band = to_rgba(colour, 0.2) if tables else BAND
                ax.fill_between(table.index, table["lower"], table["upper"], color=band, lw=0)
                ax.plot(table.index, table["estimate"], color=colour)
            if curve.observed is not None:
                rug, at_foot = np.full(len(curve.observed), 0.02), ax.get_xaxis_transform()
                ax.plot(curve.observed, rug, "|", color=POINTS, alpha=0.4, transform=at_foot)
            ax.set(xlabel=name(column), ylabel=label, title=_caveats(curve))
        if classes:
            lines = axes[0].lines[: len(classes)]
            figure.legend(lines, map(name, classes), loc="outside right center")
        bands = ", with 95% intervals" if estimate.covariance.available else ""
        first = "each predictor"
        if len(curves) > _PANELS:
            first = f"the first {_PANELS} of {len(curves):,} predictors"
        averaged = ",\naveraged over random effects" if estimate.random else ""
        figure.suptitle(f"Marginal means along {first}{bands}{averaged}", fontsize=9)
    return figure


def _caveats(curve: EffectCurve) -> str:
    lines, unknown = [], curve.table["estimate"].isna()
    if unknown.any():
        lines.append("Not estimable" if unknown.all() else "Gaps are not estimable")
    if curve.left_out:
        more = f" and {len(curve.left_out) - 1:,} more" if len(curve.left_out) > 1 else ""
        lines += ["Over levels with finite estimates:", f"not {name(curve.left_out[0])}{more}"]
    return "\n".join(lines)


def _levels(ax: Axes, table: pd.DataFrame, colour: str, shift: float) -> None:
    at = np.arange(len(table))
    ax.vlines(at + shift, table["lower"], table["upper"], color=colour)
    ax.plot(at + shift, table["estimate"], "o", color=colour, markersize=4)
    level_ticks(ax, table.index.tolist())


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
