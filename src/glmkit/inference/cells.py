"""The combinations of factor levels that a marginal mean averages over, and their weights.

Factors are crossed and their levels count equally, with two exceptions. A nested factor takes only
the levels that occur within its parents. And a cell with no finite estimate is left out, since it
would take every average with it to zero or infinity. Factors that these rules tie together share a
table of cells, and all the others stay independent.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from itertools import permutations
from typing import TypeAlias

import numpy as np
import pandas as pd

from glmkit.arrays import Integers, Mask, runs
from glmkit.execution.base import Partitioned
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part

Factors: TypeAlias = frozenset[int]  # each factor is known by its number, which heads its column

WEIGHT = "weight"
_OPEN = "open"  # the fewest predictors without a finite estimate in any row of a cell
_MOST_CELLS = 1 << 18  # in a table that is made to leave some of them out


@dataclass(frozen=True, eq=False)
class Averaging:
    """The weights of a grid's cells, in tables with a column of level numbers for each factor."""

    tables: list[pd.DataFrame]
    left_out: list[dict[int, int]]  # cells, as the level of each of their factors


@dataclass(frozen=True, eq=False)
class Cells:
    """The combinations of levels that the rows have, and which of them have finite estimates."""

    estimate: Estimate
    model_frame: ModelFrame
    sizes: list[int]  # the number of levels of each factor
    terms: list[Factors]  # those in each of `LinearPredictors.terms`
    codes: Callable[[Part], list[Integers]]  # each factor's level in each row
    _seen: dict[Factors, pd.DataFrame] = field(default_factory=dict)

    def averaging(
        self, target: int | None, fixed: Mapping[int, int], skip_empty: bool
    ) -> Averaging:
        """Weigh the cells for the means at each level of `target`.

        Args:
            target: A factor, whose levels each get a total weight of 1, or None for a number.
            fixed: The one level at which some factors are held.
            skip_empty: Also leave out the cells of an interaction that have no rows.
        """
        parents = self._parents(target)
        tables = [
            pd.DataFrame({k: [fixed[k]] if k in fixed else np.arange(size)})
            for k, size in enumerate(self.sizes)
        ]
        for child, above in parents.items():
            family = above | {child}
            joined = self._observed(family).drop(columns=_OPEN)
            for table in tables:
                joined = joined if family.isdisjoint(table) else joined.merge(table)
            tables = [*(table for table in tables if family.isdisjoint(table)), joined]
        left_out: list[dict[int, int]] = []
        for factors in self._candidates(target, parents, skip_empty):
            touched = [table for table in tables if not factors.isdisjoint(table)]
            if math.prod(map(len, touched)) > _MOST_CELLS:
                continue
            joined = reduce(partial(pd.merge, how="cross"), touched)
            if (bad := self._not_finite(joined, factors, target, skip_empty)).any():
                cells = joined.loc[bad, sorted(factors)].drop_duplicates()
                left_out += [dict(zip(sorted(factors), row, strict=True)) for row in cells.values]
                tables = [*(table for table in tables if factors.isdisjoint(table)), joined[~bad]]
        return Averaging([_weighted(table, parents, target) for table in tables], left_out)

    def _parents(self, target: int | None) -> dict[int, Factors]:
        """Find the factors that each is nested in, by its rows or as b is in a + a:b."""
        parents: dict[int, Factors] = {}
        for child, parent in permutations(self._aliased_factors, 2):
            with_child = [term for term in self.terms if child in term]
            in_formula = (
                child != target  # b's levels would be compared over different levels of a
                and all(parent in term for term in with_child)
                and any(parent in term and child not in term for term in self.terms)
            )
            if in_formula or len(self._observed(frozenset([child, parent]))) == self.sizes[child]:
                parents[child] = parents.get(child, frozenset()) | {parent}
        return parents

    @cached_property
    def _aliased_factors(self) -> list[int]:
        if not (aliased := self.estimate.solution.aliased):
            return []
        involved = np.diff(aliased.directions.indptr) > 0
        both = zip(self.estimate.predictors.terms, self.terms, strict=True)
        return sorted(
            {k for term, factors in both if involved[term.columns].any() for k in factors}
        )

    def _candidates(
        self, target: int | None, parents: Mapping[int, Factors], skip_empty: bool
    ) -> list[Factors]:
        """List the sets of factors whose cells may lack a finite estimate, the smallest first."""
        solution, several = self.estimate.solution, len(self.estimate.predictors.roles) > 1
        if not (solution.separation or (solution.aliased and (skip_empty or several))):
            return []
        averaged = [frozenset(k for k in term if k != target) for term in self.terms]
        sets = {term.union(*(parents.get(k, ()) for k in term)) for term in averaged if term}
        return sorted(sets, key=lambda factors: (len(factors), sorted(factors)))

    def _not_finite(
        self, table: pd.DataFrame, factors: Factors, target: int | None, skip_empty: bool
    ) -> Mask:
        """Mark the cells to leave out. A mean that has no other cells keeps them, and its limit."""
        observed = self._observed(factors)
        count = table.merge(observed, "left")[_OPEN]
        bad = (count > observed[_OPEN].min()) | (count.isna() & skip_empty)
        level = table[target].to_numpy() if target in table else np.zeros(len(table))
        return (bad & ~bad.groupby(level).transform("all")).to_numpy()

    def _observed(self, factors: Factors) -> pd.DataFrame:
        if factors not in self._seen:
            distinct = partial(_distinct, sorted(factors))
            self._seen[factors] = self._rows.reduce(
                distinct, lambda a, b: distinct(pd.concat([a, b]))
            )
        return self._seen[factors]

    @cached_property
    def _rows(self) -> Partitioned[pd.DataFrame]:
        return self.model_frame.parts.map(partial(_coded, self.estimate, self.codes)).cached()


def _coded(estimate: Estimate, codes: Callable[[Part], list[Integers]], part: Part) -> pd.DataFrame:
    levels = dict(enumerate(codes(part)))
    count = np.concatenate([*_open_predictors(estimate, part)])
    return _distinct(list(levels), pd.DataFrame(levels).assign(**{_OPEN: count}))


def _open_predictors(estimate: Estimate, part: Part) -> Iterator[Integers]:
    """Count each row's predictors that are infinite or aliased, for a run of rows at a time."""
    solution, predictors = estimate.solution, estimate.predictors
    free = solution.separation.free if solution.separation else None
    spaces = [x for x in (solution.aliased, free) if x]
    for run in runs(len(part), 1 << 16):
        raw = part.raw.take(run).sparse()
        xs = (predictors.functionals(raw, contrast) for contrast in estimate.family.contrasts)
        yield np.sum([np.any([space.moves(x) for space in spaces], axis=0) for x in xs], axis=0)


def _distinct(factors: list[int], cells: pd.DataFrame) -> pd.DataFrame:
    return cells.groupby(factors)[_OPEN].min().reset_index()


def _weighted(
    table: pd.DataFrame, parents: Mapping[int, Factors], target: int | None
) -> pd.DataFrame:
    """Share each parent's weight equally among the levels within it."""
    weight = pd.Series(1.0, table.index)
    for child in parents.keys() & set(table):
        weight /= table.groupby(sorted(parents[child]))[child].transform("nunique")
    total = weight.groupby(table[target]).transform("sum") if target in table else weight.sum()
    return table.assign(**{WEIGHT: weight / total})
