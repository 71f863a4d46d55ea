"""`glmkit check`."""

from __future__ import annotations

from pathlib import Path

import glmkit as gk
from glmkit.cli.options import File, Inputs, Law


def check(
    data: Path,
    formula: str,
    /,
    *,
    law: Law = Law(),
    inputs: Inputs = Inputs(),
    file: File = File(),
    time: str | None = None,
    group: str | None = None,
    seed: int = 0,
    json: bool = False,
    report: Path | None = None,
) -> None:
    """Fit a model, test whether its distribution is right, and say what to try if not.

    Example: glmkit check claims.csv "claims ~ age + region" --family poisson --group agent

    Args:
        data: A CSV, TSV or Parquet file.
        formula: The response and the terms, in quotes.
        time: A column along which to look for serial correlation.
        group: A column within whose levels to look for correlation.
        seed: For the simulations that set the p-values of small data.
        json: Print one JSON object instead of the table.
        report: Also write an HTML page with the checks, coefficients and plots.
    """
    fit = gk.glm(formula, file.open(data), **law.arguments(), **vars(inputs))
    checks = fit.check(time, group, seed)
    if report:
        fit.report(report, time, group)
    print(checks.to_json() if json else checks)
