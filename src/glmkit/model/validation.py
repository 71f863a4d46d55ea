"""Choose the strength of an elastic net by cross-validation."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.errors import ConvergenceError
from glmkit.execution.base import Partitioned
from glmkit.families.base import Family
from glmkit.model.folds import Folds, model_frame_of
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.penalty import ElasticNet
from glmkit.model.weights import SingleTrials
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
        return cls(folds, model_frame.parts.map(single).cached() if single else model_frame.parts)

    def deviances(
        self, loss: Loss, along_path: Callable[[Source, Loss], Iterable[float]], alphas: Floats
    ) -> pd.DataFrame:
        """Return the held-out deviance of a unit of weight at each penalty that all folds reach.

        `along_path` fits some rows at each penalty in turn, and yields the loss of the others.
        """
        losses = []
        weights: list[float] = []
        for k in range(len(self.folds)):
            fitted, held_out = (
                model_frame_of(parts).source(len(loss.basis.x.parts))
                for parts in self.folds.split(self.parts, k)
            )
            test = replace(loss, source=held_out)
            weights += held_out.sum(lambda block: (block.weighted(np.ones(len(block))).sum(),))
            losses.append([2 * value / weights[-1] for value in along_path(fitted, test)])
        if not (reached := min(map(len, losses))):
            raise ConvergenceError("Some fold has no fit. Use fewer folds, or give alpha.")
        table = np.nan_to_num([fold[:reached] for fold in losses], nan=np.inf, posinf=np.inf)
        mean = np.average(table, axis=0, weights=weights)
        se = np.sqrt(np.average((table - mean) ** 2, axis=0, weights=weights) / (len(table) - 1))
        return pd.DataFrame({"deviance": mean, "se": se}, pd.Index(alphas[:reached], name="alpha"))


def choice(cv: pd.DataFrame, rule: str) -> float:
    best = cv.iloc[int(cv["deviance"].argmin())]
    bound = best["deviance"] + (np.nan_to_num(best["se"]) if rule == "1se" else 0)
    return float(cv.index[cv["deviance"] <= bound][0])
