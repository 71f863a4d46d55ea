"""A file's own columns, followed by a fit's predictions for its rows."""

from __future__ import annotations

from typing import Any

import pandas as pd
import pyarrow as pa

from glmkit.api.fit import Fit
from glmkit.api.predict import new_table
from glmkit.tables.frames import Table
from glmkit.tables.output import as_given


def scored(fit: Fit, data: Table, typed: bool, **request: Any) -> Any:
    """An Arrow table. `typed` is as for `as_given`."""
    table = new_table(data, fit._estimate.spec, fit._estimate.predictors)
    predicted = fit.predict(table, **request)
    if isinstance(predicted, pd.Series):
        predicted = predicted.to_frame("estimate")
    elif not request.get("interval"):
        predicted = pd.concat({"estimate": predicted}, axis=1)
    names = ["_".join(map(str, k)) if isinstance(k, tuple) else k for k in predicted.columns]
    result = as_given(table, typed)
    while set(names) & set(result.column_names):
        names = [f"predicted_{name}" for name in names]
    for name, (_, column) in zip(names, predicted.items(), strict=True):
        plain = pd.api.types.infer_dtype(column) in ("floating", "integer", "boolean")
        result = result.append_column(name, pa.array(column if plain else column.astype("str")))
    return result
