"""Robust covariances: which sandwich the user asked for, and what to say of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from glmkit.arrays import Integers
from glmkit.errors import InputError, counted, shown, unknown
from glmkit.execution.base import Partitioned
from glmkit.execution.groups import count_groups
from glmkit.inference.breads import with_bread
from glmkit.inference.clusters import by_level, outermost, require_whole_levels
from glmkit.inference.marginal_scores import MarginalScores, mixed_scores
from glmkit.inference.scores import Scores
from glmkit.inference.survey_smoothing import resmoothed
from glmkit.linalg.sandwich import Meat, sandwich
from glmkit.model.estimate import Estimate, Robust
from glmkit.model.estimation import with_constant
from glmkit.model.frame import ModelFrame
from glmkit.model.groups import keys
from glmkit.threads import single_blas_thread

_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}  # of 1 - leverage, which divides a score
_FEW_CLUSTERS = 40
_WEIGHT_RATIO = 3  # how far from 1 a mixed model's sampling weights may be on average

Ways = dict[str, Partitioned[Integers]]  # each row's cluster, by each column


@np.errstate(all="ignore")
@single_blas_thread()
def robust(
    estimate: Estimate,
    model_frame: ModelFrame,
    kind: str | None,
    cluster: str | Sequence[str] | None,
    time: str | None,
    lags: int | None,
) -> Robust:
    if estimate.spec.survey:
        raise InputError(
            "This fit's errors already follow its survey's design. For other clusters, fit again "
            'with another "cluster" in survey.'
        )
    clusters: list[Any] = (
        [] if cluster is None else [*cluster] if isinstance(cluster, list | tuple) else [cluster]
    )
    if estimate.random:
        kind = "HC0" if kind is None else str(kind).upper()
        if time is not None or lags is not None or _POWERS.get(kind):
            raise InputError(
                "Rows that share a random effect are correlated however far apart they are, so "
                "robust errors must be by cluster. Leave out kind, time and lags."
            )
        _check(estimate, kind, None if cluster is None else clusters, None, None)
        ways = _independent_clusters(estimate, model_frame, clusters)
        return _sandwich(kind, ways, None, None, mixed_scores(estimate, model_frame))
    dependent = cluster is not None or time is not None
    kind = ("HC0" if dependent else "HC3") if kind is None else str(kind).upper()
    _check(estimate, kind, clusters if cluster is not None else None, time, lags)
    ways = {name: keys(model_frame, name, "cluster") for name in clusters}
    return with_bread(estimate, model_frame, partial(_sandwich, kind, ways, time, lags))


def _independent_clusters(estimate: Estimate, model_frame: ModelFrame, names: list[str]) -> Ways:
    """Return the clusters of a mixed model, which by default are its outermost group's levels."""
    terms = estimate.predictors.random
    assert terms is not None
    default, codes = outermost(terms, model_frame)
    ways = {
        x: codes if x == default else keys(model_frame, x, "cluster") for x in names or [default]
    }
    for name, clusters in ways.items():
        require_whole_levels(terms, model_frame, name, clusters)
    return ways


def _sandwich(
    kind: str, clusters: Ways, time: str | None, lags: int | None, scores: Scores
) -> Robust:
    estimate, model_frame = scores.estimate, scores.model_frame
    dependent = bool(clusters) or time is not None
    n, df, remarks = estimate.nobs, None, []
    if clusters:
        meat, sizes = _clustered(scores, model_frame, clusters)
        by = " and ".join(f"{name} ({size:,} clusters)" for name, size in sizes.items())
        name, df = f"clustered by {by}", min(sizes.values()) - 1
        if df + 1 < _FEW_CLUSTERS:
            remarks.append(
                f"With only {df + 1} clusters, the standard errors may be too small, even though "
                f"tests and intervals use t on {counted(df, 'degree')} of freedom."
            )
    elif time is not None:
        periods = keys(model_frame, time, "time")
        count = _varied(model_frame, time, "time", count_groups(periods))
        lags = math.floor(4 * (count / 100) ** (2 / 9)) if lags is None else lags
        if lags >= count:
            raise InputError(
                f"lags must be below the {count:,} times in {shown(time)}, not {lags}."
            )
        meat, _ = scores.in_windows(periods, lags)
        name = f"Newey-West along {time}, {counted(lags, 'lag')}"
    else:
        (meat, exact), name = scores.by_row(_POWERS[kind]), kind
        if exact:
            remarks.append(
                f"The leverage is 1 in {counted(exact)}, where no residual shows the variance, so "
                "the model's own variance stands in."
            )
    if kind == "HC1":
        meat *= (n - bool(clusters)) / estimate.df_resid
        name = f"{name}, HC1" if dependent else name
    found = _from_meat(scores, meat, name, df, remarks)
    return replace(found, clusters=tuple(clusters), time=time, lags=lags or 0)


