"""`glmkit improve`."""

from __future__ import annotations

from pathlib import Path

import glmkit as gk
from glmkit.cli import terminal
from glmkit.cli.file import File
from glmkit.cli.options import Errors, FamilyOptions, ModelOptions, Saving


def improve(
    data: Path,
    formula: str,
    /,
    *,
    family_options: FamilyOptions = FamilyOptions(),
    model: ModelOptions = ModelOptions(),
    errors: Errors = Errors(),
    file: File = File(),
    time: str | None = None,
    group: str | None = None,
    seed: int = 0,
    json: bool = False,
    saving: Saving = Saving(),
    report: Path | None = None,
) -> None:
    """Fit a model, and apply remedies until its checks pass or nothing helps.

    For example:
      glmkit improve visits.csv "visits ~ age + plan" --family poisson --save m.json
      glmkit improve pupils.csv "score ~ hours" --group school --report pupils.html

    Args:
        data: A file, a folder, a pattern such as "claims/*.parquet", or - for standard input.
        formula: The response and the terms, in quotes.
        time: A column along which rows may be correlated. It may get a smooth.
        group: A column within whose levels rows may be correlated. It may get random effects.
        seed: For the checks, and for the choice of held-out rows.
        json: Print the summary as one JSON object, with the steps and any faults that are left.
        report: Also write an HTML page with the steps, and plots before and after them.
    """
    from glmkit.report.steps import to_text

    with file.open(data, {"--save": saving.save, "--report": report}) as table:
        fit = gk.glm(formula, table, **family_options.arguments(), **model.arguments())
        fit = errors.applied(fit).improve(time, group, seed)
        text = fit.to_json() if json else f"{to_text(fit._estimate)}\n\n{fit}"
        saving.write(fit)
        if report:
            fit.report(report, time, group, seed)
    terminal.show(text)
