"""Intervals, tests and effects as labelled pandas objects."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmkit.api.warn import warn_user
from glmkit.errors import InputError, listed, shown, unknown
from glmkit.inference import (
    curve_profile,
    marginal_profile,
    means,
    mixed_terms,
    profile,
    rao_scott,
    smooth_terms,
    terms,
    wald,
)
from glmkit.inference import effects as marginal
from glmkit.mixed.fit import is_normal_linear
from glmkit.model import elastic_net, mixed_net
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.model.mixed_prediction import RANDOM, check_random

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Rows = Callable[[], ModelFrame]  # asked for only where needed, since a fit may have none
NO_WALD_TEST = (
    "a coefficient that it needs has no standard error, or there are too few clusters for so many "
    "coefficients, or their robust covariance is past the limit on size."
)


def confint(
    estimate: Estimate, rows: Rows, level: float, method: str, names: str | Sequence[str] | None
) -> pd.DataFrame:
    estimate.require_inference("confidence intervals")
    names = estimate.names if names is None else [names] if isinstance(names, str) else list(names)
    for name in set(map(str, names)) - set(estimate.names):
        raise unknown("coefficient", name, estimate.names)
    # A ridge's variances do not maximise its penalized likelihood, which then has no profile.
    if by_wald(estimate, method, "profile") or (estimate.random and estimate.shrunk):
        table = wald.coefficient_table(estimate, level, False).loc[names, ["lower", "upper"]]
        return described(table, "Wald")
    which = pd.Index(estimate.names).get_indexer(pd.Index(names))
    profiled = marginal_profile.of_coefficients if estimate.random else profile.limits
    profiled = curve_profile.limits if estimate.spec.curve else profiled
    low, high = estimate.restrictions.ranges[:, estimate.predictors.shown[which], None]
    limits = profiled(estimate, rows(), level, which).clip(low, high)
    lost = np.isnan(limits).any(axis=1) & ~estimate.aliased[which]
    if lost.any() and estimate.df_tests > 0:
        warn_user(
            f"The profile of {listed(np.array(names)[lost].tolist())} could not be followed to its "
            'limit, which is NaN. Use method="wald", or a simpler model.'
        )
    table = pd.DataFrame(limits, names, ["lower", "upper"])
    return described(
        table, "penalized profile likelihood" if estimate.penalty else "profile likelihood"
    )


def anova(estimate: Estimate, rows: Rows, method: str) -> pd.DataFrame:
    estimate.require_inference("tests")
    return smooth_terms.with_smooths(estimate, _plain_terms(estimate, rows, method))


def _plain_terms(estimate: Estimate, rows: Rows, method: str) -> pd.DataFrame:
    has_tests = not estimate.exact and estimate.df_tests > 0
    if estimate.spec.curve and method == "likelihood":
        method = "wald"  # with one parameter at 0, others may have no meaning
    if method == "likelihood" and rao_scott.applies(estimate):
        table = rao_scott.type_two(estimate, rows())
        if has_tests and (failed := _labels(table, table["statistic"].isna() & (table["df"] > 0))):
            warn_user(
                f"There is no test of {listed(failed)}: a smaller model has no maximum within "
                f"reach, or {NO_WALD_TEST}"
            )
        return tested(table, estimate, rao_scott.NAME)
    asked_wald = by_wald(estimate, method, "likelihood")
    penalized = estimate.penalty or estimate.shrunk
    satterthwaite = "F with Satterthwaite's degrees of freedom"
    if estimate.has_satterthwaite and is_normal_linear(estimate.family) and not penalized:
        table = mixed_terms.by_satterthwaite(estimate, None if asked_wald else rows())
        return described(table, satterthwaite)
    # Each smaller model would be shrunk differently, so their likelihoods do not compare.
    if not (asked_wald or estimate.shrunk):
        refitting = mixed_terms.by_likelihood if estimate.random else terms.by_likelihood
        table = terms.type_two(estimate, refitting(estimate, rows()))
        if has_tests and (failed := _labels(table, table["statistic"].isna() & (table["df"] > 0))):
            warn_user(
                f"There is no test of {listed(failed)}: a smaller model that it needs has no "
                'maximum within reach. Use method="wald".'
            )
        name = "penalized likelihood ratio" if estimate.penalty else "likelihood ratio"
        return tested(table, estimate, name)
    if estimate.has_satterthwaite:
        table = described(mixed_terms.by_satterthwaite(estimate, None), satterthwaite)
    else:
        table = tested(terms.type_two(estimate, terms.by_wald(estimate)), estimate, "Wald")
    lost = table.index[table["statistic"].isna() & (table["df"] > 0)]
    if len(lost) and not estimate.exact:
        warn_user(f"There is no Wald test of {listed(lost.tolist())}: {NO_WALD_TEST}")
    return table


def effects(
    estimate: Estimate, model_frame: ModelFrame, names: Sequence[str], level: float, random: str
) -> pd.DataFrame:
    check_random(random)
    found = marginal.effects(estimate, model_frame, names, level, random)
    if found.inestimable:
        warn_user(f"The effect of {listed(found.inestimable)} is NaN: {_why_open(estimate)}")
    _warn_untested(estimate, found.table)
    if found.slopeless:
        warn_user(
            f"The effect of {listed(found.slopeless)} is NaN: it is constant, enters only by "
            "steps, or has no slope at some of its values. Compare predictions at chosen values "
            "instead."
        )
    return _with_random(found.table, estimate, random)


def marginal_means(
    estimate: Estimate,
    model_frame: ModelFrame,
    factor: str,
    pairwise: bool,
    adjust: str,
    scale: str,
    at: Mapping[str, object] | None,
    level: float,
    random: str | None,
) -> pd.DataFrame:
    if random is None:  # a ratio is then that of the coefficients, wherever they give one
        of_means = scale == "response" or (
            scale == "ratio" and "zeros" in estimate.predictors.designs
        )
        random = "marginal" if of_means else "zero"
    if random == "conditional":
        raise InputError(
            'These means belong to no one level. Use random="marginal" or random="zero", or '
            "predict() on rows that name the levels."
        )
    check_random(random)
    found = means.Means.of(estimate, model_frame, factor, at, random)
    table = found.pairs(scale, adjust, level) if pairwise else found.table(scale, level)
    if left_out := found.averaged.left_out:
        warn_user(
            "The means are averaged over the levels with finite estimates, which leaves out "
            f"{listed(left_out)}."
        )
    if open_ := _labels(table, table["estimate"].isna()):
        warn_user(
            f"The {'comparison' if pairwise else 'mean of'} {listed(open_)} is NaN: "
            f"{_why_open(estimate)} Use at to hold other columns at values that the data cover."
        )
    _warn_untested(estimate, table)
    return _with_random(table, estimate, random)


def _with_random(table: pd.DataFrame, estimate: Estimate, random: str) -> pd.DataFrame:
    """Say how a mixed fit's effects were treated, in `attrs` and in the printed heading."""
    if estimate.random:
        heading = filter(None, [table.columns.name, RANDOM[random]])
        table = table.rename_axis(columns=", ".join(map(str, heading)))
        table.attrs["random"] = random
    return table


