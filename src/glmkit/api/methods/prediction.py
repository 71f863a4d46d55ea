"""A fit's predictions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from glmkit.api import predict, rowwise, total
from glmkit.api.distribution import FittedDistribution
from glmkit.api.evaluate import component_of
from glmkit.api.methods.results import Results
from glmkit.api.rowwise import Output
from glmkit.api.subgroups import names_in
from glmkit.errors import InputError, listed, unknown
from glmkit.inference.relativities import relativities
from glmkit.model.mixed_prediction import check_random
from glmkit.model.prediction import PredictOptions, on_fitted_rows
from glmkit.model.unseen import check_unseen
from glmkit.progress import progress


class Prediction(Results):
    """The methods that apply the model to rows."""

    @property
    def fitted(self) -> Any:
        """The mean of each row used, under its original label; a frame for classes or shares."""
        mean = self.predict()
        return mean.rename("fitted") if mean.ndim == 1 else mean

    @progress(None, "Predicting")
    def predict(
        self,
        data: Any = None,
        what: str = "mean",
        interval: str | None = None,
        level: float = 0.95,
        *,
        threshold: float | None = None,
        retransform: str = "smearing",
        random: str = "conditional",
        recorded: bool | Mapping[str, str | float] = False,
        unseen: str = "error",
        output: Output = None,
    ) -> Any:
        """Return one prediction for each row of `data`, NaN where an input is missing.

        Args:
            data: Any table that `glm` takes, one record such as {"age": 40}, or a list of records;
                by default, the rows used in the fit.
            what: "mean", "median", "class", or "link" for the linear predictor. Any offset is
                included. "terms" gives a column for each term's part of the link.
            interval: "confidence" for that quantity, or "prediction" for a new response.
            level: The interval's coverage.
            threshold: For the class of a binary response, the probability above which it is
                the event; 0.5 by default.
            retransform: How a transformed response's mean is found: by "smearing" over the
                residuals, or by taking the errors to be "normal" (or Student t) as modelled.
            random: "conditional" on each level's effects, averaging over them for a new level;
                "marginal", which averages for every row; or "zero", for the typical level.
            recorded: Predict the response as it would be recorded, truncated and censored, and not
                the latent one. A dict such as {"right": 365} gives the limits of censoring.
            unseen: For a level of a factor that the fit never saw, "error", "nan", or "average"
                for the average of the levels' effects, weighted by their exposure.
            output: A .parquet or .csv file to write them to, which streamed rows need.

        Returns:
            A Series, or a frame with a column for each class, share or term. With an interval, a
            frame with the columns estimate, se, lower and upper.
            For a Dask frame, a lazy one of those.
        """
        self._spare_the_data(output)
        request = predict.Request(
            self._estimate, what, interval, level, threshold, retransform, random, recorded, unseen
        )
        if data is None:
            return rowwise.fitted(request, self._model_frame, output)
        return rowwise.predicted(request, data, output)

    def distribution(
        self,
        data: Any = None,
        *,
        random: str = "conditional",
        recorded: bool | Mapping[str, str | float] = False,
        unseen: str = "error",
    ) -> FittedDistribution:
        """Return the distribution of y given each row of `data`, or of the fit.

        Its dispersion is that of `loglik`. It holds a few numbers for each row in memory.
        The other arguments are as for `predict`. Random effects averaged over make it a mixture.
        """
        check_random(random)
        check_unseen(unseen)
        estimate = self._estimate
        wanted = PredictOptions(distribution=True, random=random, unseen=unseen)
        wanted = replace(wanted, limits=predict.recorded_limits(estimate, recorded))
        if data is None:
            parts = self._model_frame.parts.map(lambda rows: on_fitted_rows(estimate, rows, wanted))
        else:
            table = predict.new_table(
                data, estimate.spec, estimate.predictors, estimate.conventions
            )
            names = predict.needed(estimate, table.names, wanted)[0]
            parts = rowwise.over(table, names, lambda rows: predict.linear(estimate, rows, wanted))
        rows = rowwise.joined(list(parts))
        predict.warn(predict.prediction_warnings(estimate, rows, of_means=True))
        return FittedDistribution(self._estimate, rows)

    def relativities(self, level: float = 0.95) -> pd.DataFrame:
        """Return the model as a rating table: a base value, and the effect of each term on it.

        The columns are term, level, exposure, estimate, lower and upper. A factor has a row for
        every level, a number has one for a unit of it, and a curve has a grid. The values are
        ratios, which multiply, if the link makes them so. Otherwise they add on its scale.
        """
        return relativities(self._estimate, level)

    @progress(None, "Totalling")
    def total(
        self,
        data: Any = None,
        by: str | Sequence[str] | None = None,
        interval: str | None = None,
        level: float = 0.95,
        *,
        bands: int | Sequence[float] | None = None,
        random: str = "conditional",
        unseen: str = "error",
    ) -> pd.DataFrame:
        """Return the expected sum of the responses over some rows, such as a reserve.

        A row counts as often as its trials, weights, frequency and survey weight say.

        Args:
            data: As for `predict`.
            by: One or more columns, within whose levels or bands to add.
            interval: "confidence" for the expected sum, or "prediction" for the sum of new
                responses. Both allow for the errors that the rows share.
            level: The interval's coverage.
            bands: For a number in `by`, how many bands, or their edges.
            random: As for `predict`.
            unseen: As for `predict`.

        Returns:
            The column estimate, and with an interval se, lower and upper. There is a row for each
            group, and within that for each class or share.
        """
        request = total.Request(
            self._estimate, names_in(by), bands, interval, level, random, unseen
        )
        return request.of_fitted(self._model_frame) if data is None else request.of_new(data)

    def to_sql(
        self,
        dialect: str = "standard",
        *,
        event: object = None,
        random: str = "conditional",
        unseen: str = "nan",
    ) -> str:
        """Return one SQL expression for the mean, to select from a table with the model's columns.

        It is NULL where an input is missing, and wherever else `predict` has no number.

        Args:
            dialect: "standard", "sqlite", "duckdb" or "postgresql".
            event: The class or share whose mean it gives, if the response has several.
            random: As for `predict`.
            unseen: For a level of a factor that the fit never saw, "nan" for NULL, or "average".
        """
        from glmkit.sql.mean import to_sql  # which few fits need
        from glmkit.sql.text import dialect_named

        check_random(random)
        if not isinstance(unseen, str) or unseen not in ("nan", "average"):
            raise unknown("choice of unseen", str(unseen), ("nan", "average"))
        classes, chosen = self.family.classes, component_of(self._estimate, event)
        if chosen is None and (len(classes) > 2 or self.family.response == "shares"):
            raise InputError(
                f"An SQL expression gives one number, and this fit has a mean for each of "
                f"{listed(classes)}. Name one of them as the event (--event)."
            )
        chosen = 1 if chosen is None else chosen
        return to_sql(self._estimate, dialect_named(dialect), chosen, random, unseen == "average")
