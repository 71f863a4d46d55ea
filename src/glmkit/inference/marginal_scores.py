"""The scores of a mixed model's marginal likelihood, by cluster.

The likelihood is a product over clusters, so one difference of it gives all their scores.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.errors import ConvergenceError
from glmkit.execution.base import Partitioned
from glmkit.execution.groups import Totals
from glmkit.families.likelihood import Curvature
from glmkit.inference.clusters import by_level
from glmkit.inference.scores import Scores
from glmkit.linalg.covariance import Covariance
from glmkit.linalg.sandwich import Meat
from glmkit.mixed import search
from glmkit.mixed.effects import RandomEffects
from glmkit.mixed.fit import is_normal_linear
from glmkit.mixed.laplace import LaplaceMarginal
from glmkit.mixed.marginal import Point
from glmkit.mixed.mode import find_effects
from glmkit.mixed.quadrature import integrate
from glmkit.mixed.rows import RowState
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.model.marginal import marginal_of
from glmkit.model.mixed import given_effects
from glmkit.model.survey import SurveyDesign
from glmkit.solver.model_matrix import RowTerms

_STEP = 1e-2  # in standard errors


def mixed_scores(estimate: Estimate, model_frame: ModelFrame) -> Scores:
    random = estimate.random
    assert random is not None
    if estimate.family.least_squares:  # X'V^-1 r is the rows' score given the modes
        return Scores(*given_effects(estimate, model_frame), estimate.solution.covariance)
    return MarginalScores.of(estimate, model_frame)


@dataclass(frozen=True, eq=False)
class MarginalScores(Scores):
    objective: LaplaceMarginal
    root: Floats  # of the coordinates' covariance. Its first columns are those of the bread
    slopes: Floats  # of each effect's part of the loss, along each column of the root

    @classmethod
    def of(cls, estimate: Estimate, model_frame: ModelFrame) -> MarginalScores:
        assert estimate.random is not None and estimate.solution.basis is not None
        objective: LaplaceMarginal
        objective, coords = marginal_of(estimate, model_frame)
        basis, bread = estimate.solution.basis, estimate.solution.covariance
        if estimate.shrunk or (is_normal_linear(estimate.family) and not estimate.penalty):
            # As in the model's own errors, the variances are held.
            root = basis.coordinates(estimate.covariance.factor)
            root = np.pad(root, [(0, len(coords) - len(root)), (0, 0)])
            point = objective.at(coords, Curvature.EXPECTED)
        else:
            peak = search.settle(objective, search.climb(objective, coords, 1e-6), False)
            assert isinstance(peak.objective, LaplaceMarginal)
            objective, point, root = peak.objective, peak.point, peak.covariance_root
            root = root @ np.linalg.qr(root[: len(basis)].T, "complete")[0]
            factor = basis.coefficients(root[: len(basis), : len(basis)])
            bread = Covariance(factor / math.sqrt(estimate.scale))
        assert isinstance(point, Point)
        steps = _STEP * root.T
        changes = [_losses(objective, point, h) - _losses(objective, point, -h) for h in steps]
        slopes = np.array(changes) / (2 * _STEP)
        return cls(estimate, model_frame, bread, objective, root, slopes)

    def in_windows(self, groups: Partitioned[Integers], lags: int) -> tuple[Meat, int]:
        scores = self._by_cluster(groups).values.T[: self.bread.factor.shape[1]]
        return Meat.without_levels(self.estimate.scale * scores @ scores.T), scores.shape[1]

    def of_design(self, design: SurveyDesign) -> tuple[Meat, float]:
        width = self.bread.factor.shape[1]
        inner = self.estimate.scale * self._design_variance(design)[:width, :width]
        return Meat.without_levels(inner), float(inner.trace())

    def with_design_errors(self, design: SurveyDesign) -> RandomEffects:
        """Return the random effects with their variances' errors under a survey's design."""
        values, vectors = np.linalg.eigh(self._design_variance(design))
        return self._with_errors(vectors * np.sqrt(np.maximum(values, 0)))

    def with_sandwich_errors(self, groups: Partitioned[Integers]) -> RandomEffects:
        """Return the random effects with their variances' errors from these clusters."""
        scores = self._by_cluster(groups).values
        return self._with_errors(scores.T * math.sqrt(len(scores) / (len(scores) - 1)))

    def _design_variance(self, design: SurveyDesign) -> Floats:
        return design.variance([self._by_cluster(self.model_frame.parts.map(design.keys))])

    def _with_errors(self, scores: Floats) -> RandomEffects:
        """Return the random effects' errors, given a factor of the variance of the scores."""
        random, parameters = self.estimate.random, self.objective.parameters
        assert random is not None
        moves = np.linalg.qr(scores.T @ self.root[-len(parameters) :].T).R
        return replace(
            random,
            root_errors=parameters.roots(moves),
            log_dispersion_errors=np.zeros(len(moves)),  # a discrete response has none
            coefficient_errors=None,
            covariance_errors=None,
            reml_step=None,
        )

    def _by_cluster(self, groups: Partitioned[Integers]) -> Totals:
        layout, keys = self.objective.parameters.layout, []
        for g, group in enumerate(layout.groups):
            found = by_level(self.model_frame, g, group.levels, groups)
            assert found is not None
            keys.append(np.atleast_2d(found))
        distinct, clusters = np.unique(np.hstack(keys), axis=1, return_inverse=True)
        slopes = np.hstack([x.sum(axis=1) for x in layout.by_group(self.slopes)])
        totals = [np.bincount(clusters.ravel(), x, distinct.shape[1]) for x in slopes]
        return Totals(distinct, np.transpose(totals))


def _losses(objective: LaplaceMarginal, point: Point, step: Floats) -> Floats:
    """Return the loss after a step, shared among the effects so that no part leaves its cluster."""
    parameters, coords, p = objective.parameters, point.coords + step, len(point.beta)
    layout, roots = parameters.layout, parameters.roots(coords[p:])
    mode = find_effects(objective.loss, layout, coords[:p], roots, point.u, 1e-18 * layout.size)
    if not mode:
        raise ConvergenceError(
            "This fit lies too near the edge of the possible means for robust errors. Use the "
            "family's default link."
        )
    if objective.nodes > 1:
        return integrate(mode, objective.nodes).losses

    def of_rows(rows: RowState) -> RowTerms:
        losses = rows.block.weighted(rows.loss)
        sums = np.bincount(rows.z.rows.codes[0], losses, layout.groups[0].levels)
        return RowTerms(sums.astype(float))

    factor = mode.system.factor
    losses = mode.u**2 / 2 + np.log(
        factor.values[layout.pattern.positions[layout.pattern.diagonal]]
    )
    layout.by_group(losses)[0][0] += mode.rows.over_rows(of_rows).totals
    return losses
