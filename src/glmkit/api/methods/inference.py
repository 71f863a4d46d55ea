"""A fit's tests, intervals, means and effects."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import pandas as pd

from glmkit.api import infer, marginal
from glmkit.api.methods.results import Results
from glmkit.api.warn import warn_user
from glmkit.errors import listed
from glmkit.inference import delta_method, hypothesis, sandwich, terms, wald
from glmkit.progress import progress


class Inference(Results):
    """The methods that draw conclusions from the coefficients."""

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
    ) -> Self:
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

    def estimate(self, expression: str, level: float = 0.95) -> pd.Series:
        """Return the estimate, se, lower and upper of an expression in the coefficients.

        Args:
            expression: Arithmetic and the functions of a formula, on the coefficients' names as
                they are printed: "-Intercept / log(dose)" or "exp(plan[T.b] - plan[T.c])".
            level: The coverage of the interval, which is Wald's with the delta method's error.
        """
        found, held = delta_method.estimated(self._estimate, expression, level)
        if held:
            warn_user(f"A constraint holds {listed(held)}, which the error takes to be known.")
        return found

    def vif(self) -> pd.Series:
        """Return the generalized variance inflation factor of each term, with no root taken."""
        self._estimate.require_inference("variances to inflate")
        return terms.inflation(self._estimate)

    @progress(None, "Means")
    def means(
        self,
        factor: str,
        *,
        by: str | Sequence[str] | None = None,
        pairwise: bool = False,
        adjust: str = "tukey",
        scale: str = "response",
        at: Mapping[str, object] | None = None,
        level: float = 0.95,
        random: str | None = None,
    ) -> pd.DataFrame:
        """Return each level's mean, with numbers at their means and other factors balanced.

        Args:
            factor: A predictor with levels, or a number whose values `at` lists.
            by: One or more predictors, at each of whose levels to find the means and any pairs.
            pairwise: Give the difference between each two levels instead, with its test.
            adjust: For the many pairs: "tukey", "holm", "bonferroni" or "none".
            scale: "response" or "link"; for pairs also "ratio", such as an odds ratio.
            at: Values at which to hold other columns, such as {"age": 40, "years": 1}. A list
                gives the means at each of its values.
            level: The intervals' coverage.
            random: "marginal" averages over any random effects, and "zero" is the typical level.
                By default, means are averaged, and links and their ratios are the typical level's.
        """
        estimate, rows = self._estimate, self._model_frame
        return marginal.marginal_means(
            estimate, rows, factor, by, pairwise, adjust, scale, at, level, random
        )

    @progress(None, "Effects")
    def effects(
        self,
        *names: str,
        scale: str = "response",
        by: str | Sequence[str] | None = None,
        bands: int | Sequence[float] | None = None,
        at: Mapping[str, object] | None = None,
        level: float = 0.95,
        random: str = "marginal",
    ) -> pd.DataFrame:
        """Return average marginal effects on the mean, with the columns of `table`.

        A number gives its slope. A factor, or a number that is only 0 or 1, gives each level's
        difference from the reference.

        Args:
            *names: Some predictors; by default, all.
            scale: "ratio" divides the two average means instead, as in a standardized risk ratio.
                For a number it gives the rate at which the average is multiplied, per unit.
            by: One or more columns of the data, within whose levels or bands to average.
            bands: For a number in `by`, how many bands, or their edges.
            at: Values to give some columns in every row, such as {"age": 40}. A list gives the
                effects at each of its values.
            level: The intervals' coverage.
            random: As for `predict`, but by default each row is averaged over any random effects.
        """
        estimate, rows = self._estimate, self._model_frame
        return marginal.effects(estimate, rows, names, by, bands, at, scale, level, random)

    @progress(None, "Path")
    def path(self, alphas: Any = None) -> pd.DataFrame:
        """Return an elastic net's coefficients at these penalties, or at 100 that span its path."""
        return infer.path(self._estimate, self._model_frame, alphas)
