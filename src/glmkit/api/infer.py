"""Intervals, tests and paths as labelled pandas objects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmkit.api.warn import warn_user
from glmkit.errors import InputError, listed, shown, unknown
from glmkit.inference import (
    curve_profile,
    effect_curves,
    marginal_profile,
    mixed_terms,
    profile,
    rao_scott,
    smooth_terms,
    terms,
    wald,
)
from glmkit.mixed.fit import is_normal_linear
from glmkit.model import elastic_net, mixed_net
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame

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


def _labels(table: pd.DataFrame, rows: pd.Series) -> list[Any]:
    return table.index[rows].tolist()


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


def plot(estimate: Estimate, rows: Rows, kind: str, by: str | None = None) -> Figure:
    from glmkit.report import effect_plots, path_plot  # matplotlib is slow to import

    if kind == "effects" and by is None:
        return effect_plots.effects(estimate, effect_curves.curves(estimate, rows()))
    if kind in ("effects", "interaction"):
        found = effect_curves.interactions(estimate, rows(), by, in_terms=kind == "interaction")
        return effect_plots.interactions(estimate, found)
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
