"""A fitted model, as users see it."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from glmkit.api import diagnose, infer, predict, rowwise
from glmkit.api.checks import Checks
from glmkit.api.distribution import FittedDistribution
from glmkit.api.random import Random
from glmkit.api.refit import Call
from glmkit.api.rowwise import Output
from glmkit.errors import InputError
from glmkit.families.base import Family
from glmkit.files import refuse_overwriting
from glmkit.inference import hypothesis, sandwich, terms, variances, wald
from glmkit.mixed.effects import RandomEffects
from glmkit.model import absorbed, statistics
from glmkit.model.edf import edf_by_term
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.model.mixed_prediction import check_random
from glmkit.model.penalty import Shrinkage
from glmkit.model.prediction import PredictOptions, on_fitted_rows
from glmkit.model.transform import Transform
from glmkit.model.unseen import check_unseen
from glmkit.model.update import update
from glmkit.progress import progress
from glmkit.report import markup
from glmkit.report.groups import Groups
from glmkit.report.record import to_json
from glmkit.report.summary import Figures, Summary
from glmkit.storage import envelope
from glmkit.storage.describe import describe
from glmkit.storage.privacy import without_rows
from glmkit.storage.schema import Totals
from glmkit.storage.small_levels import blurred
from glmkit.tables.provenance import paths_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TEXT = pd.StringDtype(na_value=math.nan)


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model from `glm`. It never changes, and printing it gives the summary."""

    _estimate: Estimate
    _rows: ModelFrame | None  # None once it has been updated or loaded
    _totals: Totals | None = None  # what it knows of them, if they are not in memory
    _updated_from: tuple[Path, ...] = ()  # the files of its rows, once it has been updated
    _blurred: RandomEffects | None = None  # as a file may hold them, if the rows are not in memory
    _call: Call | None = None  # what made it, while it has its rows

    @property
    def formula(self) -> str:
        """The formula as it was given."""
        return self._estimate.spec.formula.text

    @property
    def family(self) -> Family:
        """The family as fitted, with its `name`, its `link` and any `theta`, `power` or `df`."""
        return self._estimate.family

    @property
    def coef(self) -> pd.Series:
        """The coefficients: NaN if aliased. Separation gives infinity, or NaN for an open sign."""
        return pd.Series(self._estimate.coef, self._names, name="coef", copy=True)

    @property
    def se(self) -> pd.Series:
        """The standard errors of the coefficients."""
        return pd.Series(self._estimate.se, self._names, name="se", copy=True)

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the coefficients; the robust one after `robust`."""
        return pd.DataFrame(self._estimate.cov(), self._names, self._names)

    @property
    def absorbed(self) -> dict[str, Any]:
        """The effects of each factor after the formula's bar, by level.

        The first factor's include the intercept. Each other factor is zero at its first level, and
        at any further levels that the data cannot tell from the factors before it.
        """
        return absorbed.effects(self._estimate)

    @property
    def penalty(self) -> str | Shrinkage | None:
        """None, "firth", or the elastic net with its `alpha`, `l1_ratio`, `df` and `cv` table."""
        return self._estimate.penalty

    @property
    def transform(self) -> Transform | None:
        """The response's transform, with its `power`, `power_interval` and `smearing_factor`."""
        return self._estimate.transform

    @property
    def edf(self) -> pd.Series:
        """The effective degrees of freedom of each smooth and each random term."""
        return pd.Series(edf_by_term(self._estimate), dtype=float, name="edf")

    @property
    def random(self) -> Random | None:
        """The random effects, if there are any: their `sd`, `correlation`, `effects` and `se`."""
        terms, fitted = self._estimate.predictors.random, self._estimate.random
        if not (terms and fitted):
            return None
        return Random(terms, fitted, self._estimate, lambda: self._model_frame)

    @property
    def sigma(self) -> float:
        """A normal response's residual standard deviation; NaN unless all rows share one."""
        return variances.sigma(self._estimate)

    @property
    def separated(self) -> bool:
        """Whether some coefficient has no finite estimate."""
        return self._estimate.separated

    @property
    def on_boundary(self) -> bool:
        """Whether some fitted mean is at the edge of what the family allows."""
        return self._estimate.solution.rows_at_edge > 0

    @property
    def nobs(self) -> int:
        """The rows used, counting frequencies but not weights."""
        return self._estimate.nobs

    @property
    def dropped(self) -> int:
        """The rows left out for a missing value, or a zero weight or exposure."""
        return self._estimate.dropped.total

    @property
    def df_resid(self) -> float:
        """A whole number, except after a ridge or elastic-net penalty."""
        return self._estimate.df_resid

    @property
    def deviance(self) -> float:
        """The deviance, not divided by the dispersion; -2 `loglik` with several predictors."""
        return self._estimate.deviance

    @cached_property
    def null_deviance(self) -> float:
        """The deviance with only the offset and any intercept. NaN for a mixed model."""
        if self._totals:
            return self._totals.null_deviance
        return statistics.null_deviance(self._estimate, self._model_frame)

    @property
    def dispersion(self) -> float:
        """Pearson's chi-square over `df_resid`, 1 if fixed, NaN if it has its own predictor."""
        return self._estimate.dispersion

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood, maximised over the dispersion too. NaN for a quasi family."""
        if self._totals:
            return self._totals.loglik
        return statistics.loglik(self._estimate, self._model_frame)

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting any estimated dispersion or constant. NaN if quasi.

        In a survey, each parameter counts as much as the mean design effect.
        """
        return statistics.information_criteria(self._estimate, self.loglik)[0]

    @property
    def bic(self) -> float:
        """The Bayesian criterion, which is `aic` with log(`nobs`) for each parameter.

        A survey has none.
        """
        return statistics.information_criteria(self._estimate, self.loglik)[1]

    @property
    def fitted(self) -> Any:
        """The mean of each row used, under its original label; a frame for classes or shares."""
        mean = self.predict()
        return mean.rename("fitted") if mean.ndim == 1 else mean

    def table(self, exponentiate: bool = False, level: float = 0.95) -> pd.DataFrame:
        """Return the columns estimate, se, statistic, p_value, lower and upper, by Wald's method.

        `exponentiate` gives exp of the estimates and limits, with `se` by the delta method. The
        name of the columns then says what they are, such as odds ratios. A fit with constraints
        also has the column `at_bound`, which marks the coefficients that they hold.
        """
        return wald.coefficient_table(self._estimate, level, exponentiate)

    @progress(None, "Robust errors")
    def robust(
        self,
        kind: str | None = None,
        *,
        cluster: str | Sequence[str] | None = None,
        time: str | None = None,
        lags: int | None = None,
    ) -> Fit:
        """Return the same fit, with a robust covariance behind every error, test and interval.

        Args:
            kind: "HC0", "HC1", "HC2" or "HC3". By default HC3, or HC0 with `cluster` or `time`.
            cluster: A column, or a list of two, within whose values rows may be correlated.
                With random effects it must hold whole levels, and defaults to the outer group.
            time: A column along which rows may be correlated, for Newey-West errors.
            lags: How many times back that reaches; by default 4 (T / 100)^(2/9), rounded down.
        """
        found = sandwich.robust(self._estimate, self._model_frame, kind, cluster, time, lags)
        given = {"kind": kind, "cluster": copy.copy(cluster), "time": time, "lags": lags}
        call = self._call and replace(self._call, robust=given)
        return replace(self, _estimate=replace(self._estimate, robust=found), _call=call)

    @progress(None, "Intervals")
    def confint(
        self, level: float = 0.95, method: str = "profile", names: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Return the columns lower and upper, for all the coefficients or for those in `names`.

        `method` is "profile", for the profile likelihood, or "wald". A robust fit gives Wald's.
        """
        return infer.confint(self._estimate, lambda: self._model_frame, level, method, names)

    @progress(None, "Tests")
    def anova(self, method: str = "likelihood") -> pd.DataFrame:
        """Return a type II test of each term, with the columns statistic, df and p_value.

        `method` is "likelihood" or "wald"; a robust fit gives Wald's. The statistic is F where
        `table` gives t, and otherwise chi-square. A mixed model's Wald tests, which are a normal
        one's default, have Satterthwaite's F and the further column df_denominator. A survey has
        that column too, and its likelihood ratio is Rao and Scott's.
        """
        return infer.anova(self._estimate, lambda: self._model_frame, method)

    def test(self, equations: str | Sequence[str], level: float = 0.95) -> pd.Series:
        """Test linear equations in the coefficients, such as "a = b, c = 1", by Wald's method.

        Returns:
            statistic, df and p_value. For one equation, also the estimate of its left side less
            its right, with se, lower and upper.
        """
        self._estimate.require_inference("tests")
        return hypothesis.test(self._estimate, equations, level)

    def vif(self) -> pd.Series:
        """Return the generalized variance inflation factor of each term, with no root taken."""
        self._estimate.require_inference("variances to inflate")
        return terms.inflation(self._estimate)

    @progress(None, "Means")
    def means(
        self,
        factor: str,
        *,
        pairwise: bool = False,
        adjust: str = "tukey",
        scale: str = "response",
        at: Mapping[str, object] | None = None,
        level: float = 0.95,
        random: str | None = None,
    ) -> pd.DataFrame:
        """Return each level's mean, with numbers at their means and other factors balanced.

        Args:
            factor: A predictor with levels.
            pairwise: Give the difference between each two levels instead, with its test.
            adjust: For the many pairs: "tukey", "holm", "bonferroni" or "none".
            scale: "response" or "link"; for pairs also "ratio", such as an odds ratio.
            at: Values at which to hold other columns, such as {"age": 40, "years": 1}.
            level: The intervals' coverage.
            random: "marginal" averages over any random effects, and "zero" is the typical level.
                By default, means are averaged, and links and their ratios are the typical level's.
        """
        return infer.marginal_means(
            self._estimate, self._model_frame, factor, pairwise, adjust, scale, at, level, random
        )

    @progress(None, "Effects")
    def effects(self, *names: str, level: float = 0.95, random: str = "marginal") -> pd.DataFrame:
        """Average marginal effects on the mean, of every predictor or of those named.

        A number gives its slope. A factor, or a number that is only 0 or 1, gives each level's
        difference from the reference. The columns are those of `table`. `random` is as for
        `predict`, but by default each row is averaged over any random effects.
        """
        return infer.effects(self._estimate, self._model_frame, names, level, random)

    @progress(None, "Path")
    def path(self, alphas: Any = None) -> pd.DataFrame:
        """Return an elastic net's coefficients at these penalties, or at 100 that span its path."""
        return infer.path(self._estimate, self._model_frame, alphas)

    @progress(None, "Predicting")
    def predict(
        self,
        data: Any = None,
        what: str = "mean",
        interval: str | None = None,
        level: float = 0.95,
        *,
        threshold: float | None = None,
        retransform: str = "smearing",
        random: str = "conditional",
        recorded: bool | Mapping[str, str | float] = False,
        unseen: str = "error",
        output: Output = None,
    ) -> Any:
        """Return one prediction for each row of `data`, NaN where an input is missing.

        Args:
            data: Any table that `glm` takes, one record such as {"age": 40}, or a list of records;
                by default, the rows used in the fit.
            what: "mean", "median", "class", or "link" for the linear predictor. Any offset is
                included.
            interval: "confidence" for that quantity, or "prediction" for a new response.
            level: The interval's coverage.
            threshold: For the class of a binary response, the probability above which it is
                the event; 0.5 by default.
            retransform: How a transformed response's mean is found: by "smearing" over the
                residuals, or by taking the errors to be "normal" (or Student t) as modelled.
            random: "conditional" on each level's effects, averaging over them for a new level;
                "marginal", which averages for every row; or "zero", for the typical level.
            recorded: Predict the response as it would be recorded, truncated and censored, and not
                the latent one. A dict such as {"right": 365} gives the limits of censoring.
            unseen: For a level of a factor that the fit never saw, "error", "nan", or "average"
                for the average of the levels' effects, weighted by their exposure.
            output: A .parquet or .csv file to write them to, which streamed rows need.

        Returns:
            A Series, or a frame with a column for each class or share. With an interval, a frame
            with the columns estimate, se, lower and upper. For a Dask frame, a lazy one of those.
        """
        self._spare_the_data(output)
        request = predict.Request(
            self._estimate, what, interval, level, threshold, retransform, random, recorded, unseen
        )
        if data is None:
            return rowwise.fitted(request, self._model_frame, output)
        return rowwise.predicted(request, data, output)

    def distribution(
        self,
        data: Any = None,
        *,
        random: str = "conditional",
        recorded: bool | Mapping[str, str | float] = False,
        unseen: str = "error",
    ) -> FittedDistribution:
        """Return the distribution of y given each row of `data`, or of the fit.

        Its dispersion is that of `loglik`. It holds a few numbers for each row in memory.
        The other arguments are as for `predict`. Random effects averaged over make it a mixture.
        """
        check_random(random)
        check_unseen(unseen)
        estimate = self._estimate
        wanted = PredictOptions(distribution=True, random=random, unseen=unseen)
        wanted = replace(wanted, limits=predict.recorded_limits(estimate, recorded))
        if data is None:
            parts = self._model_frame.parts.map(lambda rows: on_fitted_rows(estimate, rows, wanted))
        else:
            table = predict.new_table(
                data, estimate.spec, estimate.predictors, estimate.conventions
            )
            names = predict.needed(estimate, table.names, wanted)[0]
            parts = rowwise.over(table, names, lambda rows: predict.linear(estimate, rows, wanted))
        rows = rowwise.joined(list(parts))
        predict.warn(predict.prediction_warnings(estimate, rows, of_means=True))
        return FittedDistribution(self._estimate, rows)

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
        return diagnose.check(self._estimate, self._model_frame, time, group, seed)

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

    def _spare_the_data(self, output: Output, name: str = "output") -> None:
        """Refuse to write over any file that was fitted."""
        if output is not None:
            refuse_overwriting((("the data", path) for path in self._paths), {name: output})

    @property
    def _paths(self) -> tuple[Path, ...]:
        return paths_of(self._rows.table) if self._rows else self._updated_from

    @property
    def _has_totals(self) -> bool:
        return bool(self._rows or self._totals)

    @property
    def _names(self) -> pd.Index:
        return self._index.view()  # whose name can be set without harm

    @cached_property
    def _index(self) -> pd.Index:
        names = pa.array(self._estimate.names, pa.large_string())  # which pandas need not inspect
        return pd.Index(pd.arrays.ArrowStringArray(names, dtype=_TEXT), copy=False)  # type: ignore[call-arg]

    @property
    def _model_frame(self) -> ModelFrame:
        if self._rows is None:
            raise InputError(
                "This needs the rows of the fit, which a loaded or updated fit does not keep. Pass "
                "new rows where a method takes them, or fit all the rows again with gk.glm."
            )
        return self._rows

    @cached_property
    def _checks(self) -> Checks:
        return self.check()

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
