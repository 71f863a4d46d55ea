"""Residuals, checks and pictures as users get them."""

from __future__ import annotations

import os
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmkit.api.checks import Checks
from glmkit.api.rowwise import Output, of_rows
from glmkit.diagnostics import checks, plot_data
from glmkit.diagnostics import residuals as kinds
from glmkit.diagnostics.influence import Deletion
from glmkit.errors import InputError, shown
from glmkit.files import write
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.prediction import require_distribution
from glmkit.report.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def residuals(
    estimate: Estimate, model_frame: ModelFrame, kind: str, seed: Any, output: Output
) -> Any:
    kinds.require(estimate, kind)
    rng = generator(seed)

    def of(part: Part) -> pd.Series | pd.DataFrame:
        values = kinds.residuals(estimate, part, kind, deepcopy(rng))
        if values.ndim == 1:
            return pd.Series(values, part.index, name=kind)
        return pd.DataFrame(values.T, part.index, list(estimate.family.classes[: len(values)]))

    return of_rows(estimate, model_frame, of, output, numbered=kind in kinds.FROM_DISTRIBUTION)


def influence(estimate: Estimate, model_frame: ModelFrame, output: Output) -> Any:
    def of(part: Part) -> pd.DataFrame:
        deletion = Deletion.of(estimate, part)
        names = ("leverage", "cooks_distance", "dffits")
        return pd.DataFrame({name: getattr(deletion, name) for name in names}, part.index)

    return of_rows(estimate, model_frame, of, output)


def dfbetas(estimate: Estimate, model_frame: ModelFrame, output: Output) -> Any:
    estimate.predictors.require_dense("dfbetas", "Use influence().")

    def of(part: Part) -> pd.DataFrame:
        values = Deletion.of(estimate, part).dfbetas()
        return pd.DataFrame(values, part.index, estimate.names, copy=False)

    return of_rows(estimate, model_frame, of, output)


def check(
    estimate: Estimate, model_frame: ModelFrame, time: str | None, group: str | None, seed: Any
) -> Checks:
    return Checks(checks.check(estimate, model_frame, time, group, generator(seed)))


def plot(estimate: Estimate, model_frame: ModelFrame, kind: str | None, seed: Any) -> Figure:
    from glmkit.report import plots  # matplotlib is slow to import

    return plots.figure(plot_data.panels(estimate, model_frame, kind, generator(seed)))


def report(
    summary: Summary,
    model_frame: ModelFrame,
    path: str | os.PathLike[str],
    time: str | None,
    group: str | None,
    seed: Any,
    checked: Checks | None = None,
) -> None:
    from glmkit.report.page import page  # matplotlib is slow to import

    estimate = summary.estimate
    outcome: checks.Outcome | str
    panels: list[plot_data.Panel] | str
    try:
        require_distribution(estimate, "checks")
    except InputError as error:
        outcome = str(error)
    else:
        outcome = (checked or check(estimate, model_frame, time, group, seed))._outcome
    try:
        panels = plot_data.panels(estimate, model_frame, None, generator(seed))
    except InputError as error:
        panels = str(error)
    write(path, page(summary, outcome, panels).encode())


def generator(seed: Any) -> np.random.Generator:
    """Return a random stream unrelated to any from which the same seed drew the data."""
    try:
        return np.random.default_rng(seed).spawn(1)[0]
    except (TypeError, ValueError):
        raise InputError(f"seed must be a whole number from 0 up, not {shown(seed)}.") from None
