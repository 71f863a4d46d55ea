"""`glmkit fit`."""

from __future__ import annotations

from pathlib import Path

import glmkit as gk
from glmkit.cli.options import Errors, File, Inputs, Law, Penalty, Shown
from glmkit.cli.paths import refuse_overwriting


def fit(
    data: Path,
    formula: str,
    /,
    *,
    law: Law = Law(),
    inputs: Inputs = Inputs(),
    penalty: Penalty = Penalty(),
    errors: Errors = Errors(),
    shown: Shown = Shown(),
    file: File = File(),
    json: bool = False,
    save: Path | None = None,
    report: Path | None = None,
) -> None:
    """Fit a model and print its summary.

    For example:
      glmkit fit cars.csv "price ~ age + make"
      glmkit fit visits.csv "visits ~ age + plan" --family poisson --save m.json

    Args:
        data: A file of data, or - for standard input.
        formula: The response and the terms, in quotes.
        json: Print one JSON object instead of the summary.
        save: Also write the model to this file, for glmkit predict.
        report: Also write an HTML page with the checks, coefficients and plots.
    """
    refuse_overwriting({"the data": data}, {"--save": save, "--report": report})
    result = gk.glm(
        formula, file.open(data), **law.arguments(), **vars(inputs), penalty=penalty.argument()
    )
    result = errors.applied(result)
    text = (result.to_json if json else result.summary)(**vars(shown))
    if save:
        result.save(save)
    if report:
        result.report(report)
    print(text)
