"""Choose the strength of an elastic net by cross-validation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.design.columns import Columns
from glmkit.errors import ConvergenceError
from glmkit.execution.base import Partitioned
from glmkit.families.base import Family
from glmkit.model.folds import Folds, model_frame_of
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.penalty import ElasticNet
from glmkit.model.weights import SingleTrials
from glmkit.penalties.least_squares import Squares
from glmkit.solver.objective import Loss
from glmkit.sources.base import Source


@dataclass(frozen=True, eq=False)
class CrossValidation:
    folds: Folds
    parts: Partitioned[Part]  # the rows that the folds share out

    @classmethod
    def of(cls, family: Family, model_frame: ModelFrame, asked: ElasticNet) -> CrossValidation:
        # The trials of a quasibinomial row are correlated, so they stay in one fold.
        single = None if family.quasi else SingleTrials.of(family, model_frame)
        folds = Folds.of(
            family, model_frame, asked.folds, np.random.default_rng(asked.seed), single
        )
        parts = model_frame.parts.map(single) if single else model_frame.parts
        encoded = parts.map(lambda part: replace(part, data=Columns({}, part.index)))
        return cls(folds, encoded.cached())

    def held_out(self, loss: Loss) -> Iterator[Loss]:
        """Yield the same loss on the rows of each fold."""
        for k in range(len(self.folds)):
            rows = model_frame_of(self.folds.split(self.parts, k)[1])
            yield replace(loss, source=rows.source(len(loss.basis.x.parts)))

    def deviances(
        self, loss: Loss, along_path: Callable[[Source, Loss], Iterable[float]], alphas: Floats
    ) -> pd.DataFrame:
        """Return the held-out deviance of a unit of weight at each penalty that all folds reach.

        `along_path` fits some rows at each penalty in turn, and yields the loss of the others.
        """
        losses = []
        weights: list[float] = []
        for k, test in enumerate(self.held_out(loss)):
            fitted = model_frame_of(self.folds.split(self.parts, k)[0])
            weights += test.source.sum(lambda block: (block.weighted(np.ones(len(block))).sum(),))
            losses.append(np.array([*along_path(fitted.source(len(loss.basis.x.parts)), test)]))
        return averaged(losses, weights, alphas)


def sums_of_others(folds: Sequence[Squares]) -> Iterator[Squares]:
    """Yield the sum of all but each fold. A subtraction would leave rounding where 0 belongs."""
    later = [*accumulate(folds[:0:-1])]
    yield later.pop()
    for earlier in accumulate(folds[:-1]):
        yield earlier + later.pop() if later else earlier


def averaged(losses: Sequence[Floats], weights: Sequence[float], alphas: Floats) -> pd.DataFrame:
    """Return the mean deviance and its error, given each fold's weight and its path of losses."""
    if not (reached := min(map(len, losses))):
        raise ConvergenceError("Some fold has no fit. Use fewer folds, or give alpha.")
    table = np.array([2 * fold[:reached] / w for fold, w in zip(losses, weights, strict=True)])
    table = np.nan_to_num(table, nan=np.inf, posinf=np.inf)
    mean = np.average(table, axis=0, weights=weights)
    se = np.sqrt(np.average((table - mean) ** 2, axis=0, weights=weights) / (len(table) - 1))
    return pd.DataFrame({"deviance": mean, "se": se}, pd.Index(alphas[:reached], name="alpha"))


def choice(cv: pd.DataFrame, rule: str) -> float:
    best = cv.iloc[int(cv["deviance"].argmin())]
    bound = best["deviance"] + (np.nan_to_num(best["se"]) if rule == "1se" else 0)
    return float(cv.index[cv["deviance"] <= bound][0])
