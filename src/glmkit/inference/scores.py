"""The variance of a fit's scores, over independent rows or over groups of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Sparse
from glmkit.design.compiled import Compiled
from glmkit.design.matrix import products
from glmkit.design.vectorized import add_level_products
from glmkit.execution.base import Partitioned
from glmkit.execution.groups import Totals, by_group
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.linalg.covariance import Covariance, gather, scatter
from glmkit.linalg.sandwich import Meat
from glmkit.model.estimate import Estimate
from glmkit.model.fitting import problem_of
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.survey import SurveyDesign
from glmkit.solver.model_matrix import RowTerms
from glmkit.solver.objective import eta_of
from glmkit.solver.predictor_covariance import PredictorCovariance
from glmkit.solver.separation.detect import Separation
from glmkit.sources.base import Block, collect
from glmkit.sources.memory import Memory


@dataclass(frozen=True, eq=False)
class Scores:
    estimate: Estimate
    model_frame: ModelFrame
    bread: Covariance  # the inverse information, in which the dispersion has no part as it cancels

    def by_row(self, power: float, by_trial: bool = False) -> tuple[Meat, int]:
        """Return M for independent rows or trials, and how many rows have leverage 1."""
        estimate = self.estimate
        family, scale = estimate.family, estimate.scale
        loss, coords = problem_of(estimate, self.model_frame).at(estimate.solution)
        of_rows = PredictorCovariance.of(loss.basis.x, estimate.solution.covariance)

        def terms(block: Block, eta: Floats) -> RowTerms:
            y, trials, w = block.rows.y, block.rows.trials, block.weight_of_copy()
            u, weight = family.derivatives(y, eta, Curvature.EXPECTED)
            unseen = np.zeros((1, 1, 1))
            if power:
                u, unseen = _unlevered(u, w * weight, of_rows(block.raw), power)
            variance = w * u * u[:, None] + scale * unseen / w
            if by_trial and trials is not None and not family.correlated_trials:
                failure, success = (
                    family.derivatives(0 * y + k, eta, Curvature.NONE)[0] for k in (0, 1)
                )
                variance = (w / trials * (y * success**2 + (1 - y) * failure**2))[None]
            return RowTerms(unseen.any(axis=(0, 1)).sum(), w=block.weighted(variance))

        exact, _, meat = loss.sums(coords, terms)
        assert meat is not None
        basis = loss.basis

        def on_levels(b: Floats) -> Floats:
            """Return M b in the rows of the levels, whose coordinates are their coefficients."""
            return scatter(meat @ basis.coordinates(b), basis.columns, len(b))

        f = basis.coordinates(self.bread.factor)
        return self._independent(f.T @ (meat @ f), on_levels), int(exact)

    def of_prior(self, strengths: Floats) -> Meat:
        """Return the part of M that a ridge adds, so that errors allow for its bias as before."""
        variances, factor = self.estimate.scale * strengths[:, None], self.bread.factor
        return self._independent(factor.T @ (variances * factor), lambda b: variances * b)

    def in_windows(self, groups: Partitioned[Integers], lags: int) -> tuple[Meat, int]:
        """Return M from the totals of every `lags` + 1 consecutive groups, and the group count.

        That is Bartlett's kernel.
        """
        levels, root, count = self.bread.levels, self._root, 0
        width = root.shape[1]
        inner, recent = np.zeros((width, width)), np.zeros((lags, width))
        batches: Iterable[Sparse] = (batch.values for batch in self._in_groups(groups))
        if levels:
            batches = kept = list(batches)
        for totals in chain(
            (products(batch, root) for batch in batches), [np.zeros((lags, width))]
        ):
            count += len(totals)
            if lags:
                recent = np.vstack([recent[-lags:], totals])
                running = np.vstack([np.zeros(width), recent.cumsum(axis=0)])
                totals = running[lags + 1 :] - running[: -lags - 1]
            inner += totals.T @ totals
        inner, count = inner / (lags + 1), count - lags
        if not levels:
            return Meat.without_levels(inner), count
        distances = np.arange(-lags, lags + 1)
        kernel = sparse.diags_array(
            1 - abs(distances) / (lags + 1), offsets=distances, shape=(count, count)
        )
        return self._with_levels(inner, sparse.vstack(kept, "csr"), kernel), count

    def of_design(self, design: SurveyDesign) -> tuple[Meat, float]:
        """Return M under a survey's design, and the trace of the bread times M."""
        root, levels = self._root, self.bread.levels
        clusters = self._in_groups(self.model_frame.parts.map(design.keys))
        if not levels:
            inner = design.variance(Totals(x.keys, products(x.values, root)) for x in clusters)
            return Meat.without_levels(inner), float(inner.trace())
        each, factors = zip(*design.squares(clusters), strict=True)
        totals, kernel = sparse.vstack(each, "csr"), sparse.diags_array(np.concatenate(factors))
        shared = products(totals, root)
        inner = shared.T @ (kernel @ shared)
        of_levels = totals @ self._coding @ levels.sparse_factor(len(self.bread))
        trace = inner.trace() + (kernel @ of_levels.power(2)).sum()
        return self._with_levels(inner, totals, kernel), float(trace)

    def _in_groups(self, groups: Partitioned[Integers]) -> Iterator[Totals]:
        """Yield batches of the groups' scores in R."""
        estimate = self.estimate
        predictors, solution = estimate.predictors, estimate.solution
        totals = partial(
            _totals,
            estimate.family,
            predictors.raw_coefficients(solution.coefficients),
            solution.separation,
        )
        # A group has few of the columns of an absorbed factor.
        few = self.bread.levels or predictors.exceeds_dense_limit
        values = 8 * self._root.shape[1] if few else len(self._root)
        return by_group(self.model_frame.parts, groups, totals, values)

    def _with_levels(self, inner: Floats, raw_totals: Sparse, kernel: Sparse) -> Meat:
        """Return M = T'KT, given F'MF and the groups' scores T in R."""
        totals = sparse.csc_array(raw_totals @ self._coding @ self._of_levels)
        return Meat(inner, totals.T @ (kernel @ (raw_totals @ self._root)), totals, kernel)

    @cached_property
    def _root(self) -> Floats:
        """F, as coefficients of R for each predictor in turn."""
        return np.vstack(self.estimate.predictors.raw_coefficients(self.bread.factor))

    @cached_property
    def _coding(self) -> Sparse:
        """The map from scores in R, for each predictor in turn, to those of the coefficients."""
        predictors = self.estimate.predictors
        identity = sparse.eye_array(predictors.width, format="csr")
        each = np.eye(len(predictors.roles))
        return sparse.vstack([predictors.functionals(identity, k) for k in each], "csr")

    @cached_property
    def _of_levels(self) -> Sparse:
        """D, the block-diagonal part of the bread."""
        assert self.bread.levels is not None
        root = self.bread.levels.sparse_factor(len(self.bread))
        return root @ root.T

    def _independent(self, inner: Floats, times: Callable[[Floats], Floats]) -> Meat:
        """Return an M that joins no two levels, given F'MF and the product with M."""
        if not (levels := self.bread.levels):
            return Meat.without_levels(inner)
        count, (m, _) = len(self.bread), (at := levels.positions).shape
        indicators = scatter(np.broadcast_to(np.eye(m)[:, None], (*at.shape, m)), at, count)
        blocks, (rows, columns) = (
            gather(times(indicators), at),
            np.broadcast_arrays(at[..., None], at.T),
        )
        present = (rows >= 0) & (columns >= 0)
        kernel = sparse.csr_array(
            (blocks[present], (rows[present], columns[present])), (count, count)
        )
        cross = self._of_levels @ times(self.bread.factor)
        return Meat(inner, cross, sparse.csc_array(self._of_levels), kernel)


