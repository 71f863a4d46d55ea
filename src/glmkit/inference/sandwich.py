"""Robust covariances: B M B, where B is the inverse information and M the scores' own variance.

With B = F F', the scores are taken in the coordinates of F, where the model makes M the identity.
Any dispersion cancels.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats, Integers
from glmkit.design.columns import Labels
from glmkit.design.matrix import products
from glmkit.errors import InputError, counted, shown, unknown
from glmkit.families.likelihood import Curvature
from glmkit.inference.wald import refuse_if_shrunk
from glmkit.model.estimate import Estimate, Robust, Training
from glmkit.solver.objective import Objective
from glmkit.solver.problem import at_solution
from glmkit.sources.base import Block
from glmkit.threads import single_blas_thread

_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}  # of 1 - leverage, which divides a score
_FEW_CLUSTERS = 40
_CHUNK_VALUES = 1 << 21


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
        periods = _codes(training, time, in_order=True)
        count = int(periods.max()) + 1
        lags = math.floor(4 * (count / 100) ** (2 / 9)) if lags is None else lags
        if lags >= count:
            raise InputError(
                f"lags must be below the {count:,} times in {shown(time)}, not {lags}."
            )
        meat, name = (
            scores.in_windows(periods, lags),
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
    values, vectors = np.linalg.eigh(meat)
    if values.min(initial=0) < -1e-8 * values.max(initial=0):
        remarks.append(
            "The two-way covariance was not positive semidefinite, so its negative eigenvalues "
            "were set to zero. That can only raise a standard error."
        )
    elif clusters and values.min(initial=1) < 1e-10 * values.max(initial=0):
        remarks.append(
            "The clustered covariance is singular. Do not trust the standard error of a "
            "coefficient that rests on a single cluster, such as its own effect."
        )
    return Robust(
        name, scores.root @ (vectors * np.sqrt(np.maximum(values, 0))), df, tuple(remarks)
    )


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

    def meat(codes: Integers) -> Floats:
        return scores.in_windows(codes, 0) * (codes.max() + 1) / codes.max()

    codes = {name: _codes(training, name, in_order=False) for name in names}
    total = np.sum([meat(own) for own in codes.values()], axis=0)
    if len(codes) == 2:
        first, second = codes.values()
        total -= meat(pd.factorize(first * (second.max() + 1) + second)[0])
    return total, {name: int(own.max()) + 1 for name, own in codes.items()}


def _codes(training: Training, name: str, in_order: bool) -> Integers:
    """The column's distinct values, numbered from 0."""
    data, role = training.columns([name]), "time" if in_order else "cluster"
    column = data.named[name]
    if (missing := column.missing()) is not None:
        raise InputError(
            f"The {role} column {shown(name)} is missing {data.where(missing)}. Fill those in, or "
            "remove the rows before fitting."
        )
    values: Any
    if isinstance(column, Labels):
        if in_order and not column.ordered:
            raise InputError(
                f"The time column {shown(name)} holds labels such as {shown(column.at(0))}, which "
                "have no order. Convert it to numbers, dates or an ordered categorical."
            )
        values = column.codes
    else:  # long identifiers would merge as floats
        values = column.values if column.exact is None else column.exact
    codes, distinct = pd.factorize(values, sort=in_order)
    if len(distinct) < 2:
        raise InputError(
            f"The {role} column {shown(name)} has the single value {shown(column.at(0))} in the "
            "rows used. Choose a column that varies."
        )
    return codes


@dataclass(frozen=True, eq=False)
class _Scores:
    estimate: Estimate
    training: Training
    objective: Objective
    theta: Floats
    root: Floats  # F

    @classmethod
    def of(cls, estimate: Estimate, training: Training) -> _Scores:
        source, solution = training.source(estimate), estimate.solution
        assert solution.root is not None
        return cls(
            estimate, training, *at_solution(source, estimate.family, solution), solution.root
        )

    def by_row(self, power: float) -> tuple[Floats, int]:
        """M for independent rows, and how many of them have leverage 1."""
        f = self.objective.coordinates(self.root)
        roots = self.objective.in_z(f)

        def terms(block: Block, eta: Floats) -> tuple[list[float], Floats, Floats]:
            u, weight = self.estimate.family.derivatives(block.rows.y, eta, Curvature.EXPECTED)
            w, unseen = block.weight_of_copy(), np.zeros((1, 1, 1))
            if power:
                assert weight is not None
                u, unseen = _unlevered(u, w * weight, block.covariances(roots), power)
            variance = w * u * u[:, None] + self.estimate.scale * unseen / w
            return [unseen.any(axis=(0, 1)).sum()], u, variance

        (exact,), _, meat = self.objective.sums(self.theta, terms)
        assert meat is not None
        return f.T @ meat @ f, int(exact)

    def in_windows(self, codes: Integers, lags: int) -> Floats:
        """M from the totals of every `lags` + 1 consecutive groups, which is Bartlett's kernel."""
        width = self.root.shape[1]
        meat, recent = np.zeros((width, width)), np.zeros((lags, width))
        for totals in self._totals(codes, lags):
            if lags:
                recent = np.vstack([recent[-lags:], totals])
                running = np.vstack([np.zeros(width), recent.cumsum(axis=0)])
                totals = running[lags + 1 :] - running[: -lags - 1]
            meat += totals.T @ totals
        return meat / (lags + 1)

    def _totals(self, codes: Integers, padding: int) -> Iterator[Floats]:
        """Each group's score in order, some groups at a time, and then some rows of zeros."""
        u, roots = self._row_scores(), self.estimate.predictors.in_z(self.root)
        order, width = np.argsort(codes, kind="stable"), self.root.shape[1]
        step = max(1, _CHUNK_VALUES // max(width, len(self.training.z.numeric) + 8))
        unfinished, last = np.zeros(width), 0
        for at in range(0, len(order), step):
            rows = order[at : at + step]
            z, where = (
                self.training.z.take(rows).sparse(),
                (codes[rows] - last, np.arange(len(rows))),
            )
            totals: Any = sum(
                products(sparse.csr_array((own[rows], where)) @ z, [root])[0]
                for own, root in zip(u, roots, strict=True)
            )
            totals[0] += unfinished
            yield totals[:-1]
            unfinished, last = totals[-1], codes[rows[-1]]
        yield np.vstack([unfinished, np.zeros((padding, width))])

    def _row_scores(self) -> Floats:
        def scores(block: Block) -> Floats:
            eta = self.objective.eta(block, self.theta)
            return block.weighted(
                self.estimate.family.derivatives(block.rows.y, eta, Curvature.NONE)[0]
            )

        found, separation = (
            np.hstack(self.objective.source.collect(scores)),
            self.estimate.solution.separation,
        )
        if not (separation and separation.pinned is None):
            return found
        every = np.zeros((1, len(separation.rows)))  # a row that is fitted perfectly has no score
        every[:, ~separation.rows] = found
        return every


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
