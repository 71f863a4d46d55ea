"""What `check` returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from glmkit.diagnostics.checks import Outcome
from glmkit.remedies.remedy import Remedy
from glmkit.report import markup, verdicts


@dataclass(frozen=True, eq=False, repr=False)
class Checks:
    """Whether a fit's distribution is right. Printing it gives the verdicts and the advice."""

    _outcome: Outcome
    _remedies: Callable[[Outcome], list[Remedy]] | None = None

    @property
    def table(self) -> pd.DataFrame:
        """The effect, p_value, verdict and advice of each check that was run.

        Each p-value allows for all the checks. The verdict is "ok", "minor" or "problem".
        """
        rows = {name: vars(verdict) for name, verdict in self._outcome.verdicts.items()}
        columns = ["effect", "p_value", "verdict", "advice"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("check")

    @property
    def p_value(self) -> float:
        """The p-value of all the checks together; NaN if none could be run."""
        return self._outcome.p_value

    @property
    def diagnosis(self) -> str | None:
        """The check that names the leading cause, if any found a problem."""
        return self._outcome.diagnosis

    @property
    def ok(self) -> bool:
        """Whether checks were run and none found a problem. A minor fault is not one."""
        return self._outcome.ok

    @property
    def skipped(self) -> dict[str, str]:
        """Each check that could not be run, with the reason."""
        return dict(self._outcome.skipped)

    @property
    def outliers(self) -> pd.Index:
        """The labels of the rows that are too extreme for the sample's size, worst first."""
        return self._outcome.outliers

    @property
    def influential(self) -> pd.Index:
        """The labels of the rows whose Cook's distance is above 0.5, largest first."""
        return self._outcome.influential

    @cached_property
    def remedies(self) -> list[Remedy]:
        """The single changes that were fitted and found to help, best first; none if it fits.

        They are tried when first asked for, as they are when failed checks are printed.
        """
        return self._remedies(self._outcome) if self._remedies else []

    def to_json(self) -> str:
        """Return the checks and their results as one strict JSON object."""
        return verdicts.to_json(self._outcome, self.remedies)

    def __repr__(self) -> str:
        return verdicts.to_text(self._outcome, self.remedies)

    def _repr_html_(self) -> str:
        return markup.in_notebook(markup.checks(self._outcome, self.remedies))
