"""Whether a misfit matters: how far a remedy moves what the user would have reported."""

from __future__ import annotations

import warnings

import numpy as np
import pandas as pd

from glmkit.api.methods.inference import Inference
from glmkit.errors import ConvergenceError, GlmkitWarning, InputError, counted, shown
from glmkit.model.estimate import Estimate
from glmkit.remedies.move import Move
from glmkit.remedies.trial import Trial


def consequences(before: Inference, after: Inference, move: Move, sampled: bool) -> str:
    """Return a few sentences on the estimates, their standard errors and the predictions."""
    with warnings.catch_warnings(action="ignore", category=GlmkitWarning):
        sentences = [*_estimates(before, after, move), _predictions(move.before, move.trial)]
    scope = [f"These figures are from a sample of {counted(before.nobs)}."] if sampled else []
    return " ".join(sentences + scope)


def _estimates(before: Inference, after: Inference, move: Move) -> list[str]:
    noun, both = "coefficient", pd.DataFrame()
    if _scale(before._estimate) == _scale(after._estimate):
        changed = {name for v in move.reshaped for name in v.columns}
        both = _beside(*(_coefficients(fit, changed) for fit in (before, after)))
    if both.empty:  # they mean other things now, but effects on the response do not
        try:
            noun, both = "average effect", _beside(before.effects(), after.effects())
        except (InputError, ConvergenceError):
            return []
    if both.empty:
        return []
    shifts, ratios = (both["new"] - both["old"]).abs() / both["old_se"], both["se"] / both["old_se"]
    most = both.iloc[int(shifts.argmax())]
    name = " ".join(map(str, most.name)) if isinstance(most.name, tuple) else most.name
    moved = (
        f"The {noun} that moves most is that of {shown(name)}: from {most['old']:.3g} to "
        f"{most['new']:.3g}, or by {shifts.max():.1f} of its standard errors."
        if shifts.max() >= 0.05
        else f"No {noun} moves by a twentieth of its standard error."
    )
    factors = " to ".join(dict.fromkeys(f"{x:.2f}" for x in (ratios.min(), ratios.max())))
    return [moved, f"The standard errors become {factors} times as large."]


def _scale(estimate: Estimate) -> tuple[object, ...]:
    """Return what two fits must share if their coefficients are to mean the same."""
    family, transform = estimate.family, estimate.transform
    link = transform.power if transform else {"log": 0, "identity": 1}.get(family.link.name)
    return family.link.name if link is None else link, family.response


def _coefficients(fit: Inference, changed: set[str]) -> pd.DataFrame:
    """Return the table of the mean's plain terms that involve none of these columns."""
    predictors = fit._estimate.predictors
    kept = {
        predictors.names[k]
        for term in predictors.terms
        if term.formula == "mean" and term.inputs and not (term.smooth or changed & {*term.inputs})
        for k in term.columns
    }
    table = fit.table()
    return table[table.index.isin(kept)]


def _beside(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    columns = {"old": old["estimate"], "old_se": old["se"], "new": new["estimate"], "se": new["se"]}
    both = pd.concat(columns, axis=1, join="inner")
    return both[(both.abs() < np.inf).all(axis=1) & (both["old_se"] > 0)]


def _predictions(before: Trial, after: Trial) -> str:
    old, new = before.fitted, after.fitted
    change, weights = np.abs(new - old).sum(axis=0), before.scaled.count
    if change.max() <= 1e-9 * np.abs(old).max():
        return "The predicted means stay as they are."
    usual, size = (
        np.average(change, weights=weights),
        np.average(np.abs(old).sum(0), weights=weights),
    )
    share = f", or {usual / size:.1%} of their size" if before.scaled.y.min() >= 0 else ""
    return f"The predicted means move by {usual:.3g} on average{share}."
