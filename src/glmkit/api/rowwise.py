"""Results with a value for each row: as pandas, as a Dask collection, or written to a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from glmkit import files
from glmkit.api.predict import Request, needed, new_table, warn
from glmkit.arrays import Mask
from glmkit.model.estimate import Estimate
from glmkit.model.estimation import part_of
from glmkit.model.observations import usable_in
from glmkit.model.training import Part, Training
from glmkit.parts.base import Parts
from glmkit.tables.base import Blocks, Table
from glmkit.tables.output import alike, as_given, format_of, with_results
from glmkit.tables.provenance import paths_of

Output: TypeAlias = str | os.PathLike[str] | None


def of_rows(
    estimate: Estimate,
    training: Training,
    function: Callable[[Part], Any],
    output: Output,
    numbered: bool = False,
) -> Any:
    """A function of the rows that were fitted, which if `numbered` reads their `start`."""
    results, table = training.parts.map(function), training.table
    if output is not None or not isinstance(table, Blocks):
        return _delivered(results, table, output)

    def used(block: Table) -> Mask:
        return usable_in(estimate.spec, estimate.state, block).used

    def result(block: Table, start: int) -> Any:
        return function(part) if (part := part_of(estimate, block, start)) else None

    return table.collection(estimate.spec.columns, result, results, used if numbered else None)


def fitted(request: Request, training: Training, output: Output) -> Any:
    if not training.parts.in_memory:
        return of_rows(request.estimate, training, lambda part: request.of_fitted(part)[0], output)
    answer, doubts = training.parts.map(request.of_fitted).only
    result = _delivered(Parts.of(answer), training.table, output)
    warn(doubts)
    return result


def predicted(request: Request, data: Any, output: Output) -> Any:
    estimate = request.estimate
    table = new_table(data, estimate.spec, estimate.predictors, estimate.conventions)
    if output is not None:
        _target(output, table)
    if not isinstance(table, Blocks):
        answers = Parts.of(request.of_new(table))
    elif output is None:
        return table.mapped(_names(request, table), partial(_warning, request))
    else:
        answers = table.parts(_names(request, table), request.of_new)
    return _delivered(_warned(answers), table, output)


def scored(request: Request, data: Any, numbers: Collection[str]) -> Iterable[Any]:
    """Arrow tables of a file's columns and then the predictions. See `as_given` for `numbers`."""
    estimate, task = request.estimate, partial(_scored, request, numbers)
    table = new_table(data, estimate.spec, estimate.predictors, estimate.conventions)
    if isinstance(table, Blocks):
        return alike(_warned(table.parts(_names(request, table), task, everything=True)))
    return _warned(Parts.of(task(table)))


def _delivered(results: Parts[Any], table: Table | Blocks | None, output: Output) -> Any:
    """None, if they were written."""
    if output is None:
        return results.only
    form = format_of(path := _target(output, table))
    with files.writing(path) as file:
        form.write(alike(results.map(_labelled).kept()), file)
    return None


def _names(request: Request, table: Blocks) -> list[str]:
    return needed(request.estimate, table.names, request.wanted)[0]


def _warning(request: Request, table: Table) -> Any:
    result, doubts = request.of_new(table)
    warn(doubts)
    return result


def _warned(answers: Parts[tuple[Any, str]]) -> Parts[Any]:
    if doubts := [text for text in answers.collect(itemgetter(1)) if text]:
        several = f"In the first of {len(doubts):,} blocks of rows to have doubts: "
        warn(several * (len(doubts) > 1) + doubts[0])
    return answers.map(itemgetter(0))


def _scored(request: Request, numbers: Collection[str], table: Table) -> tuple[Any, str]:
    result, doubts = request.of_new(table)
    if isinstance(result, pd.Series):
        result = result.rename("estimate")
    elif not request.interval:
        result = pd.concat({"estimate": result}, axis=1)
    return with_results(as_given(table, numbers), result), doubts


def _labelled(result: pd.Series | pd.DataFrame) -> Any:
    index = result.index
    plain = index.dtype.kind in "iufbMm" or index.inferred_type == "string"
    labels = pa.array(index if plain else index.to_flat_index().map(str))
    return with_results(pa.table({"row": labels}), result)


def _target(output: str | os.PathLike[str], table: Table | Blocks | None) -> Path:
    files.refuse_overwriting((("the data", path) for path in paths_of(table)), {"output": output})
    return Path(output)
