"""Fit an elastic net: scale its penalty, choose its strength, and estimate any constant."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd

from glmkit.arrays import Floats, Mask
from glmkit.errors import ConvergenceError, shown
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.linalg.covariance import Unavailable
from glmkit.model import validation
from glmkit.model.fitting import maximise
from glmkit.model.frame import ModelFrame
from glmkit.model.penalized_terms import leaves_free_terms, named_terms, penalized_columns
from glmkit.model.penalty import ElasticNet, Shrinkage
from glmkit.model.predictors import LinearPredictors
from glmkit.penalties import elastic_net
from glmkit.penalties.elastic_net import PATH, LassoAndRidge, is_wide
from glmkit.penalties.least_squares import Squares
from glmkit.penalties.quadratic import Ridge
from glmkit.smoothing.penalty import Smoothed
from glmkit.solver import outer
from glmkit.solver.constrained import finished
from glmkit.solver.mode import starting_points
from glmkit.solver.model_matrix import RowTerms
from glmkit.solver.objective import Loss
from glmkit.solver.penalty import NO_PENALTY, Penalty
from glmkit.solver.problem import NoMaximum, Problem, Solution
from glmkit.solver.rank import NullSpace
from glmkit.solver.reparametrization import Reparametrization
from glmkit.sources.base import Block, Source
from glmkit.threads import single_blas_thread

STEPS = 100  # of a path
_ROWS_PER_COLUMN = 10  # for penalized columns to be fitted freely while smoothness is chosen
_FOLD_VALUES = 1 << 25  # of the folds' Gram matrices, that may be held at once
_WIDE_COLUMNS = 2000  # the most for which a ridge fit to fewer rows than columns gets a covariance


@np.errstate(all="ignore")
@single_blas_thread()
def shrink(
    family: Family, predictors: LinearPredictors, model_frame: ModelFrame, asked: ElasticNet
) -> tuple[Family, Solution, Shrinkage]:
    folds = (
        validation.CrossValidation.of(family, model_frame, asked) if asked.alpha == "cv" else None
    )
    source = model_frame.source(len(predictors.roles))
    smoothing = smoothness(
        predictors, asked, len(source), lambda kept: maximise(family, predictors, source, kept)[1]
    )
    net = Net.of(family, predictors, source, asked, smoothing)
    alpha, cv = net.validated(folds, asked.rule) if folds else (float(asked.alpha), None)
    family, solution, df = net.solve(alpha, net.loss.family)
    if folds and family.profiled:
        # Held-out deviances compare only at one constant, which the first round has now found.
        net = Net.of(family, predictors, source, asked, smoothing)
        alpha, cv = net.validated(folds, asked.rule)
        _, solution, df = net.solve(alpha, family.with_fixed_constant())
    strengths = net.strengths(alpha)[1] if solution.covariance.available else None
    given = alpha, asked.l1_ratio, asked.standardize
    found = Shrinkage(*given, df, cv, strengths, net.total_weight, asked.terms, smoothing)
    if smoothing is not None and strengths is None:
        problem = Problem(source, family.with_fixed_constant(), predictors.regressors())
        variances = _variances_given_zeros(problem, solution, net.penalty(alpha))
        found = replace(found, smoothed=smoothing * variances)
    return family, solution, found


def _variances_given_zeros(problem: Problem, solution: Solution, net: LassoAndRidge) -> Floats:
    """Return the coefficients' variances, as if the lasso's zeros had been known beforehand."""
    loss, coords = problem.at(solution)
    active = (coords != 0) | (net.lasso[loss.basis.columns] == 0)
    loss = loss.in_basis(loss.basis.keeping(active))
    information = loss.at(coords[active], Curvature.EXPECTED).information
    if not (factor := information.plus_diagonal(net.ridge[loss.basis.columns]).cholesky()):
        return np.full(len(net.ridge), np.nan)
    solution = replace(solution, covariance=loss.basis.covariance(factor.inverse()))
    solution = finished(problem.x, solution) if problem.x.constraints else solution
    return solution.covariance.of_columns(np.flatnonzero(net.ridge)).errors() ** 2


def smoothness(
    predictors: LinearPredictors, asked: ElasticNet, rows: int, fit: Callable[[Mask], Solution]
) -> Floats | None:
    """Return the strengths of any smooths, from a `fit` of some coefficients with no net.

    It has all the terms if the rows can bear that, and otherwise only the free ones.
    """
    if not predictors.smooths:
        return None
    free = predictors.without(named_terms(predictors, asked))
    if _ROWS_PER_COLUMN * np.count_nonzero(~free) <= rows:
        with suppress(ConvergenceError):
            whole = fit(np.ones_like(free))
            if not (whole.separation and whole.separation.complete):
                return whole.penalty.smoothing
    return fit(free).penalty.smoothing


@np.errstate(all="ignore")
@single_blas_thread()
def path(
    family: Family,
    predictors: LinearPredictors,
    source: Source,
    fitted: Shrinkage,
    alphas: Floats | None,
) -> pd.DataFrame:
    """Return the coefficients at each alpha, strongest first; NaN once no minimum is reached."""
    net = Net.of(family, predictors, source, fitted, fitted.smoothing)
    alphas = net.alphas if alphas is None else np.sort(alphas)[::-1]
    return path_table(predictors, alphas, net.approached(alphas))


def penalized_sizes(
    family: Family, predictors: LinearPredictors, source: Source, fitted: Shrinkage
) -> pd.Series:
    """Return, for each penalized coefficient, what multiplies it before the penalty is taken."""
    with np.errstate(all="ignore"):
        s = Net.of(family, predictors, source, fitted, fitted.smoothing).s
    scale = np.concatenate([predictors.designs[role.formula].scale for role in predictors.roles])
    return pd.Series(s / scale, predictors.names)[s > 0]


def path_table(
    predictors: LinearPredictors, alphas: Floats, minima: Iterable[Floats]
) -> pd.DataFrame:
    coefficients = np.full((len(alphas), len(predictors.shown)), np.nan)
    for row, b in zip(coefficients, minima, strict=False):
        row[:] = predictors.to_original(b)[predictors.shown]
    return pd.DataFrame(coefficients, pd.Index(alphas, name="alpha"), predictors.shown_names)


@dataclass(frozen=True, eq=False)
class Net:
    """The penalty alpha W (l1_ratio |s b|_1 + (1 - l1_ratio) |s b|^2 / 2), W the total weight."""

    predictors: LinearPredictors
    asked: ElasticNet | Shrinkage
    loss: Loss  # without the columns that only repeat an intercept, which stay at zero
    start: Floats  # the coefficients with none of the penalized terms
    s: Floats  # 0 for a free coefficient
    total_weight: float
    aliased: NullSpace | None  # among the absorbed factors and other free terms,
    estimable: Mask  # and the columns that this leaves
    smoothing: Floats | None = None  # the strengths of any smooths, which alpha does not change
    squares: Squares | None = (
        None  # of all the columns about `start`, which then stand for the rows
    )

    @classmethod
    def of(
        cls,
        family: Family,
        predictors: LinearPredictors,
        source: Source,
        asked: ElasticNet | Shrinkage,
        smoothing: Floats | None,
    ) -> Net:
        known = family.constant is None or not np.isnan(family.constant.value)
        free = predictors.without(named_terms(predictors, asked))
        has_free_terms = leaves_free_terms(predictors, asked)
        held = family.with_fixed_constant() if known else family
        penalty = NO_PENALTY if smoothing is None else Smoothed(smoothing)
        fitted, null = maximise(held, predictors, source, free, penalty)
        problem = Problem(source, family if known else fitted, predictors.regressors())
        start = null.coefficients
        estimable = ~free
        estimable[null.estimable if has_free_terms else free] = True
        # With slopes the intercepts may yet be finite, but the effects of free terms cannot be.
        if null.rows_at_edge or (null.separation and not has_free_terms):
            basis = Reparametrization.plain(predictors.regressors(free & estimable))
            start = basis.coefficients(starting_points(problem.loss(basis))[1][0])
        loss = problem.loss(_plain(predictors), null.unit)
        if constraints := loss.basis.constraints:
            start = loss.basis.coefficients(
                constraints.nearest(loss.basis.coordinates(start)).point
            )
        aliased = null.aliased if has_free_terms else None
        net = cls._scaled(predictors, asked, loss, start, aliased, estimable)
        return replace(net, smoothing=smoothing)

    @classmethod
    def _scaled(
        cls,
        predictors: LinearPredictors,
        asked: ElasticNet | Shrinkage,
        loss: Loss,
        start: Floats,
        aliased: NullSpace | None,
        estimable: Mask,
        squares: Squares | None = None,
    ) -> Net:
        designs = [predictors.designs[role.formula] for role in predictors.roles]
        if squares is None and _is_quadratic(loss):
            squares = Squares.of(loss, start)
        total, sums, of_squares = _moments(loss, squares)
        mean, square = sums / total, of_squares / total
        spread = np.sqrt(np.maximum(square - mean**2, 0))
        flat, penalized = spread <= 1e-7 * np.sqrt(square), penalized_columns(predictors, asked)
        s = spread * ~flat if asked.standardize else np.concatenate([d.scale for d in designs])
        has_intercept = np.concatenate([np.full(len(d.names), d.intercept) for d in designs])
        constant = flat & penalized & (has_intercept | (square == 0))
        constant &= start == 0  # unless a bound rules zero out
        loss = loss.in_basis(_plain(predictors, estimable & ~constant))
        given = predictors, asked, loss, start, s * penalized * ~constant, total, aliased, estimable
        return cls(*given, squares=squares)

    @property
    def with_all_columns(self) -> Loss:
        return self.loss.in_basis(_plain(self.predictors))

    def on(self, source: Source, squares: Squares | None = None) -> Net:
        """Return the same net, standardized on other rows, or on those that have these sums."""
        loss = replace(self.with_all_columns, source=source)
        given = self.predictors, self.asked, loss, self.start, self.aliased, self.estimable
        return replace(self._scaled(*given, squares), smoothing=self.smoothing)

    def strengths(self, alpha: float) -> tuple[Floats, Floats]:
        """Return what multiplies each |b|, and each b^2 / 2."""
        weight, l1_ratio = alpha * self.total_weight * self.s, self.asked.l1_ratio
        return weight * l1_ratio, weight * self.s * (1 - l1_ratio)

    def penalty(self, alpha: float) -> LassoAndRidge:
        """Return the net together with the penalty of any smooths, which is a ridge."""
        lasso, ridge = self.strengths(alpha)
        return LassoAndRidge(lasso, ridge if self.smoothing is None else ridge + self.smoothing)

    def beside_smooths(self, net: Penalty) -> Penalty:
        """Return a net as a solution records it, apart from the penalty of any smooths."""
        return net if self.smoothing is None else Smoothed(self.smoothing, net)

    @cached_property
    def alphas(self) -> Floats:
        """The strengths, from one that leaves next to nothing to one that removes as little."""
        loss, s = self.loss, self.s[self.loss.basis.columns]
        point, l1 = loss.at(loss.basis.coordinates(self.start)), np.float64(self.asked.l1_ratio)
        if self.squares:
            diagonal = self.squares.gram.diagonal()[loss.basis.columns]
        else:
            diagonal = LassoAndRidge(*self.strengths(1)).added_to(loss).hessian(point).diagonal
        slope = (np.abs(point.score[s > 0]) / s[s > 0]).max(initial=0) / self.total_weight
        curvature = diagonal[s > 0] / s[s > 0] ** 2 / self.total_weight
        zeroing = slope / l1 if l1 else np.inf
        top = min(zeroing, 1e3 * curvature.max(initial=0) / (1 - l1))
        bottom = min(zeroing, curvature[curvature > 0].min(initial=np.inf) / (1 - l1))
        if not 0 < top < np.inf:  # no penalty changes anything
            return np.ones(1)
        return np.geomspace(top, bottom * (1e-2 if is_wide(loss) else 1e-4), STEPS)

    def path(self, alphas: Iterable[float], b: Floats, tolerance: float = PATH) -> Iterator[Floats]:
        """Yield the coefficients at each strength in turn, starting from `b`."""
        basis = self.loss.basis
        if self.squares:
            return iter(self._least_squares_path(self.squares, np.fromiter(alphas, float)))
        penalties = map(self.penalty, alphas)
        minima = elastic_net.path(self.loss, penalties, basis.coordinates(b), tolerance)
        return map(basis.coefficients, minima)

    def _least_squares_path(self, squares: Squares, alphas: Floats) -> Floats:
        basis = self.loss.basis
        smoothing = 0 * self.s if self.smoothing is None else self.smoothing
        centre, *strengths = (x[basis.columns] for x in (self.start, *self.strengths(1), smoothing))
        minima = squares.of_columns(basis.columns).path(centre, alphas, *strengths)
        return basis.coefficients(minima.T).T

    def approached(self, alphas: Floats) -> Iterator[Floats]:
        """Yield the coefficients at these strengths, by way of stronger ones, which are easier.

        With a sub-model they are not: it may run to a limit there, from which no slope leads back.
        """
        has_submodel = len(self.predictors.roles) > 1 and not self.loss.family.classes
        direct = has_submodel or (self.squares and self.asked.l1_ratio == 1)
        above = [] if direct else self.alphas[::8][self.alphas[::8] > 1.01 * alphas[0]]
        if self.squares:
            return islice(self.path([*above, *alphas], self.start), len(above), None)
        return self.path(alphas, [self.start, *self.path(above, self.start, 1e-4)][-1])

    def solve(self, alpha: float, family: Family) -> tuple[Family, Solution, float]:
        """Return the family as fitted, the minimum, and its effective number of coefficients."""
        loss, whole, (lasso, ridge) = self.loss, self.penalty(alpha), self.strengths(alpha)
        quadratic = not (lasso.any() or (is_wide(loss) and len(loss.basis) > _WIDE_COLUMNS))
        quadratic &= self.asked.l1_ratio == 0
        penalty: Penalty = Ridge.of(whole.ridge) if quadratic else whole
        b = next(self.approached(np.array([alpha])), self.start)
        near = Solution(b, Unavailable.of(len(b), ""), 0, 0, loss.basis.columns, unit=loss.unit)
        problem = Problem(loss.source, family, loss.basis.x, penalty)
        try:
            family, solution = outer.fit(problem, replace(near, basis=loss.basis))
        except NoMaximum:
            raise ConvergenceError(
                f"The penalized {family.name} likelihood has no maximum within reach at alpha "
                f"= {alpha:g}. Raise alpha, or use a simpler family with its default link."
            ) from None
        has_free_terms = leaves_free_terms(self.predictors, self.asked)
        if solution.separation and family.exact_limits and not has_free_terms:
            name = self.predictors.names[solution.separation.free.directions.nonzero()[0][0]]
            raise ConvergenceError(
                f"{shown(name)} has no finite estimate, and it takes no penalty. Check that the "
                "response varies."
            )
        if (covariance := solution.covariance).available:
            df = covariance.effective_df(whole.ridge)
        else:
            df = whole.effective_df(*replace(problem, family=family).at(solution), solution.active)
        if has_free_terms and solution.basis:  # separated levels count, as with no penalty
            df += len(loss.basis) - len(solution.basis)
        estimable = self.predictors.regressors(self.estimable).used
        penalty = self.beside_smooths(Ridge.of(ridge) if quadratic else LassoAndRidge(lasso, ridge))
        return (
            family,
            replace(solution, estimable=estimable, aliased=self.aliased, penalty=penalty),
            df,
        )

    def validated(self, folds: validation.CrossValidation, rule: str) -> tuple[float, pd.DataFrame]:
        """Return the strength that cross-validation chooses, and its table."""
        nonzero = [np.count_nonzero(b[self.s > 0]) for b in self.approached(self.alphas)]
        alphas = self.alphas[: len(nonzero)]

        def losses(fitted: Source, test: Loss) -> Iterator[float]:
            minima = self.on(fitted).path(alphas, self.start)
            return (test.at(test.basis.coordinates(b)).loss for b in minima)

        whole = self.with_all_columns
        if self.squares and len(folds.folds) * self.squares.gram.size <= _FOLD_VALUES:
            held = [Squares.of(loss, self.start) for loss in folds.held_out(whole)]
            table = []
            for test, fitted in zip(held, validation.sums_of_others(held), strict=True):
                minima = np.array([*self.on(whole.source, fitted).path(alphas, self.start)])
                table.append(test.losses(minima - self.start))
            cv = validation.averaged(table, [test.weight for test in held], alphas)
        else:
            cv = folds.deviances(whole, losses, alphas)
        return validation.choice(cv, rule), cv.assign(nonzero=nonzero[: len(cv)])


def _plain(predictors: LinearPredictors, kept: Mask | None = None) -> Reparametrization:
    return Reparametrization.plain(predictors.regressors(kept))


def _is_quadratic(loss: Loss) -> bool:
    """Tell whether a dense Gram matrix can stand for the rows, with nothing to keep to."""
    x = loss.basis.x
    return loss.family.least_squares and not (x.absorbed or x.constraints or is_wide(loss))


def _moments(loss: Loss, squares: Squares | None) -> tuple[float, Floats, Floats]:
    """Return the total weight, and the weighted sum of each column and of its square."""
    if squares:
        return squares.weight, squares.sums, squares.gram.diagonal()
    basis, count = loss.basis, len(loss.basis.x.parts)

    def terms(block: Block, _: Floats) -> RowTerms:
        weights = np.tile(block.weighted(np.ones(len(block))), (count, 1))
        return RowTerms(weights[0].sum(), weights, weights)

    total, sums, gram = loss.matrix.sums(loss.source, None, terms)
    assert gram is not None
    return float(total), basis.coefficients(sums), basis.coefficients(gram.diagonal())
