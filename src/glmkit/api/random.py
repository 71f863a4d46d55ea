"""The random effects of a fit, as users see them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.execution.base import T
from glmkit.mixed.effects import RandomEffects
from glmkit.model.random_terms import RandomTerms


@dataclass(frozen=True, eq=False, repr=False)
class Random:
    """Each attribute is a dict by group. A nested group is named "a:b"."""

    _terms: RandomTerms
    _fitted: RandomEffects

    @property
    def sd(self) -> dict[str, pd.Series]:
        """The standard deviation of each effect between the levels."""
        return self._by_group(
            lambda g: pd.Series(
                np.linalg.norm(self._root(g), axis=1), self._terms.names(g), name="sd"
            )
        )

    @property
    def correlation(self) -> dict[str, pd.DataFrame]:
        """The correlations of a level's effects, which are NaN beside a variance of zero."""

        def of_group(g: int) -> pd.DataFrame:
            root, names = self._root(g), self._terms.names(g)
            with np.errstate(invalid="ignore"):
                unit = root / np.linalg.norm(root, axis=1, keepdims=True)
            matrix = np.round(unit @ unit.T, 14)
            return pd.DataFrame(matrix, names, names)

        return self._by_group(of_group)

    @property
    def effects(self) -> dict[str, pd.DataFrame]:
        """Each level's effects: their most likely values given the data, or conditional modes."""
        modes = self._fitted.layout.by_group(self._fitted.modes)
        return self._by_group(lambda g: self._frame(g, self._terms.to_original(g) @ modes[g]))

    @property
    def se(self) -> dict[str, pd.DataFrame]:
        """The standard deviation of each effect given the data, with the parameters as fitted."""
        tables = self._fitted.layout.by_pair(self._fitted.conditional_covariance)

        def of_group(g: int) -> pd.DataFrame:
            t = self._terms.to_original(g)
            return self._frame(g, np.sqrt(np.abs(np.einsum("ab,bcq,ac->aq", t, tables[g], t))))

        return self._by_group(of_group)

    def _root(self, g: int) -> Floats:
        return self._terms.to_original(g) @ self._fitted.roots[g]

    def _frame(self, g: int, values: Floats) -> pd.DataFrame:
        return pd.DataFrame(values.T, self._terms.design.groupings[g].labels, self._terms.names(g))

    def _by_group(self, function: Callable[[int], T]) -> dict[str, T]:
        return {x.name: function(g) for g, x in enumerate(self._terms.design.groupings)}
