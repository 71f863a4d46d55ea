"""The plot of an elastic net's coefficients along its path."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.colors import TABLEAU_COLORS

from glmkit.model.penalty import Shrinkage
from glmkit.report.canvas import GUIDE, Figure, name, panels

_NAMED = 10  # lines, which is as many as there are colours


def path(fitted: Shrinkage, slopes: pd.DataFrame) -> Figure:
    """Draw the penalized coefficients by alpha, in the units in which they are penalized."""
    sizes = slopes.abs().fillna(0).to_numpy()
    at_alpha = sizes[np.abs(np.log(slopes.index / fitted.alpha)).argmin()]
    order = np.lexsort([-sizes.sum(axis=0), -at_alpha])
    named, others = slopes.iloc[:, order[:_NAMED]], slopes.iloc[:, order[_NAMED:]]
    with panels(1) as (figure, (ax,)):
        figure.set_figwidth(6.5)
        ax.axhline(0, color=GUIDE, linewidth=0.6)
        ax.plot(others.index, others.to_numpy(), color="0.8", linewidth=0.7)
        ax.set_prop_cycle(color=list(TABLEAU_COLORS))
        lines = ax.plot(named.index, named.to_numpy())
        ax.axvline(fitted.alpha, color=GUIDE, linestyle="--")
        title = f"The {_NAMED} largest of {slopes.shape[1]:,}" if others.shape[1] else None
        if lines:
            figure.legend(lines, map(name, named.columns), loc="outside right center", title=title)
        ax.set(
            title=f"The path of the {fitted.name}",
            xscale="log",
            xlabel=f"alpha (used: {fitted.alpha:.3g})",
            ylabel="standardized coefficient" if fitted.standardize else "coefficient",
        )
        ax.xaxis.set_major_formatter("{x:g}")  # the default is written as mathematics
        ax.xaxis.set_minor_formatter("")
    return figure
