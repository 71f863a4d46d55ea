"""Results with a value for each row: as pandas, as a Dask collection, or written to a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from glmkit import files
from glmkit.api.predict import Request, needed, new_table, warn
from glmkit.arrays import Mask
from glmkit.execution.base import Partitioned, T
from glmkit.model.estimate import Estimate
from glmkit.model.estimation import part_of
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.observations import usable_in
from glmkit.model.prediction import LinearPrediction
from glmkit.tables.base import PartitionedTable, Table
from glmkit.tables.output import alike, as_given, format_of, with_results
from glmkit.tables.provenance import paths_of

Output: TypeAlias = str | os.PathLike[str] | None


def of_rows(
    estimate: Estimate,
    model_frame: ModelFrame,
    function: Callable[[Part], Any],
    output: Output,
    numbered: bool = False,
) -> Any:
    """Apply a function to the rows that were fitted. If `numbered`, it reads their `start`."""
    results, table = model_frame.parts.map(function), model_frame.table
    if output is not None or not isinstance(table, PartitionedTable):
        return _delivered(results, table, output)

    def used(block: Table) -> Mask:
        return usable_in(estimate.spec, estimate.state, block).used

    def result(block: Table, start: int) -> Any:
        return function(part) if (part := part_of(estimate, block, start)) else None

    return table.collection(estimate.spec.columns, result, results, used if numbered else None)


def over(
    table: Table | PartitionedTable, names: list[str], function: Callable[[Table], T]
) -> Partitioned[T]:
    """Apply a function to each part of a table, of which it reads only these columns."""
    if isinstance(table, PartitionedTable):
        return table.parts(names, function)
    return Partitioned.of(function(table))


def joined(parts: list[LinearPrediction]) -> LinearPrediction:
    """Return the predictions of all the parts, with the warnings of the first that has any."""
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts], axis=-1)
        for name, value in vars(parts[0]).items()
        if isinstance(value, np.ndarray)
    }
    index = (
        parts[0].index.append([part.index for part in parts[1:]]) if parts[1:] else parts[0].index
    )
    warnings = next((part.warnings for part in parts if part.warnings), ())
    return replace(parts[0], index=index, warnings=warnings, **arrays)


def fitted(request: Request, model_frame: ModelFrame, output: Output) -> Any:
    if not model_frame.parts.in_memory:
        return of_rows(
            request.estimate, model_frame, lambda part: request.of_fitted(part)[0], output
        )
    answer, prediction_warnings = model_frame.parts.map(request.of_fitted).only
    result = _delivered(Partitioned.of(answer), model_frame.table, output)
    warn(prediction_warnings)
    return result


def predicted(request: Request, data: Any, output: Output) -> Any:
    estimate = request.estimate
    table = new_table(data, estimate.spec, estimate.predictors, estimate.conventions)
    if output is not None:
        _target(output, table)
    if not isinstance(table, PartitionedTable):
        return _delivered(Partitioned.of(_warning(request, table)), table, output)
    if output is None:
        return table.mapped(_names(request, table), partial(_warning, request))
    answers = table.parts(_names(request, table), request.of_new)
    return _delivered(_warned(answers), table, output)


def scored(request: Request, data: Any, numbers: Collection[str]) -> Iterable[Any]:
    """Return Arrow tables of a file's columns and the predictions. See `as_given` for `numbers`."""
    estimate, task = request.estimate, partial(_scored, request, numbers)
    table = new_table(data, estimate.spec, estimate.predictors, estimate.conventions)
    if isinstance(table, PartitionedTable):
        return alike(_warned(table.parts(_names(request, table), task, everything=True)))
    return _warned(Partitioned.of(task(table)))


def _delivered(
    results: Partitioned[Any], table: Table | PartitionedTable | None, output: Output
) -> Any:
    """Return the results, or write them and return None."""
    if output is None:
        return results.only
    form = format_of(path := _target(output, table))
    with files.writing(path) as file:
        form.write(alike(results.map(_labelled).persist()), file)
    return None


def _names(request: Request, table: PartitionedTable) -> list[str]:
    return needed(request.estimate, table.names, request.wanted)[0]


def _warning(request: Request, table: Table) -> Any:
    result, prediction_warnings = request.of_new(table)
    warn(prediction_warnings)
    return result


def _warned(answers: Partitioned[tuple[Any, str]]) -> Partitioned[Any]:
    if prediction_warnings := [text for text in answers.collect(itemgetter(1)) if text]:
        several = f"In the first of {len(prediction_warnings):,} blocks of rows to have doubts: "
        warn(several * (len(prediction_warnings) > 1) + prediction_warnings[0])
    return answers.map(itemgetter(0))


def _scored(request: Request, numbers: Collection[str], table: Table) -> tuple[Any, str]:
    result, prediction_warnings = request.of_new(table)
    if isinstance(result, pd.Series):
        result = result.rename("estimate")
    elif not request.interval:
        result = pd.concat({"estimate": result}, axis=1)
    return with_results(as_given(table, numbers), result), prediction_warnings


def _labelled(result: pd.Series | pd.DataFrame) -> Any:
    index = result.index
    plain = index.dtype.kind in "iufbMm" or index.inferred_type == "string"
    labels = pa.array(index if plain else index.to_flat_index().map(str))
    return with_results(pa.table({"row": labels}), result)


def _target(output: str | os.PathLike[str], table: Table | PartitionedTable | None) -> Path:
    files.refuse_overwriting((("the data", path) for path in paths_of(table)), {"output": output})
    return Path(output)
