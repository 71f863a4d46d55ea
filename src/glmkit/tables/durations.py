"""Durations as pandas and spreadsheets write them: 1 days 02:30:00, or 26:30:00."""

from __future__ import annotations

import pandas as pd

from glmkit.errors import InputError, shown
from glmkit.tables.options import first, option

# Without its seconds, 12:30 could be hours, minutes or a ratio.
_CLOCK = r"\d{1,6}:\d\d:\d\d(\.\d{1,9})?"
ANY = rf"-?\d{{1,5}} days?(,? \+?{_CLOCK})?|-?{_CLOCK}"


def parse(name: str, cells: pd.Series) -> pd.Series:
    """Convert cells that all match ANY."""
    found = pd.to_timedelta(
        cells.str.replace(r"days?,? \+?", "days +", regex=True), errors="coerce"
    )
    if found.hasnans:
        raise InputError(
            f"Column {shown(name)} has {first(cells[found.isna()])}, which is no duration. Correct "
            f"it, or if these are labels give {option('text', name)}."
        )
    return found
