"""A quick guess at what a term would gain, from the scores summed within bins of its variables.

It only sets the order in which terms are fitted and tried.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.design.expression import Expression
from glmkit.diagnostics.fitted import Fitted
from glmkit.model.mixed import given_effects
from glmkit.remedies.trial import Trial

_CURVE_BINS, _SURFACE_BINS = (3, 6, 12, 40, 160), (2, 3, 6, 10)


@dataclass(frozen=True, eq=False)
class Input:
    """A variable of the model, on the rows of the sample."""

    variable: Expression
    ranks: Integers  # of each row's value among the distinct ones
    is_factor: bool
    log: str | None = None  # the function that takes its log, if it has one
    skewed: bool = False  # to the right

    @cached_property
    def distinct(self) -> int:
        return int(self.ranks.max()) + 1

    @property
    def bends(self) -> bool:
        """Whether it could have a curve."""
        return not self.is_factor and self.distinct > 2

    def varies_within(self, factor: Input) -> bool:
        return len(np.unique(factor.ranks * self.distinct + self.ranks)) > factor.distinct

    def bins(self, count: int) -> Integers:
        """Return each row's level, or its bin among about so many of like size."""
        if self.is_factor or self.distinct <= count:
            return self.ranks
        sizes = np.bincount(self.ranks)
        middles = (sizes.cumsum() - sizes / 2) / len(self.ranks)
        return np.unique((middles * count).astype(np.intp), return_inverse=True)[1][self.ranks]


@dataclass(frozen=True, eq=False)
class Scores:
    """Each row's scores in some predictors, (predictors, rows), and their variances."""

    u: Floats
    w: Floats

    @classmethod
    def of(cls, trial: Trial, formula: str) -> Scores:
        """Return those of a formula. A dispersion that has none is scored by squared residuals."""
        estimate, rows = given_effects(trial.estimate, trial.model_frame)
        fitted, count = Fitted.of(estimate, rows.parts.only), rows.parts.only.rows.frequencies
        u, information = map(np.nan_to_num, fitted.derivatives())
        w = np.abs(np.einsum("kkn->kn", information))
        which = [role.formula == formula for role in estimate.predictors.roles]
        if any(which):
            u, w = u[which], w[which]
        else:
            squares = u[:1] ** 2 / (w[:1] + 1e-300)
            u, w = squares - np.average(squares[0], weights=count), np.ones(squares.shape)
        scale = (u**2 @ count / (w @ count + 1e-300))[:, None]
        return cls(u * count, w * scale * count)

    def of_curve(self, x: Input) -> float:
        """Return about what the best function of one variable would take off AIC."""
        return max(
            self._gain([x.bins(count)]) for count in _CURVE_BINS[: 1 if x.is_factor else None]
        )

    def of_interaction(self, inputs: Sequence[Input]) -> float:
        """Return the same for several variables, beyond what their subsets would take off."""
        counts = _SURFACE_BINS[: 1 if all(x.is_factor for x in inputs) else None]
        return max(self._gain([x.bins(count) for x in inputs]) for count in counts)

    def _gain(self, bins: list[Integers]) -> float:
        gain = 0.0
        for size in range(1, len(bins) + 1):
            for some in combinations(bins, size):
                gain += (-1) ** (len(bins) - size) * self._in_cells(some)
        return gain

    def _in_cells(self, bins: Sequence[Integers]) -> float:
        """Return the score statistic for a mean in each cell, less twice its degrees of freedom."""
        cells = bins[0]
        for more in bins[1:]:
            cells = cells * (int(more.max()) + 1) + more
            if cells.max() > len(cells):
                cells = np.unique(cells, return_inverse=True)[1]
        gain = 0.0
        for u, w in zip(self.u, self.w, strict=True):
            totals, variances = np.bincount(cells, u), np.bincount(cells, w)
            seen = variances > 0
            gain += float(totals[seen] ** 2 @ (1 / variances[seen])) - 2 * (seen.sum() - 1)
        return gain
