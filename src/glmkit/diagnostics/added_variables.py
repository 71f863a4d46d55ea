"""Score tests for columns that a model might lack."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from glmkit.arrays import Floats, runs, slices
from glmkit.diagnostics import binned, replicated_scores, survey_variables
from glmkit.diagnostics.bootstrap import MANY, estimates_variance, has_phi
from glmkit.diagnostics.fitted_rows import matrix
from glmkit.diagnostics.moment_functions import MomentFunction, MomentFunctions
from glmkit.diagnostics.runner import CheckContext, CheckCoroutine
from glmkit.diagnostics.score_statistic import Finding, ScoreStatistic, Test
from glmkit.diagnostics.variables import Binning, Variable
from glmkit.execution.base import Sums, add
from glmkit.threads import in_order

_RUN_VALUES = 1 << 19
_MOST_DF = 0.75  # of the residual degrees of freedom, in one test


@dataclass(frozen=True, eq=False)
class AddedVariable:
    """Columns to test: a basis of each of some variables, each in one linear predictor."""

    xs: Sequence[Variable]
    predictors: Sequence[int | None]  # None for the direction that changes the spread alone
    basis: Callable[[Variable, Floats], Floats]  # (functions, values)
    share: float  # of its check's chance of a false alarm

    def columns(self, count: int, scale_direction: Floats | None, rows: slice) -> Floats:
        """Return the columns, with shape (predictors, columns, rows)."""
        bases = self.bases([x.values[rows] for x in self.xs])
        direction = None if scale_direction is None else scale_direction[:, rows]
        return self.placed(bases, count, direction)

    def bases(self, values: Sequence[Floats]) -> list[Floats]:
        """Return the columns in each of the predictors, given the variables' values."""
        return [*map(self.basis, self.xs, values)]

    def placed(self, bases: list[Floats], count: int, scale_direction: Floats | None) -> Floats:
        """Return `columns` from each variable's basis."""
        out = np.zeros((count, len(bases), *bases[0].shape))
        for j, k in enumerate(self.predictors):
            if k is not None:
                out[k, j] = bases[j]
            elif scale_direction is not None:
                out[:, j] = scale_direction[:, None] * bases[j]
        return out.reshape(count, -1, out.shape[-1])

    def stepped(self) -> binned.StepFunctions:
        tables = [self.basis(x, x.bins.middles) for x in self.xs]
        return [*map(binned.StepFunction, (x.bins for x in self.xs), self.predictors, tables)]


@dataclass(frozen=True, eq=False)
class Product(AddedVariable):
    """All products of the variables' bases, in each of the predictors."""

    bins: Sequence[int]  # of each variable, on many rows

    def bases(self, values: Sequence[Floats]) -> list[Floats]:
        each = super().bases(values)
        products = reduce(lambda a, b: (a[:, None] * b).reshape(len(a) * len(b), -1), each)
        return [products] * len(self.predictors)

    def stepped(self) -> binned.StepFunctions:
        each = [*map(Variable.coarse, self.xs, self.bins)]
        table, *others = super().bases([bins.middles for bins in each])
        for other in others:
            table = np.asarray(np.kron(table, other), float)
        return [binned.StepFunction(Binning.cells(each), k, table) for k in self.predictors]


def as_tests(
    candidates: Sequence[AddedVariable],
    found: Sequence[ScoreStatistic | None],
    explain: Callable[[AddedVariable, ScoreStatistic, bool], Finding],
) -> list[Test]:
    """Return a test for each added variable that the model does not already span."""
    pairs = zip(candidates, found, strict=True)
    return [Test(a.share, score, partial(explain, a, score)) for a, score in pairs if score]


def against_predictors(
    context: CheckContext, candidates: Sequence[AddedVariable], replicated: bool = True
) -> CheckCoroutine[list[ScoreStatistic | None]]:
    """Return the score statistic for each added variable, or None if the model spans it.

    A smooth's penalty counts as a prior, so that the bias it leaves is part of the variance.
    Unless `replicated`, small data too are left to normal theory.
    """
    cases = context.cases
    found = yield from _against_predictors(context, candidates, replicated)
    if cases.fitted.family.classes or not estimates_variance(cases.fitted):
        return found
    # Columns that could fit every row leave no variance to judge them by.
    return [x if x and x.total.shape[1] <= _MOST_DF * cases.df_resid else None for x in found]


