"""`glmkit evaluate`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import glmkit as gk
from glmkit.cli.file import File
from glmkit.cli.options import number
from glmkit.files import refuse_overwriting


def evaluate(
    model: Path,
    data: Path,
    /,
    *,
    by: str | None = None,
    bands: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    event: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    random: Literal["conditional", "marginal", "zero"] = "conditional",
    unseen: Literal["error", "nan", "average"] = "error",
    json: bool = False,
    report: Path | None = None,
    file: File = File(),
) -> None:
    """Judge a saved model on a file that has the responses: actual against expected, and scores.

    For example:
      glmkit evaluate m.json later.csv
      glmkit evaluate m.json later.csv --by region --report later.html

    Args:
        model: A file that --save wrote.
        data: A file, a folder, a pattern such as "claims/*.parquet", or - for standard input.
        by: Also give a row for each level of this column, or for each band of its numbers.
        bands: How many bands, or their edges split by commas, such as 25,35,50; 10 if left out.
        event: One of several classes or shares, to set against the rest.
        random: Use each known level's random effects, average over them, or set them to zero.
        unseen: For a level that the model lacks: stop, leave the row out, or use the average.
        json: Print one JSON object instead of the table.
        report: Also write an HTML page with these figures, their charts and the model's terms.
    """
    from glmkit.api.evaluate import Request
    from glmkit.progress import progress
    from glmkit.report.evaluation import to_json, to_text

    refuse_overwriting([("the model", model)], {"--report": report})
    fit = gk.load(model)
    with file.open(data, {"--report": report}) as table, progress(None, "Evaluating"):
        request = Request(table, by, _bands(bands), event, random, unseen)
        if report:
            from glmkit.api.report import Report  # matplotlib is slow to import

            appraisal = request.for_report(fit._estimate, report)
            Report(fit).write(report, appraisal=appraisal)
            whole, groups, _ = appraisal
        else:
            found = request.evaluated(fit._estimate, lambda: fit._model_frame, request.named)
            whole, groups = found.table(), None
            if asked := request.groups(found):
                groups = found.table(asked)
    print((to_json if json else to_text)(whole, groups))


def _bands(text: str | None) -> object:
    """Return a count, or edges if there is a comma."""
    if text is None or text.isdecimal():
        return text and int(text)
    return [number(edge) for edge in text.removesuffix(",").split(",")]