def if_sampled(estimate: Estimate, model_frame: ModelFrame) -> Estimate:
    """Return the estimate, with sandwich errors if it has a survey or sampling weights.

    The model's own errors would take a row of weight 200 for 200 independent observations.
    """
    sampled = estimate.survey or estimate.weights.are_sampling
    return (
        _sampled(estimate, model_frame) if sampled and estimate.covariance.available else estimate
    )


@np.errstate(all="ignore")
@single_blas_thread()
def _sampled(estimate: Estimate, model_frame: ModelFrame) -> Estimate:
    family = estimate.family
    if constant := family.constant:  # its error is the model's, unless it is a coefficient
        family = family.with_constant(constant.value)
    if estimate.random:
        of_groups = _of_grouped_survey if estimate.survey else _of_grouped_sample
        return with_constant(replace(of_groups(estimate, model_frame), family=family))
    found = with_bread(estimate, model_frame, _of_survey if estimate.survey else _of_sample)
    estimate = replace(estimate, family=family, robust=found)
    if smoother := resmoothed(estimate, model_frame):
        how = partial(_of_survey, smoothed_for=estimate.design_effect)
        estimate = replace(smoother, robust=with_bread(smoother, model_frame, how))
    return with_constant(estimate)


def _of_survey(scores: Scores, smoothed_for: float = 1.0) -> Robust:
    """Return the covariance by Taylor linearisation (Binder, 1983).

    A penalty that was `smoothed_for` a design effect is that many times its prior's precision.
    """
    estimate, remarks = scores.estimate, []
    design = estimate.survey
    assert design is not None
    meat, trace = scores.of_design(design)
    if smoothed_for > 1 and estimate.ridge is not None:
        meat = meat + scores.of_prior((smoothed_for - 1) * estimate.ridge)
    # Absorbed effects take no degrees of freedom, but for the intercept that they hold.
    absorbs = estimate.predictors.absorbs
    count = round(min(float((~estimate.aliased).sum() + absorbs), estimate.df_model))
    if (df := min(design.df + 1 - count, design.df)) < 1:
        df = 1
        remarks.append(
            f"The design has {counted(design.df, 'degree')} of freedom, too few for "
            f"{counted(count, 'coefficient')}, so tests and intervals use 1. Drop terms."
        )
    unit = "cluster" if estimate.spec.survey and estimate.spec.survey.cluster else "row"
    strata = f" in {design.strata:,} strata" if design.strata > 1 else ""
    name = f"design-based, from {counted(design.clusters, unit)}{strata}"
    found = _from_meat(scores, meat, name, df, remarks)
    if absorbs or estimate.spec.random_terms:  # whose effects are not in the trace
        return found
    effect = np.float64(trace) / (estimate.scale * estimate.n_free)
    return replace(found, design_effect=max(float(effect), 0.0))


def _of_grouped_survey(estimate: Estimate, model_frame: ModelFrame) -> Estimate:
    """Return a mixed fit with a design's errors, if its clusters hold whole levels."""
    design, terms = estimate.survey, estimate.predictors.random
    assert design is not None and terms is not None
    clusters = model_frame.parts.map(design.keys)
    for g, grouping in enumerate(terms.design.groupings):
        if design.by_copy or by_level(model_frame, g, len(grouping), clusters) is None:
            raise InputError(
                f"Some levels of {shown(grouping.name)} lie in several of the survey's clusters, "
                "which are then not independent. Give a cluster that holds whole levels of every "
                "group, or leave that random term out."
            )
    scores = mixed_scores(estimate, model_frame)
    estimate = replace(estimate, robust=_of_survey(scores))
    held = estimate.shrunk or not estimate.family.support.discrete  # the variances
    if held or not isinstance(scores, MarginalScores):
        return estimate
    return replace(estimate, random=scores.with_design_errors(design))


