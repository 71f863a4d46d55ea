"""Actual against expected, deviance, log score and Gini index, for each group of rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers
from glmkit.errors import InputError, shown
from glmkit.evaluation.gini import Ranked, lorenz_areas, without_rounding
from glmkit.evaluation.groups import Bands, Groups, groups_of
from glmkit.evaluation.outcomes import Outcomes, Scored, Scorer, deviances
from glmkit.execution.base import Partitioned
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.model.codes import code_columns

_STEPS = 60  # of Fisher scoring, for a null model's intercept
_TOTALLED = {
    "recorded": "Actual and expected are of the response as it is recorded, within its limits.",
    "events": "Actual counts the uncensored rows, and expected adds up the cumulative hazards.",
}


class Grouped(NamedTuple):
    rows: Outcomes
    codes: Integers


@dataclass(frozen=True, eq=False)
class Evaluated:
    """Rows beside their predictions, with what was left out on the way."""

    scorer: Scorer
    parts: Partitioned[Outcomes]
    event: int | None  # the component that is totalled; None for each row's likeliest
    unpredicted: int
    notes: list[str]

    @classmethod
    def of(cls, scorer: Scorer, scored: Partitioned[Scored], event: int | None) -> Evaluated:
        scored = scored.persist()
        live, dropped, unpredicted, warnings = scored.sum(
            lambda s: ([s.outcomes is not None], s.dropped, s.unpredicted, list(s.warnings))
        )
        causes = [str(dropped)] * bool(dropped.total)
        causes += [f"{unpredicted:,} that the model cannot predict"] * bool(unpredicted)
        if not any(live):
            cause = f"All were left out: {'; '.join(causes)}." if causes else "The data are empty."
            raise InputError(f"There are no rows to evaluate. {cause}")
        notes = [f"Left out: {'; '.join(causes)}."] * bool(causes)
        blocks = "In the first block of rows to have doubts: " * (len(live) > 1)
        notes += [blocks + text for text in warnings[: 1 if blocks else None]]
        if event is None and (len(scorer.estimate.family.classes) < 2 or scorer.two_classes):
            event = max(len(scorer.estimate.family.classes) - 1, 0)
        parts: Partitioned[Outcomes] = scored.where(live).map(lambda s: s.outcomes)  # type: ignore[arg-type, return-value]
        return cls(scorer, parts, event, unpredicted, notes + _meaning(scorer, event))

    def groups(self, by: str, bands: Bands = None) -> Groups:
        """Return the levels or the bands of a column that the rows have kept."""
        is_factor = by in code_columns(self.scorer.estimate.spec)
        return groups_of(self.parts.map(lambda r: (r.by[by], r.size)), by, bands, is_factor)

    def totals(self, groups: Groups | None) -> Totals:
        def grouped(rows: Outcomes) -> Grouped:
            if groups is None:
                return Grouped(rows, np.zeros(len(rows.weight), np.intp))
            return Grouped(rows, groups.codes(rows.by[groups.name]))

        return Totals(self.scorer, self.parts.map(grouped).cached(), len(groups) if groups else 1)

    @np.errstate(all="ignore")
    def table(self, groups: Groups | None = None) -> pd.DataFrame:
        """Return the figures of each group that has rows, or of all the rows."""
        totals, event = self.totals(groups), self.event
        rows, weight, deviance, of_means, log_score, score_weight, actual, expected = totals.of(
            lambda r: (
                *(r.copies, r.size, r.deviance, r.mean_deviance, r.log_score, r.score_weight),
                *(r.weight * x for x in r.of_class(event)),
            )
        )
        explained = gini = np.full(totals.count, np.nan)
        if self.scorer.totalled not in ("events", "nothing"):
            null = totals.null_deviance()
            explained = np.where(null > 1e-9 * of_means, 1 - of_means / null, np.nan)
            components = range(len(totals.actual)) if event is None else [event]
            ginis = np.array([totals.gini(k) for k in components])
            gini = np.nansum(ginis, axis=0) / np.isfinite(ginis).sum(axis=0)
        columns = {
            "rows": np.rint(rows).astype(np.int64),
            "weight": weight,
            "actual": actual,
            "expected": expected,
            "ratio": actual / expected,
            "deviance": deviance / weight,
            "explained": explained,
            "log_score": log_score / score_weight,
            "gini": gini,
            **({"auc": (1 + gini) / 2} if self.scorer.two_classes else {}),
        }
        kept = np.flatnonzero(weight > 0)
        index = groups.index(kept).rename(groups.name) if groups else pd.Index(["all"])
        table = pd.DataFrame({name: x[kept] for name, x in columns.items()}, index)
        table.attrs["notes"] = list(self.notes)
        return table


@dataclass(frozen=True, eq=False)
class Totals:
    """Sums over the rows of each group."""

    scorer: Scorer
    parts: Partitioned[Grouped]
    count: int  # of groups

    def of(self, values: Callable[[Outcomes], Sequence[Floats]]) -> Floats:
        """Return the totals of some values, with a row for each and a column for each group."""
        return self._of(lambda rows, _: values(rows))

    def _of(self, values: Callable[[Outcomes, Integers], Sequence[Floats]]) -> Floats:
        return self.parts.sum(partial(_summed, values, self.count))[0]

    @cached_property
    def actual(self) -> Floats:
        """The total of each component of the response."""
        return self.of(lambda rows: [*(rows.weight * rows.y)])

    def null_deviance(self) -> Floats:
        """Return the deviance of a model with only the offset and an intercept for each group."""
        family = self.scorer.variance_family
        intercepts = self._null_intercepts()

        def deviance(rows: Outcomes, codes: Integers) -> list[Floats]:
            eta = intercepts[:, codes]
            eta = eta if rows.offset is None else eta + rows.offset
            return [rows.weight * deviances(family, rows.y, eta)]

        return self._of(deviance)[0]

    def _null_intercepts(self) -> Floats:
        family, link = self.scorer.variance_family, self.scorer.variance_family.link
        (weight,) = self.of(lambda rows: [rows.weight])
        if self.parts.first(lambda part: part.rows.offset is None):
            return link(self.actual / weight)
        if link.name == "log":
            (exposure,) = self.of(lambda rows: [rows.weight * np.exp(_offset(rows))])
            intercepts = link(self.actual / exposure)
            if family.canonical:
                return intercepts
        else:
            (offsets,) = self.of(lambda rows: [rows.weight * _offset(rows)])
            intercepts = link(self.actual / weight) - offsets / weight
        unitless = link.unit(2.0) == 1
        for _ in range(_STEPS):
            score, information = self._of(partial(_derivatives, family, intercepts))
            step = np.nan_to_num(score / information, posinf=0, neginf=0)
            intercepts = intercepts + (np.clip(step, -2, 2) if unitless else step)
            if np.all(np.abs(step) <= 1e-5 * (1 if unitless else np.abs(intercepts))):
                break
        return intercepts

    def gini(self, k: int) -> Floats:
        """Return the Gini index of a component's predictions, over that of a perfect order."""
        family = self.scorer.estimate.family
        of_events = self.scorer.two_classes or family.response in ("classes", "ordered")
        (weight,) = self.of(lambda rows: [rows.weight if of_events else rows.size])
        actual = self.actual[k]
        rate = actual / weight

        def ranked(by_response: bool, part: Grouped) -> Ranked:
            rows, codes = part
            size, key = rows.weight, (rows.y if by_response else rows.mean)[k]
            if not of_events:  # which are ranked by their probabilities, as in the ROC curve
                size, key = rows.size, key / rows.exposure
            excess = rows.weight * rows.y[k] - size * rate[codes]
            return Ranked(without_rounding(key), codes, size, excess)

        area = lorenz_areas(self.parts.map(partial(ranked, False)), self.count)
        if of_events:  # a perfect order parts the successes from the failures
            best = actual * (weight - actual) / 2
        else:
            best = lorenz_areas(self.parts.map(partial(ranked, True)), self.count)
        return np.where(best > 1e-12 * np.abs(actual) * weight, area / best, np.nan)


