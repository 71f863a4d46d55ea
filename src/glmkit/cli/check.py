"""`glmkit check`."""

from __future__ import annotations

from pathlib import Path

import glmkit as gk
from glmkit.cli import terminal
from glmkit.cli.options import File, Inputs, Law
from glmkit.cli.paths import refuse_overwriting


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
    save: Path | None = None,
    report: Path | None = None,
) -> None:
    """Fit a model, test whether its distribution is right, and say what to try if not.

    For example:
      glmkit check visits.csv "visits ~ age + plan" --family poisson
      glmkit check sales.csv "sales ~ price" --time week --report sales.html

    Args:
        data: A file of data, or - for standard input.
        formula: The response and the terms, in quotes.
        time: A column along which to look for serial correlation.
        group: A column within whose levels to look for correlation.
        seed: For the simulations that set the p-values of small data.
        json: Print one JSON object instead of the table.
        save: Also write the model to this file, for glmkit predict.
        report: Also write an HTML page with the checks, coefficients and plots.
    """
    refuse_overwriting({"the data": data}, {"--save": save, "--report": report})
    fit = gk.glm(formula, file.open(data), **law.arguments(), **vars(inputs))
    checks = fit.check(time, group, seed)
    if save:
        fit.save(save)
    if report:
        fit.report(report, time, group)
    terminal.show(checks.to_json() if json else str(checks))