def _of_grouped_sample(estimate: Estimate, model_frame: ModelFrame) -> Estimate:
    """Return a mixed fit with the errors of its pseudo-likelihood, clustered by its groups."""
    (total,) = model_frame.encoded.sum(
        lambda x: (np.sum(x[1].frequencies * np.asarray(x[1].given_weights)),)
    )
    if not 1 / _WEIGHT_RATIO <= (mean := total / estimate.nobs) <= _WEIGHT_RATIO:
        raise InputError(
            f"These sampling weights average {mean:.3g}, so each level's effect would be estimated "
            "as if from that many times its rows. Divide them by their mean within each level."
        )
    ways = _independent_clusters(estimate, model_frame, [])
    scores = MarginalScores.of(estimate, model_frame)
    found = _sandwich("HC0", ways, None, None, scores)
    remark = (
        "These weights are not whole and the response is not a rate, so they are taken for "
        "sampling weights, and the standard errors are sandwich errors. With random effects the "
        "estimates depend on the scale of the weights, which should average 1 within each level."
    )
    found = replace(found, remarks=(remark, *found.remarks))
    if estimate.shrunk:  # whose sandwich holds the variances
        return replace(estimate, robust=found)
    return replace(estimate, robust=found, random=scores.with_sandwich_errors(*ways.values()))


def _of_sample(scores: Scores) -> Robust:
    meat, _ = scores.by_row(0, by_trial=True)
    remark = (
        "These weights are not whole and the response is not a rate, so they are taken for "
        "sampling weights. The standard errors are sandwich errors, which do not depend on the "
        "scale of the weights. The deviance, log-likelihood, AIC and BIC do depend on it."
    )
    return _from_meat(scores, meat, "HC0 for sampling weights", None, [remark])


def _from_meat(scores: Scores, meat: Meat, name: str, df: int | None, remarks: list[str]) -> Robust:
    """Return the sandwich, adding to `remarks`. Only clusters give `df`."""
    if (ridge := scores.estimate.ridge) is not None:
        meat = meat + scores.of_prior(ridge)
    covariance, values = sandwich(scores.bread, meat)
    largest = values.max(initial=0)
    if values.min(initial=0) < -1e-8 * largest:
        remarks.append(
            "The two-way covariance was not positive semidefinite, so its negative eigenvalues "
            "were set to zero. That can only raise a standard error."
        )
    elif df and values.min(initial=1) < 1e-10 * largest:
        remarks.append(
            "The clustered covariance is singular. Do not trust the standard error of a "
            "coefficient that rests on a single cluster, such as its own effect."
        )
    return Robust(name, covariance, df, tuple(remarks))


def _check(
    estimate: Estimate, kind: str, clusters: Sequence[object] | None, time: object, lags: object
) -> None:
    estimate.covariance.require("robust standard errors")
    if kind not in _POWERS:
        advice = ' For clusters write cluster="column", and for Newey-West time="column".'
        raise InputError(f"{unknown('kind of robust error', kind, _POWERS)}{advice}")
    if clusters is not None and time is not None:
        raise InputError(
            "Give cluster or time, not both. To cluster by both, list them in cluster."
        )
    if clusters is not None and len(clusters) not in (1, 2):
        raise InputError(f"cluster takes the names of one or two columns, not {len(clusters):,}.")
    if (clusters or time is not None) and _POWERS[kind]:
        raise InputError(
            f'{kind} is for independent rows. With cluster or time, leave it out or use "HC1".'
        )
    if lags is not None and time is None:
        raise InputError('lags needs the order of the rows. Name a column, as in time="year".')
    if lags is not None and (not isinstance(lags, Integral) or int(lags) < 0):
        raise InputError(f"lags must be a whole number from 0 up, not {shown(lags)}.")
    if estimate.df_resid <= 0:
        raise InputError(
            "With a coefficient for each row, no residuals are left for robust errors. Drop terms."
        )


def _clustered(scores: Scores, model_frame: ModelFrame, ways: Ways) -> tuple[Meat, dict[str, int]]:
    """Return M and the numbers of clusters.

    Two ways, M is that of each less that of their cells (Cameron, Gelbach and Miller, 2011).
    """
    meats, sizes = [], {}
    for name, clusters in ways.items():
        meat, count = scores.in_windows(clusters, 0)
        sizes[name] = _varied(model_frame, name, "cluster", count)
        meats.append(meat * (count / (count - 1)))
    if len(ways) == 2:
        first, second = ways.values()
        meat, count = scores.in_windows(first.zip(second, lambda a, b: np.array([a, b])), 0)
        meats.append(meat * (-count / (count - 1)))
    return sum(meats[1:], meats[0]), sizes


def _varied(model_frame: ModelFrame, name: str, role: str, count: int) -> int:
    if count < 2:
        value = model_frame.columns([name]).first(lambda data: data.named[name].at(0))
        raise InputError(
            f"The {role} column {shown(name)} has the single value {shown(value)} in the rows "
            "used. Choose a column that varies."
        )
    return count
