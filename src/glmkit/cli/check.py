"""`glmkit check`."""

from __future__ import annotations

from pathlib import Path

import glmkit as gk
from glmkit.cli import terminal
from glmkit.cli.file import File
from glmkit.cli.options import (
    FamilyOptions,
    ModelOptions,
    Saving,
)


def check(
    data: Path,
    formula: str,
    /,
    *,
    family_options: FamilyOptions = FamilyOptions(),
    model: ModelOptions = ModelOptions(),
    file: File = File(),
    time: str | None = None,
    group: str | None = None,
    seed: int = 0,
    json: bool = False,
    saving: Saving = Saving(),
    report: Path | None = None,
) -> None:
    """Fit a model, test whether its distribution is right, and say what to try if not.

    For example:
      glmkit check visits.csv "visits ~ age + plan" --family poisson
      glmkit check sales.csv "sales ~ price" --time week --report sales.html

    Args:
        data: A file, a folder, a pattern such as "claims/*.parquet", or - for standard input.
        formula: The response and the terms, in quotes.
        time: A column along which to look for serial correlation.
        group: A column within whose levels to look for correlation.
        seed: For the simulations that set the p-values of small data.
        json: Print one JSON object instead of the table.
        report: Also write an HTML page with the checks, coefficients and plots.
    """
    with file.open(data, {"--save": saving.save, "--report": report}) as table:
        fit = gk.glm(formula, table, **family_options.arguments(), **model.arguments())
        checks = fit.check(time, group, seed)
        text = checks.to_json() if json else str(checks)
        saving.write(fit)
        if report:
            from glmkit.api.report import Report  # matplotlib is slow to import

            Report(fit, time, group, seed).write(report, lambda: checks)
    terminal.show(text)
