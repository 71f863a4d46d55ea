"""A file's own columns, followed by a fit's predictions for its rows."""

from __future__ import annotations

from typing import Any

import pandas as pd
import pyarrow as pa

from glmkit.api.fit import Fit
from glmkit.model.estimate import Estimate
from glmkit.model.prediction import law_inputs
from glmkit.tables.frames import Table, select
from glmkit.tables.output import as_given


def scored(fit: Fit, table: Table, typed: bool, **request: Any) -> Any:
    """An Arrow table. `typed` makes numbers of a text file's numerals, where nothing is lost."""
    predicted = fit.predict(_inputs(fit._estimate, table), **request)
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


def _inputs(estimate: Estimate, table: Table) -> pd.DataFrame:
    """Where the model's levels are text, cells such as 007 are not read as numbers."""
    optional = [name for e in law_inputs(estimate).values() for name in e.columns]
    names = [*estimate.spec.predictor_columns, *(name for name in optional if name in table.names)]
    frame, given = select(table, list(dict.fromkeys(names))), as_given(table, typed=False)
    for design in estimate.predictors.designs.values():
        for variable in design.variables:
            factor, name = design.factors.get(variable.text), next(iter(variable.columns), None)
            textual = factor and factor.levels.inferred_type == "string"
            if textual and name in given.column_names and frame[name].dtype != "str":
                frame[name] = (
                    given[name].to_pandas().set_axis(frame.index).where(frame[name].notna())
                )
    return frame
