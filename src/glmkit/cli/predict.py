"""`glmkit predict`."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal, cast

from cyclopts import Parameter

import glmkit as gk
from glmkit import files
from glmkit.cli import terminal
from glmkit.cli.file import File
from glmkit.cli.options import number
from glmkit.files import refuse_overwriting


def predict(
    model: Path,
    data: Path,
    /,
    *,
    what: Literal["mean", "median", "class", "link", "terms"] = "mean",
    interval: Literal["confidence", "prediction"] | None = None,
    level: float = 0.95,
    threshold: float | None = None,
    retransform: Literal["smearing", "normal"] = "smearing",
    random: Literal["conditional", "marginal", "zero"] = "conditional",
    recorded: bool = False,
    recorded_left: str | None = None,
    recorded_right: str | None = None,
    unseen: Literal["error", "nan", "average"] = "error",
    total: bool = False,
    by: str | None = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    file: File = File(),
) -> None:
    """Add a saved model's predictions to the columns of a file.

    For example:
      glmkit predict m.json new.csv
      glmkit predict m.json new.csv --interval prediction --output new.xlsx
      glmkit predict m.json new.csv --total --by region --interval prediction

    Args:
        model: A file that --save wrote.
        data: A file, a folder, a pattern such as "claims/*.parquet", or - for standard input.
        what: What to predict; link is the linear predictor, and terms is each term's part of it.
        interval: For that quantity, or for a new response.
        level: The interval's coverage.
        threshold: The probability above which a binary class is the event; 0.5 if left out.
        retransform: How the mean of a transformed response is found.
        random: Use each known level's random effects, average over them, or set them to zero.
        recorded: Predict the response as it would be recorded, within the model's limits.
        recorded_left: The same, censored on the left at this number or column.
        recorded_right: The same, censored on the right at this number or column.
        unseen: For a level that the model lacks: stop, leave it empty, or use the average effect.
        total: Write the sum of the responses over the rows, in place of each row's prediction.
        by: Give a total for each level of this column, or for each band of its numbers.
        output: A .csv, .tsv, .parquet or .xlsx file; CSV on standard output if left out.
    """
    from glmkit.api.predict import Request
    from glmkit.api.rowwise import scored
    from glmkit.progress import progress
    from glmkit.tables.output import CSV, format_of

    refuse_overwriting([("the model", model)], {"--output": output})
    form, fit = format_of(output) if output else CSV, gk.load(model)
    sides = {"left": number(recorded_left), "right": number(recorded_right)}
    limits = {side: x for side, x in sides.items() if x is not None} or recorded
    if by and not total:
        raise gk.InputError("--by divides a total. Add --total, or leave it out.")
    if total and (what != "mean" or limits or retransform != "smearing"):
        raise gk.InputError(
            "--total adds the means. Leave out --what, --recorded and --retransform."
        )
    request = Request(
        fit._estimate, what, interval, level, threshold, retransform, random, limits, unseen
    )
    with file.open(data, {"--output": output}) as table:
        with progress(None, "Predicting"):
            if total:
                tables = _labelled(
                    fit.total(table, by, interval, level, random=random, unseen=unseen)
                )
            else:
                tables = scored(request, table, list(fit._estimate.ranges) if form.typed else [])
        if output:
            with progress(None, "Writing"), files.writing(output) as target:
                form.write(tables, target)
        elif sys.stdout.isatty():
            form.write(tables, cast(BinaryIO, terminal.Screen()))
        else:  # UTF-8 whatever the locale, since this is a file in the making
            form.write(tables, sys.stdout.buffer)


def _labelled(totals: Any) -> Iterable[Any]:
    """Return the totals as one Arrow table, after a column for any groups and classes."""
    import pyarrow as pa

    from glmkit.evaluation.groups import label
    from glmkit.tables.output import with_results

    levels = map(totals.index.get_level_values, range(totals.index.nlevels))
    labels = {level.name or "rows": [*map(label, level)] for level in levels}
    return [with_results(pa.table(labels), totals)]
