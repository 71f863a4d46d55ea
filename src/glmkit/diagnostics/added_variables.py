"""Score tests for columns that a model might lack."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from glmkit.arrays import Floats, runs, slices
from glmkit.diagnostics import binned
from glmkit.diagnostics.bootstrap import MANY, information
from glmkit.diagnostics.fitted_rows import matrix
from glmkit.diagnostics.moment_functions import MomentFunction, MomentFunctions
from glmkit.diagnostics.runner import CheckContext, CheckCoroutine
from glmkit.diagnostics.score_statistic import ScoreStatistic
from glmkit.diagnostics.variables import Variable
from glmkit.execution.base import add
from glmkit.threads import in_order

_RUN_VALUES = 1 << 19


@dataclass(frozen=True, eq=False)
class AddedVariable:
    """Some functions of each of some variables, each variable in a predictor of its own."""

    xs: Sequence[Variable]
    predictors: Sequence[int | None]  # None for the direction that changes the spread alone
    basis: Callable[[Variable, Floats], Floats]  # (functions, values)

    def columns(self, count: int, scale_direction: Floats | None, rows: slice) -> Floats:
        """(predictors, columns, rows)."""
        bases = [self.basis(x, x.values[rows]) for x in self.xs]
        out = np.zeros((count, len(bases), *bases[0].shape))
        for j, k in enumerate(self.predictors):
            if k is not None:
                out[k, j] = bases[j]
            elif scale_direction is not None:
                out[:, j] = scale_direction[:, None, rows] * bases[j]
        return out.reshape(count, -1, out.shape[-1])

    def stepped(self) -> binned.Steps:
        tables = [self.basis(x, x.bins.middles) for x in self.xs]
        return [*map(binned.Step, (x.bins for x in self.xs), self.predictors, tables)]


def against_predictors(
    context: CheckContext, probes: Sequence[AddedVariable]
) -> CheckCoroutine[list[ScoreStatistic | None]]:
    """The score test for adding each probe to the model; None for one that it already holds."""
    signals, study = context.signals, context.study
    if context.parts is not None and probes:
        return (yield from binned.against_predictors(study, [p.stepped() for p in probes]))
    scale_direction = study.fitted.family.scale_direction(study.fitted.eta)
    return _added(
        *signals.slopes,
        study.count,
        lambda run: matrix(study.raw, run),
        study.roots(),
        probes,
        scale_direction,
    )


def against_constant(
    context: CheckContext,
    of: Callable[[MomentFunctions], MomentFunction],
    probes: Sequence[AddedVariable],
) -> CheckCoroutine[list[ScoreStatistic | None]]:
    """The test of whether a signal follows each probe, whatever its overall level."""
    signal, study = of(context.signals), context.study
    if context.parts is not None and probes:
        level = None if signal.variance is not None else study.average(signal.values[0])
        return (yield from binned.against_constant(of, level, [p.stepped() for p in probes]))
    values, variance = (
        signal.pooled(study) if signal.variance is None else (signal.values, signal.variance)
    )
    variance, count = np.broadcast_to(variance, (1, 1, *values.shape)), study.count
    root = np.full((1, 1), (variance[0, 0, 0] @ count) ** -0.5)
    return _added(
        values[None], variance, count, lambda run: np.ones((len(count[run]), 1)), [root], probes
    )


def _added(
    s: Floats,
    w: Floats,
    count: Floats,
    design: Callable[[slice], Floats],
    roots: list[Floats],
    probes: Sequence[AddedVariable],
    scale_direction: Floats | None = None,
) -> list[ScoreStatistic | None]:
    """Two passes: regress the probes on the design, then sum the scores along what is left."""
    if not probes:
        return []
    k, samples, n = s.shape
    parts = slices(probe.columns(k, scale_direction, slice(1)).shape[1] for probe in probes)
    if samples < MANY:  # these serve only for their sums, which the regression leaves alone
        w = w[:, :, :1]
    # Long enough, however many the probes, that the loop over them costs little beside the sums.
    batches = runs(n, max(max(_RUN_VALUES // parts[-1].stop, 1024) // (k * w.shape[2]), 64))

    def columns(run: slice) -> Floats:
        return np.concatenate([probe.columns(k, scale_direction, run) for probe in probes], axis=1)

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
    def sums(run: slice) -> tuple[Floats, ...]:
        left = (columns(run)[:, None] - _times(fits, design(run).T)) * scale[:, None]
        f, out = count[run], []
        terms = np.einsum("kbqn,kbn->bqn", left, s[..., run])
        weighted = np.einsum("jkbn,kbqn->jbqn", w[..., run] * f, left)
        for part in parts:
            t, modelled = terms[:, part], (weighted[:, :, part] @ left[:, :, part].mT).sum(axis=0)
            out += [t @ f, modelled, (t * f) @ t.mT]
        return tuple(out)

    found = reduce(add, in_order(sums, batches))
    return [
        ScoreStatistic.unspanned(a, b, c)
        for a, b, c in zip(found[::3], found[1::3], found[2::3], strict=True)
    ]


def _times(rows: Floats, matrix: Floats) -> Floats:
    """Along the last axis, by a matrix that may be sparse."""
    return (rows.reshape(-1, rows.shape[-1]) @ matrix).reshape(*rows.shape[:-1], -1)
