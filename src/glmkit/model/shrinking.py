"""Fit an elastic net: scale its penalty, choose its strength, and estimate any constant."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.design.matrix import Encoded
from glmkit.errors import ConvergenceError, InputError, counted, shown
from glmkit.families.base import Family
from glmkit.families.joint import JointFamily
from glmkit.families.likelihood import Curvature
from glmkit.families.variance import Total, VarianceFamily
from glmkit.model.fitting import held, maximise
from glmkit.model.penalty import ElasticNet, Shrinkage
from glmkit.model.predictors import Predictors
from glmkit.solver.basis import Basis
from glmkit.solver.escape import Forms
from glmkit.solver.net import EXACT, PATH, Net
from glmkit.solver.objective import Objective
from glmkit.solver.problem import from_scratch, objective_of
from glmkit.solver.profile import total_over
from glmkit.solver.separation import Separation
from glmkit.solver.solve import Solution
from glmkit.sources.base import Block, Rows, Source
from glmkit.sources.memory import Memory
from glmkit.threads import single_blas_thread

_STEPS = 100  # of a path


@np.errstate(all="ignore")
@single_blas_thread()
def shrink(
    family: Family, predictors: Predictors, z: Encoded, rows: Rows, asked: ElasticNet
) -> tuple[Family, Solution, Shrinkage]:
    problem, cv = _Problem(family, predictors, z, rows, asked), None
    profiled = family.estimated and isinstance(family, VarianceFamily)
    if asked.alpha == "cv":
        if profiled:  # held-out deviances compare only at one constant, so a first round finds it
            pilot = replace(problem, family=problem.null[0])
            problem = replace(problem, family=pilot.tuned(_choice(pilot.validate(), asked.rule)))
        alpha = _choice(cv := problem.validate(), asked.rule)
    else:
        alpha = float(asked.alpha)
        if profiled:
            problem = replace(problem, family=replace(problem, family=problem.null[0]).tuned(alpha))
    solution, df = problem.solve(alpha)
    return problem.family, solution, Shrinkage(alpha, asked.l1_ratio, asked.standardize, df, cv)


@np.errstate(all="ignore")
@single_blas_thread()
def path(
    family: Family,
    predictors: Predictors,
    z: Encoded,
    rows: Rows,
    fitted: Shrinkage,
    alphas: Floats | None,
) -> pd.DataFrame:
    """The coefficients at each alpha, strongest first; NaN once no minimum can be reached."""
    problem = _Problem(family, predictors, z, rows, fitted)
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
    z: Encoded
    rows: Rows
    penalty: ElasticNet | Shrinkage

    @cached_property
    def null(self) -> tuple[Family, Solution]:
        """The fit of the intercepts alone, where every path starts."""
        family, predictors = self.family, self.predictors
        known = family.constant is None or not np.isnan(family.constant.value)
        kept = predictors.without(predictors.terms)
        family, solution = maximise(
            held(family) if known else family, predictors, self.z, self.rows, kept
        )
        if solution.separation or solution.rows_at_edge:  # with slopes they may yet be finite
            source = Memory(self.z, self.rows, len(predictors.roles))
            objective, (start, *_), _ = from_scratch(source, family, predictors.regressors(kept))
            solution = replace(solution, coefficients=objective.coefficients(start))
        return family, solution

    @cached_property
    def net(self) -> Net:
        return self._net(Memory(self.z, self.rows, len(self.predictors.roles)))

    @cached_property
    def start(self) -> Floats:
        return self.net.objective.coordinates(self.null[1].coefficients)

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
        used = np.flatnonzero(objective.coefficients(np.ones(len(theta))))
        found = Solution(b, None, point.loss, point.statistic, used, separation=separation)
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
        forms = Forms(
            self.family, tuple(predictors.regressors(predictors.without(predictors.terms)))
        )
        if (signs := forms.escaping(objective.source, b, step)) is None:
            return net, theta, None
        source = objective.source.amended(pinned=signs)
        kept, free = forms.still_identified(source)
        assert free is not None
        dropped = np.setdiff1d(forms.regressors.used, kept)
        theta = objective.coordinates(free.cleared(b, dropped))
        constant = net.constant | np.isin(
            objective.coordinates(np.arange(len(b), dtype=float)), dropped
        )
        net = replace(net, objective=replace(objective, source=source), constant=constant)
        return net, np.where(constant, 0, theta), forms.separation(source, free)

    def tuned(self, alpha: float) -> Family:
        """The family with its constant estimated at this penalty."""
        objective = self.net.objective
        near = next(self.descend(np.array([alpha])), self.start)

        def refit(family: VarianceFamily, rough: bool = False) -> tuple[float, Total]:
            nonlocal near
            net = replace(self.net, objective=replace(objective, likelihood=family))
            near = next(net.path([alpha], near, PATH if rough else EXACT), near)
            return 2 * net.objective.at(near).loss, total_over(
                objective.source, objective.in_z(near)[0]
            )

        assert isinstance(self.family, VarianceFamily)
        return self.family.tuned(refit)

    def validate(self) -> pd.DataFrame:
        """The held-out deviance of a unit of weight, at each penalty that every fold reached."""
        objective, losses, weights = self.net.objective, [], []
        every = np.ones(len(self.z)) if self.rows.frequency is None else self.rows.frequency
        for out in self._folds():
            net = self._net(objective.source.amended(frequency=every - out))
            test = replace(objective, source=objective.source.amended(frequency=out).take(out > 0))
            weights.append(_total_weight(test))
            fits = net.path(self.alphas, self.start, PATH)
            losses.append([2 * test.at(theta).loss / weights[-1] for theta in fits])
        nonzero = [np.count_nonzero(theta[self.net.s > 0]) for theta in self.descend(self.alphas)]
        if not (reached := min(len(nonzero), *map(len, losses))):
            raise ConvergenceError("Some fold has no fit. Use fewer folds, or give alpha.")
        table = np.nan_to_num([fold[:reached] for fold in losses], nan=np.inf, posinf=np.inf)
        mean = np.average(table, axis=0, weights=weights)
        se = np.sqrt(np.average((table - mean) ** 2, axis=0, weights=weights) / (len(table) - 1))
        columns = {"deviance": mean, "se": se, "nonzero": nonzero[:reached]}
        return pd.DataFrame(columns, pd.Index(self.alphas[:reached], name="alpha"))

    def _folds(self) -> Iterator[Floats]:
        """For each fold, how many copies of each row it holds out."""
        assert isinstance(self.penalty, ElasticNet)
        folds, rng = self.penalty.folds, np.random.default_rng(self.penalty.seed)
        left = np.ones(len(self.z)) if self.rows.frequency is None else self.rows.frequency
        if folds > (count := int(left.sum())):
            raise InputError(f"{counted(count)} cannot make {folds} folds. Ask for fewer folds.")
        if left.max() == 1:
            order = rng.permutation(len(left))
            if self.family.support.discrete and self.family.response != "number":
                order = order[np.argsort(self.rows.y[order], kind="stable")]  # to share each class
            fold = np.argsort(order) % folds
            yield from (1.0 * (fold == k) for k in range(folds))
            return
        for remaining in range(folds, 0, -1):
            out = rng.binomial(left.astype(int), 1 / remaining).astype(float)
            left = left - out
            if out.any():
                yield out

    def _net(self, source: Source) -> Net:
        xs, predictors = self.predictors.regressors(), self.predictors
        bases = tuple(Basis.plain(x.coding, x.used) for x in xs)
        objective = objective_of(source, self.family, bases, self.null[1].unit)
        designs = [predictors.designs[role.formula] for role in predictors.roles]
        total = _total_weight(objective)
        mean, square = (objective.coefficients(sums / total) for sums in _moments(objective))
        spread = np.sqrt(np.maximum(square - mean**2, 0))
        flat, free = spread <= 1e-7 * np.sqrt(square), predictors.without(predictors.terms)
        has_intercept = np.concatenate([np.full(len(d.names), d.intercept) for d in designs])
        s = (
            spread * ~flat
            if self.penalty.standardize
            else np.concatenate([d.scale for d in designs])
        )
        constant = flat & ~free & (has_intercept | (square == 0))
        return Net(
            objective,
            objective.coordinates(s * ~free),
            objective.coordinates(1.0 * constant) > 0,
            self.penalty.l1_ratio,
            total,
        )


def _total_weight(objective: Objective) -> float:
    return float(objective.source.sum(lambda b: (b.weighted(np.ones(len(b))).sum(),))[0])


def _moments(objective: Objective) -> tuple[Floats, Floats]:
    """The weighted sums of each column and of its square."""

    def sums(block: Block) -> tuple[Floats]:
        w = block.weighted(np.ones(len(block)))
        return (block.z.gram(w),)

    (gram,) = objective.source.sum(sums)
    codings = [basis.coding[:, basis.columns] for basis in objective.bases]
    first = [gram[0, : c.shape[0]] @ c for c in codings]
    second = [(c * (gram[: c.shape[0], : c.shape[0]] @ c)).sum(axis=0) for c in codings]
    return np.concatenate(first), np.concatenate(second)


def _choice(cv: pd.DataFrame, rule: str) -> float:
    best = cv.iloc[int(cv["deviance"].argmin())]
    bound = best["deviance"] + (np.nan_to_num(best["se"]) if rule == "1se" else 0)
    return float(cv.index[cv["deviance"] <= bound][0])
