"""A model's random terms: which predictor each effect enters, its name, and its units."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np
from scipy.linalg import block_diag

from glmkit.arrays import Floats, slices
from glmkit.design.design import Design
from glmkit.design.evaluate import Evaluator
from glmkit.design.groups import RandomDesign, VaryingColumns
from glmkit.design.matrix import GroupedRows
from glmkit.families.base import Predictor
from glmkit.mixed.layout import Column, Group, Layout


@dataclass(frozen=True, eq=False)
class RandomTerms:
    """Where a formula has a predictor for each class, each has effects, and they are correlated."""

    design: RandomDesign
    roles: tuple[Predictor, ...]

    @cached_property
    def layout(self) -> Layout:
        """The layout, which has no cells yet."""
        terms = self.design.terms
        counts = (len(term.design.names) - term.design.intercept for term in terms)
        first_slope = dict(zip(map(id, terms), accumulate(counts, initial=0), strict=False))
        groups = []
        for g, grouping in enumerate(self.design.groupings):
            columns, widths = [], []
            for term in self._terms_of(g):
                predictors, count = self._predictors_of(term), len(term.design.names)
                slopes = first_slope[id(term)] + np.arange(count) - term.design.intercept
                slopes[: term.design.intercept] = -1
                columns += [Column(k, slope) for slope in slopes.tolist() for k in predictors]
                widths += (
                    [count * len(predictors)] if term.correlated else [len(predictors)] * count
                )
            groups.append(Group(len(grouping), tuple(columns), tuple(slices(widths))))
        return Layout(tuple(groups))

    @property
    def designs(self) -> list[Design]:
        return [term.design for term in self.design.terms]

    def slopes(self, evaluator: Evaluator) -> Floats:
        """Return the columns that have random slopes, (slopes, rows), reading no group."""
        return replace(self.design, groupings=()).encode(evaluator).values

    def as_new(self, slopes: Floats) -> GroupedRows:
        """Return Z for rows with these slope columns, whose levels are all new."""
        shape = len(self.design.groupings), slopes.shape[1]
        return GroupedRows(np.full(shape, -1, np.int32), slopes)

    def names(self, g: int) -> list[str]:
        """Return the name of each of a group's effects, as coefficients are named."""
        return [
            f"{self.roles[k].name}:{name}" if self.roles[k].name else name
            for term in self._terms_of(g)
            for name in term.design.names
            for k in self._predictors_of(term)
        ]

    def to_original(self, g: int) -> Floats:
        """Return the matrix that takes a level's effects from working units to the data's."""
        each = [
            np.kron(
                term.design.to_original(np.eye(len(term.design.names))),
                np.eye(len(self._predictors_of(term))),
            )
            for term in self._terms_of(g)
        ]
        return np.asarray(block_diag(*each))

    def _terms_of(self, g: int) -> list[VaryingColumns]:
        return [term for term in self.design.terms if term.group == g]

    def _predictors_of(self, term: VaryingColumns) -> list[int]:
        return [k for k, role in enumerate(self.roles) if role.formula == term.formula]