def _labels(table: pd.DataFrame, rows: pd.Series) -> list[Any]:
    return table.index[rows].get_level_values(0).unique().tolist()


def _why_open(estimate: Estimate) -> str:
    """Say why a mean or an effect of this fit can be NaN."""
    causes = []
    if estimate.solution.separation:
        causes.append("coefficients with no finite estimate")
    pole = estimate.random and getattr(estimate.family.link, "exponent", 1) < 0
    if estimate.family.has_edge or pole or not estimate.has_mean:
        causes.append("values at which the model has no mean")
    if estimate.solution.aliased or not causes:
        causes.insert(
            0, "combinations of values that no row has (an empty cell or an aliased term)"
        )
    return f"the data do not determine it, since it rests on {', or on '.join(causes)}."


def _warn_untested(estimate: Estimate, table: pd.DataFrame) -> None:
    untested = _labels(table, np.isfinite(table["estimate"]) & table["se"].isna())
    if untested and estimate.robust:
        limit = ", or it rests on an infinite coefficient" if estimate.separated else ""
        warn_user(
            f"There is no standard error for {listed(untested)}: its robust variance is zero but "
            f"for rounding{limit}."
        )


def path(estimate: Estimate, model_frame: ModelFrame, alphas: Any) -> pd.DataFrame:
    if not (fitted := estimate.shrinkage):
        raise InputError(
            'Only an elastic-net fit has a path. Fit with penalty=gk.ElasticNet("cv").'
        )
    if alphas is not None:
        given = np.ravel(alphas)
        if not (
            given.size and given.dtype.kind in "iuf" and ((given > 0) & (given < np.inf)).all()
        ):
            raise InputError(f"alphas must be positive numbers, not {shown(alphas)}.")
        alphas = given.astype(float)
    if estimate.random:
        return mixed_net.path(estimate, model_frame, alphas)
    return elastic_net.path(
        estimate.family,
        estimate.predictors,
        model_frame.source(len(estimate.predictors.roles)),
        fitted,
        alphas,
    )


def plot(estimate: Estimate, rows: Rows, kind: str) -> Figure:
    from glmkit.report import effect_plots, path_plot  # matplotlib is slow to import

    if kind == "effects":
        return effect_plots.effects(estimate, means.curves(estimate, rows()))
    if kind == "path":
        table, fitted = path(estimate, model_frame := rows(), None), estimate.shrinkage
        assert fitted is not None
        source = model_frame.source(len(estimate.predictors.roles))
        sizes = elastic_net.penalized_sizes(estimate.family, estimate.predictors, source, fitted)
        return path_plot.path(fitted, table[sizes.index] * sizes)
    if not estimate.shrinkage or estimate.shrinkage.cv is None:
        raise InputError(
            'This fit chose no penalty by cross-validation. Fit with penalty=gk.ElasticNet("cv").'
        )
    return effect_plots.validation(estimate.shrinkage)


def by_wald(estimate: Estimate, method: str, likelihood: str) -> bool:
    if method not in (likelihood, "wald"):
        raise unknown("method", str(method), [likelihood, "wald"])
    if estimate.robust and method != "wald":
        warn_user("The likelihood would ignore the robust covariance, so these are Wald results.")
    return bool(estimate.robust) or method == "wald"


def tested(table: pd.DataFrame, estimate: Estimate, method: str) -> pd.DataFrame:
    if estimate.spec.survey:
        table.insert(2, "df_denominator", float(estimate.df_tests))
    return described(table, f"{method}, {wald.null_distribution_name(estimate)}")


def described(table: pd.DataFrame, method: str) -> pd.DataFrame:
    table.attrs["method"] = method
    return table
