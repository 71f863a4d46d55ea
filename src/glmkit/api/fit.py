"""A fitted model, as users see it."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, overload

import pandas as pd

from glmkit.errors import PredictionWarning, counted, unknown
from glmkit.families.base import Family
from glmkit.inference import wald
from glmkit.model import prediction, statistics
from glmkit.model.estimate import Estimate, Training
from glmkit.report.record import to_json
from glmkit.report.summary import Summary
from glmkit.tables.frames import open_table, select


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """What `glm` returns. It never changes, and printing it gives the summary."""

    _estimate: Estimate
    _training: Training

    @property
    def formula(self) -> str:
        return self._estimate.spec.formula.text

    @property
    def family(self) -> Family:
        """The family, with its `name` and `link`."""
        return self._estimate.spec.family

    @property
    def coef(self) -> pd.Series:
        """NaN if aliased. Under separation inf or -inf, or NaN if even the sign is open."""
        return pd.Series(self._estimate.coef, self._names, name="coef", copy=True)

    @property
    def se(self) -> pd.Series:
        """Standard errors, from the expected information."""
        return pd.Series(self._estimate.se, self._names, name="se", copy=True)

    @property
    def cov(self) -> pd.DataFrame:
        return pd.DataFrame(self._estimate.cov(), self._names, self._names)

    @property
    def separated(self) -> bool:
        """Whether some coefficient has no finite estimate."""
        return self._estimate.solution.separation is not None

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
        """The rows left out for a missing value or a zero weight."""
        return self._estimate.dropped.total

    @property
    def df_resid(self) -> int:
        return self._estimate.df_resid

    @property
    def deviance(self) -> float:
        return self._estimate.deviance

    @cached_property
    def null_deviance(self) -> float:
        """The deviance with only the offset and, if the model has one, the intercept."""
        return statistics.null_deviance(self._estimate, self._training)

    @property
    def dispersion(self) -> float:
        """Pearson's chi-square over `df_resid`, or 1 where the family fixes it."""
        return self._estimate.dispersion

    @cached_property
    def loglik(self) -> float:
        """The log-likelihood, maximised over the dispersion too. NaN for a quasi family."""
        return statistics.loglik(self._estimate, self._training)

    @property
    def aic(self) -> float:
        return 2 * statistics.parameter_count(self._estimate) - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.nobs) * statistics.parameter_count(self._estimate) - 2 * self.loglik

    @property
    def fitted(self) -> pd.Series:
        """The mean of each row used, under its original label."""
        return self.predict().rename("fitted")

    def table(self, exponentiate: bool = False, level: float = 0.95) -> pd.DataFrame:
        """Columns estimate, se, statistic, p_value, lower and upper, by Wald's method.

        `exponentiate` gives exp of the estimates and limits, with `se` by the delta method.
        """
        return wald.coefficient_table(self._estimate, level, exponentiate)

    @overload
    def predict(
        self, data: Any = ..., what: str = ..., interval: None = ..., level: float = ...
    ) -> pd.Series: ...

    @overload
    def predict(
        self,
        data: Any = ...,
        what: str = ...,
        *,
        interval: Literal["confidence"],
        level: float = ...,
    ) -> pd.DataFrame: ...

    def predict(
        self, data: Any = None, what: str = "mean", interval: str | None = None, level: float = 0.95
    ) -> pd.Series | pd.DataFrame:
        """One prediction for each row of `data`, NaN where an input is missing.

        Args:
            data: Any table that `glm` takes; by default, the rows used in the fit.
            what: "mean", or "link" for the linear predictor. Both include the offset.
            interval: "confidence" gives the columns estimate, se, lower and upper.
            level: The interval's coverage.
        """
        if what not in ("mean", "link"):
            raise unknown("prediction of", str(what), ("mean", "link"))
        if interval not in (None, "confidence"):
            raise unknown("interval", str(interval), ("confidence",))
        estimate, family, with_se = self._estimate, self.family, interval is not None
        if data is None:
            predictor = prediction.on_training(estimate, self._training, with_se)
        else:
            frame = select(open_table(data), estimate.spec.predictor_columns)
            predictor = prediction.on_new(estimate, frame, with_se)
        cautions = list(predictor.cautions)
        if what == "mean" and (count := prediction.impossible(family, predictor.eta).sum()):
            cautions.append(
                f"The prediction is NaN in {counted(count)}, where the {family.link.name} link "
                f'gives no mean that the {family.name} family allows. See what="link".'
            )
        if cautions:
            warnings.warn(" ".join(cautions), PredictionWarning, stacklevel=2)
        if with_se:
            return wald.confidence_table(estimate, predictor, level, what == "link")
        values = predictor.eta if what == "link" else prediction.mean(family, predictor.eta)
        return pd.Series(values, predictor.index, name=what)

    def summary(self) -> str:
        """The text that printing the fit gives."""
        return str(self._summary())

    def to_json(self) -> str:
        """The summary's numbers as one strict JSON object."""
        return to_json(self._summary())

    def __repr__(self) -> str:
        return self.summary()

    @property
    def _names(self) -> list[str]:
        return list(self._estimate.design.names)

    def _summary(self) -> Summary:
        figures = (self.null_deviance, self.loglik, self.aic, self.bic)
        return Summary(self._estimate, self.table(), *figures)
