"""The record of how `improve` chose a model."""

from __future__ import annotations

from typing import NamedTuple


class Step(NamedTuple):
    change: str
    reason: str
    gain: float  # the fall in AIC when it was made, on the rows that were searched