def _against_predictors(
    context: CheckContext, candidates: Sequence[AddedVariable], replicated: bool
) -> CheckCoroutine[list[ScoreStatistic | None]]:
    cases = context.cases
    if not candidates:
        return []
    if context.designs:
        return (yield from survey_variables.against_predictors(cases, context.designs, candidates))
    if context.parts is not None:
        steps = [each.stepped() for each in candidates]
        return (yield from binned.against_predictors(context.moments, steps))
    direction = cases.fitted.family.scale_direction(cases.fitted.eta)
    (s, w), design = context.moments.derivatives, partial(matrix, cases.raw)
    if context.moments.count >= MANY and replicated:
        x = np.array([(design(slice(None)) @ root).T for root in cases.roots()])
        added = [a.columns(len(s), direction, slice(None)) for a in candidates]
        bound = cases.nobs if cases.fitted.family.least_squares else None
        return replicated_scores.statistics(s, w, x, added, cases.smoothing_root(), bound)
    if context.moments.count >= MANY:
        too_small = 1 - cases.rank / cases.nobs if has_phi(cases.fitted) else 1  # the dispersion
        s, w = s[:, :1] * np.sqrt(too_small), w[:, :, :1]
    return _added(s, w, cases.count, design, cases.roots(), candidates, direction, cases.smoothed)


def against_constant(
    context: CheckContext,
    of: Callable[[MomentFunctions], MomentFunction],
    candidates: Sequence[AddedVariable],
) -> CheckCoroutine[list[ScoreStatistic | None]]:
    """Return the statistics for a moment function's trend along each added variable."""
    moment, cases = of(context.moments), context.cases
    if not candidates:
        return []
    if cases.estimate.survey:
        return (yield from survey_variables.against_constant(of, candidates))
    if context.parts is not None:
        level = None if moment.variance is not None else cases.average(moment.values[0])
        return (yield from binned.against_constant(of, level, [p.stepped() for p in candidates]))
    values, variance = moment.values, moment.variance
    if variance is None:
        values, variance = moment.pooled(cases)
    variance, count = np.atleast_2d(variance)[None, None], cases.count
    root = np.full((1, 1), (variance[0, 0, 0] @ count) ** -0.5)
    if len(values) >= MANY:
        x, added = (
            root[None] * np.ones(len(count)),
            [a.columns(1, None, slice(None)) for a in candidates],
        )
        return replicated_scores.statistics(values[None], variance, x, added)
    return _added(
        values[None], variance, count, lambda run: np.ones((len(count[run]), 1)), [root], candidates
    )


def _added(
    s: Floats,
    w: Floats,
    count: Floats,
    design: Callable[[slice], Floats],
    roots: list[Floats],
    candidates: Sequence[AddedVariable],
    scale_direction: Floats | None = None,
    smoothed: bool = False,
) -> list[ScoreStatistic | None]:
    """Return score statistics by two passes: regress on the design, then score the residuals."""
    k, _, n = s.shape
    parts = slices(
        candidate.columns(k, scale_direction, slice(1)).shape[1] for candidate in candidates
    )
    # Long enough, however many the variables, that the loop over them costs little beside the sums.
    batches = runs(n, max(max(_RUN_VALUES // parts[-1].stop, 1024) // k, 64))

    def columns(run: slice) -> Floats:
        return np.concatenate(
            [candidate.columns(k, scale_direction, run) for candidate in candidates], axis=1
        )

    def weighted(a: Floats, run: slice) -> Floats:
        # Any replicates serve only for their sums, which the data's regression leaves alone.
        return np.einsum("jkn,kqn->jqn", w[:, :, 0, run] * count[run], a)

    @np.errstate(all="ignore")
    def cross(run: slice) -> tuple[Floats, ...]:
        wa = weighted(a := columns(run), run)
        return _times(wa, design(run)), np.abs(np.einsum("kqn,kqn->q", wa, a))

    crosses, sizes = reduce(add, in_order(cross, batches))
    along = np.sum([c @ root for c, root in zip(crosses, roots, strict=True)], axis=0)
    fits, scale = np.array([along @ root.T for root in roots]), 1 / np.sqrt(sizes + 1e-300)

    @np.errstate(all="ignore")
    def sums(run: slice) -> Sums:
        a, f, out = columns(run) * scale[:, None], count[run], []
        left = a - _times(fits, design(run).T) * scale[:, None]
        terms, wl = np.einsum("kqn,kn->qn", left, s[:, 0, run]), weighted(left, run)
        totals = ((s[..., run] * f) @ (a if smoothed else left).mT).sum(axis=0)
        for part in parts:
            modelled = (wl[:, part] @ left[:, part].mT).sum(axis=0)
            prior = (wl[:, part] @ a[:, part].mT).sum(axis=0) - modelled if smoothed else 0
            observed = (terms[part] * f) @ terms[part].T
            out.append((totals[:, part], (modelled + prior)[None], (observed + prior)[None]))
        return tuple(out)

    found = zip(reduce(add, in_order(sums, batches)), parts, strict=True)
    return [
        ScoreStatistic.unspanned(total, modelled, observed, scale[part])
        for (total, modelled, observed), part in found
    ]


def _times(rows: Floats, matrix: Floats) -> Floats:
    """Multiply along the last axis by a matrix that may be sparse."""
    return (rows.reshape(-1, rows.shape[-1]) @ matrix).reshape(*rows.shape[:-1], -1)
