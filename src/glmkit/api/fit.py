"""A fitted model, as users see it."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from glmkit.api import diagnose, predict
from glmkit.api.checks import Checks
from glmkit.api.evaluate import Request
from glmkit.api.methods.display import Display
from glmkit.api.rowwise import Output
from glmkit.diagnostics.checks import Outcome
from glmkit.errors import InputError
from glmkit.model.update import update
from glmkit.progress import progress
from glmkit.remedies.remedy import Remedy
from glmkit.storage import envelope
from glmkit.storage.describe import describe
from glmkit.storage.privacy import without_rows
from glmkit.storage.schema import Totals
from glmkit.storage.small_levels import blurred
from glmkit.tables.provenance import paths_of


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Display):
    """A fitted model from `glm`. It never changes, and printing it gives the summary."""

    @progress(None, "Residuals")
    def residuals(self, kind: str = "quantile", seed: Any = 0, *, output: Output = None) -> Any:
        """Return a residual for each row used, or a frame if the response has components.

        Args:
            kind: "quantile", which is standard normal if the model is right, or "simulated",
                "response", "pearson", "deviance", "working", "anscombe", "standardized" or
                "studentized".
            seed: Breaks the ties of a discrete response, and draws the simulated ones. Those
                two kinds are given a draw of any random effects, and the others their modes.
            output: As for `predict`.
        """
        self._spare_the_data(output)
        return diagnose.residuals(self._estimate, self._model_frame, kind, seed, output)

    @progress(None, "Influence")
    def influence(self, *, output: Output = None) -> Any:
        """Return the columns leverage, cooks_distance and dffits, for each row used."""
        self._spare_the_data(output)
        return diagnose.influence(self._estimate, self._model_frame, output)

    @progress(None, "Influence")
    def dfbetas(self, *, output: Output = None) -> Any:
        """Return how far each row moves each coefficient, in standard errors."""
        self._spare_the_data(output)
        return diagnose.dfbetas(self._estimate, self._model_frame, output)

    @progress(None, "Checking")
    def check(self, time: str | None = None, group: str | None = None, seed: Any = 0) -> Checks:
        """Test whether this is the right distribution and, if not, say what to try.

        Args:
            time: A column along which to look for serial correlation.
            group: A column within whose levels to look for correlation.
            seed: For the simulations that set the p-values of small or sparse data, and for the
                draw of any random effects.
        """
        checks = diagnose.check(self._estimate, self._model_frame, time, group, seed)
        return replace(checks, _remedies=partial(self._remedies, time, group, seed))

    def improve(
        self,
        time: str | None = None,
        group: str | None = None,
        seed: Any = 0,
        *,
        progress: bool | None = None,
    ) -> Fit:
        """Return the fit after remedies, applied until the checks pass or nothing helps.

        It keeps every predictor. Its `steps` list the changes, and its summary says what is still
        wrong. A fit that passes its checks is not changed.

        Args:
            time: A column along which rows may be correlated. It may get a smooth.
            group: A column within whose levels rows may be correlated. It may get random effects.
            seed: For the checks, and for the choice of held-out rows.
            progress: True also logs each model that is tried, and False shows nothing.
        """
        from glmkit.api.improve import Improver  # which few fits need, and is slow to import

        return Improver(self, time, group, seed).improved(progress)

    @progress(None, "Reporting")
    def report(
        self,
        path: str | os.PathLike[str],
        time: str | None = None,
        group: str | None = None,
        seed: Any = 0,
        *,
        data: Any = None,
        by: str | None = None,
        event: object = None,
        random: str = "conditional",
        unseen: str = "error",
    ) -> None:
        """Write one offline HTML page: ratios and terms, the checks, coefficients and plots.

        Args:
            path: The file to write.
            time: As for `check`.
            group: As for `check`.
            seed: As for `check`.
            data: Held-out rows, whose evaluation and charts the page then shows. With them, a
                loaded model has a page too, without the checks.
            by: As for `evaluate`.
            event: As for `evaluate`.
            random: As for `evaluate`.
            unseen: As for `evaluate`.
        """
        from glmkit.api.report import Report  # matplotlib is slow to import

        self._spare_the_data(path, "The report")
        request = Request(data, by, None, event, random, unseen)
        if data is None and request.given:
            raise InputError(f"{request.given[0]} is for held-out rows. Give them as data.")
        appraisal = None if data is None else request.for_report(self._estimate, path)
        check = partial(self.check, time, group, seed) if self._rows or data is None else None
        Report(self, time, group, seed).write(path, check, appraisal)

    def refit(self, formula: str | None = None, **arguments: Any) -> Fit:
        """Return a fit to the same data, with these changes to the formula and the arguments.

        Args:
            formula: A new one, in which a dot stands for what that side had: ". ~ . + z - x",
                "log(.) ~ ." or ". ~ . | . + firm".
            **arguments: Any of `glm`'s, with None to leave one out. `dispersion` and `zeros` take
                a dot too. A new family drops an earlier link or argument that it cannot take.
        """
        if self._call is None:
            raise InputError(
                "refit needs the rows of the fit, which a loaded or updated fit does not keep. "
                "Fit them again with gk.glm."
            )
        fit: Fit = self._call.repeated(self._estimate, formula, arguments)
        return fit

    def update(self, data: Any) -> Fit:
        """Return the fit to these rows and the earlier ones, made without the earlier ones.

        It is exact for the normal linear model and approximate otherwise, and keeps no rows.
        """
        estimate = self._estimate
        table = predict.new_table(
            data, estimate.spec, estimate.predictors, estimate.conventions, response=True
        )
        return Fit(update(estimate, table), None, None, (*self._paths, *paths_of(table)))

    def save(self, path: str | os.PathLike[str], *, keep_rows: bool = False) -> None:
        """Write the model, without its rows, as a JSON file that `load` reads.

        Args:
            path: The file, which may not be one that was fitted.
            keep_rows: Keep the residuals of a transformed response, the rows on the edge of a
                separated fit, and the exact sums over a random effect's levels of one or two rows.
                Every prediction is then as here, but the file reveals some rows.
        """
        self._spare_the_data(path, "The model file")
        estimate = self._estimate
        random = self._blurred or (blurred(estimate, self._rows) if self._rows else None)
        if not keep_rows:
            estimate = without_rows(estimate, random)
        totals = Totals(self.null_deviance, self.loglik) if self._has_totals else None
        envelope.write(path, describe(estimate, totals, estimate.random is not random))

    def _remedies(
        self, time: str | None, group: str | None, seed: Any, outcome: Outcome
    ) -> list[Remedy]:
        from glmkit.api.improve import Improver

        return Improver(self, time, group, seed).remedies(outcome)

    @cached_property
    def _checks(self) -> Checks:
        return self.check()
