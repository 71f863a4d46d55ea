"""How well a fit predicts some rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from glmkit.api.evaluate import Request
from glmkit.api.methods.results import Results
from glmkit.progress import progress


class Evaluation(Results):
    """The method that judges a model by its predictions."""

    @progress(None, "Evaluating")
    def evaluate(
        self,
        data: Any = None,
        by: str | None = None,
        *,
        bands: int | Sequence[float] | None = None,
        event: object = None,
        random: str = "conditional",
        unseen: str = "error",
    ) -> pd.DataFrame:
        """Return how well the model predicts some rows, in all or for each level of a column.

        Args:
            data: Any table that `glm` takes, with the response; by default, the rows of the fit.
            by: A column. Numbers with over 20 values are cut into 10 bands of about equal weight.
            bands: Another number of bands, or their edges.
            event: One of several classes or shares, to set against the rest.
            random: As for `predict`.
            unseen: As for `predict`. With "nan", rows that have a new level are left out.

        Returns:
            A frame with the `rows` and their `weight`, which counts any exposure; the `actual`
            and `expected` totals and their `ratio`; the `deviance` for each unit of weight and
            the share `explained`; the mean `log_score`; the normalized `gini` index; and for two
            classes the `auc`. Its `attrs["notes"]` say what was left out.
        """
        request = Request(data, by, bands, event, random, unseen)
        found = request.evaluated(self._estimate, lambda: self._model_frame, request.named)
        return found.table(request.groups(found))
