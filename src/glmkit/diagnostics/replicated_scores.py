"""Score tests for added columns on small data, in the data and in many replicates at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from glmkit.arrays import Floats, slices
from glmkit.diagnostics.score_statistic import ScoreStatistic, whitening

_RIDGE = 1e-10  # beside the data's information, which is 1


@dataclass(frozen=True, eq=False)
class ReplicatedScore(ScoreStatistic):
    """A score statistic that replicates calibrate. Only the data have an `observed` variance."""

    bound: float | None = None  # on the chi-square, where least squares estimate the variance

    @cached_property
    def z(self) -> Floats:
        """The normal scores, by the model's variance alone. The observed one hides gross faults."""
        chi_square = self._chi_square(self.modelled)
        if self.bound:  # the likelihood ratio, which has no bound
            chi_square = -self.bound * np.log1p(-np.minimum(chi_square / self.bound, 1 - 1e-9))
        return self._normal(chi_square)


def statistics(
    s: Floats,
    w: Floats,
    x: Floats,
    added: Sequence[Floats],
    prior_root: Floats | None = None,
    bound: float | None = None,
) -> list[ScoreStatistic | None]:
    """Return the statistic for each set of added columns, or None if the design spans it.

    The scores s are (K, samples, rows) and w is their covariance. The design x and each set are
    (K, columns, rows). One sample of w may serve for all.
    `prior_root` is that of any smooths' penalty on the design's coefficients.
    """
    information, score = gram(x, w, x) + _RIDGE * np.eye(x.shape[1]), (s @ x.mT).sum(axis=0)
    if prior_root is not None:  # whose own score cancels the rows' in the penalized directions
        information += prior_root.T @ prior_root
        penalized = np.linalg.qr(prior_root.T).Q
        score -= score @ penalized @ penalized.T
    crosses = [gram(a, w, x) for a in added]
    fits = np.linalg.solve(information, np.concatenate(crosses, axis=1).mT)
    found: list[ScoreStatistic | None] = []
    for a, cross, part in zip(added, crosses, slices(a.shape[1] for a in added), strict=True):
        fit, square = fits[..., part], gram(a, w, a)
        total = (s @ a.mT).sum(axis=0) - (score[:, None] @ fit)[:, 0]
        scale = 1 / np.sqrt(np.abs(square[0].diagonal()) + 1e-300)
        modelled = square - cross @ fit
        if (t := whitening(modelled[0] * np.outer(scale, scale))) is None:
            found.append(None)
            continue
        t = scale[:, None] * t
        total, left = total @ t, t.T @ (a - fit[0].T @ x)
        observed = _sandwich(s[:, 0], w[:, :, 0], left, total[0])
        found.append(
            ReplicatedScore(total, t.T @ modelled @ t, observed[None], axes=t, bound=bound)
        )
    return found


def gram(a: Floats, w: Floats, b: Floats) -> Floats:
    """Return A'WB in each sample, from w (K, K, samples, rows) and columns (K, columns, rows)."""
    out = np.zeros((w.shape[2], a.shape[1], b.shape[1]))
    for j, k in product(range(len(w)), repeat=2):
        if (used := a[j].any(axis=1)).any() and b[k].any():
            products = (a[j, used, None] * b[k]).reshape(-1, w.shape[-1])
            out[:, used] += (w[j, k] @ products.T).reshape(len(out), used.sum(), b.shape[1])
    return out


def _sandwich(s: Floats, w: Floats, left: Floats, step: Floats) -> Floats:
    """Return the variance of the sums from the scores that remain after adding whitened columns.

    Those before would count the fault itself as noise. What the columns take out of a row by its
    leverage is put back at the pooled variance, as is what a prior adds.
    """
    weighted = np.einsum("jkn,kqn->jqn", w, left)
    terms = np.einsum("kqn,kn->qn", left, s - step @ weighted)
    leverage = np.einsum("kqn,kqn->n", left, weighted)
    remaining = ((s - step @ weighted) ** 2).sum(axis=0)
    size = np.abs(np.einsum("kkn->n", w))
    pooled = remaining.sum() / max(size @ np.maximum(1 - leverage, 1e-9), 1e-300)
    restored = ((weighted * (leverage - 1)) @ left.mT).sum(axis=0) + np.eye(len(step))
    return terms @ terms.T + pooled * restored
