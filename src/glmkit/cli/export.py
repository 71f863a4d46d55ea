"""`glmkit export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import glmkit as gk
from glmkit import files
from glmkit.errors import InputError, shown

_TABLES = (".xlsx", ".csv", ".tsv", ".parquet")


def export(
    model: Path,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    dialect: Literal["standard", "sqlite", "duckdb", "postgresql"] | None = None,
    event: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    random: Literal["conditional", "marginal", "zero"] | None = None,
    unseen: Literal["nan", "average"] | None = None,
    level: float | None = None,
) -> None:
    """Write a saved model as an SQL expression for its mean, or as a rating table.

    For example:
      glmkit export m.json --output mean.sql --dialect postgresql
      glmkit export m.json --output rates.xlsx

    Args:
        model: A file that --save wrote.
        output: A .sql file for the expression, or .xlsx, .csv, .tsv or .parquet for the table.
        dialect: Of the SQL; standard if left out.
        event: The class or share whose mean the SQL gives, if the response has several.
        random: Use each known level's random effects, average over them, or set them to zero.
        unseen: For a level that the model lacks, the SQL gives NULL or uses the average effect.
        level: The coverage of the table's intervals; 0.95 if left out.
    """
    import pyarrow as pa

    from glmkit.evaluation.groups import label
    from glmkit.tables.output import format_of

    files.refuse_overwriting([("the model", model)], {"--output": output})
    if (suffix := output.suffix.lower()) not in (".sql", *_TABLES):
        raise InputError(
            f"glmkit cannot export to {shown(output.name)}. End the name in .sql for SQL, "
            f"or for a rating table in one of {', '.join(_TABLES)}."
        )
    of_sql = {"dialect": dialect, "event": event, "random": random, "unseen": unseen}
    given = {name: x for name, x in (of_sql | {"level": level}).items() if x is not None}
    if unsuited := [name for name in given if (name in of_sql) != (suffix == ".sql")]:
        raise InputError(f"--{unsuited[0]} does not apply to a {suffix} file. Leave it out.")
    fit = gk.load(model)
    if suffix == ".sql":
        files.write(output, f"{fit.to_sql(**given)}\n".encode())  # type: ignore[arg-type]
        return
    rates = fit.relativities(**given)  # type: ignore[arg-type]
    rates["level"] = [label(x) for x in rates["level"]]
    with files.writing(output) as target:
        format_of(output).write([pa.Table.from_pandas(rates, preserve_index=False)], target)