def _summed(
    values: Callable[[Outcomes, Integers], Sequence[Floats]], count: int, part: Grouped
) -> tuple[Floats]:
    found = values(*part)
    if count == 1:
        return (np.array([[x.sum()] for x in found]),)
    return (np.array([np.bincount(part.codes, x, count) for x in found], float),)


def _derivatives(
    family: Family, intercepts: Floats, rows: Outcomes, codes: Integers
) -> list[Floats]:
    eta = intercepts[:, codes] + _offset(rows)
    score, information = family.derivatives(rows.y[0], eta, Curvature.EXPECTED)
    return [rows.weight * score[0], rows.weight * information[0, 0]]


def _offset(rows: Outcomes) -> Floats:
    assert rows.offset is not None
    return rows.offset


def _meaning(scorer: Scorer, event: int | None) -> list[str]:
    """Return a note on what actual and expected add up, unless that is just the response."""
    estimate, classes = scorer.estimate, scorer.estimate.family.classes
    if scorer.totalled == "nothing":
        if not estimate.has_mean:
            return ["The response has no mean under this model, so nothing is expected of it."]
        return ["Censored responses have no total, so only the deviance and log score judge them."]
    if classes and event is None:
        kind = (
            "largest expected share" if estimate.family.response == "shares" else "likeliest class"
        )
        return [
            f"Actual and expected are of each row's {kind}, and gini is the mean over all "
            f"{len(classes)}. Name one as the event for its own figures."
        ]
    if classes and event is not None:
        return [f"Actual and expected are of {shown(classes[event])}."]
    return [_TOTALLED[scorer.totalled]] if scorer.totalled in _TOTALLED else []
