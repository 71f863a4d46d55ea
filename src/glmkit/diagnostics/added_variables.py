"""Score tests for columns that a model might lack."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from glmkit.arrays import Floats, runs, slices
from glmkit.diagnostics import binned, survey_variables
from glmkit.diagnostics.bootstrap import MANY, information
from glmkit.diagnostics.fitted_rows import matrix
from glmkit.diagnostics.moment_functions import MomentFunction, MomentFunctions
from glmkit.diagnostics.runner import CheckContext, CheckCoroutine
from glmkit.diagnostics.score_statistic import Finding, ScoreStatistic, Test
from glmkit.diagnostics.variables import Variable
from glmkit.execution.base import Sums, add
from glmkit.threads import in_order

_RUN_VALUES = 1 << 19


@dataclass(frozen=True, eq=False)
class AddedVariable:
    """Columns to test: a basis of each of some variables, each in one linear predictor."""

    xs: Sequence[Variable]
    predictors: Sequence[int | None]  # None for the direction that changes the spread alone
    basis: Callable[[Variable, Floats], Floats]  # (functions, values)
    share: float  # of its check's chance of a false alarm

    def columns(self, count: int, scale_direction: Floats | None, rows: slice) -> Floats:
        """Return the columns, with shape (predictors, columns, rows)."""
        bases = [self.basis(x, x.values[rows]) for x in self.xs]
        direction = None if scale_direction is None else scale_direction[:, rows]
        return self.placed(bases, count, direction)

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


def as_tests(
    candidates: Sequence[AddedVariable],
    found: Sequence[ScoreStatistic | None],
    explain: Callable[[AddedVariable, ScoreStatistic, bool], Finding],
) -> list[Test]:
    """Return a test for each added variable that the model does not already span."""
    pairs = zip(candidates, found, strict=True)
    return [Test(a.share, score, partial(explain, a, score)) for a, score in pairs if score]


def against_predictors(
    context: CheckContext, candidates: Sequence[AddedVariable]
) -> CheckCoroutine[list[ScoreStatistic | None]]:
    """Return the score statistic for each added variable, or None if the model spans it."""
    cases = context.cases
    if cases.estimate.survey and candidates:
        return (yield from survey_variables.against_predictors(cases, candidates))
    if context.parts is not None and candidates:
        return (yield from binned.against_predictors(cases, [p.stepped() for p in candidates]))
    scale_direction = cases.fitted.family.scale_direction(cases.fitted.eta)
    score, w = context.moments.derivatives
    design = partial(matrix, cases.raw)
    return _added(score, w, cases.count, design, cases.roots(), candidates, scale_direction)


def against_constant(
    context: CheckContext,
    of: Callable[[MomentFunctions], MomentFunction],
    candidates: Sequence[AddedVariable],
) -> CheckCoroutine[list[ScoreStatistic | None]]:
    """Return the statistics for a moment function's trend along each added variable."""
    moment, cases = of(context.moments), context.cases
    if cases.estimate.survey and candidates:
        return (yield from survey_variables.against_constant(of, candidates))
    if context.parts is not None and candidates:
        level = None if moment.variance is not None else cases.average(moment.values[0])
        return (yield from binned.against_constant(of, level, [p.stepped() for p in candidates]))
    values, variance = moment.values, moment.variance
    if variance is None:
        values, variance = moment.pooled(cases)
    variance, count = np.broadcast_to(variance, (1, 1, *values.shape)), cases.count
    root = np.full((1, 1), (variance[0, 0, 0] @ count) ** -0.5)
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
) -> list[ScoreStatistic | None]:
    """Return score statistics by two passes: regress on the design, then score the residuals."""
    if not candidates:
        return []
    k, samples, n = s.shape
    parts = slices(
        candidate.columns(k, scale_direction, slice(1)).shape[1] for candidate in candidates
    )
    if samples < MANY:  # these serve only for their sums, which the regression leaves alone
        w = w[:, :, :1]
    # Long enough, however many the variables, that the loop over them costs little beside the sums.
    batches = runs(n, max(max(_RUN_VALUES // parts[-1].stop, 1024) // (k * w.shape[2]), 64))

    def columns(run: slice) -> Floats:
        return np.concatenate(
            [candidate.columns(k, scale_direction, run) for candidate in candidates], axis=1
        )

    @np.errstate(all="ignore")
    def cross(run: slice) -> tuple[Floats, ...]:
        a, raw = columns(run), design(run)
        weighted = np.einsum("jkbn,kqn->jbqn", w[..., run] * count[run], a)
        sizes = np.abs(np.einsum("kqn,kqn->q", weighted[:, 0], a))
        return _times(weighted, raw), sizes

    crosses, sizes = reduce(add, in_order(cross, batches))
    along = np.sum([c @ root for c, root in zip(crosses, roots, strict=True)], axis=0)
    if w.shape[2] > 1:  # each replicate has its own information, where the data's is 1
        x = np.array([design(slice(None)) @ root for root in roots])
        along = along @ np.linalg.pinv(information(w * count, x), rtol=1e-10, hermitian=True)
    fits, scale = np.array([along @ root.T for root in roots]), 1 / np.sqrt(sizes + 1e-300)

    @np.errstate(all="ignore")
    def sums(run: slice) -> Sums:
        left = (columns(run)[:, None] - _times(fits, design(run).T)) * scale[:, None]
        f, out = count[run], []
        terms = np.einsum("kbqn,kbn->bqn", left, s[..., run])
        weighted = np.einsum("jkbn,kbqn->jbqn", w[..., run] * f, left)
        for part in parts:
            t, modelled = terms[:, part], (weighted[:, :, part] @ left[:, :, part].mT).sum(axis=0)
            out.append((t @ f, modelled, (t * f) @ t.mT))
        return tuple(out)

    return [ScoreStatistic.unspanned(*each) for each in reduce(add, in_order(sums, batches))]


def _times(rows: Floats, matrix: Floats) -> Floats:
    """Multiply along the last axis by a matrix that may be sparse."""
    return (rows.reshape(-1, rows.shape[-1]) @ matrix).reshape(*rows.shape[:-1], -1)
