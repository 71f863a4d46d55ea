"""`compare`: any fits of one response, side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from html import escape
from typing import Any, NamedTuple

import pandas as pd

from glmkit.api.diagnose import generator
from glmkit.api.fit import Fit
from glmkit.errors import InputError, printable
from glmkit.inference.criterion import on_one_criterion
from glmkit.progress import progress as shown_progress
from glmkit.report import comparison
from glmkit.selection.ranking import Candidate, Ranking, rank
from glmkit.selection.response_scale import aligned


class Comparison(pd.DataFrame):
    """A frame with a row for each model, best first. Whatever is cut from it is a plain frame.

    Attributes:
        fits: The fits, by the rows' names and in their order.
        notes: What could not be ranked, and whether the best density is also the best mean.
        recommendation: From `suggest`, one sentence.
        failed: From `suggest`, each model that could not be fitted, with the cause.
    """

    _metadata = ["fits", "notes", "recommendation", "failed"]  # noqa: RUF012
    fits: dict[str, Fit]
    notes: list[str]
    recommendation: str | None
    failed: dict[str, str]

    @classmethod
    def of(cls, ranking: Ranking, fits: Sequence[Fit]) -> Comparison:
        made = cls(ranking.table)
        made.fits = dict(zip(made.index, (fits[k] for k in ranking.order), strict=True))
        made.notes, made.recommendation, made.failed = ranking.notes, None, {}
        return made

    @property
    def best(self) -> Fit:
        """The fit in the first row."""
        return next(iter(self.fits.values()))

    def __repr__(self) -> str:
        return comparison.to_text(self, self._sentences())

    def _repr_html_(self) -> str:
        sentences = (f"<p>{escape(printable(text))}</p>" for text in self._sentences())
        return self.to_html(na_rep="", classes="tex2jax_ignore mathjax_ignore") + "".join(sentences)

    def _sentences(self) -> list[str]:
        failures = [f"{name} could not be fitted. {cause}" for name, cause in self.failed.items()]
        return [*self.notes, *failures, *filter(None, [self.recommendation])]


def compare(
    *fits: Fit, folds: int | str | None = None, seed: Any = 0, progress: bool | None = None
) -> Comparison:
    """Rank fits of the same rows and response on the scale of that response.

    Args:
        *fits: Of any families, with or without a transformed response or random effects. Mixed
            fits are refitted for the table wherever their likelihoods would not compare.
        folds: Also score each fit on rows that it did not see, in this many parts or by the
            values of this column. The fits are then ranked by `log_score` and not by `aic`.
        seed: Fixes the split.
        progress: Whether to show it; by default, only on a terminal or in a notebook.
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise InputError("compare takes fits as separate arguments: gk.compare(first, second).")
    with shown_progress(progress) as step:
        found = candidates(fits, step)
        result = Comparison.of(rank(found.each, folds, generator(seed), step), fits)
    result.notes[:0] = found.notes
    return result


class Candidates(NamedTuple):
    each: list[Candidate]
    notes: list[str]  # on the refits that made their likelihoods compare


def candidates(fits: Sequence[Fit], step: Callable[[str], None]) -> Candidates:
    """Check the fits as they are, and find their likelihoods on one criterion."""
    if not fits:
        return Candidates([], [])
    if len({fit._estimate.spec.survey for fit in fits}) > 1:
        raise InputError(
            "These fits have different survey designs, so their figures do not compare. Give them "
            "all the same survey."
        )
    given = [(fit._estimate, fit._model_frame) for fit in fits]
    compared_fits, comparable = aligned(given), on_one_criterion(given)
    found = []
    for fit, compared, (estimate, rows) in zip(fits, compared_fits, comparable.fits, strict=True):
        step(f"Checking {compared.name}")
        outcome = None
        with suppress(InputError):  # weights that define no distribution
            outcome = fit._checks._outcome
        refit = fit if estimate is fit._estimate else Fit(estimate, rows)
        found.append(Candidate(compared, (refit.loglik, refit.aic, refit.bic), outcome))
    return Candidates(found, comparable.notes)
