"""The random effects of a fit, as users see them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from glmkit.api.infer import Rows, described
from glmkit.api.warn import warn_user
from glmkit.arrays import Floats
from glmkit.errors import counted, listed, printable, unknown
from glmkit.execution.base import T
from glmkit.inference import marginal_profile, variances
from glmkit.mixed.effects import RandomEffects
from glmkit.model.estimate import Estimate
from glmkit.model.random_terms import RandomTerms
from glmkit.progress import progress


@dataclass(frozen=True, eq=False, repr=False)
class Random:
    """A fit's random effects. Attributes are by group, and a nested group is named "a:b"."""

    _terms: RandomTerms
    _fitted: RandomEffects
    _estimate: Estimate
    _rows: Rows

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
        tables = self._fitted.level_covariances

        def of_group(g: int) -> pd.DataFrame:
            t = self._terms.to_original(g)
            return self._frame(g, np.sqrt(np.abs(np.einsum("ab,bcq,ac->aq", t, tables[g], t))))

        return self._by_group(of_group)

    @property
    def icc(self) -> pd.Series | pd.DataFrame:
        """Each group's share of the variance, on the scale of the link.

        Where each class or share has a predictor, it is a frame with a row for each of those.
        """
        assert self._estimate.icc is not None
        groups = [grouping.name for grouping in self._terms.design.groupings]
        roles = [role.name for role in self._terms.roles if role.formula == "mean"]
        shares = pd.DataFrame(self._estimate.icc.value.T, roles, groups, copy=True)
        return shares if len(roles) > 1 else shares.iloc[0].rename("icc")

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Return the standard deviations, correlations and any sigma, with Wald's intervals.

        The columns are estimate, se, lower and upper. An estimate on the boundary has only the
        first; `confint` gives its limits.
        """
        return variances.table(self._estimate, level)

    @progress(None, "Intervals")
    def confint(self, level: float = 0.95, method: str = "profile") -> pd.DataFrame:
        """Return the columns lower and upper, for the rows of `table`.

        `method` is "profile", whose limits can reach a variance of zero, or "wald". An elastic net,
        a survey or sampling weights leave no likelihood to profile, and give Wald's.
        """
        estimate, table = self._estimate, self.table(level)[["lower", "upper"]]
        if method not in ("profile", "wald"):
            raise unknown("method", str(method), ["profile", "wald"])
        sampled = estimate.weights.are_sampling or estimate.spec.survey
        if method == "wald" or estimate.shrunk or sampled:
            return described(table, "Wald")
        table[:] = marginal_profile.of_components(estimate, self._rows(), level)
        if lost := [f"{name} of {group}" for group, name in table.index[table.isna().any(axis=1)]]:
            warn_user(
                f"The profile of {listed(lost)} could not be followed to its limit, which is NaN. "
                'Use method="wald", or a simpler model.'
            )
        kind = "restricted " if self._fitted.reml else "penalized " if estimate.penalty else ""
        return described(table, f"{kind}profile likelihood")

    def __repr__(self) -> str:
        groupings = self._terms.design.groupings
        sizes = " and ".join(f"{x.name} ({counted(len(x), 'level')})" for x in groupings)
        table = self.table().rename(index=printable).to_string(float_format="{:.4g}".format)
        return f"Random effects of {printable(sizes)}, with 95% Wald intervals\n{table}"

    def _root(self, g: int) -> Floats:
        return self._terms.to_original(g) @ self._fitted.roots[g]

    def _frame(self, g: int, values: Floats) -> pd.DataFrame:
        return pd.DataFrame(values.T, self._terms.design.groupings[g].labels, self._terms.names(g))

    def _by_group(self, function: Callable[[int], T]) -> dict[str, T]:
        return {x.name: function(g) for g, x in enumerate(self._terms.design.groupings)}
