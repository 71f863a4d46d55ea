"""A model's smooths: where each lies among the coefficients, and how much it was penalized."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from glmkit.arrays import Floats, Integers
from glmkit.design.design import Design
from glmkit.design.formula import Term
from glmkit.design.smooths import Smooth
from glmkit.families.base import Predictor


@dataclass(frozen=True, eq=False)
class SmoothTerm:
    """One curve or surface: a smooth in one linear predictor, and in one level of any `by`."""

    role: Predictor
    predictor: int
    variables: Term  # the smooth, and then any `by`
    level: object  # of a `by` that is a factor, and otherwise None
    basis: Smooth
    columns: Integers  # among all the coefficients
    scale: Floats  # of those columns in working units

    @property
    def name(self) -> str:
        prefix = f"{self.role.name}:" if self.role.name else ""
        return prefix + self.variables[0].text + ("" if self.level is None else f"[{self.level}]")

    @property
    def roughness(self) -> Floats:
        """The diagonal of each of its penalties, in working units."""
        return self.basis.roughness * self.scale**2


def smooths_of(role: Predictor, predictor: int, design: Design, start: int) -> Iterator[SmoothTerm]:
    """Yield the smooths of a predictor whose coefficients begin at `start`."""
    for term, basis in design.smooths.items():
        columns = np.flatnonzero([owner == term for owner in design.owners])
        by = design.factors.get(term[-1].text)
        levels = by.levels.tolist() if by else [None]
        for level, run in zip(levels, np.split(columns, len(levels)), strict=True):
            yield SmoothTerm(role, predictor, term, level, basis, start + run, design.scale[run])


def roughness_of(smooths: Sequence[SmoothTerm], count: int) -> Floats:
    """Return the diagonals of all their penalties, over `count` coefficients."""
    found = [np.zeros((len(smooth.roughness), count)) for smooth in smooths]
    for rows, smooth in zip(found, smooths, strict=True):
        rows[:, smooth.columns] = smooth.roughness
    return np.vstack(found)
