"""The numbers that a fit holds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import pyarrow as pa

from glmkit.api.random import Random
from glmkit.api.refit import Call
from glmkit.api.rowwise import Output
from glmkit.errors import InputError
from glmkit.families.base import Family
from glmkit.files import refuse_overwriting
from glmkit.inference import variances
from glmkit.mixed.effects import RandomEffects
from glmkit.model import absorbed, statistics
from glmkit.model.edf import edf_by_term
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.model.penalty import Shrinkage
from glmkit.model.transform import Transform
from glmkit.storage.schema import Totals
from glmkit.tables.provenance import paths_of

if TYPE_CHECKING:
    pass


_TEXT = pd.StringDtype(na_value=math.nan)


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The estimates and figures of a fit, and the rows that it was fitted to."""

    _estimate: Estimate
    _rows: ModelFrame | None  # None once it has been updated or loaded
    _totals: Totals | None = None  # what it knows of them, if they are not in memory
    _updated_from: tuple[Path, ...] = ()  # the files of its rows, once it has been updated
    _blurred: RandomEffects | None = None  # as a file may hold them, if the rows are not in memory
    _call: Call | None = None  # what made it, while it has its rows
    _start: Self | None = None  # from which `improve` found it

    @property
    def formula(self) -> str:
        """The formula as it was given."""
        return self._estimate.spec.formula.text

    @property
    def family(self) -> Family:
        """The family as fitted, with its `name`, its `link` and any `theta`, `power` or `df`."""
        return self._estimate.family

    @property
    def coef(self) -> pd.Series:
        """The coefficients: NaN if aliased. Separation gives infinity, or NaN for an open sign."""
        return pd.Series(self._estimate.coef, self._names, name="coef", copy=True)

    @property
    def se(self) -> pd.Series:
        """The standard errors of the coefficients."""
        return pd.Series(self._estimate.se, self._names, name="se", copy=True)

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the coefficients; the robust one after `robust`."""
        return pd.DataFrame(self._estimate.cov(), self._names, self._names)

    @property
    def absorbed(self) -> dict[str, Any]:
        """The effects of each factor after the formula's bar, by level.

        The first factor's include the intercept. Each other factor is zero at its first level, and
        at any further levels that the data cannot tell from the factors before it.
        """
        return absorbed.effects(self._estimate)

    @property
    def penalty(self) -> str | Shrinkage | None:
        """None, "firth", or the elastic net with its `alpha`, `l1_ratio`, `df` and `cv` table."""
        return self._estimate.penalty

    @property
    def transform(self) -> Transform | None:
        """The response's transform, with its `power`, `power_interval` and `smearing_factor`."""
        return self._estimate.transform

    @property
    def steps(self) -> pd.DataFrame:
        """Each change that `improve` made, with its reason and the fall in AIC that it gained."""
        types = {"change": "str", "reason": "str", "gain": "float"}
        return pd.DataFrame(list(self._estimate.steps), columns=list(types)).astype(types)

    @property
    def edf(self) -> pd.Series:
        """The effective degrees of freedom of each smooth and each random term."""
        return pd.Series(edf_by_term(self._estimate), dtype=float, name="edf")

    @property
    def random(self) -> Random | None:
        """The random effects, if there are any: their `sd`, `correlation`, `effects` and `se`."""
        terms, fitted = self._estimate.predictors.random, self._estimate.random
        if not (terms and fitted):
            return None
        return Random(terms, fitted, self._estimate, lambda: self._model_frame)

    @property
    def sigma(self) -> float:
        """A normal response's residual standard deviation; NaN unless all rows share one."""
        return variances.sigma(self._estimate)

    @property
    def separated(self) -> bool:
        """Whether some coefficient has no finite estimate."""
        return self._estimate.separated

    @property
    def on_boundary(self) -> bool:
        """Whether some fitted mean is at the edge of what the family allows."""
        return self._estimate.solution.rows_at_edge > 0

    @property
    def nobs(self) -> int:
        """The rows used, counting frequencies but not weights."""
        return self._estimate.nobs

    @property
    def dropped(self) -> int:
        """The rows left out for a missing value, or a zero weight or exposure."""
        return self._estimate.dropped.total

    @property
    def df_resid(self) -> float:
        """A whole number, except after a ridge or elastic-net penalty."""
        return self._estimate.df_resid

    @property
    def deviance(self) -> float:
        """The deviance, not divided by the dispersion; -2 `loglik` with several predictors."""
        return self._estimate.deviance

    @cached_property
    def null_deviance(self) -> float:
        """The deviance with only the offset and any intercept. NaN for a mixed model."""
        if self._totals:
            return self._totals.null_deviance
        return statistics.null_deviance(self._estimate, self._model_frame)

    @property
    def dispersion(self) -> float:
        """Pearson's chi-square over `df_resid`, 1 if fixed, NaN if it has its own predictor."""
        return self._estimate.dispersion

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood, maximised over the dispersion too. NaN for a quasi family."""
        if self._totals:
            return self._totals.loglik
        return statistics.loglik(self._estimate, self._model_frame)

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting any estimated dispersion or constant. NaN if quasi.

        In a survey, each parameter counts as much as the mean design effect.
        """
        return statistics.information_criteria(self._estimate, self.loglik)[0]

    @property
    def bic(self) -> float:
        """The Bayesian criterion, which is `aic` with log(`nobs`) for each parameter.

        A survey has none.
        """
        return statistics.information_criteria(self._estimate, self.loglik)[1]

    def _spare_the_data(self, output: Output, name: str = "output") -> None:
        """Refuse to write over any file that was fitted."""
        if output is not None:
            refuse_overwriting((("the data", path) for path in self._paths), {name: output})

    @property
    def _paths(self) -> tuple[Path, ...]:
        return paths_of(self._rows.table) if self._rows else self._updated_from

    @property
    def _has_totals(self) -> bool:
        return bool(self._rows or self._totals)

    @property
    def _names(self) -> pd.Index:
        return self._index.view()  # whose name can be set without harm

    @cached_property
    def _index(self) -> pd.Index:
        names = pa.array(self._estimate.names, pa.large_string())  # which pandas need not inspect
        return pd.Index(pd.arrays.ArrowStringArray(names, dtype=_TEXT), copy=False)  # type: ignore[call-arg]

    @property
    def _model_frame(self) -> ModelFrame:
        if self._rows is None:
            raise InputError(
                "This needs the rows of the fit, which a loaded or updated fit does not keep. Pass "
                "new rows where a method takes them, or fit all the rows again with gk.glm."
            )
        return self._rows
