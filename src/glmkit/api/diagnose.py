"""Residuals, checks and pictures as users get them."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmkit.api.checks import Checks
from glmkit.api.evaluate import Request
from glmkit.api.random import Random
from glmkit.api.rowwise import Output, of_rows
from glmkit.diagnostics import checks, plot_data
from glmkit.diagnostics import residuals as kinds
from glmkit.diagnostics.hat_matrix import MixedHat
from glmkit.diagnostics.influence import Deletion
from glmkit.diagnostics.posterior import at_drawn_effects
from glmkit.errors import InputError, listed, shown
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CATERPILLARS = 6  # panels, among the other plots
_TERMS = 36  # panels


def residuals(
    estimate: Estimate, model_frame: ModelFrame, kind: str, seed: Any, output: Output
) -> Any:
    kinds.require(estimate, kind)
    rng = generator(seed)
    hat = MixedHat.of(estimate, model_frame) if kind in kinds.FROM_LEVERAGE else None
    if kind in kinds.FROM_DISTRIBUTION:
        estimate = at_drawn_effects(estimate, model_frame, rng)

    def of(part: Part) -> pd.Series | pd.DataFrame:
        values = kinds.residuals(estimate, part, kind, deepcopy(rng), hat)
        if values.ndim == 1:
            return pd.Series(values, part.index, name=kind)
        return pd.DataFrame(values.T, part.index, list(estimate.family.classes[: len(values)]))

    return of_rows(estimate, model_frame, of, output, numbered=kind in kinds.FROM_DISTRIBUTION)


def influence(estimate: Estimate, model_frame: ModelFrame, output: Output) -> Any:
    hat = MixedHat.of(estimate, model_frame)

    def of(part: Part) -> pd.DataFrame:
        deletion = Deletion.of(estimate, part, hat)
        names = ("leverage", "cooks_distance", "dffits")
        return pd.DataFrame({name: getattr(deletion, name) for name in names}, part.index)

    return of_rows(estimate, model_frame, of, output)


def dfbetas(estimate: Estimate, model_frame: ModelFrame, output: Output) -> Any:
    estimate.predictors.require_few_shown("dfbetas", "Use influence().")
    hat = MixedHat.of(estimate, model_frame)

    def of(part: Part) -> pd.DataFrame:
        values = Deletion.of(estimate, part, hat).dfbetas()
        return pd.DataFrame(values, part.index, estimate.names, copy=False)

    return of_rows(estimate, model_frame, of, output)


def check(
    estimate: Estimate, model_frame: ModelFrame, time: str | None, group: str | None, seed: Any
) -> Checks:
    return Checks(checks.check(estimate, model_frame, time, group, generator(seed)))


def plot(
    estimate: Estimate,
    model_frame: Callable[[], ModelFrame],
    kind: str | None,
    seed: Any,
    time: str | None,
    group: str | None,
) -> Figure:
    from glmkit.report import plots  # matplotlib is slow to import

    return plots.figure(panels(estimate, model_frame, kind, seed, time, group))


def panels(
    estimate: Estimate,
    model_frame: Callable[[], ModelFrame],
    kind: str | None,
    seed: Any,
    time: str | None,
    group: str | None,
) -> list[plot_data.Panel]:
    found = []
    if kind not in ("random", "acf"):
        found = plot_data.panels(estimate, model_frame(), kind, generator(seed))
    if kind in (None, "acf") and time is not None:
        found += plot_data.autocorrelation(estimate, model_frame(), time, group, generator(seed))
    if kind == "acf" and not found:
        raise InputError(
            'The acf plot needs the order of the rows. Name a column, as in time="year".'
            if time is None
            else f"There are too few times in {shown(time)} for an acf plot, which needs five."
        )
    if kind in (None, "random") and estimate.predictors.random and estimate.random:
        random = Random(estimate.predictors.random, estimate.random, estimate, model_frame)
        found += plot_data.caterpillars(random.effects, random.se)[
            : None if kind else _CATERPILLARS
        ]
    elif kind == "random":
        raise InputError(
            "This fit has no random effects to plot. Add one to the formula, as in + (1 | group)."
        )
    return found


def plot_terms(estimate: Estimate, model_frame: ModelFrame | None) -> Figure:
    from glmkit.report import plots, term_data  # matplotlib is slow to import

    found = term_data.terms(estimate, model_frame, _TERMS)
    if not found.panels:
        raise InputError(
            f"No term can be drawn, since {listed(found.left_out)} depends on too many columns, or "
            'on one that is not a number. Use plot("effects").'
            if found.left_out
            else "This model has no term to plot, beside any absorbed factors and random effects."
        )
    return plots.figure(found.panels, found.footnote)


def plot_charts(
    estimate: Estimate, model_frame: Callable[[], ModelFrame], kind: str, request: Request
) -> Figure:
    from glmkit.report import plots

    return plots.figure(request.charts(estimate, model_frame, kind))


def generator(seed: Any) -> np.random.Generator:
    """Return a random stream unrelated to any from which the same seed drew the data."""
    try:
        return np.random.default_rng(seed).spawn(1)[0]
    except (TypeError, ValueError):
        raise InputError(f"seed must be a whole number from 0 up, not {shown(seed)}.") from None
