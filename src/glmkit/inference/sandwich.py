"""Robust covariances: B M B, where B is the inverse information and M the scores' own variance.

With B = F F', the scores are taken in the coordinates of F, where the model makes M the identity.
Any dispersion cancels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Sparse
from glmkit.design.matrix import products
from glmkit.errors import InputError, counted, shown, unknown
from glmkit.families.likelihood import Curvature
from glmkit.families.negative_binomial import HasTheta
from glmkit.inference.wald import refuse_if_shrunk
from glmkit.inference.weights import weight_kind
from glmkit.model.estimate import Estimate, Robust
from glmkit.model.estimation import with_constant
from glmkit.model.keys import keys
from glmkit.model.training import Part, Training
from glmkit.parts.base import Parts
from glmkit.parts.groups import by_group, count_groups
from glmkit.solver.objective import Objective
from glmkit.solver.problem import at_solution
from glmkit.solver.separation import Separation
from glmkit.solver.spread import Spread
from glmkit.sources.base import Block, collect
from glmkit.sources.memory import Memory
from glmkit.threads import single_blas_thread

_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}  # of 1 - leverage, which divides a score
_FEW_CLUSTERS = 40


@np.errstate(all="ignore")
@single_blas_thread()
def robust(
    estimate: Estimate,
    training: Training,
    kind: str | None,
    cluster: str | Sequence[str] | None,
    time: str | None,
    lags: int | None,
) -> Robust:
    clusters: list[Any] = (
        [] if cluster is None else [*cluster] if isinstance(cluster, list | tuple) else [cluster]
    )
    dependent = cluster is not None or time is not None
    kind = ("HC0" if dependent else "HC3") if kind is None else str(kind).upper()
    _check(estimate, kind, clusters if cluster is not None else None, time, lags)
    scores = _Scores.of(estimate, training)
    n, df, remarks = estimate.nobs, None, []
    if clusters:
        meat, sizes = _clustered(scores, training, clusters)
        by = " and ".join(f"{name} ({size:,} clusters)" for name, size in sizes.items())
        name, df = f"clustered by {by}", min(sizes.values()) - 1
        if df + 1 < _FEW_CLUSTERS:
            remarks.append(
                f"With only {df + 1} clusters, the standard errors may be too small, even though "
                f"tests and intervals use t on {counted(df, 'degree')} of freedom."
            )
    elif time is not None:
        periods = keys(training, time, "time")
        count = _varied(training, time, "time", count_groups(periods))
        lags = math.floor(4 * (count / 100) ** (2 / 9)) if lags is None else lags
        if lags >= count:
            raise InputError(
                f"lags must be below the {count:,} times in {shown(time)}, not {lags}."
            )
        meat, name = (
            scores.in_windows(periods, lags)[0],
            f"Newey-West along {time}, {counted(lags, 'lag')}",
        )
    else:
        (meat, exact), name = scores.by_row(_POWERS[kind]), kind
        if exact:
            remarks.append(
                f"The leverage is 1 in {counted(exact)}, where no residual shows the variance, so "
                "the model's own variance stands in."
            )
    if kind == "HC1":
        meat, name = meat * (n - bool(clusters)) / estimate.df_resid, name + ", HC1" * dependent
    return _from_meat(estimate, meat, name, df, remarks)


@np.errstate(all="ignore")
@single_blas_thread()
def if_sampled(estimate: Estimate, training: Training) -> Estimate:
    """Return the estimate, with sandwich errors if its weights can only be sampling weights.

    The model's own errors would take a row of weight 200 for 200 independent observations.
    """
    has_errors = estimate.family.support.discrete and estimate.solution.root is not None
    if not has_errors or weight_kind(estimate, training) != "sampling":
        return estimate
    meat, _ = _Scores.of(estimate, training).by_row(0, by_trial=True)
    remark = (
        "These weights are not whole and the response is not a rate, so they are taken for "
        "sampling weights. The standard errors are sandwich errors, which do not depend on the "
        "scale of the weights. The deviance, log-likelihood, AIC and BIC do depend on it."
    )
    family = estimate.family
    if isinstance(family, HasTheta):  # its error is the model's, unless theta is a coefficient
        family = replace(family, theta_se=None)
    sandwich = _from_meat(estimate, meat, "HC0 for sampling weights", None, [remark])
    return with_constant(replace(estimate, family=family, robust=sandwich))


def _from_meat(
    estimate: Estimate, meat: Floats, name: str, df: int | None, remarks: list[str]
) -> Robust:
    """Return B M B as a factor, adding to `remarks`. Only clusters give `df`."""
    assert estimate.solution.root is not None
    values, vectors = np.linalg.eigh(meat)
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
    values[values < 1e-14 * largest] = 0  # a square root would magnify their rounding errors
    root = estimate.solution.root @ (vectors * np.sqrt(values))
    if (levels := estimate.own > 0).any():  # the other coefficients need only the root's columns
        root[levels] = np.nan
        remarks.append(f"The {levels.sum():,} levels of the largest factor get no robust errors.")
    return Robust(name, root, df, tuple(remarks))


def _check(
    estimate: Estimate, kind: str, clusters: Sequence[object] | None, time: object, lags: object
) -> None:
    refuse_if_shrunk(estimate, "robust standard errors")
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
    if estimate.solution.root is None:
        raise InputError(
            "The maximum is on the boundary, where no standard errors hold, robust or not. Use "
            f"the {estimate.family.default_link} link."
        )
    if estimate.df_resid <= 0:
        raise InputError(
            "With a coefficient for each row, no residuals are left for robust errors. Drop terms."
        )


def _clustered(
    scores: _Scores, training: Training, names: Sequence[str]
) -> tuple[Floats, dict[str, int]]:
    """Two ways, it is that of each less that of their cells (Cameron, Gelbach and Miller, 2011)."""

    own = {name: keys(training, name, "cluster") for name in names}
    total, sizes = np.zeros(1), {}
    for name, clusters in own.items():
        meat, count = scores.in_windows(clusters, 0)
        sizes[name] = _varied(training, name, "cluster", count)
        total = total + meat * count / (count - 1)
    if len(own) == 2:
        first, second = own.values()
        meat, count = scores.in_windows(first.zip(second, lambda a, b: np.array([a, b])), 0)
        total -= meat * count / (count - 1)
    return total, sizes


def _varied(training: Training, name: str, role: str, count: int) -> int:
    if count < 2:
        value = training.columns([name]).first(lambda data: data.named[name].at(0))
        raise InputError(
            f"The {role} column {shown(name)} has the single value {shown(value)} in the rows "
            "used. Choose a column that varies."
        )
    return count


@dataclass(frozen=True, eq=False)
class _Scores:
    estimate: Estimate
    parts: Parts[Part]
    objective: Objective
    theta: Floats
    root: Floats  # F

    @classmethod
    def of(cls, estimate: Estimate, training: Training) -> _Scores:
        source, solution = training.source(len(estimate.predictors.roles)), estimate.solution
        assert solution.root is not None
        return cls(
            estimate, training.parts, *at_solution(source, estimate.family, solution), solution.root
        )

    def by_row(self, power: float, by_trial: bool = False) -> tuple[Floats, int]:
        """Return M for independent rows or trials, and how many rows have leverage 1."""
        f, family, scale = (
            self.objective.coordinates(self.root),
            self.estimate.family,
            self.estimate.scale,
        )
        spread = Spread(self.objective.in_z(f))
        if (own := self.estimate.solution.own) is not None:
            spread = replace(spread, own=self.estimate.predictors.in_z(own)[0] ** 2)

        def terms(block: Block, eta: Floats) -> tuple[list[float], Floats, Floats]:
            u, weight = family.derivatives(block.rows.y, eta, Curvature.EXPECTED)
            w, unseen = block.weight_of_copy(), np.zeros((1, 1, 1))
            if power:
                assert weight is not None
                u, unseen = _unlevered(u, w * weight, spread(block.z), power)
            variance = w * u * u[:, None] + scale * unseen / w
            if by_trial and (trials := block.rows.trials) is not None:
                y = block.rows.y
                failure, success = (
                    family.derivatives(0 * y + k, eta, Curvature.NONE)[0] for k in (0, 1)
                )
                variance = (w / trials * (y * success**2 + (1 - y) * failure**2))[None]
            return [unseen.any(axis=(0, 1)).sum()], u, variance

        (exact,), _, meat = self.objective.sums(self.theta, terms)
        assert meat is not None
        return f.T @ (meat @ f), int(exact)

    def in_windows(self, groups: Parts[Integers], lags: int) -> tuple[Floats, int]:
        """M from the totals of every `lags` + 1 consecutive groups, and the number of groups.

        That is Bartlett's kernel.
        """
        root, count = np.vstack(self.estimate.predictors.in_z(self.root)), 0
        width = root.shape[1]
        meat, recent = np.zeros((width, width)), np.zeros((lags, width))
        in_z = partial(_totals, self.objective, self.theta, self.estimate.solution.separation)
        # A group has few of a vast model's columns.
        size = len(root) if self.estimate.solution.own is None else 8 * width
        found = (products(t.values, root) for t in by_group(self.parts, groups, in_z, size))
        for totals in chain(found, [np.zeros((lags, width))]):
            count += len(totals)
            if lags:
                recent = np.vstack([recent[-lags:], totals])
                running = np.vstack([np.zeros(width), recent.cumsum(axis=0)])
                totals = running[lags + 1 :] - running[: -lags - 1]
            meat += totals.T @ totals
        return meat / (lags + 1), count - lags


def _totals(
    objective: Objective,
    theta: Floats,
    separation: Separation | None,
    part: Part,
    rows: Integers,
    members: Sparse,
) -> Sparse:
    """Each group's score in Z, for each predictor in turn."""

    def scores(block: Block) -> Floats:
        pins = separation.pins(block) if separation else None
        block = replace(block, rows=replace(block.rows, pinned=pins))
        eta = objective.eta(block, theta)
        u = block.weighted(objective.likelihood.derivatives(block.rows.y, eta, Curvature.NONE)[0])
        # With one predictor, a row that is fitted perfectly is left out, and not moved there.
        return u if pins is None or objective.shift else np.where(pins, 0, u)

    own = Memory(part.z.take(rows), part.rows.take(rows), len(objective.bases))
    z = own.z.sparse()
    return sparse.hstack([members.multiply(u) @ z for u in np.hstack(collect(own, scores))], "csr")


def _unlevered(u: Floats, weight: Floats, cov: Floats, power: float) -> tuple[Floats, Floats]:
    """(I - W Cov(eta))^-power u, which with one predictor is u / (1 - h)^power.

    Along an axis of leverage 1 the score is always zero; the information there is returned too.
    """
    if len(u) == 1:
        h = weight[0] * cov[0]
        whole = h > 1 - 1e-9
        return np.where(whole, 0, u / (1 - h) ** power), weight * whole
    values, vectors = np.linalg.eigh(cov.T)
    half = vectors * np.sqrt(np.maximum(values, 0))[:, None]
    h, axes = np.linalg.eigh(half.swapaxes(1, 2) @ weight.T @ half)
    half, whole = half @ axes, h > 1 - 1e-9
    gain = np.where(np.abs(h) < 1e-12, power, np.expm1(-power * np.log1p(-h)) / h)
    pulled = weight.T @ half
    change = np.einsum(
        "njm,nm,nkm,kn->jn", pulled, np.where(whole, -1, gain), half, u, optimize=True
    )
    return u + change, np.einsum("njm,nm,nkm->jkn", pulled, whole, pulled)
