"""A fit as text and as figures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from glmkit.api import diagnose, infer
from glmkit.api.evaluate import Request
from glmkit.api.methods.evaluation import Evaluation
from glmkit.api.methods.inference import Inference
from glmkit.api.methods.prediction import Prediction
from glmkit.diagnostics.plot_data import KINDS
from glmkit.errors import InputError, unknown
from glmkit.inference import wald
from glmkit.progress import progress
from glmkit.report import markup
from glmkit.report.groups import Groups
from glmkit.report.record import to_json
from glmkit.report.summary import Figures, Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OF_MEANS = ("effects", "interaction")
_PLOTS = (*KINDS, "terms", *_OF_MEANS, "lift", "actual", "cv", "path", "random", "acf")


class Display(Inference, Prediction, Evaluation):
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
        data: Any = None,
        by: str | None = None,
        bands: int | Sequence[float] | None = None,
        event: object = None,
        random: str = "conditional",
        unseen: str = "error",
    ) -> Figure:
        """Return a matplotlib figure: by default, every diagnostic plot that suits the family.

        Args:
            kind: "qq", "fitted", "predictors", "scale", "leverage", "rootogram" or "calibration";
                "terms" for each term with its partial residuals; "effects" for each predictor's
                fitted curve, and "interaction" for those of two in one term, with the observed
                values; "lift" for actual and expected by prediction, and "actual" for them by a
                column; "cv" for the choice of a penalty; "path" for its coefficients by alpha;
                "random" for each level's random effects; "acf" for the residuals' autocorrelation.
            seed: Breaks the ties of a discrete response, and draws any random effects.
            time: A column along which to show the autocorrelation.
            group: A column whose levels are separate series along `time`.
            data: The rows of a "lift", "calibration" or "actual" plot; by default, the fit's.
            by: The column of an "actual" plot; by default, each predictor in turn. For "effects"
                and "interaction", the predictor whose levels each get a curve.
            bands: As for `evaluate`. In a "lift" or "calibration" plot they divide the prediction.
            event: As for `evaluate`.
            random: As for `evaluate`.
            unseen: As for `evaluate`.
        """
        estimate, request = self._estimate, Request(data, by, bands, event, random, unseen)
        if kind is not None and (not isinstance(kind, str) or kind not in _PLOTS):
            raise unknown("plot", str(kind), _PLOTS, len(_PLOTS))
        if kind in ("lift", "actual") or (kind == "calibration" and request.given):
            return diagnose.plot_charts(estimate, lambda: self._model_frame, kind, request)
        if unused := [name for name in request.given if name != "by" or kind not in _OF_MEANS]:
            first = "effects" if unused[0] == "by" else "lift"
            second = "interaction" if unused[0] == "by" else "calibration"
            raise InputError(
                f'{unused[0]} goes with plot("{first}"), plot("{second}") or plot("actual"). '
                "Name one of those, or leave it out."
            )
        if kind == "terms":
            return diagnose.plot_terms(estimate, self._rows)
        if kind in (*_OF_MEANS, "cv", "path"):
            return infer.plot(estimate, lambda: self._model_frame, kind, by)
        return diagnose.plot(estimate, lambda: self._model_frame, kind, seed, time, group)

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
