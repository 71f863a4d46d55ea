"""A fit as text, figures and a page."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from glmkit.api import diagnose, infer
from glmkit.api.methods.inference import Inference
from glmkit.api.methods.prediction import Prediction
from glmkit.inference import wald
from glmkit.progress import progress
from glmkit.report import markup
from glmkit.report.groups import Groups
from glmkit.report.record import to_json
from glmkit.report.summary import Figures, Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Display(Inference, Prediction):
    """The methods that show a fit to a reader."""

    def summary(
        self,
        exponentiate: bool = False,
        level: float = 0.95,
        *,
        profile: bool = False,
        anova: bool = False,
    ) -> str:
        """Return the text that printing gives; if asked, with profile intervals and `anova`."""
        return str(self._summary(exponentiate, level, profile, anova))

    def to_json(
        self,
        exponentiate: bool = False,
        level: float = 0.95,
        *,
        profile: bool = False,
        anova: bool = False,
    ) -> str:
        """Return the summary's numbers as one strict JSON object."""
        return to_json(self._summary(exponentiate, level, profile, anova))

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return markup.in_notebook(markup.summary(self._summary(), titled=False))

    @progress(None, "Plotting")
    def plot(
        self,
        kind: str | None = None,
        seed: Any = 0,
        *,
        time: str | None = None,
        group: str | None = None,
    ) -> Figure:
        """Return a matplotlib figure: by default, every diagnostic plot that suits the family.

        Args:
            kind: "qq", "fitted", "predictors", "scale", "leverage", "rootogram" or "calibration";
                "effects" for each predictor's fitted curve; "cv" for the choice of a penalty;
                "path" for its coefficients by alpha; "random" for each level's random effects;
                "acf" for the residuals' autocorrelation.
            seed: Breaks the ties of a discrete response, and draws any random effects.
            time: A column along which to show the autocorrelation.
            group: A column whose levels are separate series along `time`.
        """
        if kind in ("effects", "cv", "path"):
            return infer.plot(self._estimate, lambda: self._model_frame, kind)
        return diagnose.plot(self._estimate, lambda: self._model_frame, kind, seed, time, group)

    @progress(None, "Reporting")
    def report(
        self,
        path: str | os.PathLike[str],
        time: str | None = None,
        group: str | None = None,
        seed: Any = 0,
    ) -> None:
        """Write one offline HTML page: the checks, the coefficients and the plots."""
        self._spare_the_data(path, "The report")
        diagnose.report(self._summary(), self._model_frame, path, time, group, seed)

    @progress(None, "Summary")
    def _summary(
        self,
        exponentiate: bool = False,
        level: float = 0.95,
        profile: bool = False,
        anova: bool = False,
    ) -> Summary:
        table, figures = self.table(level=level), None
        if profile:
            limits = self.confint(level)
            table = infer.described(
                table.assign(lower=limits["lower"], upper=limits["upper"]), limits.attrs["method"]
            )
        if exponentiate:
            table = wald.exponentiated(table, wald.ratio_name(self._estimate))
        if self._has_totals:
            figures = Figures(lambda: self.null_deviance, self.loglik, self.aic, self.bic)
        groups = None
        if (random := self.random) and (fitted := self._estimate.random):
            components = random.table(level)
            if table.attrs.get("method", "Wald") != "Wald":
                components[["lower", "upper"]] = random.confint(level)
            groups = Groups(self._estimate, fitted, random.sd, random.correlation, components)
        tests = self.anova() if anova else None
        return Summary(self._estimate, table, figures, level, tests, groups)
