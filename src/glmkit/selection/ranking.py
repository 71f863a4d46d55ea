"""One table of fits on the scale of y, best first, with whatever its reader must be told."""

from __future__ import annotations

import math
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.design.formula import RandomTerm
from glmkit.diagnostics.checks import Outcome
from glmkit.errors import counted, listed
from glmkit.execution.base import Partitioned, Sums
from glmkit.selection.response_scale import ComparedFit, OnScale, reference
from glmkit.selection.validation import cross_validate

_LIKELIHOOD = ["loglik", "aic", "bic"]
_BIASED = 0.03  # of the mean
_SURVEY = "All figures use the survey's weights. AIC allows for its design, and there is no BIC."


@dataclass(frozen=True, eq=False)
class Candidate:
    compared: ComparedFit
    likelihood: tuple[float, float, float]  # the log-likelihood, AIC and BIC
    checks: Outcome | None

    @property
    def verdict(self) -> str:
        if not (self.checks and self.checks.verdicts):
            return "unchecked"
        found = {verdict.verdict for verdict in self.checks.verdicts.values()}
        return next(word for word in ("problem", "minor", "ok") if word in found)


@dataclass(frozen=True, eq=False)
class Ranking:
    table: pd.DataFrame
    order: list[int]  # the candidates' places in the list given
    notes: list[str]
    criterion: str  # the column that put the first one first
    for_means: str | None  # a model that predicts the mean better than the first


@np.errstate(all="ignore")
def rank(
    candidates: Sequence[Candidate],
    folds: object,
    rng: np.random.Generator,
    step: Callable[[str], None],
) -> Ranking:
    compared_fits = [c.compared for c in candidates]
    weighing = reference(compared_fits)
    weights = _weights(weighing) if weighing else compared_fits[0].rows.map(lambda rows: rows.count)
    rows = [_row(c, weights) for c in candidates]
    table = pd.DataFrame(rows, pd.Index(_names(compared_fits), name="model"))
    ranked, notes = _comparable(compared_fits, table)
    if compared_fits[0].estimate.survey:
        notes.append(_SURVEY)
        if folds is None and (lacking := ranked & table["aic"].isna().to_numpy()).any():
            notes.append(
                f"There is no AIC for {listed(table.index[lacking].tolist())}. Give folds."
            )
            ranked &= ~lacking
    if not weighing:
        notes.append("The fits have different weights, so their biases and errors use none.")
    flattered = folds is None and any(e.estimate.random for e in compared_fits)
    if flattered and len(rows) > 1:
        notes.append(
            "A mixed fit's RMSE is given its levels' fitted effects, which flatters it. To compare "
            "predictions, give folds."
        )
    table.loc[~ranked, _LIKELIHOOD] = np.nan
    keys = {"aic": 1, "rmse": 1}
    if folds is not None:
        named = dict(zip(table.index, compared_fits, strict=True))
        scored = cross_validate(named, compared_fits[ranked.argmax()], weighing, folds, rng, step)
        notes += scored.notes
        if scored.left_out:
            notes.append(
                f"The held-out scores leave out {counted(scored.left_out)} that the other folds "
                "could not predict, as when no other fold has a row's level or class."
            )
        table["log_score"] = np.where(ranked, scored.scores["log_score"].mean, np.nan)
        table["crps"] = scored.scores["crps"].mean
        table["cv_rmse"] = np.sqrt(scored.scores["squared_error"].mean)
        keys = {"log_score": -1, "crps": 1, "cv_rmse": 1}
    if ranked.sum() < 2:  # a likelihood with no other to compare it with ranks nothing
        del keys[next(iter(keys))]
    if "crps" in keys and "log_score" not in keys and table["crps"].count() < 2:
        del keys["crps"]
    # Rounded, so that of two fits that are the same the earlier and simpler stays ahead.
    by = [[float(f"{sign * x:.9g}") for x in table[key]] for key, sign in keys.items()]
    order = np.lexsort(by[::-1])
    if folds is not None:
        for name in ("log_score", "crps"):
            best = next((j for j in order if np.isfinite(table[name].iloc[j])), order[0])
            se = np.where(table[name].isna(), np.nan, scored.scores[name].se_against(best))
            table.insert(list(table.columns).index(name) + 1, f"{name}_se", se)
    table = table.iloc[order]
    for_means = None
    if ranked.sum() > 1:
        best = compared_fits[order[0]]
        # A fit that ignores the groups has the right total, but is no way to predict their means.
        alike = [not best.estimate.random or bool(compared_fits[j].estimate.random) for j in order]
        for_means, said = _disagreement(table[alike], best, weights, flattered)
        notes += filter(None, [said])
    return Ranking(table, order.tolist(), notes, next(iter(keys)), for_means)


def _row(candidate: Candidate, weights: Partitioned[Floats]) -> dict[str, object]:
    e = candidate.compared
    squares, total = e.rows.zip(weights, _squared_errors).sum(tuple)
    return {
        "family": e.name,
        "formula": " ".join(e.estimate.spec.formula.text.split()),
        **dict(zip(_LIKELIHOOD, candidate.likelihood, strict=True)),
        "mean_bias": mean_bias(e, smeared=True, weights=weights),
        "rmse": math.sqrt(squares / total),
        "verdict": candidate.verdict,
        "diagnosis": candidate.checks.diagnosis if candidate.checks else None,
    }


def _weights(e: ComparedFit) -> Partitioned[Floats]:
    return e.rows.map(lambda rows: rows.count * rows.weight)


