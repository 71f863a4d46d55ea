"""`glmkit fit`."""

from __future__ import annotations

from pathlib import Path

import glmkit as gk
from glmkit.cli.file import File
from glmkit.cli.options import (
    Errors,
    FamilyOptions,
    ModelOptions,
    Penalty,
    Saving,
    Shown,
)


def fit(
    data: Path,
    formula: str,
    /,
    *,
    family_options: FamilyOptions = FamilyOptions(),
    model: ModelOptions = ModelOptions(),
    penalty: Penalty = Penalty(),
    errors: Errors = Errors(),
    shown: Shown = Shown(),
    file: File = File(),
    json: bool = False,
    saving: Saving = Saving(),
    report: Path | None = None,
) -> None:
    """Fit a model and print its summary.

    For example:
      glmkit fit cars.csv "price ~ age + make"
      glmkit fit visits.csv "visits ~ age + plan" --family poisson --save m.json
      glmkit fit pupils.csv "score ~ hours + (1 | school)"

    Args:
        data: A file, a folder, a pattern such as "claims/*.parquet", or - for standard input.
        formula: The response and the terms, in quotes.
        json: Print one JSON object instead of the summary.
        report: Also write an HTML page with the checks, coefficients and plots.
    """
    shrinking = penalty.argument()
    validated = getattr(shrinking, "alpha", None) == "cv"
    with file.open(data, {"--save": saving.save, "--report": report}, validated) as table:
        arguments = family_options.arguments() | model.arguments()
        result = errors.applied(gk.glm(formula, table, **arguments, penalty=shrinking))
        text = (result.to_json if json else result.summary)(**vars(shown))
        saving.write(result)
        if report:
            result.report(report)
    print(text)