def _totals(
    family: Family,
    raw_coefficients: list[Floats],
    separation: Separation | None,
    part: Part,
    rows: Integers,
    members: Sparse,
) -> Sparse:
    """Return each group's score in R, for each predictor in turn."""
    in_a_run = len(rows) and (np.diff(rows) == 1).all()
    taken = slice(rows[0], rows[-1] + 1) if in_a_run else rows
    some = replace(part, raw=part.raw.take(taken), rows=part.rows.take(taken))
    scores, groups = _weighted_scores(family, raw_coefficients, separation, some), members.shape[0]
    if not 0 < groups * some.raw.width <= len(rows) * some.raw.filled:
        raw = some.raw.sparse()
        return sparse.hstack([members.multiply(u) @ raw for u in scores], "csr")
    totals, codes = np.zeros((len(scores), some.raw.width, groups)), members.tocsc().indices
    for out, u in zip(totals, scores, strict=True):
        add_level_products(out, codes, u, Compiled(some.raw, 0, len(rows)))
    return sparse.csr_array(totals.reshape(-1, groups).T)


def row_scores(estimate: Estimate, part: Part) -> Floats:
    """Return each row's weighted score in its linear predictors, as (K, rows)."""
    solution = estimate.solution
    raw_coefficients = estimate.predictors.raw_coefficients(solution.coefficients)
    return _weighted_scores(estimate.family, raw_coefficients, solution.separation, part)


def _weighted_scores(
    family: Family, raw_coefficients: list[Floats], separation: Separation | None, part: Part
) -> Floats:
    def scores(block: Block) -> Floats:
        pins = separation.pins(block) if separation else None
        if not family.exact_limits:
            block = replace(block, rows=replace(block.rows, pinned=pins))
        u, _ = family.derivatives(
            block.rows.y, eta_of(family, block, raw_coefficients), Curvature.NONE
        )
        return block.weighted(
            u if pins is None or not family.exact_limits else np.where(pins, 0, u)
        )

    return np.hstack(collect(Memory(part.raw, part.rows, len(raw_coefficients)), scores))


def _unlevered(u: Floats, weight: Floats, cov: Floats, power: float) -> tuple[Floats, Floats]:
    """Return (I - W Cov(eta))^-power u, which with one predictor is u / (1 - h)^power.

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
