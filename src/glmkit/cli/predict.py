"""`glmkit predict`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import glmkit as gk
from glmkit import files
from glmkit.cli.options import File
from glmkit.cli.paths import refuse_overwriting
from glmkit.errors import printable


def predict(
    model: Path,
    data: Path,
    /,
    *,
    what: Literal["mean", "median", "class", "link"] = "mean",
    interval: Literal["confidence", "prediction"] | None = None,
    level: float = 0.95,
    threshold: float | None = None,
    retransform: Literal["smearing", "normal"] = "smearing",
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    file: File = File(),
) -> None:
    """Add a saved model's predictions to the columns of a file.

    For example:
      glmkit predict m.json new.csv
      glmkit predict m.json new.csv --interval prediction --output new.xlsx

    Args:
        model: A file that --save wrote.
        data: A file of data, or - for standard input.
        what: What to predict; link is the linear predictor.
        interval: For that quantity, or for a new response.
        level: The interval's coverage.
        threshold: The probability above which a binary class is the event; 0.5 if left out.
        retransform: How the mean of a transformed response is found.
        output: A .csv, .tsv, .parquet or .xlsx file; CSV on standard output if left out.
    """
    from glmkit.api.scoring import scored
    from glmkit.tables.output import CSV, format_of

    refuse_overwriting({"the model": model, "the data": data}, {"--output": output})
    form, fit = format_of(output) if output else CSV, gk.load(model)
    request = {"what": what, "interval": interval, "level": level, "threshold": threshold}
    table = scored(fit, file.open(data), form.typed, **request, retransform=retransform)
    content = form.encode(table)
    if output:
        files.write(output, content)
    elif sys.stdout.isatty():
        print(*map(printable, content.decode().splitlines()), sep="\n")
    else:  # UTF-8 whatever the locale, since this is a file in the making
        sys.stdout.buffer.write(content)
