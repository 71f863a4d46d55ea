"""What goes on a fit's HTML page."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from glmkit.api import diagnose
from glmkit.api.checks import Checks
from glmkit.api.methods.display import Display
from glmkit.diagnostics.plot_data import Panel
from glmkit.errors import InputError
from glmkit.files import write
from glmkit.model.prediction import require_distribution
from glmkit.report import page, term_data
from glmkit.report.evaluation import Appraisal

_TERMS = 24  # panels


@dataclass(frozen=True, eq=False)
class Report:
    """A fit, with the arguments of its checks."""

    fit: Display
    time: str | None = None
    group: str | None = None
    seed: Any = 0

    def write(
        self,
        path: str | os.PathLike[str],
        check: Callable[[], Checks] | None = None,
        appraisal: Appraisal | None = None,
    ) -> None:
        """Write the page. A fit that has no rows has no checks."""
        fit = self.fit
        diagnosis = self._diagnosis(check) if check else None
        terms = term_data.terms(fit._estimate, fit._rows, _TERMS)
        write(path, page.page(fit._summary(), terms, diagnosis, appraisal).encode())

    def _diagnosis(self, check: Callable[[], Checks]) -> page.Diagnosis:
        fit, start = self.fit, cast("Display | None", self.fit._start)
        panels, before = self._panels(fit), self._panels(start) if start else ()
        try:
            require_distribution(fit._estimate, "checks")
        except InputError as error:
            return page.Diagnosis(str(error), (), panels, None)
        checks = check()
        earlier = page.Start(start._summary(), before) if start else None
        return page.Diagnosis(checks._outcome, checks.remedies, panels, earlier)

    def _panels(self, fit: Display) -> list[Panel] | str:
        """Return the diagnostic plots, or why there are none."""
        rows = fit._model_frame
        try:
            return diagnose.panels(
                fit._estimate, lambda: rows, None, self.seed, self.time, self.group
            )
        except InputError as error:
            return str(error)
