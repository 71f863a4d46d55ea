"""The exposure of each row, and its total in each level of a model's factors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.evaluate import Evaluator, State
from glmkit.design.expression import Expression
from glmkit.design.factors import Factor, categorical
from glmkit.model.dispersion import Lazy
from glmkit.model.weights import averaging_weights

if TYPE_CHECKING:
    from glmkit.model.frame import ModelFrame, Part
    from glmkit.model.predictors import LinearPredictors
    from glmkit.model.specification import Specification

_FEW_ROWS = 3  # a sum over fewer comes close to giving them back


@dataclass(frozen=True, eq=False)
class LevelTotals:
    """The size of each level of a factor, in the order of its levels."""

    exposure: Floats
    rows: Floats  # counting frequencies

    def __add__(self, other: LevelTotals) -> LevelTotals:
        return LevelTotals(self.exposure + other.exposure, self.rows + other.rows)

    def pooled(self) -> LevelTotals:
        """Return the totals with the levels of one or two rows sharing theirs, row for row.

        If even together they have too few rows, the next smallest level joins them. The grand total
        stays, so it cannot be taken from another factor's to find what was hidden.
        """
        order = np.argsort(self.rows, kind="stable")
        if not (small := np.count_nonzero(self.rows < _FEW_ROWS)):
            return self
        pool = order[: small + (self.rows[order[:small]].sum() < _FEW_ROWS)]
        exposure = self.exposure.copy()
        exposure[pool] = self.rows[pool] * (exposure[pool].sum() / self.rows[pool].sum())
        return LevelTotals(exposure, self.rows)


Exposures: TypeAlias = dict[str, LevelTotals]  # by the text of each factor


def factors_of(predictors: LinearPredictors) -> dict[Expression, Factor]:
    """Return the factors of every formula, and those whose effects vary at random."""
    designs = predictors.all_designs
    return {v: d.factors[v.text] for d in designs for v in d.variables if v.text in d.factors}


def row_exposure(spec: Specification, state: State, part: Part) -> Floats:
    """Return each row's `exposure` times its frequency, trials and weights, or else 1."""
    weights = averaging_weights(part.rows)
    if spec.exposure is None:
        return weights
    return weights * Evaluator(part.data, state).numbers(spec.exposure, "exposure").values


def level_totals(
    spec: Specification, state: State, predictors: LinearPredictors, model_frame: ModelFrame
) -> Lazy[Exposures]:
    """Return the totals of each factor, which for rows in memory are found when first read."""
    factors = factors_of(predictors)

    def totals() -> Exposures:
        found = model_frame.parts.sum(partial(_totals, spec, state, factors)) if factors else ()
        return {variable.text: each for variable, each in zip(factors, found, strict=True)}

    return Lazy(totals) if model_frame.parts.in_memory else Lazy.of(totals())


def _totals(
    spec: Specification, state: State, factors: dict[Expression, Factor], part: Part
) -> tuple[LevelTotals, ...]:
    evaluator, found = Evaluator(part.data, state), []
    sizes = row_exposure(spec, state, part), part.rows.frequencies
    for variable, factor in factors.items():
        codes = factor.find(categorical(evaluator.value(variable)).labels).astype(np.intp)
        sums = np.array([np.bincount(codes, x, len(factor.levels)) for x in sizes], float)
        found.append(LevelTotals(*sums))
    return tuple(found)
