"""Fit an elastic net: scale its penalty, choose its strength, and estimate any constant."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Integers
from glmkit.errors import ConvergenceError, shown
from glmkit.families.base import Family
from glmkit.families.joint import JointFamily
from glmkit.families.likelihood import Curvature
from glmkit.families.variance import Total, VarianceFamily
from glmkit.model import validation
from glmkit.model.fitting import held, maximise
from glmkit.model.penalty import ElasticNet, Shrinkage
from glmkit.model.predictors import Predictors
from glmkit.model.training import Training
from glmkit.solver.basis import Basis
from glmkit.solver.escape import Forms, pinned
from glmkit.solver.net import EXACT, PATH, Net
from glmkit.solver.objective import Objective
from glmkit.solver.problem import from_scratch, objective_of
from glmkit.solver.profile import total_over
from glmkit.solver.separation import Separation
from glmkit.solver.solve import Solution
from glmkit.sources.base import Source
from glmkit.threads import single_blas_thread

_STEPS = 100  # of a path


@np.errstate(all="ignore")
@single_blas_thread()
def shrink(
    family: Family, predictors: Predictors, training: Training, asked: ElasticNet
) -> tuple[Family, Solution, Shrinkage]:
    folds = validation.CrossValidation.of(family, training, asked) if asked.alpha == "cv" else None
    problem = _Problem(family, predictors, training.source(len(predictors.roles)), asked)
    if family.estimated and isinstance(family, VarianceFamily):
        # Held-out deviances compare only at one constant, so a first round is spent finding it.
        pilot = replace(problem, family=problem.null[0])
        alpha = pilot.validated(folds)[0] if folds else float(asked.alpha)
        problem = replace(problem, family=pilot.tuned(alpha))
    alpha, cv = problem.validated(folds) if folds else (float(asked.alpha), None)
    solution, df = problem.solve(alpha)
    return problem.family, solution, Shrinkage(alpha, asked.l1_ratio, asked.standardize, df, cv)


@np.errstate(all="ignore")
@single_blas_thread()
def path(
    family: Family,
    predictors: Predictors,
    source: Source,
    fitted: Shrinkage,
    alphas: Floats | None,
) -> pd.DataFrame:
    """The coefficients at each alpha, strongest first; NaN once no minimum can be reached."""
    problem = _Problem(family, predictors, source, fitted)
    alphas = problem.alphas if alphas is None else np.sort(alphas)[::-1]
    coefficients = np.full((len(alphas), len(predictors.shown)), np.nan)
    for row, theta in zip(coefficients, problem.descend(alphas), strict=False):
        b = problem.net.objective.coefficients(theta)
        row[:] = predictors.to_original(b)[predictors.shown]
    names = [predictors.names[k] for k in predictors.shown]
    return pd.DataFrame(coefficients, pd.Index(alphas, name="alpha"), names)


@dataclass(frozen=True, eq=False)
class _Problem:
    family: Family
    predictors: Predictors
    source: Source
    penalty: ElasticNet | Shrinkage

    @cached_property
    def null(self) -> tuple[Family, Solution]:
        """The fit of the intercepts alone, where every path starts."""
        family, predictors = self.family, self.predictors
        known = family.constant is None or not np.isnan(family.constant.value)
        kept = predictors.without(predictors.terms)
        family, solution = maximise(
            held(family) if known else family, predictors, self.source, kept
        )
        if solution.separation or solution.rows_at_edge:  # with slopes they may yet be finite
            objective, (start, *_), _ = from_scratch(
                self.source, family, predictors.regressors(kept)
            )
            solution = replace(solution, coefficients=objective.coefficients(start))
        return family, solution

    @cached_property
    def net(self) -> Net:
        return self._net(self.source)

    @cached_property
    def used(self) -> Integers:
        """The coefficient behind each coordinate."""
        xs = zip(self.predictors.regressors(), self.predictors.parts, strict=True)
        return np.concatenate([x.used + part.start for x, part in xs])

    @property
    def start(self) -> Floats:
        return self.null[1].coefficients[self.used]

    @cached_property
    def alphas(self) -> Floats:
        return self.net.alphas(self.start, _STEPS)

    def descend(self, alphas: Floats) -> Iterator[Floats]:
        """The minima at these penalties, approached from stronger ones, which are easier.

        With a sub-model they are not: it may run to a limit there, from which no slope leads back.
        """
        above = self.alphas[::8][self.alphas[::8] > 1.01 * alphas[0]]
        if len(self.predictors.roles) > 1 and not self.family.classes:
            above = above[:0]
        theta = [self.start, *self.net.path(above, self.start, 1e-4)][-1]
        return self.net.path(alphas, theta, PATH)

    def solve(self, alpha: float) -> tuple[Solution, float]:
        """The minimum, and its effective number of coefficients."""
        theta = self._reached(self.descend(np.array([alpha])), alpha)
        net, theta, separation = self._at_limit(alpha, theta)
        theta, objective = self._reached(net.path([alpha], theta, EXACT), alpha), net.objective
        point, b = objective.at(theta, Curvature.EXPECTED), objective.coefficients(theta)
        found = Solution(b, None, point.loss, point.statistic, self.used, separation=separation)
        return replace(found, unit=objective.unit), net.df(alpha, point)

    def _reached(self, minima: Iterator[Floats], alpha: float) -> Floats:
        if (theta := next(minima, None)) is None:
            raise ConvergenceError(
                f"The penalized {self.family.name} likelihood has no maximum within reach at alpha "
                f"= {alpha:g}. Raise alpha, or use a simpler family with its default link."
            )
        return theta

    def _at_limit(self, alpha: float, theta: Floats) -> tuple[Net, Floats, Separation | None]:
        """An intercept takes no penalty, and so may still run to infinity. Hold it there."""
        net, objective, predictors = self.net, self.net.objective, self.predictors
        step = net.step(alpha, theta) * (net.s == 0)
        if objective.size(step, theta) < 1e-2:
            return net, theta, None
        b, step = objective.coefficients(theta), objective.coefficients(step)
        if not isinstance(self.family, JointFamily):
            raise ConvergenceError(
                f"{shown(predictors.names[np.abs(step).argmax()])} has no finite estimate, and it "
                "takes no penalty. Check that the response varies."
            )
        intercepts = predictors.regressors(predictors.without(predictors.terms))
        forms = Forms(self.family, tuple(intercepts))
        if (pins := forms.escaping(objective.source, b, step)) is None:
            return net, theta, None
        source = pinned(objective.source, pins)
        kept, free = forms.still_identified(source)
        assert free is not None
        dropped = np.setdiff1d(forms.regressors.used, kept)
        theta = free.cleared(b, dropped)[self.used]
        constant = net.constant | np.isin(self.used, dropped)
        net = replace(net, objective=replace(objective, source=source), constant=constant)
        return net, np.where(constant, 0, theta), forms.separation(source, free, (pins,))

    def tuned(self, alpha: float) -> Family:
        """The family with its constant estimated at this penalty."""
        objective = self.net.objective
        near = next(self.descend(np.array([alpha])), self.start)

        def refit(family: VarianceFamily, rough: bool = False) -> tuple[float, Total]:
            nonlocal near
            net = replace(self.net, objective=replace(objective, likelihood=family))
            near = next(net.path([alpha], near, PATH if rough else EXACT), near)
            (in_z,) = objective.in_z(near)
            return 2 * net.objective.at(near).loss, total_over(objective.source, in_z)

        assert isinstance(self.family, VarianceFamily)
        return self.family.tuned(refit)

    def validated(self, folds: validation.CrossValidation) -> tuple[float, pd.DataFrame]:
        """The penalty that cross-validation chooses, and its table."""
        assert isinstance(self.penalty, ElasticNet)
        nonzero = [np.count_nonzero(theta[self.net.s > 0]) for theta in self.descend(self.alphas)]
        cv = folds.deviances(self.net.objective, self._net, self.alphas[: len(nonzero)], self.start)
        return validation.choice(cv, self.penalty.rule), cv.assign(nonzero=nonzero[: len(cv)])

    def _net(self, source: Source) -> Net:
        predictors = self.predictors
        bases = tuple(Basis.plain(x.coding, x.used) for x in predictors.regressors())
        objective = objective_of(source, self.family, bases, self.null[1].unit)
        designs = [predictors.designs[role.formula] for role in predictors.roles]
        total, mean, square = _moments(objective)
        spread, penalized = (
            np.sqrt(np.maximum(square - mean**2, 0)),
            ~predictors.without(predictors.terms),
        )
        flat, own_units = (
            spread <= 1e-7 * np.sqrt(square),
            np.concatenate([d.scale for d in designs]),
        )
        s = penalized * (spread * ~flat if self.penalty.standardize else own_units)
        has_intercept = np.concatenate([np.full(len(d.names), d.intercept) for d in designs])
        constant = flat & penalized & (has_intercept | (square == 0))
        return Net(objective, s[self.used], constant[self.used], self.penalty.l1_ratio, total)


def _moments(objective: Objective) -> tuple[float, Floats, Floats]:
    """The total weight, and the weighted mean of each column and of its square."""
    (gram,) = objective.source.sum(lambda b: (b.z.gram(b.weighted(np.ones(len(b)))),))
    codings, total = [basis.coding for basis in objective.bases], float(gram[0, 0])
    first = [gram[0, : c.shape[0]] @ c for c in codings]
    second = [(c * (gram[: c.shape[0], : c.shape[0]] @ c)).sum(axis=0) for c in codings]
    return total, np.concatenate(first) / total, np.concatenate(second) / total
