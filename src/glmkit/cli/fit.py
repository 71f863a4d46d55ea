"""`glmkit fit`."""

from __future__ import annotations

from pathlib import Path

import glmkit as gk
from glmkit.cli.options import Errors, File, Inputs, Law, Penalty, Shown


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
    report: Path | None = None,
) -> None:
    """Fit a model and print its summary.

    Example: glmkit fit claims.csv "claims ~ age + region" --family poisson --offset "log(years)"

    Args:
        data: A CSV, TSV or Parquet file.
        formula: The response and the terms, in quotes.
        json: Print one JSON object instead of the summary.
        report: Also write an HTML page with the checks, coefficients and plots.
    """
    result = gk.glm(
        formula, file.open(data), **law.arguments(), **vars(inputs), penalty=penalty.argument()
    )
    result = errors.applied(result)
    if report:
        result.report(report)
    print((result.to_json if json else result.summary)(**vars(shown)))
