"""`glmkit suggest`."""

from __future__ import annotations

from pathlib import Path

import glmkit as gk
from glmkit.cli.file import File
from glmkit.cli.options import ModelOptions


def suggest(
    data: Path,
    formula: str,
    /,
    *,
    model: ModelOptions = ModelOptions(),
    file: File = File(),
    folds: int | str | None = None,
    seed: int = 0,
    json: bool = False,
) -> None:
    """Fit the families and transforms that suit the response, and say which to use.

    For example:
      glmkit suggest visits.csv "visits ~ age + plan" --offset "log(years)"
      glmkit suggest costs.csv "cost ~ age + plan" --folds 5
      glmkit suggest visits.csv "visits ~ age + (1 | clinic)" --folds clinic

    Args:
        data: A file, a folder, a pattern such as "claims/*.parquet", or - for standard input.
        formula: The response and the terms, in quotes.
        folds: Rank the models on rows that they did not see, in this many parts or by the
            values of this column.
        seed: Fixes that split.
        json: Print one JSON object instead of the table.
    """
    from glmkit.report.comparison import to_json

    with file.open(data, {}, folds is not None) as table:
        found = gk.suggest(formula, table, folds=folds, seed=seed, **model.arguments())
    said = {name: getattr(found, name) for name in ("recommendation", "notes", "failed")}
    print(to_json(found, **said) if json else found)
