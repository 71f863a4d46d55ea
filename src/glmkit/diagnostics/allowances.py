"""The faults that a fit's robust errors allow for, and the rows that they take to be dependent."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial

import numpy as np
from pandas.util import hash_array

from glmkit.arrays import Integers
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.survey import MOST_CLUSTERS, Clusters
from glmkit.execution.groups import count_groups
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.groups import keyed, keys
from glmkit.model.survey import SurveyDesign

_OF_VARIANCE = ("dispersion", "spread")
_MERGED = 1 << 10  # groups, into which very many clusters or times are put


def has_robust_errors(estimate: Estimate) -> bool:
    """Tell whether they were asked for. A survey's do not excuse its model."""
    return bool(estimate.robust and not estimate.survey)


def with_robust_keys(estimate: Estimate, model_frame: ModelFrame) -> ModelFrame:
    return keyed(model_frame, **_roles(estimate))


def _roles(estimate: Estimate) -> dict[str, str]:
    if not estimate.robust or estimate.spec.random_terms:
        return {}
    roles = {f"cluster {k}": name for k, name in enumerate(estimate.robust.clusters)}
    return {"time of errors": estimate.robust.time} if estimate.robust.time else roles


def designs(estimate: Estimate, model_frame: ModelFrame, cases: FittedRows) -> tuple[Clusters, ...]:
    """Return each way to sum the rows into independent totals. Times go in long blocks."""
    if survey := estimate.survey:
        return (Clusters(survey, survey.keys),)
    if estimate.robust and estimate.random:  # whose errors are by its outermost group, or wider
        count, g = min((group.levels, g) for g, group in enumerate(estimate.random.layout.groups))
        return (_clusters(f"level {g}", count),)
    found = []
    for role in _roles(estimate):
        count = count_groups(model_frame.parts.map(lambda part, role=role: part.keys[role]))  # type: ignore[misc]
        if estimate.robust and estimate.robust.time:
            times = np.unique(cases.part.keys[role])
            count = min(max(count // (2 * estimate.robust.lags + 2), 2), len(times), _MERGED)
            edges = times[np.arange(1, count) * len(times) // count]
            found.append(_clusters(role, count, partial(_block, edges)))
        else:
            found.append(_clusters(role, count))
    return tuple(found)


def _clusters(
    role: str, count: int, of_keys: Callable[[Integers], Integers] = np.asarray
) -> Clusters:
    if count > MOST_CLUSTERS:
        count, of_keys = _MERGED, _merged
    return Clusters(SurveyDesign(np.array([float(count)]), count, 1), partial(_keys, role, of_keys))


def _block(edges: Integers, times: Integers) -> Integers:
    return np.searchsorted(edges, times, side="right")


def _merged(clusters: Integers) -> Integers:
    return hash_array(clusters) % np.uint64(_MERGED)


def _keys(role: str, of_keys: Callable[[Integers], Integers], part: Part) -> Integers:
    return of_keys(part.keys[role]).astype(np.uint64)[None]


def allowed(estimate: Estimate, detected: Collection[str]) -> set[str]:
    """Return the checks of the distribution whose faults leave the means and the errors right.

    Coefficients need only the right mean if the family is a variance function, and its rows are
    fully seen. Rows are too extreme only by a variance that holds.
    """
    family = estimate.family
    if not has_robust_errors(estimate):
        return set()
    found = {"slopes"}
    nonlinear = estimate.spec.random_terms and not family.least_squares
    if family.variance_function and not (estimate.spec.censoring or nonlinear):
        found |= {*_OF_VARIANCE, "zeros", "shape", "normality"}
        found |= {"outliers"} if set(_OF_VARIANCE) & set(detected) else set()
    return found


def covers_group(estimate: Estimate, model_frame: ModelFrame, group: str | None) -> bool:
    """Tell whether each level of a group lies within one cluster, or one time, of the errors."""
    if not (group and estimate.robust and has_robust_errors(estimate)):
        return False
    if group in (*estimate.robust.clusters, estimate.robust.time):
        return True
    levels = keys(model_frame, group, "group")
    cells = (
        levels.zip(keys(model_frame, name, "cluster"), lambda a, b: np.array([a, b]))
        for name in _roles(estimate).values()
    )
    return any(count_groups(each) == count_groups(levels) for each in cells)


def covers_time(estimate: Estimate, time: str | None) -> bool:
    return bool(time and estimate.robust and estimate.robust.time == time)
