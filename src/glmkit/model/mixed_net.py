"""Fit an elastic net on the fixed effects of a mixed model, and choose its strength."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask
from glmkit.families.base import Family
from glmkit.linalg.covariance import Unavailable
from glmkit.mixed import search
from glmkit.mixed.estimates import MixedFit
from glmkit.mixed.layout import Layout
from glmkit.mixed.marginal import Point
from glmkit.mixed.penalized import NetMarginal
from glmkit.mixed.products import RandomMatrix
from glmkit.mixed.start import starting_point
from glmkit.model import validation
from glmkit.model.elastic_net import STEPS, Net, path_table, smoothness
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.model.mixed import located, maximise_mixed
from glmkit.model.penalty import ElasticNet, Shrinkage
from glmkit.model.predictors import LinearPredictors
from glmkit.model.specification import Specification
from glmkit.penalties.elastic_net import SELECTED, LassoAndRidge
from glmkit.solver.constrained import finished
from glmkit.solver.objective import Loss
from glmkit.solver.problem import NoMaximum, Problem, Solution
from glmkit.solver.reparametrization import Reparametrization
from glmkit.sources.base import Block, Rows, Source
from glmkit.threads import single_blas_thread

_THINNING = 3  # cross-validation tries one in this many of the path's strengths
_ROUGH, _FINE = 1e-3, 1e-10  # the gains at which a held-out fit and a reported one stop


@np.errstate(all="ignore")
@single_blas_thread()
def shrink_mixed(
    spec: Specification,
    family: Family,
    predictors: LinearPredictors,
    model_frame: ModelFrame,
    asked: ElasticNet,
) -> tuple[MixedFit, Shrinkage]:
    def solved(net: Net, alpha: float) -> MixedFit:
        plain, solution, _ = net.solve(alpha, net.loss.family)
        assert solution.basis is not None
        penalty = net.beside_smooths(LassoAndRidge(*net.strengths(alpha)))
        basis = Reparametrization.plain(solution.basis.x)
        start = plain, replace(solution, basis=basis, penalty=penalty)
        return maximise_mixed(spec, family, predictors, model_frame, None, penalty, start)

    def validated(family: Family) -> tuple[float, pd.DataFrame]:
        return _Path.of(family, predictors, model_frame, asked, smoothing).validated(
            model_frame, asked
        )

    def unshrunk(kept: Mask) -> Solution:
        return maximise_mixed(
            replace(spec, reml=None), family, predictors, model_frame, kept
        ).solution

    smoothing = smoothness(predictors, asked, len(model_frame), unshrunk)
    net = Net.of(family, predictors, model_frame.source(len(predictors.roles)), asked, smoothing)
    alpha, cv = validated(family) if asked.alpha == "cv" else (float(asked.alpha), None)
    fit = solved(net, alpha)
    if cv is not None and family.profiled:  # held-out deviances compare only at one constant
        alpha, cv = validated(fit.family)
        fit = solved(net, alpha)
    (lasso, ridge), covariance = net.strengths(alpha), fit.solution.covariance
    free = covariance.errors() > 0
    df = float(free.sum())
    if predictors.constraints:
        solution = finished(predictors.regressors(), fit.solution)
        assert solution.active is not None
        fit, covariance = fit._replace(solution=solution), solution.covariance
        df -= solution.active.among(free).rank
    df -= float(net.penalty(alpha).ridge @ covariance.errors() ** 2)
    smoothed = group_edf = None
    if lasso.any():
        smoothed = None if smoothing is None else smoothing * covariance.errors() ** 2
        group_edf = fit.effects.edf(covariance.times(fit.effects.dispersion))
        covariance = Unavailable.of(len(lasso), SELECTED)
        fit = fit._replace(solution=replace(fit.solution, covariance=covariance))
    given = alpha, asked.l1_ratio, asked.standardize
    strengths = None if lasso.any() else ridge
    found = Shrinkage(*given, df, cv, strengths, net.total_weight, asked.terms, smoothing)
    return fit, replace(found, smoothed=smoothed, group_edf=group_edf)


@np.errstate(all="ignore")
@single_blas_thread()
def path(estimate: Estimate, model_frame: ModelFrame, alphas: Floats | None) -> pd.DataFrame:
    """Return the coefficients at each alpha, strongest first; NaN once no minimum is reached."""
    assert estimate.shrinkage is not None and estimate.random is not None
    fitted = estimate.shrinkage
    found = _Path.of(estimate.family, estimate.predictors, model_frame, fitted, fitted.smoothing)
    found = replace(found, nodes=estimate.random.nodes, tolerance=_FINE)
    alphas = found.alphas if alphas is None else np.sort(alphas)[::-1]
    return path_table(estimate.predictors, alphas, map(found.coefficients, found.along(alphas)))


@dataclass(frozen=True, eq=False)
class _Path:
    """The fits at falling strengths, with any profiled constant held."""

    net: Net  # on rows that are located by the layout
    layout: Layout
    nodes: int = 1
    tolerance: float = _ROUGH

    @classmethod
    def of(
        cls,
        family: Family,
        predictors: LinearPredictors,
        model_frame: ModelFrame,
        asked: ElasticNet | Shrinkage,
        smoothing: Floats | None,
    ) -> _Path:
        assert predictors.random is not None
        layout, rows = located(model_frame, predictors.random)
        source = rows.source(len(predictors.roles))
        return cls(Net.of(family, predictors, source, asked, smoothing), layout)

    @cached_property
    def alphas(self) -> Floats:
        """The strengths, from the least at which a lasso leaves only the intercepts."""
        net, top = self.net, self.net.alphas[0]
        if net.asked.l1_ratio and net.s.any():
            objective, point = next(self._descents([1e6 * top]))
            score, lasso = point.score + objective.gradient(point.coords), objective.lasso
            top *= 1.001e6 * (np.abs(score[lasso > 0]) / lasso[lasso > 0]).max()
        return np.geomspace(top, min(net.alphas[-1], top / 100), STEPS) if top else net.alphas

    def along(self, alphas: Iterable[float]) -> Iterator[Point]:
        return (point for _, point in self._descents(alphas))

    def coefficients(self, point: Point) -> Floats:
        basis = self.net.loss.basis
        return basis.coefficients(point.beta[: len(basis)])

    def validated(self, model_frame: ModelFrame, asked: ElasticNet) -> tuple[float, pd.DataFrame]:
        """Return the strength that best predicts held-out rows given the modes, and its table."""
        net, layout, alphas = self.net, self.layout, self.alphas[::_THINNING]
        nonzero = [np.count_nonzero(self.coefficients(x)[net.s > 0]) for x in self.along(alphas)]
        rows = model_frame.changed(
            lambda raw, rows: (replace(raw, groups=raw.groups and layout.located(raw.groups)), rows)
        )

        def losses(fitted: Source, test: Loss) -> Iterator[float]:
            fold = replace(self, net=net.on(fitted))
            for point in fold.along(alphas[: len(nonzero)]):
                effects, count = point.system.effects(point.u), len(net.predictors.roles)
                source = test.source.amended(partial(_with_effects, layout, effects, count))
                coords = test.basis.coordinates(fold.coefficients(point))
                yield replace(test, source=source).at(coords).loss

        folds = validation.CrossValidation.of(net.loss.family, rows, asked)
        cv = folds.deviances(net.with_all_columns, losses, alphas)
        return validation.choice(cv, asked.rule), cv.assign(nonzero=nonzero[: len(cv)])

    def _descents(self, alphas: Iterable[float]) -> Iterator[tuple[NetMarginal, Point]]:
        net, loss = self.net, self.net.loss
        family, basis = loss.family.with_fixed_constant(), loss.basis
        covariance, value = Unavailable.of(0, ""), loss.at(basis.coordinates(net.start)).loss
        null = Solution(net.start, covariance, value, math.nan, basis.columns, unit=loss.unit)
        problem = Problem(loss.source, family, basis.x, net.penalty(0))
        start, coords = starting_point(problem, replace(null, basis=basis), self.layout, False)
        assert isinstance(start, NetMarginal)
        objective = start.with_nodes(self.nodes)
        for alpha in alphas:
            objective.penalty = net.penalty(alpha)
            objective.hold(coords)
            objective.constant = 0
            coords = search.off_boundary(objective.parameters, coords)
            for _ in range(10):
                try:
                    result = search.climb(objective, coords, self.tolerance)
                except NoMaximum:
                    return
                coords = result.coords
                if result.converged:
                    break
            else:
                return
            assert isinstance(result.point, Point)
            yield objective, replace(result.point, beta=coords[: len(result.point.beta)])


def _with_effects(layout: Layout, effects: Floats, count: int, block: Block) -> Rows:
    z = RandomMatrix(layout, block.groups)  # type: ignore[arg-type]
    return replace(block.rows, offset=block.rows.plus_offsets(z.matvec(effects, count)))
