"""The files that a table came from, and how their text was read."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from glmkit.tables.base import PartitionedTable, Table
from glmkit.tables.memory import Pandas
from glmkit.tables.options import Conventions

_KEY = "glmkit"  # among a frame's attributes, which must be plain JSON for pandas to write Parquet


def paths_of(table: Table | PartitionedTable | None) -> tuple[Path, ...]:
    """Return the files or folders that a table was read from, if there are any."""
    marked = _marks(table)
    return (Path(marked["path"]),) if marked else tuple(getattr(table, "paths", ()))


def conventions_of(table: Table | PartitionedTable) -> Conventions:
    """Return how a table's text was read. One that was never text has no conventions."""
    marked = _marks(table)
    return Conventions(**marked["read"]) if marked else getattr(table, "conventions", Conventions())


def mark(frame: pd.DataFrame, path: Path, table: Table) -> None:
    """Record the path and conventions on a frame, which pandas hands on to its subsets."""
    absolute = str(path.expanduser().absolute())
    frame.attrs = {_KEY: {"path": absolute, "read": asdict(conventions_of(table))}}


def _marks(table: Table | PartitionedTable | None) -> Any:
    return table.data.attrs.get(_KEY) if isinstance(table, Pandas) else None