def _squared_errors(rows: OnScale, w: Floats) -> Sums:
    return ((rows.y - rows.mean(rows.estimate, rows.linear)) ** 2).sum(axis=0) @ w, w.sum()


@np.errstate(all="ignore")
def mean_bias(e: ComparedFit, smeared: bool, weights: Partitioned[Floats] | None = None) -> float:
    """Return the mean prediction over the mean response, less 1; for classes, the worst one's."""

    def totals(rows: OnScale, w: Floats) -> Sums:
        return rows.mean(rows.estimate, rows.linear, smeared) @ w, rows.y @ w

    predicted, observed = e.rows.zip(weights or _weights(e), totals).sum(tuple)
    bias = predicted / observed - 1
    return float(bias[np.abs(bias).argmax()])


def _names(compared_fits: Sequence[ComparedFit]) -> list[str]:
    """Name each fit by its distribution, and by as much more as tells two apart."""
    names = [e.name for e in compared_fits]

    details: list[Callable[[ComparedFit], str]] = [
        lambda e: f"{e.estimate.family.link.name} link",
        lambda e: net.name if (net := e.estimate.shrinkage) else str(e.estimate.penalty or ""),
        lambda e: ", ".join(f"{role} formula" for role in e.estimate.spec.submodels),
        lambda e: textwrap.shorten(e.estimate.spec.formula.right, 48, placeholder=" ..."),
        lambda e: " + ".join(map(_written, e.estimate.spec.formula.random)),
    ]
    for detail in details:
        pairs = list(zip(names, map(detail, compared_fits), strict=True))
        kinds = Counter(name for name, _ in set(pairs))
        names = [f"{name}, {more}" if kinds[name] > 1 and more else name for name, more in pairs]
    return [f"{name} ({k + 1})" if names.count(name) > 1 else name for k, name in enumerate(names)]


def _written(term: RandomTerm) -> str:
    effects = [":".join(v.text for v in each) or "1" for each in term.terms]
    start, bar = "" if () in term.terms else "0 + ", "|" if term.correlated else "||"
    return f"({start}{' + '.join(effects)} {bar} {':'.join(v.text for v in term.group)})"


def _comparable(
    compared_fits: Sequence[ComparedFit], table: pd.DataFrame
) -> tuple[np.ndarray, list[str]]:
    """Mark the fits whose likelihoods are of the kind that best suits the response."""
    measures = [
        None if math.isnan(x) else e.measure
        for e, x in zip(compared_fits, table["loglik"], strict=True)
    ]
    sizes = Counter(m for m in measures if m)
    kept = max(
        sizes,
        key=lambda m: (sizes[m] > 1, m[0] == "probability", m[0] != "density", sizes[m]),
        default=None,
    )
    notes = []
    for name, measure in zip(table.index, measures, strict=True):
        if measure is None:
            notes.append(f"{name} has no likelihood, and so is not ranked by AIC.")
        elif kept and measure != kept:
            cause = f"is a {measure[0]}, and {table.index[measures.index(kept)]}'s is a {kept[0]}"
            cause = cause if measure[0] != kept[0] else "has other weights"
            notes.append(
                f"{name} is not ranked by AIC: its likelihood {cause}. They do not compare."
            )
    return np.array([m is not None and m == kept for m in measures]), notes


def _disagreement(
    table: pd.DataFrame, best: ComparedFit, weights: Partitioned[Floats], flattered: bool
) -> tuple[str | None, str]:
    """Return any fit with a better mean than that of the best density, and a note.

    The errors say nothing if they are `flattered` by random effects fitted to the same rows.
    """
    first, error = table.index[0], table["cv_rmse" if "cv_rmse" in table else "rmse"]
    bias, others = table["mean_bias"].iloc[0], table.iloc[1:]
    if not best.estimate.has_mean:
        for_means = next(iter(others.index[others["mean_bias"].abs() <= _BIASED]), None)
        return (
            for_means,
            f"{first} has the best density but no mean. For one, use {for_means or 'another'}.",
        )
    # Relative to a mean near zero, every bias would look large.
    size, total, copies = best.rows.zip(
        weights,
        lambda rows, w: ((np.abs(rows.y) @ w).sum(), (rows.y @ w).sum(), rows.count.sum()),
    ).sum(tuple)
    signed = size > 2 * abs(total)
    plain = mean_bias(best, smeared=False, weights=weights) if best.estimate.transform else bias
    fair = others[others["mean_bias"].abs() < max(abs(bias), abs(plain)) / 2]
    if max(abs(bias), abs(plain)) > _BIASED and len(fair) and not signed:
        for_means = str(fair.index[0])
        smeared = f" ({_off(bias)} with smearing, as predict() gives it)"
        smeared = smeared if best.estimate.transform else ""
        return for_means, (
            f"The best density is not the best mean: {first} ranks first, but its own mean is "
            f"{_off(plain)}{smeared}, where that of {for_means} is "
            f"{_off(table['mean_bias'][for_means])}. To predict means or totals, "
            f"prefer {for_means}."
        )
    if not flattered and error.iloc[0] > (1 + max(0.02, copies**-0.5)) * error.min():
        return str(error.idxmin()), (
            f"The best density is not the best mean: {first} ranks first, but its RMSE is "
            f"{error.iloc[0] / error.min() - 1:.0%} above that of {error.idxmin()}."
        )
    return None, ""


def _off(bias: float) -> str:
    if bias > 10:
        return f"{1 + bias:.2g} times too high"
    return "right" if abs(bias) < 5e-4 else f"{abs(bias):.1%} {'high' if bias > 0 else 'low'}"
