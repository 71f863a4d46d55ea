"""Residuals, checks and pictures as users get them."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmkit.api.checks import Checks
from glmkit.diagnostics import checks, pictures
from glmkit.diagnostics import residuals as kinds
from glmkit.diagnostics.fitted import Fitted
from glmkit.diagnostics.influence import Deletion
from glmkit.errors import InputError, shown
from glmkit.files import write
from glmkit.model.estimate import Estimate, Training
from glmkit.model.prediction import require_law
from glmkit.report.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def residuals(
    estimate: Estimate, training: Training, kind: str, seed: Any
) -> pd.Series | pd.DataFrame:
    values = kinds.residuals(estimate, training, kind, generator(seed))
    if values.ndim == 1:
        return pd.Series(values, training.index, name=kind)
    return pd.DataFrame(values.T, training.index, list(estimate.family.classes[: len(values)]))


@np.errstate(all="ignore")
def influence(estimate: Estimate, training: Training) -> pd.DataFrame:
    deletion = Deletion(estimate, training, Fitted.of(estimate, training))
    names = ("leverage", "cooks_distance", "dffits")
    return pd.DataFrame({name: getattr(deletion, name) for name in names}, training.index)


@np.errstate(all="ignore")
def dfbetas(estimate: Estimate, training: Training) -> pd.DataFrame:
    values = Deletion(estimate, training, Fitted.of(estimate, training)).dfbetas()
    return pd.DataFrame(values, training.index, estimate.names, copy=False)


def check(
    estimate: Estimate, training: Training, time: str | None, group: str | None, seed: Any
) -> Checks:
    return Checks(checks.check(estimate, training, time, group, generator(seed)))


def plot(estimate: Estimate, training: Training, kind: str | None, seed: Any) -> Figure:
    from glmkit.report import plots  # matplotlib is slow to import

    return plots.figure(pictures.panels(estimate, training, kind, generator(seed)))


def report(
    summary: Summary,
    training: Training,
    path: str | os.PathLike[str],
    time: str | None,
    group: str | None,
) -> None:
    from glmkit.report.page import page  # matplotlib is slow to import

    estimate = summary.estimate
    outcome: checks.Outcome | str
    panels: list[pictures.Panel] | str
    try:
        require_law(estimate, "checks")
    except InputError as error:
        outcome = str(error)
    else:
        outcome = checks.check(estimate, training, time, group, generator(0))
    try:
        panels = pictures.panels(estimate, training, None, generator(0))
    except InputError as error:
        panels = str(error)
    write(path, page(summary, outcome, panels).encode())


def generator(seed: Any) -> np.random.Generator:
    """A stream of its own, unrelated to any from which the user's seed also drew the data."""
    try:
        return np.random.default_rng(seed).spawn(1)[0]
    except (TypeError, ValueError):
        raise InputError(f"seed must be a whole number from 0 up, not {shown(seed)}.") from None
