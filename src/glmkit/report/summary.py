"""A fit's summary, as plain text."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.design import limits
from glmkit.design.regrouping import Regrouping
from glmkit.errors import counted, shown
from glmkit.inference import smooth_terms, variances, wald
from glmkit.model import absorbed
from glmkit.model.estimate import Estimate
from glmkit.report import constraint_notes
from glmkit.report.groups import SIDES, Groups
from glmkit.report.notes import notes
from glmkit.report.text import aligned, number, p_value, paragraph, total

_LEVELS = 10  # listed of a very wide model's largest factor
_LISTED = 50  # coefficients; with more, those shrunk to zero are only counted
SMOOTH_SIDES = "<>>>>"
_COLUMNS = ["estimate", "se", "statistic", "p_value", "lower", "upper"]


@dataclass(frozen=True, eq=False)
class Figures:
    """The statistics that need the rows."""

    null_deviance: Callable[[], float]  # it takes another fit
    loglik: float
    aic: float
    bic: float


@dataclass(frozen=True, eq=False)
class Summary:
    estimate: Estimate
    table: pd.DataFrame
    figures: Figures | None
    level: float = 0.95
    anova: pd.DataFrame | None = None
    groups: Groups | None = None

    @property
    def ratio(self) -> str | None:
        """What the estimates are, if they were exponentiated."""
        return self.table.columns.name  # type: ignore[return-value]

    @property
    def intervals(self) -> str:
        return self.table.attrs.get("method", "Wald")

    @property
    def tails(self) -> list[str]:
        """The headings of the intervals' ends."""
        return [f"{50 + side * 50 * self.level:.6g}%" for side in (-1, 1)]

    def __str__(self) -> str:
        sections = [
            aligned(list(self.heading()), "<<"),
            aligned(list(self.coefficients()), "<>>>>>>>"),
            *([aligned(rows, SMOOTH_SIDES)] if (rows := list(self.smooths())) else []),
            *([aligned(list(self.groups.rows(self.tails)), SIDES)] if self.groups else []),
            aligned(list(self.statistics()), "<><"),
            *([] if self.anova is None else [_tests(self.anova)]),
            *(paragraph(note) for note in notes(self.estimate)),
        ]
        return "\n\n".join(sections)

    def heading(self) -> Iterator[Sequence[str]]:
        estimate, spec = self.estimate, self.estimate.spec
        yield "Formula", " ".join(spec.formula.text.split())
        yield "Family", f"{estimate.family.name}, {estimate.family.link.name} link"
        if estimate.event:
            other, event = map(shown, estimate.event)
            response = spec.formula.responses[0].text
            yield "Models", f"the probability that {response} is {event} rather than {other}"
        if estimate.family.classes:
            between = " < " if estimate.family.response == "ordered" else ", "
            yield "Classes", between.join(map(str, estimate.family.classes))
        meanings = {p.formula: p.meaning for p in estimate.predictors.roles if p.meaning}
        for formula, meaning in meanings.items():
            if formula == "mean":
                yield "Models", meaning
            elif formula:
                text = spec.submodels[formula].text if formula in spec.submodels else "~ 1"
                yield formula.capitalize(), f"{' '.join(text.split())}, for the {meaning}"
        if counts := absorbed.level_counts(estimate):
            yield "Absorbed", ", ".join(f"{k} ({counted(n, 'level')})" for k, n in counts.items())
        for role in ("trials", "weights", "frequency", "exposure"):
            if expression := getattr(spec, role):
                yield role.capitalize(), expression.text
        if survey := spec.survey:
            weights = survey.weights.text if survey.weights else None
            named = {"weights": weights, "strata": survey.strata, "cluster": survey.cluster}
            yield "Survey", ", ".join(f"{role} {name}" for role, name in named.items() if name)
        if spec.censoring:
            yield from spec.censoring.described()
        if offsets := spec.offsets[: -1 if spec.exposure else None]:
            yield "Offset", " + ".join(offset.text for offset in offsets)
        for (_, call), learnt in estimate.state.items():
            if isinstance(learnt, Regrouping) and learnt.base is not None:
                yield "Base", f"{shown(learnt.levels[learnt.base])} in {call}"
        if bounds := constraint_notes.written(spec.bounds):
            yield "Bounds", bounds
        if self.groups:
            yield "Method", self.groups.method
        if net := estimate.shrinkage:
            how = "" if net.cv is None else " by cross-validation"
            columns = "standardized" if net.standardize else "unstandardized"
            of = f" of {', '.join(net.terms)}" if net.terms else ""
            yield "Penalty", f"{net.name}, alpha {net.alpha:.4g}{how}, on {columns} columns{of}"
        elif estimate.penalty:
            yield "Penalty", "Firth's"
        if estimate.robust:
            yield "Errors", ("" if spec.survey else "robust, ") + estimate.robust.name
        elif net and estimate.covariance.available:
            yield "Errors", "posterior, with the penalty as a prior"
        if self.intervals != "Wald":
            yield "Intervals", self.intervals
        yield "Rows", f"{estimate.nobs:,}" + (", counting frequencies" if spec.frequency else "")
        if estimate.dropped.total:
            yield "Dropped", f"{counted(estimate.dropped.total)}: {estimate.dropped}"

    def coefficients(self) -> Iterator[Sequence[str]]:
        estimate, heading = self.estimate, "estimate"
        headings: dict[str, str] = {}  # of the sub-models, by the name of their first coefficient
        if self.ratio:
            heading, predictors = wald.main_ratio_name(estimate), estimate.predictors
            for role, part in zip(predictors.roles, predictors.parts, strict=True):
                first = part.start + predictors.designs[role.formula].hidden
                if role.formula in wald.SUBMODEL_RATIOS and part.stop > first:
                    headings[predictors.names[first]] = wald.SUBMODEL_RATIOS[role.formula]
        held = {name: constraint_notes.WORDS[kind] for name, kind in estimate.at_bound.items()}
        if estimate.shrinkage and not estimate.covariance.available:
            yield "", heading
            listed = (estimate.coef != 0) | (len(self.table) <= _LISTED)
            for key, value in self.table["estimate"][listed].items():
                if key in headings:
                    yield "", headings[str(key)]
                yield (
                    str(key),
                    number(value) if value else "0",
                    *([held[str(key)]] if key in held else []),
                )
            if not listed.all():
                yield f"({(~listed).sum():,} others)", "1" if self.ratio else "0"
            return
        has_df = "df" in self.table
        tests = ["df", "t"] if has_df else ["z" if estimate.df_tests == math.inf else "t"]
        yield "", heading, "se", *tests, "p", *self.tails
        listed = np.ones(len(self.table), bool)
        if len(listed) > limits.COEFFICIENTS:
            largest = max(estimate.predictors.shown_terms, key=lambda term: len(term.columns))
            listed = ~np.isin(estimate.predictors.shown, largest.columns[_LEVELS:])
        table, states = self.table[listed], (estimate.aliased[listed], estimate.limits[listed])
        dfs = table["df"] if has_df else [math.nan] * len(table)
        rows = zip(table[_COLUMNS].itertuples(name=None), dfs, *states, strict=True)
        for (name, b, se, statistic, p, lower, upper), df, aliased, limit in rows:
            if name in headings:
                yield "", headings[name]
            if aliased:
                yield name, "aliased"
            elif limit != 0 or name in held:
                blanks = [""] * (len(tests) + 2)
                ends = [] if math.isnan(lower) else [*blanks, number(lower), number(upper)]
                if name in held:
                    yield name, number(b) if b else "0", held[name], *ends[1:]
                else:
                    yield name, "+/-inf" if math.isnan(b) else f"{b:+}" if b else "0", *ends
            elif math.isnan(statistic):
                yield name, number(b), number(se)
            else:
                ratio = f"{statistic:.2f}" if abs(statistic) < 1e6 else f"{statistic:.2e}"
                test = [*([_df(estimate, df)] if has_df else []), ratio, p_value(p)]
                yield name, number(b), number(se), *test, number(lower), number(upper)
        if not listed.all():
            yield f"({(~listed).sum():,} more levels, in table() and --json)", ""

    def smooths(self) -> Iterator[Sequence[str]]:
        if self.estimate.predictors.smooths:
            statistic = "chi-square" if self.estimate.df_tests == math.inf else "F"
            yield "Smooths", "edf", statistic, "df", "p"
        for name, edf, value, df, p in smooth_terms.table(self.estimate).itertuples(name=None):
            test = [] if math.isnan(p) else [number(value), f"{df:.2f}", p_value(p)]
            yield name, f"{edf:.2f}", *test

    def statistics(self) -> Iterator[Sequence[str]]:
        estimate, family = self.estimate, self.estimate.family
        if (transform := estimate.transform) and transform.curve.kind == "boxcox":
            ends = " to ".join(map(number, transform.power_interval or ()))
            how = "estimated" if estimate.spec.free_power else "fixed"
            how = f"estimated, with 95% profile interval {ends}" if ends else how
            yield "Box-Cox power", number(transform.power), how
        if constant := family.constant:
            how = "estimated" if constant.estimated else "fixed"
            se = "" if constant.se is None else f", with standard error {number(constant.se)}"
            name = constant.name if constant.name == "df" else constant.name.capitalize()
            yield name, number(constant.value), how + se
        if estimate.spec.censoring and math.isfinite(sigma := variances.sigma(estimate)):
            yield "Sigma", number(sigma), "of the latent response, by maximum likelihood"
        if estimate.spec.survey and not self.groups:  # a weighted deviance has no df to go by
            if family.free_dispersion:
                yield "Dispersion", number(estimate.dispersion), "from weighted Pearson residuals"
        elif self.groups:  # a deviance given the effects has no degrees of freedom to be judged by
            if family.free_dispersion and math.isnan(self.groups.sigma):
                yield "Dispersion", number(estimate.dispersion), "by maximum likelihood"
        elif family.variance_function:  # for the rest a deviance only repeats the likelihood
            null_df = estimate.nobs - bool(
                estimate.spec.curve or estimate.predictors.designs["mean"].intercept
            )
            df = round(estimate.df_resid, 1)
            yield "Deviance", total(estimate.deviance), f"on {df:,} degrees of freedom"
            if self.figures:
                yield "Null deviance", total(self.figures.null_deviance()), f"on {null_df:,}"
            if family.free_dispersion:
                yield "Dispersion", number(estimate.dispersion), "from Pearson residuals"
            elif not constant:
                yield "Dispersion", "1", "fixed by the family"
        if family.quasi:
            yield "Log-likelihood", "none", "a quasi family has no likelihood, AIC or BIC"
        elif self.figures and estimate.spec.survey:
            yield "Log-likelihood", total(self.figures.loglik), "with weights that average 1"
            if math.isfinite(self.figures.aic):
                yield "AIC", total(self.figures.aic), "design-based"
        elif self.figures:
            restricted = ["restricted"] if self.groups and self.groups.fitted.reml else []
            yield "Log-likelihood", total(self.figures.loglik), *restricted
            yield "AIC", total(self.figures.aic)
            yield "BIC", total(self.figures.bic)


def _df(estimate: Estimate, df: float) -> str:
    if not estimate.has_satterthwaite:
        return f"{df:,.0f}"
    return ">1e5" if df > 1e5 else f"{df:,.1f}"  # t is then the normal, and the digits are noise


def _tests(anova: pd.DataFrame) -> str:
    denominator = ["denominator"] if "df_denominator" in anova else []
    rows: list[Sequence[str]] = [("", "statistic", "df", *denominator, "p")]
    for name, statistic, df, *others, p in anova.itertuples(name=None):
        dfs = f"{round(df, 2):,g}", *("-" if math.isnan(x) else f"{x:,.1f}" for x in others)
        rows.append((name, number(statistic), *dfs, "-" if math.isnan(p) else p_value(p)))
    return f"Type II tests: {anova.attrs['method']}\n{aligned(rows, '<>>>>')}"
