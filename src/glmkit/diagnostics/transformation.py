"""The score test for a power of the response, in a least-squares fit to few rows.

A wrong scale bends the mean, widens the spread and skews the errors at once. On few rows none of
the three may show by itself, and Box and Cox's score adds them up.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from glmkit.diagnostics.bootstrap import MANY
from glmkit.diagnostics.fitted_rows import FittedRows, matrix
from glmkit.diagnostics.runner import CheckContext
from glmkit.diagnostics.score_statistic import Finding, ScoreStatistic, Test
from glmkit.families.base import Fault


@dataclass(frozen=True, eq=False)
class _PowerScore(ScoreStatistic):
    farthest: float = 0.0  # the term of the data's largest residual

    @cached_property
    def robust(self) -> float:
        """The normal score without that row, since one slip is no reason to change the scale."""
        rest = self.side * (self.total[0, 0] - self.farthest) / np.sqrt(self.modelled[0, 0, 0])
        return float(min(rest, self.z[0]))


def applies(context: CheckContext) -> bool:
    estimate = context.cases.estimate
    estimated = estimate.spec.left and estimate.spec.left.free
    return estimate.family.least_squares and context.moments.count >= MANY and not estimated


def transform(context: CheckContext) -> list[Test]:
    """Test d = 0 in y + d y^2, which is any power near 1 and needs no positive y."""
    moments, cases = context.moments, context.cases
    samples, w = moments.samples, cases.fitted.weight
    y, mu, phi = map(moments.by_sample, (samples.y, samples.eta[0], samples.phi))
    centre = mu.mean(axis=1, keepdims=True)
    y, mu = (y - centre) / np.sqrt(phi), (mu - centre) / np.sqrt(phi)
    terms = w * (y - mu) * y**2 - 2 * y
    total, farthest = terms.sum(axis=1), terms[0, np.argmax(w * (y[0] - mu[0]) ** 2)]
    x = (matrix(cases.raw, slice(None)) @ cases.roots()[0]) / np.sqrt(phi[0, 0])
    squares = mu**2
    bend = np.maximum(squares**2 @ w - ((squares * w @ x) ** 2).sum(axis=1), 0)
    variance = (bend + 8 * squares.sum(axis=1) + 6 * (1 / w).sum())[:, None, None]
    sides: dict[Fault, tuple[int, float]] = {"right": (1, 0.85), "left": (-1, 0.15)}
    return [
        Test(
            share,
            _PowerScore(total[:, None], variance, variance, side, farthest=farthest),
            partial(_explain, cases, fault),
        )
        for fault, (side, share) in sides.items()
    ]


def _explain(cases: FittedRows, fault: Fault, fired: bool) -> Finding:
    if not fired:
        return Finding("no power of the response fits clearly better", False, "")
    power = "lower" if fault == "right" else "higher"
    effect = (
        f"the residuals' curve, spread and skew together point to a {power} power of the response"
    )
    return Finding(effect, True, cases.remedy(fault), fault=fault)
